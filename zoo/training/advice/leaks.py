"""Reasons for which a good score might not hold on new data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from zoo.data import Dataset, Target
from zoo.data.dataset import as_floats, factorize, sample_rows
from zoo.data.features.columns import Columns, Date
from zoo.data.features.copies import copy_groups
from zoo.data.matching import words_of
from zoo.errors import Advice
from zoo.training.importance import HeldOut, shuffled_losses

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 20_000
_FEWEST_ROWS = 20
_UNEXPLAINED = 0.005
"""An input that leaves less than this share of the target's variance gives the target away."""
_TIME_WORDS = {"date", "day", "hour", "month", "period", "quarter", "time", "week", "year"}
_RELIANCE = 1.5
"""A model relies on an input if shuffling it makes the validation loss this many times larger."""


def inputs_like_target(train: Dataset, target: Target) -> Iterator[Advice]:
    rows = sample_rows(np.arange(len(train)), _MOST_ROWS)
    if len(rows) < _FEWEST_ROWS or train.x.ndim != 2 or train.x.shape[1] > 1000:
        return
    data = train.take(rows)
    values = target.values(data).reshape(len(data), -1)
    columns = _columns(data)
    for name, (x, is_code) in columns.items():
        if any(_gives_away(x, is_code, y, target, len(columns) == 1) for y in values.T):
            yield Advice(
                "leak",
                f"The input {name!r} all but equals the target. If it is not known when a "
                "prediction is needed, the scores mean nothing: leave it out"
                + ("." if isinstance(train.x, np.ndarray) else f" with --drop {name!r}."),
            )


def _columns(data: Dataset) -> dict[str, tuple[Float[np.ndarray, " m"], bool]]:
    """Each column's numbers, and whether they are a category's codes."""
    if isinstance(data.x, np.ndarray):
        return {f"x{j + 1}": (x.astype(np.float64), False) for j, x in enumerate(data.x.T)}
    codes = {name: cells.cat.codes for name, cells in data.x.select_dtypes("category").items()}
    return {str(n): (as_floats(codes.get(n, cells)), n in codes) for n, cells in data.x.items()}


def _gives_away(
    x: Float[np.ndarray, " m"], is_code: bool, y: np.ndarray, target: Target, only_input: bool
) -> bool:
    """With no other input, a straight line or a table of cases is what the user has to learn."""
    known = ~np.isnan(x)
    x, y = x[known], y[known]
    if len(x) < len(known) / 2 or not np.ptp(x):
        return False
    if target.task != "quantity" and not only_input:
        classes, (values, codes) = factorize(y)[1], np.unique(x, return_inverse=True)
        if len(values) <= 2 * (classes.max() + 1) <= len(x):
            counts = np.zeros((len(values), classes.max() + 1))
            np.add.at(counts, (codes, classes), 1)
            wrong, trivially_wrong = (
                len(x) - c.max(axis=-1).sum() for c in (counts, counts.sum(0))
            )
            return bool(wrong < 10 * _UNEXPLAINED * trivially_wrong)
    if is_code or (len(target.classes) > 2 and y.dtype.kind not in "biuf"):
        return False
    y = (y if y.dtype.kind in "biuf" else factorize(y)[1]).astype(np.float64)
    if not np.ptp(y):
        return False
    with np.errstate(all="ignore"):
        unexplained = np.var(y - x) / np.var(y) if only_input else 1 - np.corrcoef(x, y)[0, 1] ** 2
    return bool(unexplained < _UNEXPLAINED)


def repeated_rows(known: list[Dataset], test: Dataset, target: Target) -> Iterator[Advice]:
    parts = [replace(part, y=target.values(part)) for part in (*known, test)]
    groups = copy_groups(parts)
    if count := int(np.isin(groups[-len(test) :], groups[: -len(test)]).sum()):
        yield Advice(
            "repeated",
            f"{count:,} of the {len(test):,} test rows repeat a training row, so the test score "
            "is partly one of memory. Remove them from one side.",
        )


def reliance_on_time(held_out: Sequence[HeldOut], train: Dataset) -> Iterator[Advice]:
    """Validation rows lie between training rows in time, and the rows to be predicted will not."""
    if not held_out or train.times is not None or isinstance(train.x, np.ndarray):
        return
    table = held_out[0].model.inputs.transforms[0]
    assert isinstance(table, Columns)
    suspects = {
        column: [start]  # and not a date's seasons, which do come again
        for column, start in zip(table.columns, table.starts, strict=False)
        if isinstance(column, Date) or _may_be_time(train.x[column.name], len(table.columns) == 1)
    }
    if not suspects:
        return
    loss, *without = shuffled_losses(held_out, [[], *suspects.values()])
    for column, shuffled in zip(suspects, without, strict=True):
        if shuffled > _RELIANCE * loss:
            counter = "" if column.kind == "date" else " If it only numbers the rows, drop it."
            yield Advice(
                "time",
                f"The model relies on {column.name!r}, and the validation rows lie between "
                "the training rows in time, so it may score far worse on the future. To "
                f"validate on the latest rows, use --time {column.name!r}.{counter}",
            )
            return


def _may_be_time(cells: "pd.Series", only_input: bool) -> bool:
    """A column that the file is sorted by, if it counts something or is named as a time."""
    is_sorted = cells.dtype.kind == "f" and (
        cells.is_monotonic_increasing or cells.is_monotonic_decreasing
    )
    words = set(words_of(str(cells.name)))
    if "timestamp" in words or (is_sorted and words & _TIME_WORDS):
        return bool(cells.dtype.kind == "f")
    return bool(is_sorted and not only_input and cells.is_unique and not (cells % 1).any())
