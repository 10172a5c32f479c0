"""Prediction intervals, from a model's errors on held-out rows. Part of the saved format.

This is normalised split conformal prediction. Each error is divided by the typical size of the
errors on similar rows, so that an expensive house or a noisy sensor gets a wider interval. That
typical size is a product of factors, each of which depends on the prediction or on one input.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Num

from zoo.errors import InputError

_SCREENING_BINS, _BIN_COUNTS = 6, (2, 4, 6, 12, 24, 48)
"""Features are compared at one resolution. The chosen one is then tried at each bin count."""
_PRIOR_ROWS = 1
"""A bin's factor is shrunk towards 1, as if the bin also had this many typical rows."""
_MAX_FACTORS = 8
_MAX_STORED_ERRORS = 1999

Vector = Float[np.ndarray, " m"]
EncodedRows = Num[np.ndarray, "m k"]


@dataclass(frozen=True)
class WidthFactor:
    """A piecewise-linear function, which is constant beyond its outer knots."""

    feature: int | None
    """The index of its argument in an encoded row. None means that it is the prediction."""
    knots: tuple[float, ...]
    values: tuple[float, ...]

    def __call__(self, x: EncodedRows, predicted: Vector) -> Vector:
        argument = predicted if self.feature is None else x[:, self.feature]
        return np.asarray(np.interp(argument, self.knots, self.values))


@dataclass(frozen=True)
class Residuals:
    """The held-out errors for one regression target."""

    factors: tuple[WidthFactor, ...]
    scaled: tuple[float, ...]
    """The sorted errors, divided by the factors. If there are many, only quantiles are kept."""

    def interval(self, x: EncodedRows, predicted: Vector, level: float) -> tuple[Vector, Vector]:
        """A new error is equally likely to fall in each of the n + 1 gaps between n old ones."""
        n = len(self.scaled)
        outside = round((n + 1) * (1 - level) / 2, 9)  # the number of gaps outside, on each side
        if outside < 1:
            needed = math.ceil(round(2 / (1 - level), 6)) - 1
            more_rows = ", or train on more rows" if needed <= _MAX_STORED_ERRORS else ""
            raise InputError(
                f"An interval of {level:g} needs {needed:,} held-out errors, but this model has "
                f"{n:,}. Use a lower level{more_rows}."
            )
        low, high = np.interp([outside, n + 1 - outside], np.arange(1, n + 1), self.scaled)
        spread = math.prod(factor(x, predicted) for factor in self.factors)
        return predicted + low * spread, predicted + high * spread


def fit_residuals(
    x: EncodedRows, true: Vector, predicted: Vector, is_category: Mapping[int, bool]
) -> Residuals:
    """Adds factors greedily, for as long as one clearly predicts the size of left-out errors.

    `is_category` has an entry for each feature of `x` that the width may depend on.
    """

    def binned(feature: int | None, count: int) -> _RowBins:
        if feature is not None and is_category[feature]:
            return _RowBins.of_codes(x[:, feature])
        return _RowBins.of_numbers(predicted if feature is None else x[:, feature], count)

    candidates = {feature: binned(feature, _SCREENING_BINS) for feature in (None, *is_category)}
    # The best of k useless candidates gains up to about 2·log(k) by chance.
    threshold = 2 * math.log(len(candidates) * len(_BIN_COUNTS))
    scaled, factors = true - predicted, list[WidthFactor]()
    while len(factors) < _MAX_FACTORS and np.ptp(sizes := np.sqrt(np.abs(scaled))):
        sizes /= sizes.mean()  # square roots, so that a few huge errors do not decide
        gains = {feature: bins.gain(sizes) for feature, bins in candidates.items()}
        best = max(gains, key=gains.__getitem__)
        bins = max((binned(best, count) for count in _BIN_COUNTS), key=lambda b: b.gain(sizes))
        if bins.gain(sizes) < threshold:
            break
        means, left_out = bins.means(sizes)
        factors.append(WidthFactor(best, tuple(bins.knots.tolist()), tuple((means**2).tolist())))
        # Scale each error by a factor that was fitted without it, as a new row's would be.
        scaled = scaled / (factors[-1](x, predicted) * (left_out / means[bins.row_bins]) ** 2)
    if len(scaled) > _MAX_STORED_ERRORS:
        levels = np.arange(1, _MAX_STORED_ERRORS + 1) / (_MAX_STORED_ERRORS + 1)
        scaled = np.quantile(scaled, levels)
    return Residuals(tuple(factors), tuple(np.sort(scaled).tolist()))


class _RowBins(NamedTuple):
    """Rows with the same category, or with nearby values of a number."""

    row_bins: Int[np.ndarray, " m"]
    knots: Float[np.ndarray, " bins"]
    counts: Int[np.ndarray, " bins"]

    @staticmethod
    def of_codes(codes: Vector) -> "_RowBins":
        """One knot per category. The first and last knots are for categories not in these rows."""
        row_bins = codes.astype(np.int32) + 1
        counts = np.bincount(row_bins, minlength=row_bins.max() + 2)
        return _RowBins(row_bins, np.arange(len(counts)) - 1.0, counts)

    @staticmethod
    def of_numbers(values: Vector, count: int) -> "_RowBins":
        ordered = np.sort(values)
        if len(edges := np.unique(ordered)) > count:
            edges = np.unique(ordered[np.arange(1, count + 1) * len(values) // count - 1])
        row_bins = np.searchsorted(edges, values).astype(np.int8)
        counts = np.bincount(row_bins)
        medians = ordered[np.cumsum(counts) - counts // 2 - 1]
        return _RowBins(row_bins, medians.astype(np.float64), counts)

    def means(self, sizes: Vector) -> tuple[Float[np.ndarray, " bins"], Vector]:
        """Each bin's mean, and for each row the mean of the other rows in its bin."""
        sums = np.bincount(self.row_bins, sizes, len(self.counts)) + _PRIOR_ROWS
        counts = self.counts + _PRIOR_ROWS
        return sums / counts, (sums[self.row_bins] - sizes) / (counts[self.row_bins] - 1)

    def gain(self, sizes: Vector) -> float:
        """How far the bins lower the leave-one-out squared error, in units of its variance."""
        return float(len(sizes) - np.sum((sizes - self.means(sizes)[1]) ** 2) / sizes.var())
