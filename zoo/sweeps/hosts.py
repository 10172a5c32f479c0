"""Synchronises the hosts of a sweep, which communicate only through files in its directory."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax

from zoo.errors import Advice, InputError, warn
from zoo.support.files import write_bytes

SHARED_DIRECTORY_HINT = "Every host needs the same --out, on a shared file system."
POLL_SECONDS = 0.2
_SECONDS_BEFORE_WARNING = 120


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

    previous, own_file = statuses(), files[jax.process_index()]
    write_bytes(own_file, b"")
    try:
        yield wait_until
    except BaseException as error:
        reason = error if isinstance(error, Exception) else "it was interrupted."
        with suppress(OSError):  # the random prefix distinguishes this from earlier launches
            write_bytes(own_file, f"{os.urandom(4).hex()} {reason}".encode())
        raise
