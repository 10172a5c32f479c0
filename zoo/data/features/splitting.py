"""Train and validation splits, and cross-validation folds. A seed always gives the same rows.

Duplicate rows and the rows of a group stay on one side. With times, the latest rows are held out.
"""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Int

from zoo.data.dataset import Dataset, factorize
from zoo.data.features.copies import copy_groups, merge_groups
from zoo.errors import InputError

Sides = tuple[Bool[np.ndarray, " m"], Bool[np.ndarray, " m"]]
"""The training rows and the held-out rows."""


def split(
    dataset: Dataset, fraction: float, stratify: bool, seed: int = 0
) -> tuple[Dataset, Dataset]:
    """Splits a data set into training rows and held-out rows.

    Duplicate rows stay on the same side, and so do the rows of a `group`. If the data was read
    with `time`, the latest rows are held out.

    Args:
        dataset: The data to split, as returned by `zoo.read`.
        fraction: The approximate fraction of the rows to hold out, between 0 and 1.
        stratify: Whether to keep the class proportions on both sides.
        seed: The seed of the shuffle.

    Returns:
        The training rows and the held-out rows, each in their original order.

    Example:
        >>> import zoo
        >>> train, test = zoo.split(zoo.read("iris"), 0.2, stratify=True)
        >>> len(train), len(test)
        (120, 30)
    """
    train, held_out = sides(dataset, fraction, stratify, seed)
    return dataset.take(train), dataset.take(held_out)


def sides(dataset: Dataset, fraction: float, stratify: bool, seed: int = 0) -> Sides:
    if not 0 < fraction < 1:
        raise InputError(f"The fraction of rows held out must be between 0 and 1, not {fraction}.")
    if dataset.times is not None:
        return _by_time(dataset, [1 - fraction])[0]
    rank, classes = _shuffle(dataset, stratify, seed)
    units = int(rank.max()) + 1
    count = min(max(round(fraction * units), 1), units - 1)
    # `count` evenly spaced ranks. Ranks are ordered by class, so this stratifies.
    chosen = (rank + 1) * count // units > rank * count // units
    return _divide(dataset, chosen, rank, classes)


def folds(dataset: Dataset, k: int, stratify: bool, seed: int = 0) -> list[Sides]:
    """Each row is held out once, except the only row of a class and, with times, the earliest."""
    if dataset.times is not None:
        return _by_time(dataset, [(fold + 1) / (k + 1) for fold in range(k)])
    rank, classes = _shuffle(dataset, stratify, seed)
    units = int(rank.max()) + 1
    if not 2 <= k <= units:
        unit_name = "rows" if units == len(dataset) else "groups"
        raise InputError(f"--folds must be from 2 to the number of {unit_name}, {units}, not {k}.")
    return [_divide(dataset, rank % k == fold, rank, classes) for fold in range(k)]


def fold_numbers(dataset: Dataset, k: int, count: int, stratify: bool) -> Int[np.ndarray, " m"]:
    """Each row's fold, among the first `count` of k, or else -1.

    With times there is one fold, of the latest rows. With fewer than k groups there are fewer.
    """
    if dataset.times is not None:
        return np.where(sides(dataset, 1 / k, stratify)[1], 0, -1)
    rank, classes = _shuffle(dataset, stratify, 0)
    numbers = np.full(len(dataset), -1)
    for fold in range(min(count, rank.max() + 1)):
        numbers[_divide(dataset, rank % k == fold, rank, classes)[1]] = fold
    return np.where(numbers < 0, -1, np.searchsorted(np.unique(numbers[numbers >= 0]), numbers))


def _units(dataset: Dataset) -> Int[np.ndarray, " m"]:
    """Numbers the units: the sets of rows that must stay on the same side of a split."""
    unit = copy_groups([dataset])
    if dataset.groups is not None:
        unit = merge_groups(unit, dataset.groups)
    return np.unique(unit, return_inverse=True)[1]


def _by_time(dataset: Dataset, starts: list[float]) -> list[Sides]:
    """Each split holds out the rows between two time quantiles, and trains on earlier rows."""
    assert dataset.times is not None
    unit, time = _units(dataset), np.unique(dataset.times, return_inverse=True)[1]
    latest = np.zeros(unit.max() + 1, np.intp)
    np.maximum.at(latest, unit, time)
    time = latest[unit]
    cuts = [*np.quantile(time, starts, method="higher"), np.inf]
    sides = [(time < a, (a <= time) & (time < b)) for a, b in pairwise(cuts)]
    if not all(side.any() for pair in sides for side in pair):
        raise InputError(
            f"{dataset.name} has too few distinct times ({len(np.unique(time))}) for this split. "
            "Name a finer column in --time, or change --validation or --folds."
        )
    return sides


def _shuffle(
    dataset: Dataset, stratify: bool, seed: int
) -> tuple[Int[np.ndarray, " m"], Int[np.ndarray, " m"]]:
    """Each row's rank after shuffling within classes, and each row's class.

    The rows of a unit share a rank. Classes of a single unit come last.
    """
    classes = _classes(dataset) if stratify else np.zeros(len(dataset), np.intp)
    unit = _units(dataset)
    unit_class = np.empty(unit.max() + 1, np.intp)
    unit_class[unit] = classes
    shuffle = np.random.default_rng(seed).permutation(len(unit_class))
    order = np.lexsort((shuffle, unit_class, np.bincount(unit_class)[unit_class] == 1))
    return np.argsort(order)[unit], classes


def _classes(dataset: Dataset) -> Int[np.ndarray, " m"]:
    """With several 0/1 labels a row, its rarest label stands for its class."""
    y = dataset.y
    if y is None:
        raise InputError(f"{dataset.name} has no labels to stratify by.")
    if y.ndim == 1:
        return factorize(y)[1]
    has = y.astype(bool)
    rarest = np.where(has, has.sum(axis=0), len(y) + 1).argmin(axis=1)
    return np.asarray(np.where(has.any(axis=1), rarest, y.shape[1]))


def _divide(
    dataset: Dataset,
    held_out: Bool[np.ndarray, " m"],
    rank: Int[np.ndarray, " m"],
    classes: Int[np.ndarray, " m"],
) -> Sides:
    # A class that would have no training row takes back one row, or one group.
    present, first_row = np.unique(classes, return_index=True)
    returned = rank[first_row[~np.isin(present, classes[~held_out])]]
    validation = held_out & ~np.isin(rank, returned)
    if not validation.any():
        # Only single-row classes were drawn, so hold out the first unit if its class has more.
        validation = rank == 0
        if not np.isin(present, classes[~validation]).all():
            raise InputError(
                f"{dataset.name} has too few rows ({len(dataset)}) to hold any out. "
                "Add rows, or train on all of them with --validation 0."
            )
    return ~validation, validation
