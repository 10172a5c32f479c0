"""Held-out rows and folds. The same seed always gives the same rows."""

import numpy as np
from jaxtyping import Bool, Int

from zoo.data.dataset import Dataset, factorize
from zoo.errors import InputError


def split(
    dataset: Dataset, fraction: float, stratify: bool, seed: int = 0
) -> tuple[Dataset, Dataset]:
    """Training rows, and about `fraction` of the rows held out; each in the original order."""
    if not 0 < fraction < 1:
        raise InputError(f"The share of rows held out must be between 0 and 1, not {fraction}.")
    turn, classes = _deal(dataset, stratify, seed)
    units = int(turn.max()) + 1
    count = min(max(round(fraction * units), 1), units - 1)
    # `count` turns, evenly spaced: as the turns go class by class, each class gets its share.
    held_out = (turn + 1) * count // units > turn * count // units
    return _divide(dataset, held_out, turn, classes)


def folds(dataset: Dataset, k: int, stratify: bool, seed: int = 0) -> list[tuple[Dataset, Dataset]]:
    """`k` pairs of training and held-out rows. Only the sole row of a class is never held out."""
    turn, classes = _deal(dataset, stratify, seed)
    units = int(turn.max()) + 1
    if not 2 <= k <= units:
        what = "rows" if dataset.groups is None else "groups"
        raise InputError(f"--folds must be from 2 to the number of {what}, {units}, not {k}.")
    return [_divide(dataset, turn % k == fold, turn, classes) for fold in range(k)]


def _deal(
    dataset: Dataset, stratify: bool, seed: int
) -> tuple[Int[np.ndarray, " m"], Int[np.ndarray, " m"]]:
    """Each row's turn in a shuffle that goes class by class, and its class.

    The rows of a group share a turn. Classes of a single row or group come last.
    """
    classes = _classes(dataset) if stratify else np.zeros(len(dataset), np.intp)
    unit = np.arange(len(dataset)) if dataset.groups is None else factorize(dataset.groups)[1]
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
) -> tuple[Dataset, Dataset]:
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
    return dataset.take(~kept_out), dataset.take(kept_out)
