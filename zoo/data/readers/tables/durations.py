"""Parses durations and times of day as seconds: 4:35, 1:23:45, 2 days 3:00:00, 6:30 PM."""

import re

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float

from zoo.data.readers.tables.numbers import matches
from zoo.data.schema import DurationFormat

DOTTED_TIME = r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)"
_DURATION = (
    r"(?i)^(?:(-?\d+) days?,? )?([-+−]?)(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?"
    "(?:[ \u00a0\u202f]?([ap])\\.?m\\.?)?$"
)
_TIME_OF_DAY = rf"(?i)^{DOTTED_TIME}$|[ap]\.?m\.?$"
_TWO_PARTS = r"^[-+−]?\d+:\d\d([.,]\d+)?$"


def look_like_durations(cells: pa.Array) -> Bool[np.ndarray, " n"]:
    return matches(cells, f"{_DURATION}|^{DOTTED_TIME}$")


def infer_format(durations: pa.Array) -> DurationFormat:
    """The format of a training column, which decides what a two-part cell such as 4:35 means."""
    if matches(durations, _TIME_OF_DAY).any():
        return "time of day"
    is_short, seconds = matches(durations, _TWO_PARTS), to_seconds(durations, "time of day")
    short, long = seconds[is_short], seconds[~is_short]
    if not len(short):
        return "h:mm:ss"
    if seconds.max() > 86_400 or matches(durations, "[.,]").any():  # not times of day
        return "[h:]m:ss"
    if not len(long):
        return "m:ss"
    # Among 3:44:10 and 3:50:02, the cell 3:45 may only lack its seconds, so it is ambiguous.
    return "h:mm:ss" if long.min() <= np.median(short) <= long.max() else "[h:]m:ss"


def are_ambiguous(cells: pa.Array, column_format: DurationFormat) -> Bool[np.ndarray, " n"]:
    """Marks the durations in a form that the format lacks. They could be misread sixtyfold."""
    is_short = matches(cells, _TWO_PARTS)
    if column_format == "m:ss":
        return np.asarray(look_like_durations(cells) & ~is_short)
    return np.asarray(is_short & (column_format == "h:mm:ss"))


def to_seconds(cells: pa.Array, column_format: DurationFormat) -> Float[np.ndarray, " n"]:
    """NaN where a cell is not a duration."""
    return np.array([_parse(cell, column_format) for cell in cells.to_pylist()], float)


def _parse(cell: str, column_format: DurationFormat) -> float:
    if is_dotted := re.fullmatch(DOTTED_TIME, cell):
        cell = ":".join(is_dotted.groups())
    if not (match := re.match(_DURATION, cell)):
        return np.nan
    days, sign, first, second, third, fraction, am_or_pm = match.groups("")
    lead = int(first)
    if am_or_pm:
        if lead > 12:
            return np.nan
        lead = lead % 12 + (12 if am_or_pm in "pP" else 0)
    if third:
        seconds = 3600 * lead + 60 * int(second) + float(f"{third}.{fraction}")
    else:
        unit = 60 if days or am_or_pm or column_format == "time of day" else 1
        seconds = unit * (60 * lead + float(f"{second}.{fraction}"))
    return 86_400 * int(days or 0) + (-seconds if sign in ("-", "−") else seconds)
