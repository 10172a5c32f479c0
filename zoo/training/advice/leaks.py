"""Detects data leakage: reasons why a good score might not hold on new data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from zoo.data import Dataset, Target
from zoo.data.dataset import factorize, sample_rows
from zoo.data.features.columns import Columns, Date, RawColumn, raw_columns
from zoo.data.features.splitting import duplicate_groups
from zoo.data.matching import words_of
from zoo.errors import Advice
from zoo.training.importance import shuffled_losses
from zoo.training.job import HeldOut

if TYPE_CHECKING:
    import pandas as pd

_MIN_ROWS, _MAX_ROWS = 20, 20_000
_MIN_UNEXPLAINED = 0.005
"""An input that leaves less than this fraction of the target's variance unexplained is a leak."""
_TIME_WORDS = {"date", "day", "hour", "month", "period", "quarter", "time", "week", "year"}
_RELIANCE_FACTOR = 1.5
"""A model relies on an input if shuffling it makes the validation loss this many times larger."""


def inputs_like_target(train: Dataset, target: Target) -> Iterator[Advice]:
    rows = sample_rows(np.arange(len(train)), _MAX_ROWS)
    if len(rows) < _MIN_ROWS or train.x.ndim != 2 or train.x.shape[1] > 1000:
        return
    data = train.take(rows)
    values = target.values(data).reshape(len(data), -1)
    columns = raw_columns(data, include_pixels=True)
    for column in columns:
        if any(_reveals(column, y, target, len(columns) == 1) for y in values.T):
            how = "" if isinstance(train.x, np.ndarray) else f" with --drop {column.name!r}"
            yield Advice(
                "leak",
                f"The input {column.name!r} almost determines the target. If it is not known at "
                f"prediction time, the scores are meaningless: leave it out{how}.",
            )


def _reveals(column: RawColumn, y: np.ndarray, target: Target, only_input: bool) -> bool:
    """Whether the column almost determines y. If it is the only input, whether it equals y."""
    known = ~np.isnan(column.values)
    x, y = column.values[known].astype(np.float64), y[known]
    if len(x) < len(known) / 2 or not np.ptp(x):
        return False
    if target.task != "quantity" and not only_input:
        classes, (values, codes) = factorize(y)[1], np.unique(x, return_inverse=True)
        if len(values) <= 2 * (classes.max() + 1) <= len(x):
            counts = np.zeros((len(values), classes.max() + 1))
            np.add.at(counts, (codes, classes), 1)
            errors, baseline_errors = len(x) - counts.max(1).sum(), len(x) - counts.sum(0).max()
            return bool(errors < 10 * _MIN_UNEXPLAINED * baseline_errors)
    if column.is_category or (len(target.classes) > 2 and y.dtype.kind not in "biuf"):
        return False
    y = (y if y.dtype.kind in "biuf" else factorize(y)[1]).astype(np.float64)
    if not np.ptp(y):
        return False
    with np.errstate(all="ignore"):
        unexplained = np.var(y - x) / np.var(y) if only_input else 1 - np.corrcoef(x, y)[0, 1] ** 2
    return bool(unexplained < _MIN_UNEXPLAINED)


def repeated_rows(known: list[Dataset], test: Dataset, target: Target) -> Iterator[Advice]:
    parts = [replace(part, y=target.values(part)) for part in (*known, test)]
    groups = duplicate_groups(parts)
    if count := int(np.isin(groups[-len(test) :], groups[: -len(test)]).sum()):
        yield Advice(
            "repeated",
            f"{count:,} of the {len(test):,} test rows repeat a training row, so the test score "
            "partly measures memorisation. Remove them from one of the two sets.",
        )


def reliance_on_time(held_out: Sequence[HeldOut], train: Dataset) -> Iterator[Advice]:
    """Warns if the model interpolates in time, which it cannot do for future rows."""
    if not held_out or train.times is not None or isinstance(train.x, np.ndarray):
        return
    table = held_out[0].model.inputs.transforms[0]
    assert isinstance(table, Columns)
    suspects = {
        column: [start]  # only a date's trend: its seasonal features do recur in the future
        for column, start in zip(table.columns, table.starts, strict=False)
        if isinstance(column, Date) or _may_be_time(train.x[column.name], len(table.columns) == 1)
    }
    if not suspects:
        return
    loss, *shuffled_column_losses = shuffled_losses(held_out, [[], *suspects.values()])
    for column, shuffled in zip(suspects, shuffled_column_losses, strict=True):
        if shuffled > _RELIANCE_FACTOR * loss:
            counter = "" if column.kind == "date" else " If it only numbers the rows, drop it."
            yield Advice(
                "time",
                f"The model relies on {column.name!r}, and the validation rows lie between "
                "the training rows in time, so it may score far worse on the future. To "
                f"validate on the latest rows, use --time {column.name!r}.{counter}",
            )
            return


def _may_be_time(cells: "pd.Series", only_input: bool) -> bool:
    """Whether a numeric column is a timestamp, or is sorted and looks like a time or a counter."""
    if cells.dtype.kind != "f":
        return False
    is_sorted = cells.is_monotonic_increasing or cells.is_monotonic_decreasing
    words = set(words_of(str(cells.name)))
    if "timestamp" in words or (is_sorted and words & _TIME_WORDS):
        return True
    return bool(is_sorted and not only_input and cells.is_unique and not (cells % 1).any())
