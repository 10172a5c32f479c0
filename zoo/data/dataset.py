"""Raw examples, as every reader returns them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from zoo.data.schema import Schema
from zoo.errors import Advice

if TYPE_CHECKING:
    import pandas as pd

    from zoo.data.features.scaling import Limits

Array: TypeAlias = NDArray[Any]
Label: TypeAlias = bool | int | float | str


class BlankRow(NamedTuple):
    """A row of a file that holds no example. Predictions keep its place."""

    before: int
    """The example that follows it."""
    empty_line: bool
    """Unlike a row of empty cells, pandas skips it."""


@dataclass(frozen=True)
class Labelling:
    """What a source says about its `y`."""

    names: tuple[str, ...] = ()
    order: tuple[Label, ...] = ()  # the classes, where the source puts them in an order
    numbered: tuple[Label, ...] = ()  # the class that each of the codes 0, 1, … stands for
    subset: tuple[Label, ...] = ()  # the only classes read
    positive: Label | None = None
    from_table: bool = False
    unit: str | None = None  # of durations, which are never classes


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Examples as rows, unscaled and in the user's own labels.

    `x` is an array (m, ...), uint8 for images, or a DataFrame whose columns are float64,
    datetime or categorical. `y` is (m,) or (m, k), or None where there are no labels.
    """

    x: Array | pd.DataFrame
    y: Array | None = None
    name: str = "the data"
    row_names: Array | None = None  # the file of each image
    groups: Array | None = None  # rows with one value here are never split up
    times: Array | None = None  # with these, the latest rows are the ones held out
    weights: Array | None = None  # how much each row counts in the cost
    included: dict[str, Array] = field(default_factory=dict)  # cells to copy to the predictions
    schema: Schema = field(default_factory=Schema)
    labelling: Labelling = Labelling()
    left_out: dict[str, str] = field(default_factory=dict)  # column: why
    unused_codes: dict[str, Array] = field(default_factory=dict)  # of left-out columns that repeat
    input_limits: dict[str, Limits] = field(default_factory=dict)  # by column, for `Scale`
    blank_rows: tuple[BlankRow, ...] = ()
    advice: tuple[Advice, ...] = ()  # what the user should know of the reading
    path: Path | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        shape = "×".join(map(str, self.x.shape[1:]))
        inputs = f"{shape} {self.x.dtype if isinstance(self.x, np.ndarray) else 'columns'}"
        target = "none" if self.y is None else ", ".join(self.labelling.names) or "y"
        return f"<Dataset {self.name}: {len(self):,} rows of {inputs}, target {target}>"

    def take(self, rows: ArrayLike | slice) -> Dataset:
        """The rows chosen by positions, a mask or a slice."""
        chosen = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        return replace(
            self,
            x=self.x[chosen] if isinstance(self.x, np.ndarray) else self.x.iloc[chosen],
            y=None if self.y is None else self.y[chosen],
            row_names=None if self.row_names is None else self.row_names[chosen],
            groups=None if self.groups is None else self.groups[chosen],
            times=None if self.times is None else self.times[chosen],
            weights=None if self.weights is None else self.weights[chosen],
            included={name: cells[chosen] for name, cells in self.included.items()},
            unused_codes={name: codes[chosen] for name, codes in self.unused_codes.items()},
            blank_rows=(),
        )


def as_floats(cells: pd.Series) -> Array:
    """A column of numbers as they are, or of dates as days since 1970; NaN where missing."""
    if cells.dtype.kind == "M":
        return np.asarray((cells.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
    return np.asarray(cells.to_numpy(dtype=np.float64, na_value=np.nan))


def sample_rows(x: Array, most: int) -> Array:
    """The same rows for any array of this length."""
    if len(x) <= most:
        return x
    return x[np.sort(np.random.default_rng(0).choice(len(x), most, replace=False))]


def factorize(values: Array) -> tuple[list[Any], Array]:
    """The distinct values in order of appearance, and the place of each row's among them.

    Unlike `np.unique` it sorts nothing, so it is quick on text and blind to how labels are spelt.
    """
    places: dict[Any, int] = {}
    codes = [places.setdefault(value, len(places)) for value in values.tolist()]
    return list(places), np.array(codes, dtype=np.intp)
