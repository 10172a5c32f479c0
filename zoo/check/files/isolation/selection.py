"""Which of the user's files a mirror copies: the program's folder, and what it mentions nearby."""

# Unlike pathlib, os.path does not raise for what the user may not read.
# ruff: noqa: PTH110, PTH112, PTH113, PTH114

import os
from collections import deque
from itertools import islice
from pathlib import Path

from zoo.check.files.isolation.workspace import Project

LIMITS, LARGE_LIMITS = (64 << 20, 1000), (4 << 30, 20_000)
"""The number of bytes, and of files and folders, to copy."""


class Selection:
    """Walks breadth first and stops at the limits, so that a huge tree costs no more."""

    def __init__(self, project: Project) -> None:
        self.folders: dict[Path, list[Path]] = {}
        """The folders to create, with all of their entries, whether or not those are copied."""
        self.files: set[Path] = set()
        self.symlinks: set[Path] = set()
        self.is_over_limit = False
        self._project = project
        self._bytes, self._entries = LARGE_LIMITS if project.is_large else LIMITS
        self._required = {project.folder, *project.required}
        self._queue = deque([project.folder, *project.given, *sorted(project.required)])
        while self._queue:
            path = self._queue.popleft()
            self._add(path)
            for folder in (*path.parents, project.cwd, *project.cwd.parents):
                self._add_surrounding(folder)

    def left_out(self, folder: Path) -> list[Path]:
        kept = self.folders, self.files, self.symlinks
        return [path for path in self.folders[folder] if not any(path in each for each in kept)]

    def _add(self, path: Path) -> None:
        if os.path.islink(path) and path not in self.symlinks:
            self.symlinks.add(path)
            self._queue.append(target := Path(os.path.realpath(path)))
            self._required |= {target} if path in self._required else set()
        elif os.path.islink(path) or path in self.files or path in self.folders:
            return
        elif os.path.isfile(path) and self._reserve(path):
            self.files.add(path)
        elif os.path.isdir(path) and (self._is_wanted(path) or not _belongs_to_a_tool(path)):
            self._add_folder(path)

    def _add_folder(self, folder: Path) -> None:
        entries = _entries(folder, None if folder in self._required else self._entries + 1)
        if len(entries) > self._entries and folder not in self._required:
            self.is_over_limit = True
            return
        self.folders[folder] = entries
        self._entries = max(0, self._entries - 1)
        for path in sorted(entries, key=lambda path: (not self._is_wanted(path), _size(path))):
            if not os.path.isdir(path):
                self._add(path)
            elif self._is_wanted(path):
                self._queue.appendleft(path)
            else:
                self._queue.append(path)

    def _add_surrounding(self, folder: Path) -> None:
        if folder not in self.folders and os.path.isdir(folder):
            self.folders[folder] = _entries(folder, None)
            # Further up, a name such as "data" or "lib" would mostly match by chance.
            if folder in (self._project.cwd, self._project.folder.parent):
                self._queue.extend(filter(self._is_wanted, self.folders[folder]))

    def _reserve(self, file: Path) -> bool:
        """Counts the file against the limits, if it fits."""
        if file in self._required:
            return True
        if (size := _size(file)) > self._bytes or not self._entries:
            self.is_over_limit = True
            return False
        self._bytes, self._entries = self._bytes - size, self._entries - 1
        return True

    def _is_wanted(self, path: Path) -> bool:
        return path in self._required or path.name in self._project.names


def _belongs_to_a_tool(folder: Path) -> bool:
    return folder.name.startswith(".") or os.path.exists(folder / "pyvenv.cfg")


def _entries(folder: Path, most: int | None) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(map(Path, islice(entries, most)))
    except OSError:
        return []


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
