"""Sends a program's writes to a scratch folder. It guards against accidents, and is no sandbox."""

import builtins
import hashlib
import io
import os
import shutil
import sys
from pathlib import Path
from typing import Any

_DESTRUCTIVE = ("os.remove", "os.rmdir", "os.rename", "os.truncate", "shutil.rmtree")
_WRITING = os.O_WRONLY | os.O_RDWR


def divert_writes(scratch: Path) -> None:
    """For the rest of this process. A file that was written is read back from where it went."""
    real_open, real_mkdir = io.open, os.mkdir

    def is_theirs(path: Any) -> bool:
        if not isinstance(path, str | bytes | os.PathLike):
            return False
        return not Path(os.fsdecode(path)).absolute().is_relative_to(scratch) and path != os.devnull

    def stand_in(path: Any) -> Path:
        whole = Path(os.fsdecode(path)).resolve()
        return scratch / (hashlib.sha256(os.fsencode(whole)).hexdigest()[:16] + whole.suffix)

    def diverted_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if is_theirs(file):
            copy = stand_in(file)
            if set(mode) & set("a+") and not copy.exists() and Path(os.fsdecode(file)).is_file():
                shutil.copyfile(file, copy)
            file = copy if set(mode) & set("wax+") or copy.exists() else file
        return real_open(file, mode.replace("x", "w"), *args, **kwargs)

    def diverted_mkdir(path: Any, *args: Any, **kwargs: Any) -> None:
        if not is_theirs(path):
            real_mkdir(path, *args, **kwargs)

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        writes = event in _DESTRUCTIVE or (event == "open" and args[2] & _WRITING)
        paths = args[:2] if event == "os.rename" else args[:1]
        within_a_folder = event in ("os.remove", "os.rmdir") and args[1] not in (None, -1)
        if writes and not within_a_folder and any(map(is_theirs, paths)):
            raise PermissionError(f"zoo check does not let the program change {args[0]}")

    builtins.open = io.open = diverted_open
    os.mkdir = diverted_mkdir
    sys.addaudithook(refuse)
