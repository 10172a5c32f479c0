"""Divides a sweep between hosts, which communicate only through files in its directory."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import jax

from zoo.errors import Advice, InputError, warn
from zoo.support.files import write_bytes

T = TypeVar("T")

SHARED_DIRECTORY_HINT = "Every host needs the same --out, on a shared file system."
POLL_SECONDS = 0.2
_SECONDS_BEFORE_WARNING = 120


def my_share(trials: Sequence[T]) -> Sequence[T]:
    """Returns this host's trials. Ignoring which are finished means that hosts always agree."""
    return trials[jax.process_index() :: jax.process_count()]


def require_folder(folder: Path | None) -> None:
    if folder is None and jax.process_count() > 1:
        raise InputError(SHARED_DIRECTORY_HINT)


@contextmanager
def stopping_together(folder: Path | None) -> Iterator[Callable[[Callable[[], bool]], None]]:
    """Yields a function that waits for a condition, and raises if another host has stopped.

    If a host is killed without warning, JAX terminates the others.
    """
    if folder is None or jax.process_count() == 1:
        yield lambda done: None
        return
    files = [folder / f".status-{host}" for host in range(jax.process_count())]

    def statuses() -> list[str | None]:
        return [file.read_text("utf-8") if file.exists() else None for file in files]

    def wait_until(done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _SECONDS_BEFORE_WARNING
        while not done():
            now = statuses()
            for host, status in enumerate(now):
                if status and status != previous[host]:
                    raise InputError(f"Host {host} has stopped: {status.partition(' ')[2]}")
            if None in now and time.monotonic() > deadline:
                deadline = float("inf")  # the host may just be slow to load its data
                message = f"Waiting for host {now.index(None)}. {SHARED_DIRECTORY_HINT}"
                warn([Advice("hosts", message)])
            time.sleep(POLL_SECONDS)

    previous, mine = statuses(), files[jax.process_index()]
    write_bytes(mine, b"")
    try:
        yield wait_until
    except BaseException as error:
        reason = error if isinstance(error, Exception) else "it was interrupted."
        with suppress(OSError):  # the random prefix distinguishes this from earlier launches
            write_bytes(mine, f"{os.urandom(4).hex()} {reason}".encode())
        raise
