"""A mirror's second line of defence, for what Python itself writes to absolute paths."""

import builtins
import hashlib
import io
import os
import shutil
import sys
from pathlib import Path
from typing import Any

_CHANGES_TARGET = ("os.truncate", "os.chmod", "os.utime", "shutil.rmtree")
_WRITING = os.O_WRONLY | os.O_RDWR


def divert_writes(scratch: Path, diverted: Path) -> None:
    """Outside `scratch`, `open` writes to a stand-in in `diverted`, and other changes fail."""
    real_open, real_mkdir = io.open, os.mkdir

    def is_outside(path: Any, follow_link: bool = True) -> bool:
        if not isinstance(path, str | bytes | os.PathLike) or path == os.devnull:
            return False
        folder, name = os.path.split(os.fsdecode(path))
        entry = Path(os.path.realpath(folder), name)
        real = os.path.realpath(entry) if follow_link else os.path.normpath(entry)
        return not Path(real).is_relative_to(scratch)

    def stand_in(path: Any) -> Path:
        whole = Path(os.fsdecode(path)).resolve()
        return diverted / (hashlib.sha256(os.fsencode(whole)).hexdigest()[:16] + whole.suffix)

    def diverted_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if is_outside(file):
            copy = stand_in(file)
            if set(mode) & set("a+") and not copy.exists() and Path(os.fsdecode(file)).is_file():
                shutil.copyfile(file, copy)
            file = copy if set(mode) & set("wax+") or copy.exists() else file
        return real_open(file, mode, *args, **kwargs)

    def diverted_mkdir(path: Any, *args: Any, **kwargs: Any) -> None:
        if not is_outside(path):
            real_mkdir(path, *args, **kwargs)

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        if event in _CHANGES_TARGET or (event == "open" and args[2] & _WRITING):
            outside = list(filter(is_outside, args[:1]))
        elif event in ("os.rename", "os.link"):
            outside = [path for path in args[:2] if is_outside(path, follow_link=False)]
        elif event in ("os.remove", "os.rmdir") and args[1] in (None, -1):
            outside = [path for path in args[:1] if is_outside(path, follow_link=False)]
        else:
            return
        if outside:
            raise PermissionError(f"zoo check does not let the program change {outside[0]}")

    builtins.open = io.open = diverted_open
    os.mkdir = diverted_mkdir
    sys.addaudithook(refuse)
