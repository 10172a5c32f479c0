"""A throwaway copy of the project, for systems that allow no overlay.

Each file keeps its whole path below a scratch folder, so that `..` stays inside the copy. What is
not copied is linked if the kernel makes the originals read-only, and is otherwise absent. A
program that fails for want of such a file is run again with a copy of it.
"""

import errno
import os
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from zoo.check.files.isolation import linux
from zoo.check.files.isolation.selection import Selection
from zoo.check.files.isolation.workspace import Project
from zoo.check.files.isolation.writes import divert_writes

_DEVICES = Path("/dev")
"""It stays writable, for /dev/null and for the shared memory that multiprocessing needs."""


class Mirror:
    """A `Workspace`."""

    def __init__(self, project: Project, scratch: Path) -> None:
        self._project, self._root, self._diverted = project, scratch / "files", scratch / "diverted"
        self._selection = Selection(project)
        self._folders = {self.path(folder): folder for folder in sorted(self._selection.folders)}
        self._files = {self.path(file): file for file in self._selection.files}
        self._stamps: dict[Path, object] = {}
        self._can_link = _make_originals_read_only(scratch)
        divert_writes(scratch, self._diverted)

    def path(self, original: Path) -> Path:
        return self._root.joinpath(re.sub(r"\W", "", original.drive), *original.parts[1:])

    def with_original_paths(self, text: str) -> str:
        for anchor in {folder.anchor for folder in self._folders.values()}:
            copy = f"{self.path(Path(anchor))}{os.sep}"
            text = text.replace(copy, anchor).replace(repr(copy)[1:-1], repr(anchor)[1:-1])
        return text

    def restore(self) -> None:
        os.chdir(self._root.parent)  # Windows cannot remove a working directory
        _remove(self._diverted)
        self._diverted.mkdir()
        for copy, original in self._folders.items():  # parents come first
            if self._has_changed(copy):
                self._restore_folder(copy, original)
        for copy, original in self._files.items():
            if self._has_changed(copy):
                _remove(copy)
                with suppress(PermissionError, FileNotFoundError):  # nor could the program read it
                    shutil.copy2(original, copy)
                self._stamps[copy] = _stamp(copy)
        for copy in filter(self._has_changed, self._folders):
            os.utime(copy, (0, 0))  # so that any change shows, however coarse the clock is
            self._stamps[copy] = _stamp(copy)
        os.chdir(self.path(self._project.cwd))

    def retry_after(self, failure: str) -> Project | None:
        project, selection = replace(self._project, may_overlay=False), self._selection
        left_out = (path for folder in selection.folders for path in selection.left_out(folder))
        if wanted := {path for path in left_out if self._is_in(failure, path)} - project.required:
            return replace(project, required=project.required | wanted)
        # A link fails only when it is written to, and PyTorch does not say which file that was.
        may_lack_a_copy = not self._can_link or os.strerror(errno.EACCES) in failure
        if selection.is_over_limit and may_lack_a_copy and not project.is_large:
            return replace(project, is_large=True)
        return None

    def _is_in(self, failure: str, original: Path) -> bool:
        """Whether the text has the path of its copy, whole or from the working directory."""
        if original.name not in failure:
            return False
        copy, cwd = self.path(original), self.path(self._project.cwd)
        spellings = str(copy), os.path.relpath(copy, cwd), str(cwd / os.path.relpath(copy, cwd))
        pattern = "|".join(re.escape(path.replace(os.sep, "/")) for path in spellings)
        text = re.sub(r"\\+", "/", failure)
        return bool(re.search(rf"(?<![\w./-])(\./)?({pattern})(?![\w-])", text))

    def _has_changed(self, copy: Path) -> bool:
        return copy not in self._stamps or self._stamps[copy] != _stamp(copy)

    def _restore_folder(self, copy: Path, original: Path) -> None:
        if copy.is_symlink() or not copy.is_dir():
            _remove(copy)
            copy.mkdir(parents=True)
        for entry in copy.iterdir():
            if entry not in self._folders and entry not in self._files:
                _remove(entry)
        for link in self._selection.symlinks.intersection(self._selection.folders[original]):
            with suppress(OSError):  # on Windows it needs a privilege
                (copy / link.name).symlink_to(self.path(Path(os.path.realpath(link))))
        if self._can_link and not original.is_relative_to(_DEVICES):
            for path in self._selection.left_out(original):
                (copy / path.name).symlink_to(path)


def _make_originals_read_only(scratch: Path) -> bool:
    """Returns whether the kernel enforces it. If not, a link would let a library write through."""
    if sys.platform == "linux":
        with suppress(OSError):
            linux.allow_writes_only_in(scratch, _DEVICES)
            return True
    return False


def _stamp(path: Path) -> object:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
