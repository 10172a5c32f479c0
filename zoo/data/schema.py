"""How a model's training data was read. It is saved with the model and applied to new data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

ColumnKind: TypeAlias = Literal["number", "boolean", "date", "category"]
DurationFormat: TypeAlias = Literal["m:ss", "h:mm:ss", "[h:]m:ss", "time of day"]
PixelScale: TypeAlias = tuple[float, float] | Literal["by-file"] | None
"""The values of black and white in images of more than 8 bits.

None uses the standard range of each file's type. `by-file` chooses a range from each file's values.
"""

_DURATION_UNITS = {
    "m:ss": "a duration in seconds, or in minutes if the cells are h:mm",
    "time of day": "a time of day in seconds since midnight",
}


@dataclass(frozen=True)
class Clock:
    """The time zone of a column's training times."""

    offsets: tuple[int, ...] = ()
    """Their UTC offsets, in minutes."""
    zone: str | None = None
    """Such as `Europe/Berlin`, if a DataFrame or Parquet file named it."""
    has_time: bool = True
    """False for dates with no time of day."""

    def __str__(self) -> str:
        offsets = (
            f"UTC{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in self.offsets
        )
        return self.zone or ", ".join(offsets) or "no UTC offset"


@dataclass(frozen=True)
class Field:
    """How one column was written. An attribute is None if the training data did not show it."""

    name: str
    kind: ColumnKind
    decimal: str | None = None
    """`point` or `comma`."""
    dates: str | None = None
    """`day-first` or `month-first`; or `by-file`, to infer it from each file as training does."""
    percent: bool = False
    numeric: bool = False
    """A category whose values are all numbers, which may be written with either mark."""
    currency: str | None = None
    duration: DurationFormat | None = None
    clock: Clock | None = None
    """For dates. If it is None, every time is converted to UTC."""

    @property
    def unit(self) -> str | None:
        """The unit of a duration or the time zone of a date, for the summary."""
        if self.duration:
            return _DURATION_UNITS.get(self.duration, "a duration in seconds")
        if self.clock is None or not self.clock.offsets:
            return None
        count = len(self.clock.offsets)
        return f"local time at {count} UTC offsets" if count > 2 else f"local time in {self.clock}"


@dataclass(frozen=True)
class Schema:
    """A table has `fields`, and an array has a `shape`."""

    fields: tuple[Field, ...] = ()
    shape: tuple[int, ...] | None = None
    pixels: bool = False
    """Whether the array holds integers from 0 to 255."""
    targets: tuple[Field, ...] = ()
    columns: tuple[str, ...] = ()
    """Every column of a table in order, used or not, for new data that has no header."""
    header: bool = True
    delimiter: str | None = None
    missing: tuple[str, ...] = ()
    where: tuple[tuple[str, str], ...] = ()
    """Training used only the rows with these values in these columns."""
    input: str | None = None
    """The column of image paths, or the tensorflow-datasets feature."""
    first_index: int = 1
    """The number of the first feature in a LIBSVM file."""
    pixel_scale: PixelScale = None

    @property
    def is_table(self) -> bool:
        return self.shape is None

    @property
    def takes_images(self) -> bool:
        """Whether new images can be decoded and resized to `shape`."""
        return self.pixels and is_image_shape(self.shape or ())

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in (*self.fields, *self.targets)}


def is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and shape[2:] in ((), (1,), (3,))
