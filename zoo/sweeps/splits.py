"""Checks a task's data, and divides it into training, validation and early-stopping rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import numpy as np

from zoo.config import EARLY_STOPPING_FRACTION
from zoo.engine import Data, batches
from zoo.engine.task import Batch
from zoo.errors import InputError
from zoo.support.keywords import checked_value


@dataclass(frozen=True)
class Splits:
    """The splits ignore the seed, so that every trial is scored on the same rows."""

    data: Batch | None
    validation: float | Batch | None
    folds: int | None
    keep_best: bool
    constants: Mapping[str, Any] | None

    def of(self, fold: int | None) -> Data:
        """Returns one fold's data. For None, there are no folds."""
        train, validation, stopping = self.data, self.validation, None
        if fold is not None and self.folds:
            train, validation = _divided(train, _ranks(train, 0) % self.folds == fold)
        elif isinstance(validation, float):
            train, validation = _hold_out(train, validation, seed=0)
        if self.keep_best:
            train, stopping = _hold_out(train, EARLY_STOPPING_FRACTION, seed=1)
        return Data(train, validation, self.constants, stopping)


def splits_of(
    data: Batch | None,
    validation: float | Batch | None,
    folds: int | None,
    keep_best: bool,
    constants: Mapping[str, Any] | None,
) -> Splits:
    data = None if data is None else _as_arrays(data, "data")
    if isinstance(validation, Real):
        validation = checked_value("validation", validation) or None
    elif validation is not None:
        validation = examples_like(data, validation, "validation")
    if folds and validation is not None:
        raise InputError("--folds makes its own validation sets. Leave out --validation.")
    if folds and folds > batches.count(data):
        raise InputError(f"{batches.count(data):,} examples cannot be divided into {folds} folds.")
    if keep_best and validation is None and not folds:
        raise InputError("Keeping the best epoch needs validation data. Add --validation 0.2.")
    arrays = {name: _numeric(value, "constants") for name, value in (constants or {}).items()}
    return Splits(data, validation, folds, keep_best, arrays or None)


def examples_like(data: Batch, examples: Batch, name: str) -> Batch:
    arrays = _as_arrays(examples, name)
    # Validation sequences may be longer, but an array of another rank would broadcast silently.
    ranks = {tuple(a.ndim for a in jax.tree.leaves(tree)) for tree in (arrays, data)}
    if len({jax.tree.structure(arrays), jax.tree.structure(data)}) > 1 or len(ranks) > 1:
        kinds = "a fraction, or a pytree" if name == "validation" else "a pytree"
        raise InputError(f"`{name}` must be {kinds} like `data`, with arrays of the same ranks.")
    return arrays


def _as_arrays(data: Batch, name: str) -> Batch:
    is_frame = hasattr(data, "columns") and hasattr(data, "items")
    arrays = jax.tree.map(np.asarray, dict(data.items()) if is_frame else data)
    leaves = jax.tree.leaves(arrays)
    if len({leaf.shape[:1] for leaf in leaves}) != 1 or leaves[0].shape[:1] in ((), (0,)):
        raise InputError(
            f"`{name}` must be a pytree of arrays with the same number of examples along the "
            f"first axis. Its shapes are {[leaf.shape for leaf in leaves[:8]]}."
        )
    return _numeric(arrays, name)


def _numeric(tree: Any, name: str) -> Any:
    arrays = jax.tree.map(lambda a: a if isinstance(a, jax.Array) else np.asarray(a), tree)
    if wrong := [leaf.dtype for leaf in jax.tree.leaves(arrays) if leaf.dtype.kind in "OSUMm"]:
        raise InputError(f"`{name}` holds an array of {wrong[0]}. Encode it as numbers.")
    return arrays


def _hold_out(data: Batch, fraction: float, seed: int) -> tuple[Batch, Batch]:
    m = batches.count(data)
    if not 0 < round(fraction * m) < m:
        raise InputError(f"Holding out {fraction} of {m:,} examples leaves an empty split.")
    return _divided(data, _ranks(data, seed) < round(fraction * m))


def _ranks(data: Batch, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(batches.count(data))


def _divided(data: Batch, is_held_out: np.ndarray) -> tuple[Batch, Batch]:
    train = jax.tree.map(lambda a: a[~is_held_out], data)
    return train, jax.tree.map(lambda a: a[is_held_out], data)
