"""Propose the next settings of a search from a Gaussian process fitted to its results."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Axis(NamedTuple):
    """One hyperparameter: a coordinate in [0, 1] if `size` is None, or else an index."""

    size: int | None
    is_ordered: bool


class Observations(NamedTuple):
    """One row per result of a setting at a rung. Lower objectives are better."""

    points: Float[np.ndarray, "n axes"]
    fractions: Float[np.ndarray, " n"]
    objectives: Float[np.ndarray, " n"]


def propose(
    axes: Sequence[Axis], seen: Observations, count: int, random: np.random.Generator
) -> Float[np.ndarray, "count axes"]:
    """Return `count` distinct settings that are not in `seen`."""
    sizes = np.array([axis.size or 0 for axis in axes])
    known = set(map(tuple, seen.points.tolist()))
    is_flat = len(np.unique(seen.objectives)) < 2
    rows: dict[tuple[float, ...], None] = {}
    while len(rows) < count:
        unit = random.random((max(500, 4 * count), len(axes)))
        points = np.where(sizes, np.floor(unit * sizes), unit)
        rows |= dict.fromkeys(row for row in map(tuple, points.tolist()) if row not in known)
    candidates = np.array(list(rows))
    if is_flat:
        return candidates[:count]
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    ranks = np.searchsorted(np.sort(seen.objectives), seen.objectives)
    inputs = np.c_[seen.points / np.maximum(sizes, 1), seen.fractions]
    kernel = kernels.Matern(0.5, "fixed", nu=2.5) + kernels.WhiteKernel(0.02, "fixed")
    with warnings.catch_warnings(action="ignore"):
        model = GaussianProcessRegressor(kernel, normalize_y=True).fit(inputs[-200:], ranks[-200:])
    final = np.c_[candidates / np.maximum(sizes, 1), np.ones(len(candidates))]
    mean, deviation = model.predict(final, return_std=True)
    return candidates[np.argsort(mean - deviation)[:count]]
