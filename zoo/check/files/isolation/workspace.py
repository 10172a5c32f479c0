"""What a program needs of the file system, and the view of it that the program gets."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

_STRING = re.compile(r"""(["'])(.*?)\1""")
_UPWARDS = re.compile(r"(\.\.[/\\]+)+[^/\\]+")
_IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Project:
    """All paths are absolute. Only `cwd` and `folder` matter to an overlay."""

    cwd: Path
    folder: Path
    """The folder of the checked file."""
    names: frozenset[str]
    """The names of files and folders that the program mentions. They are copied first."""
    given: tuple[Path, ...]
    """The checked file, the paths among its arguments, and those in it that begin with `..`."""
    required: frozenset[Path] = frozenset()
    """Files that are copied whatever their size, and folders that are opened whatever theirs."""
    may_overlay: bool = True
    is_large: bool = False
    """Whether the copy gets the larger of its two size limits."""


class Workspace(Protocol):
    def path(self, original: Path) -> Path:
        """Where the program finds one of the user's files."""

    def with_original_paths(self, text: str) -> str:
        """The inverse of `path`, for every path in the text."""

    def restore(self) -> None:
        """Undoes the program's changes and enters its working directory, before each run."""

    def retry_after(self, failure: str) -> Project | None:
        """What to try next, if this workspace may have caused the program's failure."""


def project_of(file: Path, cwd: Path, sources: Sequence[str], arguments: Sequence[str]) -> Project:
    """Finds names in the strings and imports of the program and its modules, and in arguments."""
    texts = list(sources)
    for module in file.parent.glob("*.py"):
        with suppress(OSError):
            texts.append(module.read_text("utf-8", "replace"))
    text = "\n".join(texts)
    paths = [*arguments, *(string for _, string in _STRING.findall(text))]
    paths += [f"{name}/{name}.py" for name in _IMPORT.findall(text)]
    paths = [path for path in paths if not Path(path).is_absolute()]  # those reach the originals
    names = {name for path in paths for name in re.split(r"[/\\=]", path)}
    places = [*arguments, *(match[0] for match in map(_UPWARDS.match, paths) if match)]
    given = [Path(os.path.realpath(cwd / x)) for x in places if x and os.path.lexists(cwd / x)]
    return Project(cwd, file.parent, frozenset(names), (file, *given))
