"""The state of a long training, saved now and then so that it can go on after an interruption."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo import __version__
from zoo.data import Dataset, Target
from zoo.files import atomically, read_spare

SECONDS_BETWEEN = 20.0


@dataclass(frozen=True)
class Checkpoints:
    """A folder of checkpoints. Each is named for all that decides it, so none is ever misused."""

    folder: Path
    job: Mapping[str, Any]
    """From `fingerprint`."""

    def of(self, trials: object) -> "Checkpoint":
        identity = json.dumps([__version__, self.job, repr(trials)], sort_keys=True)
        name = hashlib.sha256(identity.encode()).hexdigest()[:24]
        return Checkpoint(self.folder / f".checkpoint-{name}.npz")


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self._path, self._saved_at = path, time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at > SECONDS_BETWEEN

    def save(self, arrays: list[np.ndarray]) -> None:
        with atomically(self._path) as file:
            np.savez(file, *arrays)
        self._saved_at = time.monotonic()

    def load(self) -> list[np.ndarray]:
        return list((read_spare(self._path) or {}).values())

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def fingerprint(data: Dataset, target: Target, options: Mapping[str, Any]) -> dict[str, Any]:
    """What tells one job from another, as JSON. It does not depend on where the data lies."""
    digest = hashlib.sha256(f"{target.task} {target.width}".encode())
    if isinstance(data.x, np.ndarray):
        columns = [data.x]
    else:
        digest.update(json.dumps(list(map(str, data.x.columns))).encode())
        columns = [data.x[name].to_numpy() for name in data.x.columns]
    for values in (*columns, data.y, data.groups, data.weights, data.times):
        digest.update(b"" if values is None else _bytes(values))
    # Starting parameters are told apart by their values, which each recipe records.
    named = {name: value for name, value in options.items() if name != "init"}
    return {"data_sha256": digest.hexdigest(), "options": _plain(named)}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return np.asarray(value).tolist()


def _bytes(values: np.ndarray) -> bytes | memoryview:
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values).data
    return json.dumps(list(map(str, values.tolist()))).encode()
