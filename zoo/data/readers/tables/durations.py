"""Durations and times of day, as seconds: 4:35, 1:23:45, 2 days 3:00:00, 6:30 PM, 18.00.00."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from zoo.data.readers.tables.numbers import matches
from zoo.data.schema import DurationFormat

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
DOTTED_TIME = r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)"
_DURATION = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? )?(?P<sign>[-+−]?)"
    r"(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d+))?"
    r"(?:\pZ?(?P<half>[ap])\.?m\.?)?$"
)


@dataclass(frozen=True)
class Durations:
    """Cells of text in their parts. A part that a cell lacks is NaN."""

    days: Float[np.ndarray, " n"]
    sign: Float[np.ndarray, " n"]
    first: Float[np.ndarray, " n"]
    second: Float[np.ndarray, " n"]
    third: Float[np.ndarray, " n"]
    fraction: Float[np.ndarray, " n"]
    is_time_of_day: Bool[np.ndarray, " n"]
    """Written with AM, PM or dots, as no duration is."""

    @classmethod
    def of(cls, cells: pa.Array) -> Durations:
        dotted = matches(cells, f"^{DOTTED_TIME}$")
        with_colons = pc.if_else(dotted, pc.replace_substring(cells, ".", ":"), cells)
        parts = pc.extract_regex(with_colons, _DURATION)

        def text(name: str) -> pa.Array:
            return pc.struct_field(parts, name).fill_null("")

        def number(name: str) -> Float[np.ndarray, " n"]:
            digits = pc.if_else(pc.equal(text(name), ""), None, text(name))
            return np.array(pc.cast(digits, pa.float64()).fill_null(np.nan))

        first, has_half = number("first"), matches(text("half"), ".")
        on_24_hours = np.where(first <= 12, first % 12 + 12 * matches(text("half"), "[pP]"), np.nan)
        return cls(
            days=number("days"),
            sign=np.where(matches(text("sign"), "[-−]"), -1.0, 1.0),
            first=np.where(has_half, on_24_hours, first),
            second=number("second"),
            third=number("third"),
            fraction=number("fraction") / 10.0 ** np.asarray(pc.utf8_length(text("fraction"))),
            is_time_of_day=dotted | has_half,
        )

    @property
    def valid(self) -> Bool[np.ndarray, " n"]:
        return np.asarray(~np.isnan(self.first))

    @property
    def has_fractions(self) -> bool:
        return not np.isnan(self.fraction).all()

    @property
    def _has_hours(self) -> Bool[np.ndarray, " n"]:
        return np.asarray(~np.isnan(self.third) | ~np.isnan(self.days) | self.is_time_of_day)

    @property
    def _could_be_time_of_day(self) -> Bool[np.ndarray, " n"]:
        return np.asarray((self.first <= 24) & np.isnan(self.fraction))

    def infer_format(self) -> DurationFormat:
        """The format of a whole training column."""
        if self.is_time_of_day.any():
            return "time of day"
        as_hours = self.seconds("time of day")
        long, short = as_hours[self._has_hours], as_hours[self.valid & ~self._has_hours]
        if not len(short):
            return format_of_seconds(long)
        if not self._could_be_time_of_day[self.valid].all():
            return "[h:]m:ss"
        if not len(long):
            return "m:ss"
        # Beside 3:44:10 and 3:50:02, 3:45 may well lack its seconds, and `ambiguous` reports it.
        return "h:mm:ss" if long.min() <= np.median(short) <= long.max() else "[h:]m:ss"

    def ambiguous(self, written_as: DurationFormat) -> Bool[np.ndarray, " n"]:
        """Cells that the format does not settle, whose two readings differ sixtyfold."""
        if written_as == "h:mm:ss":  # 18:00 may lack its seconds or its hours
            return np.asarray(self._could_be_time_of_day & ~self._has_hours)
        if written_as == "m:ss":  # a spreadsheet saves training's 18:00 as 18:00:00
            return np.asarray(self.is_time_of_day | ((self.first > 0) & (self.third == 0)))
        return np.zeros(len(self.first), bool)

    def seconds(self, written_as: DurationFormat) -> Float[np.ndarray, " n"]:
        """NaN where a cell is no duration."""
        unit = np.where(self._has_hours | (written_as == "time of day"), _MINUTE, 1)
        fraction = np.nan_to_num(self.fraction) * np.where(np.isnan(self.third), unit, 1)
        seconds = unit * (60 * self.first + self.second) + np.nan_to_num(self.third) + fraction
        return np.asarray(_DAY * np.nan_to_num(self.days) + self.sign * seconds)


def format_of_seconds(seconds: Float[np.ndarray, " n"]) -> DurationFormat:
    """Where all are under an hour, 4:35 can only be minutes and seconds."""
    return "h:mm:ss" if (np.abs(seconds) >= _HOUR).any() else "[h:]m:ss"


def look_like_durations(cells: pa.Array) -> Bool[np.ndarray, " n"]:
    return matches(cells, f"{_DURATION}|^{DOTTED_TIME}$")
