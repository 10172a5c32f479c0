"""The Linux system calls that Python's `os` lacks. Each raises `OSError` if it fails."""

import ctypes
import os
import struct
from pathlib import Path

NEW_MOUNT_NAMESPACE, NEW_USER_NAMESPACE = 0x20000, 0x10000000
BIND = 0x1000

_MOUNT_SETATTR, _LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 442, 444, 445, 446
_AT_FDCWD, _AT_RECURSIVE, _READ_ONLY, _PRIVATE, _DETACH = -100, 0x8000, 1, 0x40000, 2
_NO_NEW_PRIVILEGES, _QUERY_VERSION, _PATH_BENEATH = 38, 1, 1
_WRITE_RIGHTS = (0x1FF2, 0x3FF2, 0x7FF2)
"""By Landlock's version: write, create and remove; then move between folders; then truncate."""


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def mount(source: str, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", source, target, kind, flags, options)


def unmount(target: Path) -> None:
    """Files that are still open stay usable."""
    _call("umount2", target, _DETACH)


def set_read_only(mount_point: Path, read_only: bool) -> None:
    """For the mounts below it too. All become private, so that no other process sees a change."""
    added, removed = (_READ_ONLY, 0) if read_only else (0, _READ_ONLY)
    attributes = struct.pack("4Q", added, removed, _PRIVATE, 0)
    size = len(attributes)
    _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, mount_point, _AT_RECURSIVE, attributes, size)


def allow_writes_only_in(*folders: Path) -> None:
    """By Landlock, which needs no privilege and is inherited by child processes."""
    version = _call("syscall", _LANDLOCK_CREATE, 0, 0, _QUERY_VERSION)
    rights = _WRITE_RIGHTS[:version][-1]
    rules = _call("syscall", _LANDLOCK_CREATE, struct.pack("Q", rights), 8, 0)
    for folder in folders:
        rule = struct.pack("=Qi", rights, os.open(folder, os.O_RDONLY))
        _call("syscall", _LANDLOCK_ADD_RULE, rules, _PATH_BENEATH, rule, 0)
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _LANDLOCK_RESTRICT, rules, 0)


def _call(function: str, *arguments: int | bytes | str | Path) -> int:
    converted = [ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) for a in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*converted)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
