"""Time zones. A model sees local time, so that 13:00 is lunchtime in summer and in winter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from zoo.data.dataset import Array
from zoo.data.readers.tables.numbers import matches
from zoo.data.schema import Clock

_DAYLIGHT_SAVING_MINUTES = 60
# A numeric offset may be followed by its name: -0800 PST, -08:00[America/Vancouver].
_ZONED = (
    r"(?i)^(.*[T ]\d\d?[:.]?\d\d[\d:.,]*(?: ?[ap]m)?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?([-+][01]?\d(?::?[0-5]\d)?)(?: [A-Z]{2,5}| ?[(\[].*)?)$"
)


def split_offsets(cells: pa.Array) -> tuple[pa.Array, Float[np.ndarray, " n"]]:
    """The cells without their UTC offsets, and the offsets in minutes, NaN where there is none."""
    zoned, offsets = matches(cells, _ZONED), np.full(len(cells), np.nan)
    if not zoned.any():
        return cells, offsets
    written = pc.replace_substring_regex(cells.filter(zoned), _ZONED, r"\2").dictionary_encode()
    minutes = np.array([_minutes(offset) for offset in written.dictionary.to_pylist()])
    offsets[zoned] = minutes[written.indices.to_numpy()]
    return pc.replace_substring_regex(cells, _ZONED, r"\1"), offsets


def _minutes(offset: str) -> int:
    parts = re.fullmatch(r"([-+])(\d\d??):?(\d\d)?", offset or "+0")
    assert parts
    sign, hours, minutes = parts.groups("0")
    return int(f"{sign}1") * (60 * int(hours) + int(minutes))


@dataclass(frozen=True)
class Times:
    """A column's times as they were written."""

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
    def clock(self) -> Clock:
        """What a model keeps of these times, to read new ones alike."""
        offsets = np.unique(self.offsets[self._zoned].round()).astype(int).tolist()
        local = [offset for offset in offsets if offset != 0]
        if _span_several_places(offsets) and not _span_several_places(local):
            offsets = local  # the times of one place, of which some were written in UTC
        has_time = bool((self.local > self.local.astype("datetime64[D]")).any())
        return Clock(tuple(offsets), self.zone, has_time)

    def instants(self) -> Array:
        """In UTC, for putting rows in order. A time with no offset takes the median one."""
        usual = np.median(self.offsets[self._zoned]) if self._zoned.any() else 0
        return _shifted(self.local, -np.where(self._zoned, self.offsets, usual))

    def on(self, clock: Clock) -> Array:
        """As the training data's clock would show them. A time with no offset is on it already."""
        if clock.zone is not None:
            utc = pd.DatetimeIndex(_shifted(self.local, -self.offsets), tz="UTC")
            converted = utc.tz_convert(clock.zone).tz_localize(None).to_numpy("datetime64[us]")
            return np.where(self._zoned, converted, self.local)
        if len(clock.offsets) != 1:
            return self.local
        shift = np.where(self.daylight_saving(clock), 0, clock.offsets[0] - self.offsets)
        return _shifted(self.local, shift)

    def ambiguous(self, clock: Clock) -> Bool[np.ndarray, " m"]:
        """Times with a new offset, where training left open which offset to convert them to."""
        if clock.zone is not None or len(clock.offsets) == 1 or not clock.has_time:
            return np.zeros(len(self.local), bool)
        new = self._zoned & ~np.isin(self.offsets, clock.offsets)
        # Among times from several places, a new offset is one more place. UTC is no place.
        return np.asarray(new & (self.offsets == 0) if _span_several_places(clock.offsets) else new)

    def daylight_saving(self, clock: Clock) -> Bool[np.ndarray, " m"]:
        """Local times whose offset is an hour from the only one in training."""
        if clock.zone is not None or len(clock.offsets) != 1 or clock.is_utc:
            return np.zeros(len(self.local), bool)
        an_hour_off = np.abs(self.offsets - clock.offsets[0]) == _DAYLIGHT_SAVING_MINUTES
        return np.asarray(an_hour_off & (self.offsets != 0))

    def assumed_utc(self, clock: Clock) -> Bool[np.ndarray, " m"]:
        return np.asarray(~self._zoned & ~np.isnat(self.local) & clock.is_utc & clock.has_time)

    @property
    def _zoned(self) -> Bool[np.ndarray, " m"]:
        return np.asarray(~np.isnan(self.offsets))


def _span_several_places(offsets: Sequence[int]) -> bool:
    return bool(offsets) and max(offsets) - min(offsets) > _DAYLIGHT_SAVING_MINUTES


def _shifted(times: Array, minutes: Float[np.ndarray, " m"]) -> Array:
    return np.asarray(times + np.nan_to_num(60 * minutes).round().astype("timedelta64[s]"))
