"""How each kind of table column becomes numbers. These classes are part of the saved format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from jaxtyping import Float

from zoo.data.features.scaling import centre_and_spread, soft_clip
from zoo.data.matching import value_key

if TYPE_CHECKING:
    import pandas as pd

MOST_CATEGORIES = 500  # of one column; rarer values are encoded like unseen ones
_CYCLES = {365.2425: "season", 7.0: "weekday", 1.0: "time of day"}  # by their length in days


@dataclass(frozen=True)
class Number:
    """(value - shift) / scale. A missing cell counts as `fill`, and may raise a flag of its own."""

    name: str
    fill: float
    shift: float
    scale: float
    flags_missing: bool
    kind: Literal["number"] = "number"

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def write(self, cells: pd.Series, clip: float | None, out: Float[np.ndarray, "m w"]) -> None:
        _write_scaled(self, _numbers(cells), clip, out)

    def describe(self) -> str:
        return "number" + _describe_missing(self)


@dataclass(frozen=True)
class Date:
    """Days since 1970 as a number, then a sine and a cosine for each cycle (a length in days)."""

    name: str
    fill: float
    shift: float
    scale: float
    flags_missing: bool
    cycles: tuple[float, ...]
    kind: Literal["date"] = "date"

    @property
    def width(self) -> int:
        return 1 + self.flags_missing + 2 * len(self.cycles)

    def write(self, cells: pd.Series, clip: float | None, out: Float[np.ndarray, "m w"]) -> None:
        days = _days(cells)
        _write_scaled(self, days, clip, out)
        for index, cycle in enumerate(self.cycles):
            angle = 2 * np.pi * days / cycle
            column = 1 + self.flags_missing + 2 * index
            out[:, column] = np.nan_to_num(np.sin(angle))
            out[:, column + 1] = np.nan_to_num(np.cos(angle))

    def describe(self) -> str:
        cycles = "".join(f", {_CYCLES[cycle]}" for cycle in self.cycles)
        return f"date: time{cycles}{_describe_missing(self)}"


@dataclass(frozen=True)
class Boolean:
    """1 for true, 0 for false, and a half for a missing cell."""

    name: str
    kind: Literal["boolean"] = "boolean"

    @property
    def width(self) -> int:
        return 1

    def write(self, cells: pd.Series, clip: float | None, out: Float[np.ndarray, "m w"]) -> None:
        out[:, 0] = np.nan_to_num(_numbers(cells), nan=0.5)

    def describe(self) -> str:
        return "true or false, as 1 or 0"


@dataclass(frozen=True)
class Category:
    """One-hot. The value "" stands for a missing cell, and an unseen value is all zeros."""

    name: str
    values: tuple[str, ...]
    kind: Literal["category"] = "category"

    @property
    def width(self) -> int:
        return len(self.values)

    def write(self, cells: pd.Series, clip: float | None, out: Float[np.ndarray, "m w"]) -> None:
        place = {value_key(value): index for index, value in enumerate(self.values)}
        # pandas gives a missing cell the code -1, which picks the "" at the end.
        keys = map(value_key, [*cells.cat.categories, ""])
        folded = {key.casefold(): index for key, index in place.items()}  # m is M, if never seen
        places = np.array([place.get(key, folded.get(key.casefold(), -1)) for key in keys])
        hot = places[cells.cat.codes.to_numpy()]
        rows = np.flatnonzero(hot >= 0)
        out[rows, hot[rows]] = 1

    def describe(self) -> str:
        commonest = "the commonest " if self.width == MOST_CATEGORIES else ""
        missing = ", one of them for missing cells" if "" in self.values else ""
        return f"category: {commonest}{self.width} values{missing}"


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


Column: TypeAlias = Number | Date | Boolean | Category


def fit_column(name: str, cells: pd.Series, scale: bool) -> Column | LeftOut:
    if cells.isna().all():
        return LeftOut(name, "empty")
    if cells.nunique(dropna=False) == 1:
        return LeftOut(name, "constant")
    if cells.dtype == "category":
        return Category(name, _commonest(cells))

    is_date = cells.dtype.kind == "M"
    values = _days(cells) if is_date else _numbers(cells)
    known = values[~np.isnan(values)]
    if not is_date and np.isin(known, (0, 1)).all():
        return Boolean(name)
    fill, flags_missing = float(np.median(known)), len(known) < len(values)
    if not is_date:
        shift, spread = centre_and_spread(known) if scale else (0.0, 1.0)
        return Number(name, fill, shift, spread, flags_missing)
    if not scale:  # a date has no number of its own, so it is years since the first one
        return Date(name, fill, float(known.min()), max(_CYCLES), flags_missing, ())
    return Date(name, fill, *centre_and_spread(known), flags_missing, _cycles(known))


def _commonest(cells: pd.Series) -> tuple[str, ...]:
    counts = {str(value): count for value, count in cells.value_counts().items() if count}
    if cells.hasnans:
        counts[""] = int(cells.isna().sum())
    ranked = sorted(counts, key=lambda value: (-counts[value], value_key(value)))
    return tuple(sorted(ranked[:MOST_CATEGORIES], key=value_key))


def _cycles(days: Float[np.ndarray, " m"]) -> tuple[float, ...]:
    """The cycles that the dates go round at least twice, in steps fine enough to show them."""
    steps = np.diff(np.unique(days))
    return tuple(c for c in _CYCLES if steps.sum() >= 2 * c and steps.min() <= c / 2)


def _numbers(cells: pd.Series) -> Float[np.ndarray, " m"]:
    return np.asarray(cells.to_numpy(dtype=np.float64, na_value=np.nan))


def _days(cells: pd.Series) -> Float[np.ndarray, " m"]:
    return np.asarray((cells.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D"))


def _write_scaled(
    column: Number | Date,
    values: Float[np.ndarray, " m"],
    clip: float | None,
    out: Float[np.ndarray, "m w"],
) -> None:
    missing = np.isnan(values)
    filled = np.where(missing, column.fill, values)
    out[:, 0] = soft_clip((filled - column.shift) / column.scale, clip)
    if column.flags_missing:
        out[:, 1] = missing


def _describe_missing(column: Number | Date) -> str:
    return "; missing cells get the median and a flag" if column.flags_missing else ""
