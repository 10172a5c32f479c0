"""Parses dates and their time zones.

A model sees local time, so that 13:00 is lunchtime in summer and in winter.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from zoo.data.dataset import Array
from zoo.data.readers.tables.durations import DOTTED_TIME
from zoo.data.readers.tables.numbers import matches
from zoo.data.schema import Clock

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
# A numeric offset may be followed by its name: -0800 PST, -08:00[America/Vancouver].
_WITH_OFFSET = (
    r"(?i)^(.*[T ]\d\d?[:.]?\d\d[\d:.,]*(?: ?[ap]m)?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])([01]?\d)(?::?([0-5]\d))?(?: [A-Z]{2,5}| ?[(\[].*)?)$"
)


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
    layouts = (named, "mixed"), *((numeric, layout) for layout in _FORMATS)
    # In one call, pandas 2 would give a time with no offset that of the time before it.
    has_offset = matches(cells, _WITH_OFFSET)
    for (chosen, layout), alike in product(layouts, (has_offset, ~has_offset)):
        if (unparsed := chosen & alike & np.isnat(dates)).any():
            texts = iso.filter(unparsed).to_pandas()
            parsed = pd.to_datetime(texts, format=layout, errors="coerce", utc=True)
            dates[unparsed] = parsed.dt.tz_localize(None).to_numpy()
    return dates


def split_offsets(cells: pa.Array) -> tuple[pa.Array, Float[np.ndarray, " n"]]:
    """The cells without their UTC offsets, and the offsets in minutes (NaN if there is none)."""
    has_offset, offsets = matches(cells, _WITH_OFFSET), np.full(len(cells), np.nan)
    if not has_offset.any():
        return cells, offsets
    hours, minutes = (
        pc.replace_substring_regex(cells.filter(has_offset), _WITH_OFFSET, part).cast(pa.float64())
        for part in (r"\20\3", r"\20\4")  # the sign, a leading zero, and the digits
    )
    offsets[has_offset] = 60 * np.asarray(hours) + np.asarray(minutes)
    return pc.replace_substring_regex(cells, _WITH_OFFSET, r"\1"), offsets


@dataclass(frozen=True)
class Times:
    """The times of a column, as they were written."""

    local: Array
    offsets: Float[np.ndarray, " m"]
    """Minutes ahead of UTC, or NaN for a time that has no offset."""
    zone: str | None = None

    @classmethod
    def of(cls, column: pd.Series) -> Times:
        times = pd.DatetimeIndex(column)
        local = times.tz_localize(None).to_numpy("datetime64[us]")
        if times.tz is None:
            return cls(local, np.full(len(local), np.nan))
        utc = times.tz_convert(None).to_numpy("datetime64[us]")
        zone = getattr(times.tz, "key", None) or getattr(times.tz, "zone", None)
        return cls(local, (local - utc) / np.timedelta64(1, "m"), None if zone == "UTC" else zone)

    @property
    def has_offset(self) -> Bool[np.ndarray, " m"]:
        return np.asarray(~np.isnan(self.offsets))

    @property
    def clock(self) -> Clock:
        """What a model saves about these times, to read new ones in the same way."""
        offsets = np.unique(self.offsets[self.has_offset].round()).astype(int).tolist()
        # UTC is a local time only where summer time is +01:00. Otherwise it is converted.
        if len(offsets) == 2 and offsets != [0, 60]:
            offsets = [offset for offset in offsets if offset != 0]
        has_time = bool((self.local > self.local.astype("datetime64[D]")).any())
        return Clock(tuple(offsets), self.zone, has_time)

    def to_utc(self) -> Array:
        """A time with no offset is given the median offset of the others."""
        median = np.nanmedian(self.offsets) if self.has_offset.any() else 0
        return _add_minutes(self.local, -np.where(self.has_offset, self.offsets, median))

    def to_local(self, clock: Clock) -> Array:
        """Converts to the training data's local time. A time with no offset is already local."""
        if clock.zone is not None:
            utc = pd.DatetimeIndex(self.to_utc(), tz="UTC")
            converted = utc.tz_convert(clock.zone).tz_localize(None).to_numpy("datetime64[us]")
            return np.where(self.has_offset, converted, self.local)
        if len(clock.offsets) == 1:
            return _add_minutes(self.local, clock.offsets[0] - self.offsets)
        return self.local

    def has_new_offset(self, clock: Clock) -> Bool[np.ndarray, " m"]:
        """Marks the times whose offset is unknown to a clock that has no named zone."""
        is_new = self.has_offset & ~np.isin(self.offsets, clock.offsets)
        return np.asarray(is_new & (clock.zone is None and clock.has_time))


def _add_minutes(times: Array, minutes: Float[np.ndarray, " m"]) -> Array:
    return np.asarray(times + np.nan_to_num(60 * minutes).round().astype("timedelta64[s]"))
