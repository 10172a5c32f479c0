"""Piecewise-linear inputs, after Gorishniy, Rubachev and Babenko (2022). Part of the saved format.

A number's range is cut at its quantiles. Each bin gives an input that rises from 0 to 1 across it,
so one weight bends the answer in one place. A threshold is then as easy to learn as a slope.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from zoo.data.dataset import sample_rows
from zoo.data.features.scaling import MOST_ROWS


@dataclass(frozen=True)
class Bins:
    feature: int
    """Its place in an encoded row."""
    edges: tuple[float, ...]


def fit_bins(
    x: Float[np.ndarray, "m k"], features: Iterable[int], each: int, in_all: int
) -> tuple[Bins, ...]:
    """A feature with only two values gets none, and one with few gets a bin between each two."""
    x = sample_rows(x, MOST_ROWS)
    varied = [j for j in features if ((x[:, j].min() < x[:, j]) & (x[:, j] < x[:, j].max())).any()]
    shares = np.linspace(0, 1, 1 + min(each, in_all // max(1, len(varied))))
    edges = {j: np.unique(np.quantile(x[:, j], shares, method="nearest")) for j in varied}
    return tuple(
        Bins(int(j), tuple(found.tolist())) for j, found in edges.items() if len(found) > 2
    )
