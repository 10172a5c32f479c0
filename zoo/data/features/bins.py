"""More inputs for a number, so that a network can bend sharply. Part of the saved format.

Its range is cut at its quantiles, and each bin gives an input that rises from 0 to 1 across it
(Gorishniy, Rubachev and Babenko, 2022). A threshold is then as easy to learn as a slope.

A number may also be a code in disguise, as the length of a route names the route. Each of its
repeated values then gets a one-hot input.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from zoo.data.dataset import sample_rows
from zoo.data.features.scaling import MOST_ROWS

_MOST_VALUES = 256
"""In the whole table."""
_ROUGH, _CAP = 1.5, 9.0
_FEWEST_VALUES = 12
"""With fewer, the bins tell them apart well enough."""

Column = Float[np.ndarray, " m"]
Targets = Float[np.ndarray, "m nL"]


@dataclass(frozen=True)
class Bins:
    feature: int
    """Its place in an encoded row."""
    edges: tuple[float, ...]
    values: tuple[float, ...] = ()


def fit_bins(
    x: Float[np.ndarray, "m k"], y: Targets, features: Iterable[int], each: int, in_all: int
) -> tuple[Bins, ...]:
    """A feature with only two values gets none, and one with few gets a bin between each two."""
    x, y = sample_rows(x, MOST_ROWS), sample_rows(y, MOST_ROWS)
    varied = [int(j) for j in features if len(np.unique(x[:, j])) > 2]
    shares = np.linspace(0, 1, 1 + min(each, in_all // max(1, len(varied))))
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in y.T], axis=1)
    roughness = {j: _roughness(x[:, j], ranks) for j in varied}  # a long tail would look rough
    values, room = {}, _MOST_VALUES
    for j in sorted(filter(roughness.get, varied), key=lambda j: -roughness[j]):
        distinct, counts = np.unique(x[:, j], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min(room, np.count_nonzero(counts > 1))]
        values[j], room = np.sort(distinct[commonest]).tolist(), room - len(commonest)
    edges = {j: np.unique(np.quantile(x[:, j], shares, method="nearest")).tolist() for j in varied}
    found = (
        Bins(j, tuple(e) if len(e) > 2 else (), tuple(values.get(j, ()))) for j, e in edges.items()
    )
    return tuple(bins for bins in found if bins.edges or bins.values)


def _roughness(x: Column, y: Targets) -> float:
    """How far each value's mean target is from its two neighbours', squared, over that of noise.

    It is about 1 for a smooth relation, or none. Unless it is clearly above that, this gives 0.
    """
    _, place, counts = np.unique(x, return_inverse=True, return_counts=True)
    if np.count_nonzero(counts > 1) < _FEWEST_VALUES or len(counts) > len(x) / 4:
        return 0.0
    means = np.stack([np.bincount(place, column) for column in y.T], axis=1) / counts[:, None]
    noise = np.sum((y - means[place]) ** 2) / (len(x) - len(counts))
    expected = noise * (1 / counts[:-2] + 4 / counts[1:-1] + 1 / counts[2:]) + 1e-30
    # Capped, so that it takes many rough values, and not one extreme target.
    ratios = np.minimum(np.sum(np.diff(means, 2, axis=0) ** 2, axis=1) / expected, _CAP)
    return float(ratios.mean()) if ratios.mean() > _ROUGH + 4 / np.sqrt(len(ratios)) else 0.0
