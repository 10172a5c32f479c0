"""Scaling that outliers and rare values cannot upset."""

import numpy as np
from jaxtyping import Float, Shaped

CLIP = 3.0
_MOST_ROWS = 100_000  # more would not move the statistics


def sample_rows(x: Shaped[np.ndarray, "m ..."], most: int) -> Shaped[np.ndarray, "few ..."]:
    if len(x) <= most:
        return x
    return x[np.sort(np.random.default_rng(0).choice(len(x), most, replace=False))]


def centre_and_spread(values: Shaped[np.ndarray, " m"]) -> tuple[float, float]:
    """The median, and the interquartile range or a typical distance from the median if larger.

    The distance serves a feature that is mostly one value, whose range is zero or near it.
    """
    sample = sample_rows(values, _MOST_ROWS).astype(np.float64)
    low, median, high = np.quantile(sample, [0.25, 0.5, 0.75])
    distances = np.abs(values[values != median].astype(np.float64) - median)
    return float(median), float(max(high - low, np.median(distances))) if len(distances) else 1.0


def soft_clip(z: Float[np.ndarray, "..."], limit: float | None) -> Float[np.ndarray, "..."]:
    """Leaves small values as they are, and bends the rest smoothly to within ±limit."""
    return z if limit is None else np.asarray(z / np.hypot(1, z / limit))
