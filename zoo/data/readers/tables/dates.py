"""Parses dates in their common written forms."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from zoo.data.dataset import Array
from zoo.data.readers.tables.durations import DOTTED_TIME
from zoo.data.readers.tables.numbers import matches

_TIME = r"((?:[T ]|, ) *\d{1,2}[:.]?\d\d.*)?$"
_YEAR_FIRST = rf"^(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_TIME}"
_1_TO_31 = r"(0?[1-9]|[12]\d|3[01])"
_YEAR_LAST = rf"^{_1_TO_31}[-/.] ?{_1_TO_31}[-/.] ?(\d{{4}}|\d\d){_TIME}"
_YEAR_AND_MONTH = r"^(19|20)\d\d-(0[1-9]|1[0-2])$"
_MONTH_AND_YEAR = r"^(0?[1-9]|1[0-2])/((?:19|20)\d\d)$"
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_MONTH_NAME = (
    rf"(?i)^([a-z]{{3,9}},? )?({_DAY}[- /]?{_MONTH}|{_MONTH}[- /]{_DAY}),?[- /]?(\d{{4}}|\d\d)"
    + _TIME
)
_DAY_AND_MONTH = r"\d\d?[-/.] ?\d\d?[-/.] ?|\d\d?[-/ ]?[A-Za-z]+[-/ ]?|[A-Za-z]+[-/ ]\d\d?,?[-/ ]"
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p")


def look_like_dates(cells: pa.Array) -> Bool[np.ndarray, " n"]:
    shapes = (
        _YEAR_FIRST,
        _YEAR_LAST,
        _YEAR_AND_MONTH,
        _MONTH_AND_YEAR,
        _COMPACT + _TIME,
        _MONTH_NAME,
    )
    return matches(cells, "|".join(f"(?:{shape})" for shape in shapes))


def lack_century(cells: pa.Array) -> Bool[np.ndarray, " n"]:
    """A year written as 30 to 49 may be a birth in one century, or a due date in the next."""
    return matches(cells, rf"^({_DAY_AND_MONTH})[34]\d{_TIME}")


def look_like_serials(cells: pa.Array) -> Bool[np.ndarray, " n"]:
    """Spreadsheet serial dates, which count days, from 1927 to 2064."""
    return matches(cells, r"^[1-5]\d{4}([.,]\d+)?$")


def from_serials(days: Float[np.ndarray, " m"]) -> Array:
    seconds = np.round(days * 86_400).astype("timedelta64[s]")
    return np.asarray(np.datetime64("1899-12-30", "us") + seconds)


def needs_order(cells: pa.Array) -> Bool[np.ndarray, " n"]:
    return matches(cells, _YEAR_LAST)


def infer_order(cells: pa.Array) -> str | None:
    """The order of day and month that most cells require, or None if no cell requires one."""
    first, second = _first_two(cells)
    if not ((first > 12) | (second > 12)).any():
        return None
    return "day-first" if (first > 12).sum() >= (second > 12).sum() else "month-first"


def are_ambiguous(cells: pa.Array) -> Bool[np.ndarray, " n"]:
    first, second = _first_two(cells)
    return np.asarray((first != second) & (first <= 12) & (second <= 12))


def are_dotted(cells: pa.Array) -> bool:
    return bool(matches(cells, r"^\d+\.")[needs_order(cells)].all())


def _first_two(cells: pa.Array) -> Int[np.ndarray, "2 n"]:
    """The numbers before the year; 0 in any other cell."""
    numbers, year_last = np.zeros((2, len(cells)), np.int64), needs_order(cells)
    for row, part in zip(numbers, (r"\1", r"\2"), strict=True):
        digits = pc.replace_substring_regex(cells.filter(year_last), _YEAR_LAST, part)
        row[year_last] = np.asarray(pc.cast(digits, pa.int64()))
    return numbers


def parse_dates(cells: pa.Array, order: str | None) -> Array:
    """datetime64, in UTC where a cell names its zone; NaT where a cell is not a date."""
    iso = cells
    for pattern, replacement in (
        (_MONTH_AND_YEAR, r"\2-\1-01"),
        (rf"^({_DAY_AND_MONTH})([5-9]\d){_TIME}", r"\119\2\3"),
        (rf"^({_DAY_AND_MONTH})(\d\d){_TIME}", r"\120\2\3"),
        (_YEAR_LAST, r"\3-\2-\1\4" if order == "day-first" else r"\3-\1-\2\4"),
        (_YEAR_FIRST, r"\1-\2-\3\4"),
        (r",? +", " "),
        (rf"(\d[T ]){DOTTED_TIME}\b", r"\1\2:\3:\4"),
        (r"(\d[T ]\d\d?)\.(\d\d)\b", r"\1:\2"),
        (r" (UTC|GMT)$", "Z"),
    ):
        iso = pc.replace_substring_regex(iso, pattern, replacement)

    dates = np.full(len(cells), np.datetime64("NaT", "us"), "datetime64[us]")
    named = matches(cells, _MONTH_NAME)
    numeric = look_like_dates(cells) & ~named
    for chosen, layout in ((named, "mixed"), *((numeric, layout) for layout in _FORMATS)):
        if (unparsed := chosen & np.isnat(dates)).any():
            texts = iso.filter(unparsed).to_pandas()
            parsed = pd.to_datetime(texts, format=layout, errors="coerce", utc=True)
            dates[unparsed] = parsed.dt.tz_localize(None).to_numpy()
    return dates
