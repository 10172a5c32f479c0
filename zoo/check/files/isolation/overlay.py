"""A copy-on-write view of the file system, in a mount namespace that only the program sees.

Every mount is first made read-only. Folders then get an overlay whose changes are held in memory,
so paths stay the same, nothing is copied until it is written, and nothing outlives the process.
"""

import errno
import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from zoo.check.files.isolation import linux
from zoo.check.files.isolation.workspace import Project

_SYSTEM = tuple(map(Path, ("/proc", "/sys", "/dev", "/run")))
"""Devices and sockets do not work through an overlay, so these are only read-only."""
_SHARED_MEMORY = Path("/dev/shm")
_LIMITS = (errno.EROFS, errno.EXDEV, errno.EBUSY, errno.EOVERFLOW, errno.ENOSPC)
"""How an overlay fails where a plain folder would not, as in renaming an existing folder."""


def is_available(project: Project, scratch: Path) -> bool:
    """Tries it in a child process, since a process cannot leave a namespace that it has entered."""
    child = os.fork()
    if child == 0:
        try:
            Overlay(project, scratch)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


class Overlay:
    """A `Workspace`."""

    def __init__(self, project: Project, scratch: Path) -> None:
        self._project, self._scratch = project, scratch
        folders = list(_folders_to_cover(project))
        _enter_namespace()
        linux.set_read_only(Path("/"), True)
        linux.mount(str(scratch), scratch, flags=linux.BIND)
        linux.set_read_only(scratch, False)
        self._real_scratch = os.open(scratch, os.O_RDONLY)
        self._changes: dict[Path, int] = {}
        """For each covered folder, a descriptor of the folder that receives its changes."""
        for folder in folders:
            with suppress(OSError):  # it stays read-only
                self._cover(folder)
        if not any(map(project.folder.is_relative_to, self._changes)):
            raise OSError(f"{project.folder} cannot be covered by an overlay.")

    def path(self, original: Path) -> Path:
        return original

    def with_original_paths(self, text: str) -> str:
        return text

    def restore(self) -> None:
        for folder, changes in list(self._changes.items()):
            if os.listdir(changes):  # noqa: PTH208 (it is a descriptor)
                os.close(changes)
                linux.unmount(folder)  # the overlay
                linux.unmount(folder)  # the memory beneath it
                self._cover(folder)
        os.chdir(self._project.cwd)

    def retry_after(self, failure: str) -> Project | None:
        is_limit = any(os.strerror(number) in failure for number in _LIMITS)
        return replace(self._project, may_overlay=False) if is_limit else None

    def _cover(self, folder: Path) -> None:
        with ExitStack() as stack, ExitStack() as on_failure:
            lower = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, lower)
            linux.mount("tmpfs", folder, "tmpfs", options="size=25%")
            on_failure.callback(linux.unmount, folder)
            memory = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, memory)
            # Descriptors reach the folders that the mounts hide, and their paths need no escaping.
            upper, work = (Path(f"/proc/self/fd/{memory}", name) for name in ("upper", "work"))
            upper.mkdir()
            work.mkdir()
            layers = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work}"
            linux.mount("overlay", folder, "overlay", options=f"{layers},{_attributes(work)}")
            on_failure.pop_all()
            self._changes[folder] = os.open(upper, os.O_RDONLY)
        if self._scratch.is_relative_to(folder):
            linux.mount(f"/proc/self/fd/{self._real_scratch}", self._scratch, flags=linux.BIND)


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        linux.unshare(linux.NEW_MOUNT_NAMESPACE)
    except PermissionError:  # only root may, but anyone has that right in a user namespace
        linux.unshare(linux.NEW_USER_NAMESPACE | linux.NEW_MOUNT_NAMESPACE)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _attributes(folder: Path) -> str:
    """The option for the extended attributes in which the overlay records removed folders."""
    try:
        os.setxattr(folder, "trusted.zoo", b"")
    except PermissionError:
        os.setxattr(folder, "user.zoo", b"")  # it raises before Linux 6.6
        return "userxattr"
    return "redirect_dir=on"


def _folders_to_cover(project: Project) -> Iterator[Path]:
    """The largest folders that hold no other mount, since an overlay cannot span mounts."""
    mounts = dict(_mounts())
    roots = {point for point, is_writable in mounts.items() if is_writable}
    # A user namespace cannot copy up another owner's folder, so an overlay must start below those.
    owner = os.geteuid(), os.getegid()
    for folder in (project.folder, *project.folder.parents):
        if os.geteuid() and (folder.stat().st_uid, folder.stat().st_gid) != owner:
            roots.add(folder)
            break
    boundaries = {*mounts, *roots}
    divided = {parent for point in boundaries for parent in point.parents}
    for root in sorted(roots):
        yield from _undivided(root, divided, boundaries)


def _undivided(
    folder: Path, divided: Collection[Path], boundaries: Collection[Path]
) -> Iterator[Path]:
    if any(map(folder.is_relative_to, _SYSTEM)) and folder != _SHARED_MEMORY:
        return
    if folder not in divided:
        yield folder
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and Path(entry) not in boundaries:
                yield from _undivided(Path(entry), divided, boundaries)


def _mounts() -> Iterator[tuple[Path, bool]]:
    """Each mount point, and whether it is writable. Listing an automounter would trigger it."""
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind, options, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped)
        yield Path(os.fsdecode(point)), options.startswith(b"rw") and kind != b"autofs"
