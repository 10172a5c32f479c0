"""Periodic checkpoints, from which an interrupted training run resumes."""

import shutil
import time
import zipfile
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from zoo import __version__
from zoo.engine import memory, transfer
from zoo.engine.digest import digest
from zoo.errors import Advice, warn
from zoo.support.display import format_bytes
from zoo.support.files import NPZ_DAMAGE, atomically

SECONDS_BETWEEN = 20.0
"""The shortest interval. It grows with the time that a checkpoint takes to write."""
_MAX_TIME_FRACTION = 0.04
_ASSUMED_BYTES_PER_SECOND = 200e6
"""The speed of the disk, until a checkpoint has been timed."""


class Checkpoint:
    """A file named by a digest of `identity`, so that no other run can load it.

    It holds some host arrays, and a chunk's state with the bytes of one trial after another. The
    state is streamed in pieces, and can be loaded onto any number of devices.
    """

    def __init__(self, folder: Path, identity: object) -> None:
        self._path = folder / f".checkpoint-{digest(__version__, identity)}.npz"
        self._saved_at = time.monotonic()
        self._write_seconds = 0.0

    def is_due(self, size: int) -> bool:
        cost = self._write_seconds or size / _ASSUMED_BYTES_PER_SECOND
        interval = SECONDS_BETWEEN and max(SECONDS_BETWEEN, cost / _MAX_TIME_FRACTION)
        return time.monotonic() - self._saved_at > interval

    def save(self, arrays: list[np.ndarray], state: Any) -> None:
        """Skips the checkpoint if it would leave too little disk space for the results."""
        began, size = time.monotonic(), memory.nbytes((arrays, state))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if 2 * size > shutil.disk_usage(self._path.parent).free:
            message = (
                f"A checkpoint of {format_bytes(size)} would take over half of the free space in "
                f"{self._path.parent}, so it was skipped. Finished trials are still stored."
            )
            warn([Advice("checkpoint", message)])
            self._saved_at = time.monotonic()
            return
        with (
            atomically(self._path) as file,
            zipfile.ZipFile(file, "w") as archive,
            archive.open("checkpoint", "w", force_zip64=True) as stream,
        ):
            for array in arrays:
                np.save(stream, array)
            for slots in transfer.pieces(state):
                stream.write(_as_rows(transfer.fetch(state, slots)).data)
        self._saved_at = time.monotonic()
        self._write_seconds = self._saved_at - began

    def load(self, count: int, like: Any) -> tuple[list[np.ndarray], Any] | None:
        """Returns `count` arrays and a state shaped as `like`, or None if there is no usable file.

        The archive's checksum is verified when its last byte is read.
        """
        try:
            with zipfile.ZipFile(self._path) as archive, archive.open("checkpoint") as stream:
                arrays = [np.lib.format.read_array(stream) for _ in range(count)]
                raw = jax.eval_shape(transfer.without_keys, like)
                state = transfer.upload(like, lambda slots: _read_rows(stream, raw, len(slots)))
                return None if stream.read(1) else (arrays, state)
        except (FileNotFoundError, KeyError, *NPZ_DAMAGE):
            return None

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def _as_rows(tree: Any) -> np.ndarray:
    """Returns the bytes of one trial after another."""
    leaves = (np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(tree))
    return np.hstack([leaf.reshape(len(leaf), -1).view(np.uint8) for leaf in leaves]).ravel()


def _read_rows(stream: IO[bytes], like: Any, count: int) -> Any:
    shapes, structure = jax.tree.flatten(like)
    ends = np.cumsum([memory.nbytes(shape) // shape.shape[0] for shape in shapes])
    rows = np.frombuffer(stream.read(count * ends[-1]), np.uint8).reshape(count, ends[-1])
    leaves = [
        columns.copy().view(shape.dtype).reshape(count, *shape.shape[1:])
        for columns, shape in zip(np.split(rows, ends[:-1], axis=1), shapes, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)
