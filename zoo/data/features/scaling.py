"""Scaling that keeps a straight line straight. `Scale` is part of the saved format."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Num, Shaped

from zoo.data.dataset import Limits, sample_rows

MOST_ROWS = 100_000  # more would not move the statistics
_BOUND = 3.0
_SIGNIFICANT = 9.0  # a χ² of one degree of freedom: three standard errors


class Scaling(NamedTuple):
    shift: float = 0.0
    scale: float = 1.0
    bound: float | None = None


@dataclass(frozen=True)
class Scale:
    """z = (x - shift) / scale, with one of each for all the features, or one for each.

    A feature that has limits is first clipped to them. One that has a bound is finally squashed
    smoothly into ±bound.
    """

    shift: tuple[float, ...]
    scale: tuple[float, ...]
    bound: tuple[float | None, ...]
    kind: Literal["scale"] = "scale"
    limits: dict[int, Limits] = field(default_factory=dict)
    """By feature."""

    @staticmethod
    def of(features: Iterable[Scaling]) -> Scale:
        shift, scale, bound = zip(*features, strict=True)
        return Scale(shift, scale, bound)

    def apply(self, x: Num[np.ndarray, "m ..."]) -> Float[np.ndarray, "m n"]:
        shift, scale, bound = self._vectors
        x = x.reshape(len(x), -1).astype(np.float64)
        for feature, limits in self.limits.items():
            x[:, feature] = limits.apply(x[:, feature])
        z = (x - shift) / scale
        return squash(z, bound) if np.isfinite(bound).any() else np.asarray(z)

    def describe(self, feature: int) -> str:
        """How it departs from a straight line, to follow a column's description."""
        limited = "; saturates at extreme values" if feature in self.limits else ""
        return limited + ("; long tail squashed" if self.bound[feature] else "")

    @cached_property
    def _vectors(self) -> tuple[Float[np.ndarray, " n"], ...]:
        bound = [np.inf if bound is None else bound for bound in self.bound]
        return np.array(self.shift), np.array(self.scale), np.array(bound)


def squash(z: Float[np.ndarray, "..."], bound: Float[np.ndarray, "..."] | float) -> np.ndarray:
    return np.asarray(z / np.hypot(1, z / bound))


def centre_and_spread(values: Float[np.ndarray, " m"]) -> tuple[float, float]:
    """The median, and the interquartile range or a typical distance from the median if larger.

    The distance serves a feature that is mostly one value, whose range is zero or near it.
    """
    low, median, high = np.quantile(sample_rows(values, MOST_ROWS), [0.25, 0.5, 0.75])
    distances = np.abs(values[values != median] - median)
    return float(median), float(max(high - low, np.median(distances))) if len(distances) else 1.0


def fit_scaling(values: Num[np.ndarray, " m"], y: Float[np.ndarray, "m k"] | None) -> Scaling:
    """Linear, unless the feature has a long tail and the target clearly does not follow it there.

    Linear scaling divides by the deviation, which a long tail inflates: most rows then lie too
    close together to tell apart. That is the price of a relation that goes on along the tail.
    """
    x = values.astype(np.float64)
    centre, spread = centre_and_spread(x)
    z = (x - centre) / spread
    if y is not None and np.abs(z).max() > _BOUND and fits_clearly_better(squash(z, _BOUND), z, y):
        return Scaling(centre, spread, _BOUND)
    return Scaling(centre, spread * max(1.0, _deviation(z)))


def fits_clearly_better(
    first: Num[np.ndarray, " m"], second: Num[np.ndarray, " m"], y: Float[np.ndarray, "m k"]
) -> bool:
    """Whether y is significantly closer to a straight line in `first` than to one in `second`."""
    unexplained = _unexplained(first, y)
    return len(y) * (_unexplained(second, y) - unexplained) > _SIGNIFICANT * unexplained


def fit_common_scaling(x: Num[np.ndarray, "m n"]) -> Scaling:
    return Scaling(float(x.mean(dtype=np.float64)), float(x.std(dtype=np.float64)) or 1.0)


def are_intensities(x: Shaped[np.ndarray, "m n"], fewest: int = 64) -> bool:
    """Many features that fill one common range, as pixels do, are best scaled all alike."""
    if x.shape[1] < fewest:
        return False
    low, high = np.fmin.reduce(x).astype(np.float64), np.fmax.reduce(x).astype(np.float64)
    ranges = (high - low)[high > low]  # a border may be blank in every image
    return 2 * len(ranges) >= fewest and bool(np.median(ranges) > 0.75 * (high.max() - low.min()))


def _unexplained(z: Num[np.ndarray, " m"], y: Float[np.ndarray, "m k"]) -> float:
    """The share of the target's variance that a straight line in z leaves: 1 - R²."""
    z = (z - z.mean(dtype=np.float64)) / _deviation(z)
    variance = y.var(axis=0).sum()
    return float(1 - np.sum((z @ y / len(z)) ** 2) / variance) if variance else 1.0


def _deviation(z: Float[np.ndarray, " m"]) -> float:
    largest = np.abs(z).max() or 1.0  # divided out, so that the squares cannot overflow
    return float(largest * (z / largest).std())
