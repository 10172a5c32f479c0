"""Finds a column whose repeated values let a model recognise rows, as a patient's number does.

A random split then puts the same patients in both sets, and the validation score partly measures
memorisation. Only training again can measure that, so this picks the columns that are worth it.
"""

import heapq
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zoo.data import Dataset
from zoo.data.dataset import as_floats, sample_rows
from zoo.data.features.scaling import are_intensities
from zoo.errors import Advice
from zoo.metrics import Scores
from zoo.training.encoded import EncodedData

_MIN_GROUPS = 8
"""With fewer values, as with regions or weekdays, new rows are unlikely to bring new ones."""
_MAX_SCREENED_COLUMNS, _MAX_SCREENED_ROWS, _ROWS_PER_GROUP = 8, 600, 10
_MAX_GROUP_FRACTION = 0.25
"""A more common value is a default, such as 0 or "unknown", and not one subject."""
_MAX_RETRAINED_COLUMNS = 2
_MIN_RISE_OVER_ERROR, _MIN_RISE_OVER_VARIANCE = 0.25, 0.05
"""A rise in the squared error matters if it is above both of these fractions."""

Codes = Int[np.ndarray, " m"]
Targets = Float[np.ndarray, "m nL"]


class Subjects(NamedTuple):
    column: str
    groups: Codes
    ranks: Float[np.ndarray, " m"] | None
    """Each row's rank in a numeric column, from 0 to 1."""


def likeliest_subjects(encoded: EncodedData, error: float) -> Iterator[Subjects]:
    """The columns on whose unseen values the model's `relative_error` is expected to rise.

    Those that explain more come first, so a patient's number comes before the patient's age.
    """
    y = encoded.train.y.astype(np.float64)
    if not error < 1 or not y.var(axis=0).any():
        return iter(())
    y = (y - y.mean(axis=0)) / np.sqrt(y.var(axis=0).sum())

    def rise(subjects: Subjects) -> float:
        rows = _sample_of_groups(subjects.groups)
        x = encoded.inputs_of(encoded.train.take(rows))
        for_known, for_new = _kernel_ridge_errors(x, y[rows], subjects, rows)
        return for_new - max(for_known, error)

    # Recognising a group cannot gain more than knowing its mean does.
    explained = ((_explained(y, s.groups), s) for s in _repeated_columns(encoded.source))
    strongest = heapq.nlargest(_MAX_SCREENED_COLUMNS, explained, key=itemgetter(0))
    possible = (subjects for fraction, subjects in strongest if is_large_rise(fraction, error))
    return islice((s for s in possible if is_large_rise(rise(s), error)), _MAX_RETRAINED_COLUMNS)


def relative_error(scores: Scores) -> float:
    """The mean squared error, as a fraction of the baseline's."""
    name, power = ("rmse", 2) if "rmse" in scores else ("brier", 1)
    return float((scores[name] / (scores.baseline[name] or np.nan)) ** power)


def is_large_rise(rise: float, error: float) -> bool:
    return rise > max(_MIN_RISE_OVER_ERROR * error, _MIN_RISE_OVER_VARIANCE)


def warning(data: Dataset, column: str, metric: str, usual: float, new: float) -> Advice:
    is_array = isinstance(data.x, np.ndarray)
    return Advice(
        "groups",
        f"Rows with the same {column!r} are in both the training and the validation set, and the "
        f"model can recognise them. Validation {metric.replace('_', ' ')} is {usual:.3g} for known "
        f"values of {column!r}, and {new:.3g} for new ones. If the model will be used on new "
        f"ones, {'pass the data as a table and ' if is_array else ''}use --group {column!r}.",
    )


def _explained(y: Targets, groups: Codes) -> float:
    """The fraction of the variance of y that lies between the groups, corrected for chance."""
    counts = np.bincount(groups)
    sums = np.zeros((len(counts), y.shape[1]))
    np.add.at(sums, groups, y)
    within = np.sum(y**2) - np.sum(sums**2 / counts[:, None])
    return float(1 - within / (len(y) - len(counts)))


def _repeated_columns(data: Dataset) -> Iterator[Subjects]:
    """Yields inputs and unused columns with repeated values, skipping duplicate groupings."""
    seen = set()
    for name, values, is_number in _columns(data):
        _, _, groups, counts = np.unique_all(values)
        is_subject = (counts > 1) & (counts <= _MAX_GROUP_FRACTION * len(values))
        if np.count_nonzero(is_subject) < _MIN_GROUPS:
            continue
        ranks = np.where(np.isnan(values), 1, np.cumsum(counts)[groups] / len(values))
        if is_number:  # to leave out the smallest or largest number would test extrapolation
            is_subject[groups[[np.nanargmin(values), np.nanargmax(values)]]] = False
        # Each NaN is a group of its own here.
        _, firsts, groups, _ = np.unique_all(np.where(is_subject[groups], values, np.nan))
        first_rows = firsts[groups]  # the same for any column that groups the rows alike
        if (partition := hash(first_rows.tobytes())) not in seen:
            seen.add(partition)
            yield Subjects(name, groups, ranks if is_number else None)


def _columns(data: Dataset) -> Iterator[tuple[str, Float[np.ndarray, " m"], bool]]:
    """Yields each column's name, its numbers or category codes, and whether it is numeric."""
    x, codes = data.x, dict(data.unused_codes)
    if not isinstance(x, np.ndarray):
        codes |= {str(name): x[name].cat.codes.to_numpy() for name in x.select_dtypes("category")}
    yield from ((name, np.where(c < 0, np.nan, c), False) for name, c in codes.items())
    if not isinstance(x, np.ndarray):
        yield from ((str(name), as_floats(x[name]), True) for name in x if name not in codes)
    elif x.ndim == 2 and not are_intensities(x):
        yield from ((f"x{j + 1}", column, True) for j, column in enumerate(x.T))


def _sample_of_groups(groups: Codes) -> Int[np.ndarray, " few"]:
    """Samples whole groups, since a random sample would seldom hold two rows of a small group."""
    random, count = np.random.default_rng(0), int(groups.max()) + 1
    rows_each = min(_ROWS_PER_GROUP, len(groups) / count)
    is_chosen = random.permutation(count) < _MAX_SCREENED_ROWS / rows_each
    return sample_rows(np.flatnonzero(is_chosen[groups]), _MAX_SCREENED_ROWS)


def _kernel_ridge_errors(
    x: Float[np.ndarray, "few n0"],
    y: Float[np.ndarray, "few nL"],
    subjects: Subjects,
    rows: Int[np.ndarray, " few"],
) -> tuple[float, float]:
    """The squared errors of a cheap proxy model when it leaves out one row, and one whole group.

    Kernel ridge regression gives both from a single inverse: the errors on a left-out set S are
    inv(P[S, S]) · (P·y)[S], where P is the inverse of the regularised kernel matrix.
    """
    x, groups = x - x.mean(axis=0), subjects.groups[rows]
    linear = x @ x.T / (np.mean(np.sum(x**2, axis=1)) or 1)
    norms, same_group = np.diag(linear), groups[:, None] == groups
    kernel = 1 + linear + np.exp(linear - (norms[:, None] + norms) / 2) + 0.1 * same_group
    if subjects.ranks is not None:  # a smooth effect of a number carries over to new values
        kernel += np.exp(-np.abs(subjects.ranks[rows, None] - subjects.ranks[rows]))
    P = np.linalg.inv(kernel + 0.1 * np.eye(len(y)))
    weights = P @ y
    one_row, one_group = weights / np.diag(P)[:, None], np.linalg.solve(P * same_group, weights)
    return float(np.sum(one_row**2) / len(y)), float(np.sum(one_group**2) / len(y))
