"""What the training rows covered, and what new rows hold beyond that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Num

from zoo.data.dataset import Array, Dataset, as_floats, sample_rows
from zoo.data.features.columns import Category, Column
from zoo.data.features.scaling import are_intensities
from zoo.errors import Advice, InputError

if TYPE_CHECKING:
    import pandas as pd

_FAR = 0.5
"""A value is far out if it is beyond the training range by this share of that range."""
_TOO_FAINT = 8
"""An image is on another scale if its peak is this many times below the usual faintest."""
_MORE_THAN_SLIPS = 0.04
"""The share of an image's values."""
_UNLIKELY = 0.01
_MOST_NAMED = 6


@dataclass(frozen=True)
class Levels:
    """The range that pixels share, and the largest value in all but the faintest images."""

    low: float
    high: float
    least_peak: float

    @staticmethod
    def of(rows: Num[np.ndarray, "m n"]) -> Levels:
        return Levels(float(rows.min()), float(rows.max()), float(np.quantile(_peaks(rows), 0.02)))


@dataclass(frozen=True)
class Coverage:
    """Part of the saved format. It has an entry for each column or feature, or else `levels`."""

    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    blank: tuple[float, ...] = ()
    """For each column of a table, the share of its cells that were missing."""
    unseen: tuple[float, ...] = ()
    """And the share of new cells that may be expected to hold a new value."""
    levels: Levels | None = None


def fit_table_coverage(columns: Sequence[Column], x: pd.DataFrame) -> Coverage:
    def measure(column: Column) -> tuple[float, float, float, float]:
        cells = x[column.name]
        if not isinstance(column, Category):
            values = as_floats(cells)
            return np.nanmin(values), np.nanmax(values), cells.isna().mean(), 0
        # Good and Turing's estimate: new values come as often as values that were seen once.
        counts = np.bincount(column.codes(cells) + 1)
        return 0, 0, cells.isna().mean(), (counts[0] + np.sum(counts[1:] == 1)) / len(cells)

    low, high, blank, unseen = map(tuple, np.array([*map(measure, columns)], float).T.tolist())
    numbers = _numbers(x.iloc[sample_rows(np.arange(len(x)), 1000)], columns)
    levels = Levels.of(numbers) if are_intensities(numbers, fewest=32) else None
    return Coverage(low, high, blank, unseen, levels)


def _numbers(x: pd.DataFrame, columns: Sequence[Column]) -> Float[np.ndarray, "m n"]:
    names = [column.name for column in columns if column.kind == "number"]
    return np.asarray(np.nan_to_num(x[names].to_numpy(np.float64)))


def fit_array_coverage(x: Num[np.ndarray, "m ..."], common: bool) -> Coverage:
    rows = x.reshape(len(x), -1)
    if not common:
        low, high = (tuple(map(float, ends)) for ends in (rows.min(axis=0), rows.max(axis=0)))
        return Coverage(low, high)
    return Coverage(levels=Levels.of(rows))


def review(
    data: Dataset, columns: Sequence[Column], coverage: Coverage | None, are_bytes: bool
) -> list[Advice]:
    """Counts the cells that the model has no experience of, and refuses what it cannot use."""
    levels = coverage.levels if coverage else None
    if not isinstance(data.x, np.ndarray):
        # Not only pixels make columns of one range, so one odd row is no proof of another scale.
        if levels and len(data) > 1:
            _review_pixels(_numbers(data.x, columns), data.name, levels, are_bytes=False)
        return _review_table(data.x, data.name, columns, coverage)
    rows = data.x.reshape(len(data), -1)
    if levels:
        return _review_pixels(rows, data.name, levels, are_bytes)
    if coverage is None:
        return []
    far = _far_out(rows, np.array(coverage.low), np.array(coverage.high)).sum(axis=0)
    return _counted("far-out", {f"x{j + 1}": far[j] for j in np.flatnonzero(far)}, data.name)


def _review_table(
    x: pd.DataFrame, name: str, columns: Sequence[Column], coverage: Coverage | None
) -> list[Advice]:
    counts: dict[str, dict[str, int]] = {"unseen": {}, "missing": {}, "far-out": {}}
    for index, column in enumerate(columns):
        cells = x[column.name]
        blank, unseen = cells.isna().to_numpy(), np.zeros(len(cells), bool)
        if isinstance(column, Category):
            unseen = ~blank & (column.codes(cells) < 0)
            knows_blanks = "" in column.values
        else:
            knows_blanks = getattr(column, "flags_missing", False)
        counts["unseen"][column.name] = unseen.sum()
        if coverage is not None:
            knows_blanks = coverage.blank[index] > 0
            # One row may be odd. Several, all unusable, are another column or another spelling.
            share = coverage.blank[index] * blank.any() + coverage.unseen[index] * unseen.any()
            if len(cells) > 1 and (blank | unseen).all() and share ** len(cells) < _UNLIKELY:
                raise _unusable(column, cells, name)
            if not isinstance(column, Category):
                far = _far_out(as_floats(cells), coverage.low[index], coverage.high[index])
                counts["far-out"][column.name] = far.sum()
        counts["missing"][column.name] = 0 if knows_blanks else blank.sum()
    return [advice for kind, found in counts.items() for advice in _counted(kind, found, name)]


def _unusable(column: Column, cells: pd.Series, name: str) -> InputError:
    cure = f"or train without the column: --drop {column.name!r}."
    if not isinstance(column, Category) or cells.isna().all():
        return InputError(f"Column {column.name!r} of {name} is blank. Fill it in, {cure}")
    found, known = (_some([*map(repr, v)]) for v in (cells.dropna().unique(), column.values))
    return InputError(
        f"No value in column {column.name!r} of {name} was seen in training. It has {found}, and "
        f"the model knows {known}. Spell them as in training, {cure}"
    )


def _review_pixels(
    rows: Num[np.ndarray, "m n"], name: str, levels: Levels, are_bytes: bool
) -> list[Advice]:
    low, high, peaks = levels.low, levels.high, _peaks(rows)
    ends = np.column_stack([rows.min(axis=1), rows.max(axis=1)])
    too_faint = peaks < levels.least_peak / _TOO_FAINT
    too_far = _far_out(ends, low, high).any(axis=1)
    # Bytes have one scale, so a picture is merely dark or bright, unless it is all 0 and 1.
    if are_bytes:
        rescaled = too_faint & (peaks <= 1)
    else:
        rescaled = too_faint.copy()
        rescaled[too_far] = _far_out(rows[too_far], low, high).mean(axis=1) > _MORE_THAN_SLIPS
    scales = f"{rows.min():g} to {rows.max():g}, and training's ran from {low:g} to {high:g}"
    if peaks.any() and rescaled[peaks > 0].all():
        raise InputError(
            f"The pixels of {name} are on another scale: they run from {scales}. Give them as "
            "in training: the model scales them itself."
        )
    if not (count := np.sum(too_faint | too_far)):
        return []
    message = f"Of the {len(rows):,} rows of {name}, {count:,} are far fainter or brighter than any"
    return [Advice("far-out", f"{message} in training. Their values run from {scales}.")]


def _peaks(rows: Num[np.ndarray, "m n"]) -> Float[np.ndarray, " m"]:
    return np.asarray(np.maximum(rows.max(axis=1), -rows.min(axis=1).astype(np.float64)))


def _far_out(values: Array, low: Array | float, high: Array | float) -> Bool[np.ndarray, "..."]:
    margin = _FAR * (high - low)
    return np.asarray((values < low - margin) | (values > high + margin))


def _counted(kind: str, counts: dict[str, int], name: str) -> list[Advice]:
    what, effect = {
        "unseen": ("a value that training never saw", "They count as no known value."),
        "missing": ("no value, where training always had one", "They count as a typical value."),
        "far-out": ("a value far outside the training range", "The model extrapolates to them."),
    }[kind]
    if not (total := sum(counts.values())):
        return []
    where = _some([f"{count:,} in {column!r}" for column, count in counts.items() if count])
    cells = f"{total:,} cells have" if total > 1 else "1 cell has"
    return [Advice(kind, f"In {name}, {cells} {what} ({kind}: {where}). {effect}")]


def _some(items: list[str]) -> str:
    return ", ".join(items[:_MOST_NAMED]) + ", …" * (len(items) > _MOST_NAMED)
