"""95% intervals, from each row's influence on a metric.

Near its true value, any of the metrics moves as the mean of one number for each row. For accuracy
that is whether the row is right. The standard error of that mean is the metric's.
"""

import math

import numpy as np
from jaxtyping import Bool, Float, Int

Influence = Float[np.ndarray, " m"]
Interval = tuple[float, float]

_Z = 1.959964


def standard_error(influence: Influence, groups: Int[np.ndarray, " m"] | None) -> float:
    """The rows of a group rise and fall together, so they count as one."""
    centred = influence - influence.mean()
    sums = centred if groups is None else np.bincount(np.unique_inverse(groups)[1], centred)
    if len(sums) < 2:
        return math.nan
    return float(np.hypot.reduce(sums) * math.sqrt(len(sums) / (len(sums) - 1)) / len(influence))


def of_share(value: float, error: float, rows: int) -> Interval:
    """Wilson's interval, for as many trials as would give this error. At 0 or 1, for `rows`."""
    n = value * (1 - value) / error**2 if error and 0 < value < 1 else max(rows, 1)
    centre, half = (
        value + _Z**2 / (2 * n),
        _Z * math.sqrt(value * (1 - value) / n + (_Z / n / 2) ** 2),
    )
    low, high = ((centre + sign * half) / (1 + _Z**2 / n) for sign in (-1, 1))
    return float(np.clip(low, 0, value)), float(np.clip(high, value, 1))


def of_size(value: float, error: float) -> Interval:
    """For an error, which cannot be negative: even on a logarithmic scale."""
    factor = float(np.exp(_Z * error / value)) if value else 1.0
    return value / factor, value * factor


def influence_on_auc(
    is_positive: Bool[np.ndarray, " m"], score: Float[np.ndarray, " m"]
) -> Influence:
    """The share of the other class that a row is ranked rightly against (DeLong et al. 1988)."""

    def share_below(others: Bool[np.ndarray, " m"]) -> Influence:
        ordered = np.sort(score[others])
        places = [np.searchsorted(ordered, score, side) for side in ("left", "right")]
        return np.asarray(np.mean(places, axis=0) / len(ordered))

    right = np.where(is_positive, share_below(~is_positive), 1 - share_below(is_positive))
    return influence_on_class_mean(is_positive.astype(np.intp), 2 * right)


def influence_on_class_mean(place: Int[np.ndarray, " m"], values: Influence) -> Influence:
    """On the mean, over the classes, of each one's mean value."""
    counts = np.bincount(place)
    means = np.bincount(place, values) / np.maximum(counts, 1)
    return np.asarray(
        (values - means[place]) * len(place) / counts[place] / np.count_nonzero(counts)
    )
