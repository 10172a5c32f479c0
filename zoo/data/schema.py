"""How a model's training data was read. It is saved with the model, and new data is read by it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["number", "boolean", "date", "category"]


@dataclass(frozen=True)
class Field:
    """One column, and how its cells were written. None is what training did not show."""

    name: str
    kind: Kind
    decimal: str | None = None
    """`point` or `comma`."""
    dates: str | None = None
    """`day-first` or `month-first`; or `by-file`, to infer it from each file as training does."""
    percent: bool = False
    numeric: bool = False
    """A category whose values are all numbers, which may be written with either mark."""


@dataclass(frozen=True)
class Schema:
    """A table has `fields`, and an array has a `shape`."""

    fields: tuple[Field, ...] = ()
    shape: tuple[int, ...] | None = None
    pixels: bool = False
    """The array holds whole numbers from 0 to 255."""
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

    @property
    def is_table(self) -> bool:
        return self.shape is None

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in (*self.fields, *self.targets)}


def is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and shape[2:] in ((), (1,), (3,))
