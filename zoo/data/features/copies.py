"""Finds duplicate rows, as opposed to rows that are equal by chance."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from zoo.data.dataset import Array, Dataset, as_floats, factorize
from zoo.data.limits import FEW_VALUES
from zoo.data.matching import value_key

_MANY_FEATURES = 64
_MIN_RATIO_TO_CHANCE = 10
"""Equal rows are duplicates if they are this many times as common as expected by chance."""


def copy_groups(parts: Sequence[Dataset]) -> Int[np.ndarray, " m"]:
    """A group number for each row of the concatenated parts. Only duplicates share a number.

    With a few coarse columns, equal rows are independent examples, which new data will have too.
    So rows are duplicates only if their targets are also equal and chance cannot explain them.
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
        observed = np.mean(copied & (np.bincount(group) > 1))
        copied &= (
            _MIN_RATIO_TO_CHANCE * _expected_matches(np.concatenate(matrices)[first]) < observed
        )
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


def _expected_matches(distinct: Array) -> Float[np.ndarray, " rows"]:
    """How many equal rows each distinct row would have if its columns were independent."""
    expected = np.full(len(distinct), float(len(distinct)))
    for column in distinct.T:
        values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        frequencies, known = counts[codes] / len(distinct), values[np.isfinite(values)]
        if len(known) > FEW_VALUES and (known % 1).any():
            # The probability of a measurement that occurs once follows from its precision.
            finest = np.diff(known).min() / np.ptp(np.quantile(known, [0.25, 0.75]))
            frequencies = np.where(counts[codes] == 1, np.minimum(frequencies, finest), frequencies)
        expected *= frequencies
    return expected


def merge_groups(first: Array, second: Array) -> Int[np.ndarray, " m"]:
    """The groups that result when rows that share either label are kept together."""
    from scipy import sparse

    rows, labels = np.arange(len(first)), [factorize(first)[1], factorize(second)[1]]
    # Links each row to the first row that has the same label.
    links = np.concatenate([np.unique(label, return_index=True)[1][label] for label in labels])
    graph = sparse.coo_array((np.ones(len(links)), (np.tile(rows, 2), links)), (len(rows),) * 2)
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])
