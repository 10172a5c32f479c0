"""Held-out rows and folds. The same seed always gives the same rows.

Copies of a row, and the rows of a group, stay on one side. With times, the later side is held out.
"""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Int

from zoo.data.dataset import Dataset, factorize
from zoo.data.features.copies import copy_groups, joined
from zoo.errors import InputError

Sides = tuple[Bool[np.ndarray, " m"], Bool[np.ndarray, " m"]]
"""The training rows and the held-out rows."""


def split(
    dataset: Dataset, fraction: float, stratify: bool, seed: int = 0
) -> tuple[Dataset, Dataset]:
    """Training rows, and about `fraction` of the rows held out; each in the original order."""
    train, held_out = sides(dataset, fraction, stratify, seed)
    return dataset.take(train), dataset.take(held_out)


def sides(dataset: Dataset, fraction: float, stratify: bool, seed: int = 0) -> Sides:
    if not 0 < fraction < 1:
        raise InputError(f"The share of rows held out must be between 0 and 1, not {fraction}.")
    if dataset.times is not None:
        return _by_time(dataset, [1 - fraction])[0]
    turn, classes = _deal(dataset, stratify, seed)
    units = int(turn.max()) + 1
    count = min(max(round(fraction * units), 1), units - 1)
    # `count` turns, evenly spaced: as the turns go class by class, each class gets its share.
    chosen = (turn + 1) * count // units > turn * count // units
    return _divide(dataset, chosen, turn, classes)


def folds(dataset: Dataset, k: int, stratify: bool, seed: int = 0) -> list[Sides]:
    """Each row is held out once, but for the sole row of a class, or the earliest rows."""
    if dataset.times is not None:
        return _by_time(dataset, [(fold + 1) / (k + 1) for fold in range(k)])
    turn, classes = _deal(dataset, stratify, seed)
    units = int(turn.max()) + 1
    if not 2 <= k <= units:
        what = "rows" if units == len(dataset) else "groups"
        raise InputError(f"--folds must be from 2 to the number of {what}, {units}, not {k}.")
    return [_divide(dataset, turn % k == fold, turn, classes) for fold in range(k)]


def fold_numbers(dataset: Dataset, k: int, count: int, stratify: bool) -> Int[np.ndarray, " m"]:
    """Each row's fold, among the first `count` of k, or else -1.

    With times there is one fold, of the latest rows. With fewer than k groups there are fewer.
    """
    if dataset.times is not None:
        return np.where(sides(dataset, 1 / k, stratify)[1], 0, -1)
    turn, classes = _deal(dataset, stratify, 0)
    numbers = np.full(len(dataset), -1)
    for fold in range(min(count, turn.max() + 1)):
        numbers[_divide(dataset, turn % k == fold, turn, classes)[1]] = fold
    return np.where(numbers < 0, -1, np.searchsorted(np.unique(numbers[numbers >= 0]), numbers))


def _units(dataset: Dataset) -> Int[np.ndarray, " m"]:
    """Numbers the sets of rows that must stay together, in their order."""
    unit = copy_groups([dataset])
    if dataset.groups is not None:
        unit = joined(unit, dataset.groups)
    return np.unique(unit, return_inverse=True)[1]


def _by_time(dataset: Dataset, starts: list[float]) -> list[Sides]:
    """From each share of the rows to the next is held out, and all before it is trained on."""
    assert dataset.times is not None
    unit, time = _units(dataset), np.unique(dataset.times, return_inverse=True)[1]
    latest = np.zeros(unit.max() + 1, np.intp)
    np.maximum.at(latest, unit, time)
    time = latest[unit]
    cuts = [*np.quantile(time, starts, method="higher"), np.inf]
    sides = [(time < a, (a <= time) & (time < b)) for a, b in pairwise(cuts)]
    if not all(side.any() for pair in sides for side in pair):
        raise InputError(
            f"{dataset.name} has too few distinct times ({len(np.unique(time))}) to split it so. "
            "Name a finer column in --time, or change --validation or --folds."
        )
    return sides


def _deal(
    dataset: Dataset, stratify: bool, seed: int
) -> tuple[Int[np.ndarray, " m"], Int[np.ndarray, " m"]]:
    """Each row's turn in a shuffle that goes class by class, and its class.

    The rows of a unit share a turn. Classes of a single unit come last.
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
    turn: Int[np.ndarray, " m"],
    classes: Int[np.ndarray, " m"],
) -> Sides:
    # A class that would have no training row takes back one row, or one group.
    present, first_row = np.unique(classes, return_index=True)
    returned = turn[first_row[~np.isin(present, classes[~held_out])]]
    kept_out = held_out & ~np.isin(turn, returned)
    if not kept_out.any():
        # Only sole rows were drawn: hold out the first turn instead, if its class can spare it.
        kept_out = turn == 0
        if not np.isin(present, classes[~kept_out]).all():
            raise InputError(
                f"{dataset.name} has too few rows ({len(dataset)}) to hold any out. "
                "Add rows, or train on all of them with --validation 0."
            )
    return ~kept_out, kept_out
