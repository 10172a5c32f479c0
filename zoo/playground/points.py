"""Labelled points in the plane: the built-in shapes, or two columns of a table."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

import zoo
from zoo.data.dataset import sample_rows
from zoo.errors import InputError
from zoo.playground.network import Inputs, Labels

BUILT_IN = ("flower", "spiral", "xor", "circles")
MAX_CLASSES, MAX_POINTS = 6, 2000


class Points(NamedTuple):
    """The inputs are standardised: `x * std + mean` is in the units of the source."""

    source: str
    train: tuple[Inputs, Labels]
    test: tuple[Inputs, Labels]
    mean: Float[np.ndarray, " 2"]
    std: Float[np.ndarray, " 2"]
    axes: list[str]
    classes: list[str]
    source_rows: int


def load_points(source: str) -> Points:
    """Reads a built-in shape or a file, and holds out a quarter of the points for testing."""
    data = _shape(source) if source in BUILT_IN else _table(source)
    axes = list(getattr(data.x, "columns", ["x₁", "x₂"]))
    x = np.asarray(data.x, np.float64)
    rows = sample_rows(np.flatnonzero(np.isfinite(x).all(axis=1)), MAX_POINTS)
    classes, y = np.unique(np.asarray(data.y)[rows], return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"The last column needs 2 to {MAX_CLASSES} classes, not {len(classes)}.")
    parts = zoo.split(zoo.Dataset(x[rows], y), 0.25, stratify=True)
    mean, std = np.mean(parts[0].x, axis=0), np.std(parts[0].x, axis=0)
    std = np.where(std > 0, std, 1)
    train, test = ((np.asarray((p.x - mean) / std, "f4"), np.asarray(p.y, "i4")) for p in parts)
    return Points(source, train, test, mean, std, axes, list(map(str, classes)), len(x))


def _shape(name: str) -> zoo.Dataset:
    if name == "flower":
        return zoo.read(name)
    random, y = np.random.default_rng(0), np.arange(400) % 2
    if name == "xor":
        x = random.uniform(-1, 1, (400, 2))
        return zoo.Dataset(x, (x[:, 0] * x[:, 1] < 0).astype(int))
    t = random.uniform(0.05, 1, 400)
    radius = t if name == "spiral" else 0.35 + 0.5 * y + random.normal(0, 0.08, 400)
    angle = 3.5 * np.pi * t + np.pi * y
    x = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return zoo.Dataset(x + random.normal(0, 0.02, x.shape), y)


def _table(path: str) -> zoo.Dataset:
    """The inputs are the first two numeric columns, and the class is the last column."""
    columns = zoo.read(path).schema.columns
    table = zoo.read(path, target=columns[-1:])
    axes = [field.name for field in table.schema.fields if field.kind == "number"][:2]
    if len(axes) < 2:
        raise InputError("The table needs two columns of numbers, and then a column of classes.")
    return zoo.Dataset(table.x[axes], table.y)
