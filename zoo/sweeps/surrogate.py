"""Proposes the next settings of a search from a Gaussian process fitted to its results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_MAX_OBSERVATIONS = 96  # bounds the cubic cost of fitting
_MIN_CANDIDATES = 500
_NOISE_VARIANCE = 0.05  # relative to the variance of the targets


class Axis(NamedTuple):
    """One hyperparameter of the search space.

    Attributes:
        size: The number of listed values, in which case the coordinate is an index. None for a
            continuous range, whose coordinate is in [0, 1].
        is_ordered: Whether neighbouring indices are similar: true of numbers, but not of names.
    """

    size: int | None
    is_ordered: bool


class Observations(NamedTuple):
    """The results so far, with one row for each rung that a setting reached.

    Attributes:
        points: The coordinates of the setting.
        fractions: The fraction of the full training that was complete, in (0, 1].
        objectives: Lower is better. Infinite if training diverged.
    """

    points: Float[np.ndarray, "n axes"]
    fractions: Float[np.ndarray, " n"]
    objectives: Float[np.ndarray, " n"]


def propose(
    axes: Sequence[Axis], seen: Observations, count: int, random: np.random.Generator
) -> Float[np.ndarray, "count axes"]:
    """Chooses the settings of the next bracket.

    Args:
        axes: The search space. It must contain at least `count` points that are not in `seen`.
        seen: The results so far. Until two of them differ, the design is a Latin hypercube.
        count: The number of settings.
        random: The only source of randomness.

    Returns:
        Distinct points, none of which is in `seen`.
    """
    if len(np.unique(seen.objectives)) < 2:
        strata = random.random((count, len(axes))).argsort(axis=0)
        design = (strata + random.random(strata.shape)) / count
        return _unseen_points(axes, design, seen, count, random)[:count]

    # Perturb the five best of the longest trials at many scales, and explore with the rest.
    best = _to_unit(axes, seen.points[np.lexsort((seen.objectives, -seen.fractions))[:5]])
    total = max(_MIN_CANDIDATES, 4 * count)
    scales = np.geomspace(0.02, 0.4, total * 4 // 5)[:, None]
    local = random.normal(random.choice(best, len(scales)), scales).clip(0, 1)
    unit = np.vstack([local, random.random((total - len(local), len(axes)))])
    candidates = _unseen_points(axes, unit, seen, count, random)

    mean, covariance = _posterior(axes, seen, candidates, random)
    variance = covariance.diagonal().copy()
    updates = np.zeros((count, len(candidates)))
    chosen: list[int] = []
    for step in range(count):
        lower_bound = mean - 2 * np.sqrt(variance.clip(0))
        lower_bound[chosen] = np.inf
        index = int(lower_bound.argmin())
        chosen.append(index)
        # Condition on this point as if it were observed, so that the batch spreads out.
        residual = covariance[index] - updates[:step, index] @ updates[:step]
        updates[step] = residual / np.sqrt(variance[index] + _NOISE_VARIANCE)
        variance -= updates[step] ** 2
    return candidates[chosen]


def _posterior(
    axes: Sequence[Axis],
    seen: Observations,
    candidates: Float[np.ndarray, "m axes"],
    random: np.random.Generator,
) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, "m m"]]:
    """Returns the mean and covariance of the candidates' standardised results at full length."""
    # Imported here because it takes most of a second, and the first bracket does not need it.
    from scipy.stats import norm, rankdata
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    # The best results locate the optimum; a sample of the others marks the poor regions.
    best, others = np.split(np.argsort(seen.objectives, kind="stable"), [_MAX_OBSERVATIONS // 2])
    rows = np.concatenate([best, random.permutation(others)])[:_MAX_OBSERVATIONS]
    # Normal scores of the ranks do not depend on the objective's scale, and are always finite.
    targets = norm.ppf((rankdata(seen.objectives[rows]) - 0.5) / len(rows))
    # Fitting the length scales costs more and did not improve the search.
    kernel = kernels.Matern(length_scale=0.5, nu=1.5)
    model = GaussianProcessRegressor(kernel, alpha=_NOISE_VARIANCE, optimizer=None)
    model.fit(_features(axes, seen.points[rows], seen.fractions[rows]), targets)
    full_length = _features(axes, candidates, np.ones(len(candidates)))
    mean, covariance = model.predict(full_length, return_cov=True)
    return mean, covariance


def _features(
    axes: Sequence[Axis], points: Float[np.ndarray, "n axes"], fractions: Float[np.ndarray, " n"]
) -> Float[np.ndarray, "n features"]:
    """Encodes the model's inputs. Two names are as far apart as the ends of a range."""
    columns = [
        np.eye(axis.size)[index.astype(int)] / np.sqrt(2)
        if axis.size and not axis.is_ordered
        else unit
        for axis, index, unit in zip(axes, points.T, _to_unit(axes, points).T, strict=True)
    ]
    # A ninth of the training is one length scale away from all of it.
    return np.column_stack([*columns, np.log(fractions) / (2 * np.log(9))])


def _to_unit(
    axes: Sequence[Axis], points: Float[np.ndarray, "n axes"]
) -> Float[np.ndarray, "n axes"]:
    """Maps each index to the centre of its share of [0, 1]."""
    sizes = np.array([axis.size or 0 for axis in axes])
    return np.where(sizes, (points + 0.5) / sizes.clip(1), points)


def _unseen_points(
    axes: Sequence[Axis],
    unit: Float[np.ndarray, "m axes"],
    seen: Observations,
    minimum: int,
    random: np.random.Generator,
) -> Float[np.ndarray, "k axes"]:
    """Maps from the unit cube to distinct new points, adding random ones to reach `minimum`."""
    sizes = np.array([axis.size or 0 for axis in axes])
    known = set(map(tuple, seen.points.tolist()))
    unseen: dict[tuple[float, ...], None] = {}  # an ordered set
    while True:
        points = np.where(sizes, np.minimum(np.floor(unit * sizes), sizes - 1), unit)
        unseen |= dict.fromkeys(row for row in map(tuple, points.tolist()) if row not in known)
        if len(unseen) >= minimum:
            return np.array(list(unseen))
        unit = random.random((_MIN_CANDIDATES, len(axes)))
