"""Sharing a sweep between hosts. They never exchange arrays, only files in the sweep's folder."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import jax

from zoo.errors import Advice, InputError, warn
from zoo.files import write_bytes

T = TypeVar("T")

SHARED_DIRECTORY_HINT = "Every host needs the same --out, on a file system that they share."
POLL_SECONDS = 0.2
_SECONDS_TO_APPEAR = 120


def my_share(trials: Sequence[T]) -> Sequence[T]:
    """It does not depend on which trials are finished, so the hosts have nothing to agree on."""
    return trials[jax.process_index() :: jax.process_count()]


def require_folder(folder: Path | None) -> None:
    if folder is None and jax.process_count() > 1:
        raise InputError(SHARED_DIRECTORY_HINT)


@contextmanager
def stopping_together(folder: Path | None) -> Iterator[Callable[[Callable[[], bool]], None]]:
    """Yields a way to wait for the other hosts, which raises if one of them has stopped.

    If one is killed outright, JAX ends the others.
    """
    if folder is None or jax.process_count() == 1:
        yield lambda done: None
        return
    files = [folder / f".status-{host}" for host in range(jax.process_count())]

    def statuses() -> list[str | None]:
        return [file.read_text("utf-8") if file.exists() else None for file in files]

    def wait_until(done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_APPEAR
        while not done():
            now = statuses()
            for host, status in enumerate(now):
                if status and status != left_over[host]:
                    raise InputError(f"Host {host} has stopped: {status.partition(' ')[2]}")
            if None in now and time.monotonic() > deadline:
                deadline = float("inf")  # it may only be slow to load its data
                warn(
                    [
                        Advice(
                            "hosts", f"Waiting for host {now.index(None)}. {SHARED_DIRECTORY_HINT}"
                        )
                    ]
                )
            time.sleep(POLL_SECONDS)

    left_over, mine = statuses(), files[jax.process_index()]
    write_bytes(mine, b"")
    try:
        yield wait_until
    except BaseException as error:
        reason = error if isinstance(error, Exception) else "it was interrupted."
        with suppress(OSError):  # the random part tells this stop from one of an earlier launch
            write_bytes(mine, f"{os.urandom(4).hex()} {reason}".encode())
        raise
