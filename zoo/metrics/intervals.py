"""95% confidence intervals, from each row's influence on a metric.

To first order, each metric varies like the mean of one number per row, called its influence. For
accuracy, that number is 1 if the row is correct and 0 if not. The standard error of the metric is
the standard error of that mean.
"""

import math

import numpy as np
from jaxtyping import Bool, Float, Int

Influence = Float[np.ndarray, " m"]
Interval = tuple[float, float]

_Z = 1.959964
"""The 97.5th percentile of the standard normal distribution."""


def standard_error(influence: Influence, groups: Int[np.ndarray, " m"] | None) -> float:
    """The standard error of the mean. A group's rows are correlated, so they count as one."""
    centred = influence - influence.mean()
    sums = centred if groups is None else np.bincount(np.unique_inverse(groups)[1], centred)
    if len(sums) < 2:
        return math.nan
    return float(np.hypot.reduce(sums) * math.sqrt(len(sums) / (len(sums) - 1)) / len(influence))


def proportion_interval(value: float, error: float, rows: int) -> Interval:
    """The Wilson interval of a proportion.

    The effective sample size is the one that gives this standard error. At 0 or 1, it is `rows`.
    """
    n = value * (1 - value) / error**2 if error and 0 < value < 1 else max(rows, 1)
    centre = value + _Z**2 / (2 * n)
    half = _Z * math.sqrt(value * (1 - value) / n + (_Z / n / 2) ** 2)
    low, high = ((centre + sign * half) / (1 + _Z**2 / n) for sign in (-1, 1))
    return float(np.clip(low, 0, value)), float(np.clip(high, value, 1))


def log_scale_interval(value: float, error: float) -> Interval:
    """The interval of a metric that cannot be negative. It is symmetric on a log scale."""
    factor = float(np.exp(_Z * error / value)) if value else 1.0
    return value / factor, value * factor


def fraction_below(others: Float[np.ndarray, " n"], score: Float[np.ndarray, " m"]) -> Influence:
    """The fraction of `others` that is below each score. A tie counts as a half."""
    ordered = np.sort(others)
    ranks = [np.searchsorted(ordered, score, side) for side in ("left", "right")]
    return np.asarray(np.mean(ranks, axis=0) / len(ordered))


def influence_on_auc(
    is_positive: Bool[np.ndarray, " m"], score: Float[np.ndarray, " m"]
) -> Influence:
    """Based on the fraction of the other class that a row ranks correctly (DeLong et al. 1988)."""
    negatives, positives = (fraction_below(score[c], score) for c in (~is_positive, is_positive))
    correct = np.where(is_positive, negatives, 1 - positives)
    return influence_on_class_mean(is_positive.astype(np.intp), 2 * correct)


def influence_on_class_mean(classes: Int[np.ndarray, " m"], values: Influence) -> Influence:
    """Each row's influence on the macro average: the mean of the per-class means of `values`."""
    counts = np.bincount(classes)
    means = np.bincount(classes, values) / np.maximum(counts, 1)
    return np.asarray(
        (values - means[classes]) * len(classes) / counts[classes] / np.count_nonzero(counts)
    )
