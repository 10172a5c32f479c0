"""Time zones. A model sees local time, so that 13:00 is lunchtime in summer and in winter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from zoo.data.dataset import Array
from zoo.data.readers.tables.numbers import matches
from zoo.data.schema import Clock

# A numeric offset may be followed by its name: -0800 PST, -08:00[America/Vancouver].
_WITH_OFFSET = (
    r"(?i)^(.*[T ]\d\d?[:.]?\d\d[\d:.,]*(?: ?[ap]m)?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])([01]?\d)(?::?([0-5]\d))?(?: [A-Z]{2,5}| ?[(\[].*)?)$"
)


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
