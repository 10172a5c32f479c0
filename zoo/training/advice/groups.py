"""Finds a column whose repeated values let a model recognise rows, as a patient's number does.

A random split then puts the same patients in both sets, and the validation score partly measures
memorisation. Only training again can measure that, so a cheap model first screens the columns.
"""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from zoo.data import Dataset
from zoo.data.dataset import sample_rows
from zoo.data.features.columns import RawColumn, raw_columns
from zoo.errors import Advice, DivergedError, InputError
from zoo.metrics import Scores, headline
from zoo.model.predictor import Predictor
from zoo.training.baselines import Targets
from zoo.training.job import RowLabels, TrainedModel
from zoo.training.preparation import EncodedData

_MIN_GROUPS = 8
"""With fewer values, as with regions or weekdays, new rows are unlikely to bring new ones."""
_MAX_SCREENED_COLUMNS, _MAX_SCREENED_ROWS, _ROWS_PER_GROUP = 8, 600, 10
_MAX_GROUP_FRACTION = 0.25
"""A more common value is a default, such as 0 or "unknown", and not one subject."""
_MAX_RETRAINED_COLUMNS = 2
_MIN_RISE_OVER_ERROR, _MIN_RISE_OVER_VARIANCE = 0.25, 0.05
"""A rise in the squared error matters if it is above both of these fractions."""


class _Grouping(NamedTuple):
    column: str
    groups: RowLabels
    ranks: Float[np.ndarray, " m"] | None
    """Each row's rank in a numeric column, from 0 to 1."""


def score_on_new_groups(
    trained: TrainedModel, model: Predictor, validation: Scores | None
) -> tuple[Scores, Advice] | None:
    """Returns scores and a warning if the model does far worse on unseen values of some column."""
    encoded = trained.data.for_training(trained.settings.keep_best)
    if not validation or encoded.raw_train.times is not None:
        return None
    error, metric = _relative_error(validation), headline(model.target, validation)
    metric = metric if np.isfinite(validation[metric]) else "mean_loss"
    for column, groups, _ in islice(_screen(encoded, error), _MAX_RETRAINED_COLUMNS):
        held_out = None
        with suppress(InputError, DivergedError):  # as when each class is one group
            held_out = trained.retrain_by_group(groups)
        is_repeated = np.bincount(groups)[groups] > 1
        if not held_out or not (kept := is_repeated[held_out.rows]).any():
            continue
        rows, logits = held_out.rows[kept], held_out.logits[kept]
        data = replace(encoded.raw_train, groups=groups).take(rows)
        new = model.score(data, model.from_logits(logits, encoded.train.y[rows]))
        if _is_large_rise(_relative_error(new) - error, error):
            first_step = "pass the data as a table and " if isinstance(data.x, np.ndarray) else ""
            return new, Advice(
                "groups",
                f"Rows with the same {column!r} are in both the training and the validation set, "
                f"and the model can recognise them. Validation {metric.replace('_', ' ')} is "
                f"{validation[metric]:.3g} for known values of {column!r}, and {new[metric]:.3g} "
                f"for new ones. If the model will be used on new ones, {first_step}use "
                f"--group {column!r}.",
            )
    return None


def _relative_error(scores: Scores) -> float:
    """The mean squared error, as a fraction of the baseline's."""
    name, power = ("rmse", 2) if "rmse" in scores else ("brier", 1)
    return float((scores[name] / (scores.baseline[name] or np.nan)) ** power)


def _is_large_rise(rise: float, error: float) -> bool:
    return rise > max(_MIN_RISE_OVER_ERROR * error, _MIN_RISE_OVER_VARIANCE)


def _screen(encoded: EncodedData, error: float) -> Iterator[_Grouping]:
    """Yields the columns on whose unseen values the model's relative error is expected to rise.

    Those that explain more come first, so a patient's number comes before the patient's age.
    """
    y = encoded.train.y.astype(np.float64)
    if not error < 1 or not y.var(axis=0).any():
        return
    y = (y - y.mean(axis=0)) / np.sqrt(y.var(axis=0).sum())

    def explained(grouping: _Grouping) -> float:
        """The fraction of the variance of y that lies between the groups, corrected for chance."""
        counts = np.bincount(grouping.groups)
        sums = np.zeros((len(counts), y.shape[1]))
        np.add.at(sums, grouping.groups, y)
        within = np.sum(y**2) - np.sum(sums**2 / counts[:, None])
        return float(1 - within / (len(y) - len(counts)))

    for grouping in heapq.nlargest(_MAX_SCREENED_COLUMNS, _groupings(encoded.raw_train), explained):
        # Recognising a group cannot gain more than knowing its mean does.
        if _is_large_rise(explained(grouping), error):
            known_group_error, new_group_error = _kernel_ridge_errors(encoded, y, grouping)
            if _is_large_rise(new_group_error - max(known_group_error, error), error):
                yield grouping


def _groupings(data: Dataset) -> Iterator[_Grouping]:
    """Yields each distinct way in which an input or an unused column groups the rows."""
    columns = [RawColumn(name, codes, True) for name, codes in data.unused_codes.items()]
    columns += sorted(raw_columns(data), key=lambda column: not column.is_category)
    seen = set()
    for name, values, is_category in columns:
        values = np.where(values < 0, np.nan, values) if is_category else values
        _, _, groups, counts = np.unique_all(values)
        is_group = (counts > 1) & (counts <= _MAX_GROUP_FRACTION * len(values))
        if np.count_nonzero(is_group) < _MIN_GROUPS:
            continue
        ranks = None
        if not is_category:
            ranks = np.where(np.isnan(values), 1, np.cumsum(counts)[groups] / len(values))
            # Holding out the smallest or the largest number would test extrapolation.
            is_group[groups[[np.nanargmin(values), np.nanargmax(values)]]] = False
        # Each NaN is a group of its own here.
        _, firsts, groups, _ = np.unique_all(np.where(is_group[groups], values, np.nan))
        first_rows = firsts[groups]  # the same for any column that groups the rows alike
        if (partition := hash(first_rows.tobytes())) not in seen:
            seen.add(partition)
            yield _Grouping(name, groups, ranks)


def _kernel_ridge_errors(
    encoded: EncodedData, y: Targets, grouping: _Grouping
) -> tuple[float, float]:
    """The squared errors of a cheap proxy model when it leaves out one row, and one whole group.

    Kernel ridge regression gives both from a single inverse: the errors on a left-out set S are
    inv(P[S, S]) · (P·y)[S], where P is the inverse of the regularised kernel matrix.
    """
    # Whole groups are sampled, since random rows would seldom include two from a small group.
    (_, groups, ranks), count = grouping, int(grouping.groups.max()) + 1
    sampled_groups = _MAX_SCREENED_ROWS / min(_ROWS_PER_GROUP, len(groups) / count)
    is_sampled = np.random.default_rng(0).permutation(count) < sampled_groups
    rows = sample_rows(np.flatnonzero(is_sampled[groups]), _MAX_SCREENED_ROWS)

    x = encoded.expand(encoded.train.x[rows])
    x = x - x.mean(axis=0)
    linear = x @ x.T / (np.mean(np.sum(x**2, axis=1)) or 1)
    norms, same_group = np.diag(linear), groups[rows, None] == groups[rows]
    kernel = 1 + linear + np.exp(linear - (norms[:, None] + norms) / 2) + 0.1 * same_group
    if ranks is not None:  # a smooth effect of a number carries over to new values
        kernel += np.exp(-np.abs(ranks[rows, None] - ranks[rows]))
    P = np.linalg.inv(kernel + 0.1 * np.eye(len(rows)))
    weights = P @ y[rows]
    one_row, one_group = weights / np.diag(P)[:, None], np.linalg.solve(P * same_group, weights)
    return float(np.sum(one_row**2) / len(rows)), float(np.sum(one_group**2) / len(rows))
