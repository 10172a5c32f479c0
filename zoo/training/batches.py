"""Which rows each step sees, and those rows as the columns that the equations take."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from zoo.data import Expansion
from zoo.training.problem import Examples

PADDING = -1
"""Fills out an epoch's last batch, so that every step has one shape and no row is dropped."""


class Batch(NamedTuple):
    X: Float[Array, "n0 m"]
    Y: Float[Array, "nL m"]
    weights: Float[Array, "_ m"] | None


def whole(examples: Examples, expand: Expansion) -> Batch:
    x, y, weights = examples
    return Batch(expand(x), y.T, None if weights is None else weights.T)


def take(examples: Examples, expand: Expansion, rows: Int[Array, " size"]) -> Batch:
    """Padding gets no weight, and the cost is the mean over the real rows."""
    picked = (None if a is None else jnp.take(a, rows, axis=0, mode="clip") for a in examples)
    X, Y, weights = whole(Examples(*picked), expand)
    real = (rows != PADDING).astype(Y.dtype)[None]
    share = real / real.mean()
    return Batch(X, Y, share if weights is None else share * weights)


def in_batches(rows: Int[np.ndarray, " m"], size: int) -> Int[np.ndarray, "batches size"]:
    padded = np.full(math.ceil(len(rows) / size) * size, PADDING, np.int32)
    padded[: len(rows)] = rows
    return padded.reshape(-1, size)


class Shuffle:
    """A new order for each epoch, fixed by the seed and the epoch's number alone.

    So a trial sees the same batches alone, in a sweep, on any device, and after a restart.
    """

    def __init__(self, seed: int, m: int, size: int) -> None:
        self._seed, self._m, self._size = seed, m, size
        self._latest: dict[int, Int[np.ndarray, "batches size"]] = {}

    def rows(self, first_step: int, steps: int) -> Int[np.ndarray, "steps size"]:
        per_epoch = math.ceil(self._m / self._size)
        first, skipped = divmod(first_step, per_epoch)
        epochs = range(first, first + math.ceil((skipped + steps) / per_epoch))
        pieces = [self._epoch(number) for number in epochs]
        pieces[0] = pieces[0][skipped : skipped + steps]
        return np.concatenate(pieces)[:steps]

    def _epoch(self, number: int) -> Int[np.ndarray, "batches size"]:
        if number not in self._latest:
            order = np.random.default_rng([self._seed, number]).permutation(self._m)
            self._latest = {number: in_batches(order, self._size)}
        return self._latest[number]
