"""Parses durations, times of day, dates and time zones.

Durations and times of day become seconds. Dates become local time, so that 13:00 is the same time
of day to a model in summer and in winter.
"""

import re
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from zoo.data.dataset import Array
from zoo.data.readers.tables.numbers import BoolMask, matches
from zoo.data.schema import Clock, DurationFormat

_DOTTED_TIME = r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)"
_COLON_TIME = (
    r"(?i)^(?:(-?\d+) days?,? )?([-+−]?)(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?"
    "(?:[ \u00a0\u202f]?([ap])\\.?m\\.?)?$"
)
_TWO_PARTS = r"^[-+−]?\d+:\d\d([.,]\d+)?$"
DURATION = f"{_COLON_TIME}|^{_DOTTED_TIME}$"

_OPTIONAL_TIME = r"((?:[T ]|, ) *\d{1,2}[:.]?\d\d.*)?$"
_YEAR_FIRST = rf"^(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_OPTIONAL_TIME}"
_1_TO_31 = r"(0?[1-9]|[12]\d|3[01])"
YEAR_LAST = rf"^{_1_TO_31}[-/.] ?{_1_TO_31}[-/.] ?(\d{{4}}|\d\d){_OPTIONAL_TIME}"
_YEAR_AND_MONTH = r"^(19|20)\d\d-(0[1-9]|1[0-2])$"
_MONTH_AND_YEAR = r"^(0?[1-9]|1[0-2])/((?:19|20)\d\d)$"
_COMPACT = rf"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01]){_OPTIONAL_TIME}"
_NUMERIC_DATE = "|".join([_YEAR_FIRST, YEAR_LAST, _YEAR_AND_MONTH, _MONTH_AND_YEAR, _COMPACT])
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_NAMED_MONTH = (
    rf"(?i)^([a-z]{{3,9}},? )?({_DAY}[- /]?{_MONTH}|{_MONTH}[- /]{_DAY}),?[- /]?(\d{{4}}|\d\d)"
    + _OPTIONAL_TIME
)
DATE = f"{_NUMERIC_DATE}|{_NAMED_MONTH}"
_DAY_AND_MONTH = r"\d\d?[-/.] ?\d\d?[-/.] ?|\d\d?[-/ ]?[A-Za-z]+[-/ ]?|[A-Za-z]+[-/ ]\d\d?,?[-/ ]"
# A year written as 30 to 49 could be a birth year in one century or a due date in the next.
UNKNOWN_CENTURY = rf"^({_DAY_AND_MONTH})[34]\d{_OPTIONAL_TIME}"
_NUMERIC_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p")
# A numeric offset may be followed by its name, as in -0800 PST or -08:00[America/Vancouver].
_WITH_OFFSET = (
    r"(?i)^(.*[T ]\d\d?[:.]?\d\d[\d:.,]*(?: ?[ap]m)?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])([01]?\d)(?::?([0-5]\d))?(?: [A-Z]{2,5}| ?[(\[].*)?)$"
)


def infer_duration_format(durations: pa.Array) -> DurationFormat:
    """The format of a training column, which decides what a two-part cell such as 4:35 means."""
    if matches(durations, rf"(?i)^{_DOTTED_TIME}$|[ap]\.?m\.?$").any():
        return "time of day"
    has_two_parts = matches(durations, _TWO_PARTS)
    seconds = parse_durations(durations, "time of day")
    short, long = seconds[has_two_parts], seconds[~has_two_parts]
    if not len(short):
        return "h:mm:ss"
    if seconds.max() > 86_400 or matches(durations, "[.,]").any():  # not times of day
        return "[h:]m:ss"
    if not len(long):
        return "m:ss"
    # Among 3:44:10 and 3:50:02, the cell 3:45 may only lack its seconds, so it is ambiguous.
    return "h:mm:ss" if long.min() <= np.median(short) <= long.max() else "[h:]m:ss"


def ambiguous_durations(cells: pa.Array, duration_format: DurationFormat) -> BoolMask:
    """The durations in a form that the format lacks, which could be misread by a factor of 60."""
    has_two_parts = matches(cells, _TWO_PARTS)
    if duration_format == "m:ss":
        return np.asarray(matches(cells, DURATION) & ~has_two_parts)
    return has_two_parts if duration_format == "h:mm:ss" else np.zeros_like(has_two_parts)


def parse_durations(cells: pa.Array, duration_format: DurationFormat) -> Float[np.ndarray, " n"]:
    """Each cell in seconds, or NaN if it is not a duration."""
    cells = pc.replace_substring_regex(cells, f"^{_DOTTED_TIME}$", r"\1:\2:\3")
    return np.array([_seconds(cell, duration_format) for cell in cells.to_pylist()], float)


def _seconds(cell: str, duration_format: DurationFormat) -> float:
    if not (match := re.match(_COLON_TIME, cell)):
        return np.nan
    days, sign, first, second, third, fraction, am_or_pm = match.groups("")
    leading = int(first)
    if am_or_pm:
        if leading > 12:
            return np.nan
        leading = leading % 12 + (12 if am_or_pm in "pP" else 0)
    if third:
        seconds = 3600 * leading + 60 * int(second) + float(f"{third}.{fraction}")
    else:
        unit = 60 if days or am_or_pm or duration_format == "time of day" else 1
        seconds = unit * (60 * leading + float(f"{second}.{fraction}"))
    return 86_400 * int(days or 0) + (-seconds if sign in ("-", "−") else seconds)


def infer_date_order(cells: pa.Array) -> tuple[str | None, BoolMask]:
    """The order of day and month that most cells require, and the cells that fit both orders."""
    first, second = (_extract_number(cells, YEAR_LAST, group) for group in (r"\1", r"\2"))
    ambiguous = (first != second) & (first <= 12) & (second <= 12)
    day_first, month_first = (first > 12).sum(), (second > 12).sum()
    if day_first == month_first == 0:
        return None, ambiguous
    return "day-first" if day_first >= month_first else "month-first", ambiguous


def parse_dates(cells: pa.Array, order: str | None) -> Array:
    """Each cell as datetime64, in UTC if it has an offset, or NaT if it is not a date."""
    iso = cells
    for pattern, replacement in (
        (_MONTH_AND_YEAR, r"\2-\1-01"),
        (rf"^({_DAY_AND_MONTH})([5-9]\d){_OPTIONAL_TIME}", r"\119\2\3"),
        (rf"^({_DAY_AND_MONTH})(\d\d){_OPTIONAL_TIME}", r"\120\2\3"),
        (YEAR_LAST, r"\3-\2-\1\4" if order == "day-first" else r"\3-\1-\2\4"),
        (_YEAR_FIRST, r"\1-\2-\3\4"),
        (r",? +", " "),
        (rf"(\d[T ]){_DOTTED_TIME}\b", r"\1\2:\3:\4"),
        (r"(\d[T ]\d\d?)\.(\d\d)\b", r"\1:\2"),
        (r" (UTC|GMT)$", "Z"),
    ):
        iso = pc.replace_substring_regex(iso, pattern, replacement)

    dates = np.full(len(cells), np.datetime64("NaT", "us"), "datetime64[us]")
    is_named, is_numeric = matches(cells, _NAMED_MONTH), matches(cells, _NUMERIC_DATE)
    attempts = {"mixed": is_named} | dict.fromkeys(_NUMERIC_FORMATS, is_numeric & ~is_named)
    # In a single call, pandas 2 would give a time with no offset that of the preceding time.
    has_offset = matches(cells, _WITH_OFFSET)
    for date_format, batch in product(attempts, (has_offset, ~has_offset)):
        if (unparsed := attempts[date_format] & batch & np.isnat(dates)).any():
            texts = iso.filter(unparsed).to_pandas()
            parsed = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
            dates[unparsed] = parsed.dt.tz_localize(None).to_numpy()
    return dates


def split_offsets(cells: pa.Array) -> tuple[pa.Array, Float[np.ndarray, " n"]]:
    """The cells without their UTC offsets, and the offsets in minutes (NaN if there is none)."""
    if not matches(cells, _WITH_OFFSET).any():
        return cells, np.full(len(cells), np.nan)
    # Each template is the sign, a leading zero (since the digits may be absent) and the digits.
    hours, minutes = (_extract_number(cells, _WITH_OFFSET, part) for part in (r"\20\3", r"\20\4"))
    return pc.replace_substring_regex(cells, _WITH_OFFSET, r"\1"), 60 * hours + minutes


def _extract_number(cells: pa.Array, pattern: str, template: str) -> Float[np.ndarray, " n"]:
    """Expands `template` to a number in each cell that matches `pattern`. Others are NaN."""
    matching = pc.if_else(matches(cells, pattern), cells, None)
    numbers = pc.replace_substring_regex(matching, pattern, template).cast(pa.float64())
    return np.asarray(numbers.fill_null(np.nan))


@dataclass(frozen=True)
class Times:
    """The times of a column, as they were written."""

    local: Array
    offsets: Float[np.ndarray, " m"]
    """Minutes ahead of UTC, or NaN for a time that has no offset."""
    zone: str | None = None

    @classmethod
    def from_datetimes(cls, column: pd.Series | Array) -> "Times":
        times = pd.DatetimeIndex(column)
        local = times.tz_localize(None).to_numpy("datetime64[us]")
        if times.tz is None:
            return cls(local, np.full(len(local), np.nan))
        utc = times.tz_convert(None).to_numpy("datetime64[us]")
        zone = getattr(times.tz, "key", None) or getattr(times.tz, "zone", None)
        return cls(local, (local - utc) / np.timedelta64(1, "m"), None if zone == "UTC" else zone)

    @property
    def has_offset(self) -> BoolMask:
        return np.asarray(~np.isnan(self.offsets))

    @property
    def clock(self) -> Clock:
        """What a model saves about these times, so that it can read new ones in the same way."""
        offsets = np.unique(self.offsets[self.has_offset].round()).astype(int).tolist()
        # UTC is a local time only where summer time is +01:00. Otherwise it is converted.
        if len(offsets) == 2 and offsets != [0, 60]:
            offsets = [offset for offset in offsets if offset != 0]
        has_time = bool((self.local > self.local.astype("datetime64[D]")).any())
        return Clock(tuple(offsets), self.zone, has_time)

    def to_utc(self) -> Array:
        """A time with no offset is given the median offset of the others."""
        median = np.nanmedian(self.offsets) if self.has_offset.any() else 0
        return add_seconds(self.local, -60 * np.where(self.has_offset, self.offsets, median))

    def to_local(self, clock: Clock) -> Array:
        """Converts to the training data's local time. A time with no offset is already local."""
        if clock.zone is not None:
            converted = pd.DatetimeIndex(self.to_utc(), tz="UTC").tz_convert(clock.zone)
            local = converted.tz_localize(None).to_numpy("datetime64[us]")
            return np.where(self.has_offset, local, self.local)
        if len(clock.offsets) == 1:
            return add_seconds(self.local, 60 * np.nan_to_num(clock.offsets[0] - self.offsets))
        return self.local

    def has_new_offset(self, clock: Clock) -> BoolMask:
        """Marks the times with an offset that `clock` lacks, where that makes a difference."""
        is_new: BoolMask = self.has_offset & ~np.isin(self.offsets, clock.offsets)
        return is_new if clock.zone is None and clock.has_time else np.zeros_like(is_new)


def add_seconds(times: Array | np.datetime64, seconds: Float[np.ndarray, " m"]) -> Array:
    return np.asarray(times + seconds.round().astype("timedelta64[s]"))
