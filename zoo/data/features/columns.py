"""Encodes a table's columns as numbers, before scaling. Part of the saved format."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int, Num

from zoo.data.dataset import Dataset, as_floats
from zoo.data.features.scaling import are_intensities
from zoo.data.limits import MAX_ONE_HOT_WIDTH
from zoo.data.matching import find_values, loose_key, value_key

if TYPE_CHECKING:
    import pandas as pd

YEAR = 365.2425
_CYCLES = {YEAR: "season", 7.0: "weekday", 1.0: "time of day"}  # by their length in days

Features: TypeAlias = list[Float[np.ndarray, " m"]]


class RawColumn(NamedTuple):
    """One input as numbers. A missing number is NaN, and a missing category has the code -1."""

    name: str
    values: Num[np.ndarray, " m"]
    is_category: bool = False


def raw_columns(data: Dataset, include_pixels: bool = False) -> list[RawColumn]:
    """The columns of a table or a 2-D array. An array of pixels has none, unless asked for."""
    x = data.x
    if isinstance(x, np.ndarray):
        has_columns = x.ndim == 2 and (include_pixels or not are_intensities(x))
        return [RawColumn(f"x{j + 1}", x[:, j]) for j in range(x.shape[1] if has_columns else 0)]
    codes = {name: cells.cat.codes for name, cells in x.select_dtypes("category").items()}
    return [RawColumn(str(name), as_floats(codes.get(name, x[name])), name in codes) for name in x]


@dataclass(frozen=True)
class Number:
    """A missing cell is replaced by `fill`. `flags_missing` adds an indicator input."""

    name: str
    fill: float
    flags_missing: bool
    kind: Literal["number"] = "number"

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def apply(self, cells: pd.Series) -> Features:
        return _filled(self, as_floats(cells))

    def describe(self) -> str:
        return "number" + _describe_missing(self)


@dataclass(frozen=True)
class Date:
    """Days since 1970 as a number, then a sine and a cosine for each cycle (a length in days)."""

    name: str
    fill: float
    flags_missing: bool
    cycles: tuple[float, ...]
    kind: Literal["date"] = "date"

    @property
    def width(self) -> int:
        return 1 + self.flags_missing + 2 * len(self.cycles)

    def apply(self, cells: pd.Series) -> Features:
        days = as_floats(cells)
        angles = [2 * np.pi * days / cycle for cycle in self.cycles]
        waves = [np.nan_to_num(wave(angle)) for angle in angles for wave in (np.sin, np.cos)]
        return _filled(self, days) + waves

    def describe(self) -> str:
        cycles = "".join(f", {_CYCLES[cycle]}" for cycle in self.cycles)
        return f"date: time{cycles}{_describe_missing(self)}"


@dataclass(frozen=True)
class Boolean:
    """1 for true, 0 for false, and a half for a missing cell."""

    name: str
    kind: Literal["boolean"] = "boolean"
    width: ClassVar[int] = 1

    def apply(self, cells: pd.Series) -> Features:
        return [np.nan_to_num(as_floats(cells), nan=0.5)]

    def describe(self) -> str:
        return "true or false, as 1 or 0"


@dataclass(frozen=True)
class Category:
    """Encoded as the index in `values`, or -1 if unknown. The value "" is an empty cell."""

    name: str
    values: tuple[str, ...]
    rarer: int = 0
    """The number of rarer training values that exceeded the limit on one-hot inputs."""
    kind: Literal["category"] = "category"
    width: ClassVar[int] = 1
    """The index is expanded to one-hot inputs only within a batch."""

    def apply(self, cells: pd.Series) -> Features:
        return [self.codes(cells).astype(np.float64)]

    def codes(self, cells: pd.Series) -> Int[np.ndarray, " m"]:
        # pandas gives a missing cell the code -1, which picks the "" at the end.
        indices = find_values([*cells.cat.categories, ""], self.values)
        return np.array([-1 if i is None else i for i in indices])[cells.cat.codes.to_numpy()]

    def describe(self) -> str:
        count = len(self.values)
        shown = f"the most common {count:,} of " if self.rarer else ""
        missing = ", one of them for missing cells" if "" in self.values else ""
        return f"category: {shown}{count + self.rarer:,} values{missing}"


Column: TypeAlias = Number | Date | Boolean | Category


@dataclass(frozen=True)
class Columns:
    """The first transform of a table: a DataFrame in, a matrix out."""

    columns: tuple[Column, ...]
    kind: Literal["columns"] = "columns"

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """The index of each column's first feature, followed by the total width."""
        return (0, *np.cumsum([column.width for column in self.columns]).tolist())

    @property
    def width(self) -> int:
        return self.starts[-1]

    def apply(self, x: pd.DataFrame) -> Float[np.ndarray, "m width"]:
        return np.column_stack([part for c in self.columns for part in c.apply(x[c.name])])


def reason_unusable(cells: pd.Series) -> str | None:
    if cells.isna().all():
        return "empty"
    return "constant" if cells.nunique(dropna=False) == 1 else None


def fit_columns(x: pd.DataFrame, cycles: bool) -> Columns:
    """If there are too many one-hot inputs, the table's rarest values get none."""
    counts = {name: _counts(cells) for name, cells in x.items() if cells.dtype == "category"}
    ranked = sorted(
        ((name, value) for name in counts for value in counts[name]),
        key=lambda pair: (-counts[pair[0]][pair[1]], value_key(pair[1])),
    )
    kept = set(ranked[:MAX_ONE_HOT_WIDTH])

    def fit(name: str, cells: pd.Series) -> Column:
        if name in counts:
            values = [value for value in counts[name] if (name, value) in kept]
            values.sort(key=lambda value: (loose_key(value) != "", value_key(value)))
            return Category(name, tuple(values), len(counts[name]) - len(values))
        numbers = as_floats(cells)
        known = numbers[~np.isnan(numbers)]
        fill, flags_missing = float(np.median(known)), len(known) < len(numbers)
        if cells.dtype.kind == "M":
            return Date(name, fill, flags_missing, _cycles(known) if cycles else ())
        return Boolean(name) if np.isin(known, (0, 1)).all() else Number(name, fill, flags_missing)

    return Columns(tuple(fit(str(name), cells) for name, cells in x.items()))


def _counts(cells: pd.Series) -> Counter[str]:
    counts = Counter({str(value): int(count) for value, count in cells.value_counts().items()})
    counts[""] += int(cells.isna().sum())
    return +counts


def _cycles(days: Float[np.ndarray, " m"]) -> tuple[float, ...]:
    """The cycles that the dates span at least twice, at a resolution that can show them."""
    steps = np.diff(np.unique(days))
    return tuple(c for c in _CYCLES if steps.sum() >= 2 * c and steps.min() <= c / 2)


def _filled(column: Number | Date, values: Float[np.ndarray, " m"]) -> Features:
    missing = np.isnan(values)
    flags = [missing.astype(np.float64)] if column.flags_missing else []
    return [np.where(missing, column.fill, values), *flags]


def _describe_missing(column: Number | Date) -> str:
    return "; missing cells get the median and a flag" if column.flags_missing else ""
