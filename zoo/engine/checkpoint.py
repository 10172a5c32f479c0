"""Periodic checkpoints, from which an interrupted training run resumes."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zoo import __version__
from zoo.engine.digest import digest
from zoo.support.files import atomically, read_npz_or_none

SECONDS_BETWEEN = 20.0


class Checkpoint:
    """A file named by a digest of `identity`, so that no other run can load it."""

    def __init__(self, folder: Path, identity: object) -> None:
        self._path = folder / f".checkpoint-{digest(__version__, identity)}.npz"
        self._saved_at = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at > SECONDS_BETWEEN

    def save(self, tree: Any) -> None:
        with atomically(self._path) as file:
            np.savez(file, *jax.tree.leaves(to_host(tree)))
        self._saved_at = time.monotonic()

    def load(self, like: Any) -> Any | None:
        """Returns the saved pytree, or None if there is no usable checkpoint.

        `like` supplies the structure and the dtypes, because NumPy stores bfloat16 as raw bytes.
        """
        shapes, structure = jax.tree.flatten(like)
        arrays: list[Any] = list((read_npz_or_none(self._path) or {}).values())
        if len(arrays) != len(shapes):
            return None
        leaves = [
            jax.random.wrap_key_data(array) if _is_key(shape) else array.view(shape.dtype)
            for array, shape in zip(arrays, shapes, strict=True)
        ]
        return jax.tree.unflatten(structure, leaves)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def to_host(tree: Any) -> Any:
    """Converts to NumPy arrays. Random keys become raw key data, which `jax.random` accepts."""
    return jax.device_get(jax.tree.map(lambda a: jax.random.key_data(a) if _is_key(a) else a, tree))


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Delays Ctrl-C and SIGTERM until the `with` block ends and the state is safe to save."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    caught: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: caught.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def _is_key(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))
