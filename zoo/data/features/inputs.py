"""Preprocessing, fitted on training rows. These classes are part of the saved format."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Shaped
from numpy.typing import DTypeLike

from zoo.data.dataset import Array, Dataset, Layout
from zoo.data.features.columns import Category, Column, LeftOut, fit_column
from zoo.data.features.scaling import CLIP, centre_and_spread, sample_rows, soft_clip
from zoo.data.limits import MOST_ONE_HOT_WIDTH, check_size
from zoo.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_CELLS = 2**20  # encoded at a time, so that temporaries stay small
_SAMPLE_CELLS = 2**23
_FEWEST_FLAT_PIXELS = 256


@dataclass(frozen=True)
class Pixels:
    """uint8 values, left so until a batch is used: then (x - shift) / scale."""

    shape: tuple[int, ...]
    shift: float
    scale: float
    kind: Literal["pixels"] = "pixels"


@dataclass(frozen=True)
class Numbers:
    """An array's values as (x - shift) / scale, with one of each for all, or one a feature."""

    shape: tuple[int, ...]
    shift: tuple[float, ...]
    scale: tuple[float, ...]
    clip: float | None
    kind: Literal["numbers"] = "numbers"


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]
    clip: float | None
    kind: Literal["table"] = "table"


@dataclass(frozen=True)
class Inputs:
    """Turns raw examples into the network's input."""

    features: Pixels | Numbers | Table
    layout: Layout
    left_out: tuple[LeftOut, ...]

    @property
    def width(self) -> int:
        if isinstance(self.features, Table):
            return sum(column.width for column in self.features.columns)
        return math.prod(self.features.shape)

    @property
    def names(self) -> tuple[str, ...]:
        """For each encoded feature, the column that it came from; `x1, x2, …` for an array."""
        if isinstance(self.features, Table):
            return tuple(c.name for c in self.features.columns for _ in range(c.width))
        return tuple(f"x{index + 1}" for index in range(self.width))

    @property
    def pixel_shift(self) -> float:
        return self.features.shift if isinstance(self.features, Pixels) else 0.0

    @property
    def pixel_scale(self) -> float:
        return self.features.scale if isinstance(self.features, Pixels) else 1.0

    def encode(self, dataset: Dataset, dtype: DTypeLike = np.float64) -> Shaped[np.ndarray, "m n"]:
        """Rows of the training data or of `read_like`, as floats; pixels stay uint8."""
        features, shape = self.features, (len(dataset), self.width)
        if isinstance(features, Pixels):
            return np.ascontiguousarray(dataset.x).reshape(shape)
        cure = "Use fewer rows, or --drop columns that have many categories."
        check_size(f"{dataset.name}, encoded,", shape, np.dtype(dtype).itemsize, cure)
        out = np.zeros(shape, dtype)
        if isinstance(features, Numbers):
            _write_numbers(features, np.asarray(dataset.x).reshape(shape), out)
        else:
            assert not isinstance(dataset.x, np.ndarray), "read_like makes a table of an array"
            _write_table(features, dataset.x, out)
        return out

    def summary(self) -> list[tuple[str, str]]:
        """Each column and how it was read."""
        if isinstance(self.features, Table):
            used = [(column.name, column.describe()) for column in self.features.columns]
        else:
            shape = "×".join(map(str, self.features.shape))
            used = [(self.layout.input or "x", f"{shape} {self.features.kind}")]
        return used + [(column.name, f"left out: {column.reason}") for column in self.left_out]


def fit_inputs(train: Dataset, scale: bool) -> Inputs:
    """Without `scale`, numbers are left as they are and pixels are divided by 255."""
    left_out = [LeftOut(*item) for item in train.left_out.items()]
    if isinstance(train.x, np.ndarray):
        return Inputs(_fit_array(train.x, scale), train.layout, tuple(left_out))

    fitted = [fit_column(str(name), cells, scale) for name, cells in train.x.items()]
    left_out += [column for column in fitted if isinstance(column, LeftOut)]
    columns = tuple(column for column in fitted if not isinstance(column, LeftOut))
    if not columns:
        reasons = "; ".join(f"{column.name}: {column.reason}" for column in left_out[:8])
        raise InputError(
            f"{train.name} has no column to learn from ({reasons or 'only the target'}). "
            "Add columns that vary, or name those to use with --columns."
        )
    one_hot_width = sum(column.width for column in columns if isinstance(column, Category))
    if one_hot_width > MOST_ONE_HOT_WIDTH:
        raise InputError(
            f"The categories of {train.name} need {one_hot_width:,} one-hot inputs, and the limit "
            f"is {MOST_ONE_HOT_WIDTH:,}. Leave some columns out with --drop."
        )
    return Inputs(Table(columns, CLIP if scale else None), train.layout, tuple(left_out))


def _fit_array(x: Array, scale: bool) -> Pixels | Numbers:
    shape, width = x.shape[1:], x[0].size
    if not scale:
        is_pixels = x.dtype == np.uint8
        return Pixels(shape, 0.0, 255.0) if is_pixels else Numbers(shape, (0.0,), (1.0,), None)

    sample = sample_rows(x, max(_SAMPLE_CELLS // width, 100)).reshape(-1, width)
    if x.dtype == np.uint8 and (x.ndim > 2 or width >= _FEWEST_FLAT_PIXELS):
        return Pixels(shape, float(sample.mean()), float(sample.std()) or 255.0)
    if _are_intensities(sample):
        mean, deviation = sample.mean(dtype=np.float64), sample.std(dtype=np.float64)
        return Numbers(shape, (float(mean),), (float(deviation),), None)
    shifts, spreads = zip(*map(centre_and_spread, sample.T), strict=True)
    return Numbers(shape, shifts, spreads, CLIP)


def _are_intensities(x: Shaped[np.ndarray, "m n"]) -> bool:
    """Many features that fill one common range, as pixels do, are best scaled all alike."""
    low, high = x.min(axis=0).astype(np.float64), x.max(axis=0).astype(np.float64)
    whole_range = high.max() - low.min()
    return x.shape[1] >= 64 and bool(np.median(high - low) > 0.75 * whole_range)


def _write_numbers(features: Numbers, x: Array, out: Array) -> None:
    shift, scale = np.array(features.shift), np.array(features.scale)
    step = max(_BLOCK_CELLS // x.shape[1], 1)
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        out[rows] = soft_clip((x[rows] - shift) / scale, features.clip)


def _write_table(features: Table, x: pd.DataFrame, out: Array) -> None:
    start = 0
    for column in features.columns:
        column.write(x[column.name], features.clip, out[:, start : start + column.width])
        start += column.width
