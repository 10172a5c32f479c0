"""Rows that are copies of one another, as opposed to rows that agree by chance."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from zoo.data.dataset import Array, Dataset, as_floats, factorize
from zoo.data.limits import FEW_VALUES
from zoo.data.matching import value_key

_MANY_FEATURES = 64
_ABOVE_CHANCE = 10
"""Twins are copies where they are this many times as common as chance would make them."""


def copy_groups(parts: Sequence[Dataset]) -> Int[np.ndarray, " m"]:
    """For the rows of all the parts in turn, a number that only a row's copies share.

    With few and coarse columns, equal rows are separate cases of one kind: new data will have them
    too, and a model must be trained on every kind. So rows are copies only if their targets agree
    too, and they are too detailed to agree by chance.
    """
    matrices = [_matrix(part, parts) for part in parts]
    hashes = [hash(row.tobytes()) for x in matrices for row in x]
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    rows = np.arange(len(group))
    if len(first) == len(rows):
        return rows
    copied = np.ones(len(first), bool)
    if all(part.y is not None for part in parts):
        y = np.concatenate([np.asarray(part.y).reshape(len(part), -1) for part in parts])
        copied[group[(y != y[first[group]]).any(axis=1)]] = False
    if matrices[0].shape[1] < _MANY_FEATURES:
        with_twins = np.mean(copied & (np.bincount(group) > 1))
        copied &= _ABOVE_CHANCE * _chance_of_twin(np.concatenate(matrices)[first]) < with_twins
    return np.where(copied[group], first[group], rows)


def _matrix(part: Dataset, parts: Sequence[Dataset]) -> Array:
    """The columns that all the parts have, with equal bytes for equal values."""
    if isinstance(part.x, np.ndarray):
        return part.x.reshape(len(part), -1).astype(
            np.result_type(*(p.x for p in parts)), copy=False
        )
    columns = []
    for name in parts[0].x:
        if all(name in other.x for other in parts):
            cells = part.x[name]
            if cells.dtype == "category":
                keys = [hash(value_key(value)) % 2**52 for value in (*cells.cat.categories, "")]
                columns.append(np.array(keys, np.float64)[cells.cat.codes])
            else:
                columns.append(np.nan_to_num(as_floats(cells), nan=np.inf))
    return np.column_stack(columns) if columns else np.zeros((len(part), 1))


def _chance_of_twin(distinct: Array) -> Float[np.ndarray, " rows"]:
    """How many twins each distinct row would have if its columns were independent."""
    expected = np.full(len(distinct), float(len(distinct)))
    for column in distinct.T:
        values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        shares, known = counts[codes] / len(distinct), values[np.isfinite(values)]
        if len(known) > FEW_VALUES and (known % 1).any():
            # A measurement that one row holds is as rare as its last digit makes it.
            finest = np.diff(known).min() / np.ptp(np.quantile(known, [0.25, 0.75]))
            shares = np.where(counts[codes] == 1, np.minimum(shares, finest), shares)
        expected *= shares
    return expected


def joined(first: Array, second: Array) -> Int[np.ndarray, " m"]:
    """The groups that result when rows that share either label are kept together."""
    labels = [factorize(first)[1], factorize(second)[1]]
    group = np.arange(len(first))
    while True:
        before = group
        for label in labels:
            least = np.full(label.max() + 1, len(group))
            np.minimum.at(least, label, group)
            group = least[label]
        group = group[group]
        if (group == before).all():
            return group
