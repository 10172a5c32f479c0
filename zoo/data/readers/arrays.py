"""Builds a `Dataset` from inputs and targets that are already in memory."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.data.dataset import Array, Dataset, Labelling
from zoo.data.labels import label_array
from zoo.data.readers.request import COLUMN_OPTIONS, Request
from zoo.data.readers.shapes import as_array, as_inputs, check_finite, conform, resize
from zoo.errors import InputError


def from_arrays(
    x: Any, y: Any, name: str, request: Request, labelling: Labelling | None = None
) -> Dataset:
    """`x` is an array or a DataFrame, or rows of any kind for a model that was trained on a table.

    `y` is None for unlabelled data, and for a DataFrame that includes its target.
    """
    y, schema = y if request.labelled else None, request.schema
    labelling = labelling or _pandas_labelling(y)
    if _is_pandas(x, "DataFrame"):
        from zoo.data.readers.tables import from_frame

        if y is None:
            return from_frame(x, name, request)
        request.reject_options("an (x, y) pair", "target", "where")
        if schema is None and (shared := set(labelling.names) & set(map(str, x.columns))):
            raise InputError(f"The target {min(shared)!r} is a column of x too. Drop it from x.")
        return with_targets(from_frame(x, name, request.inputs_only()), y, labelling)

    request.reject_options("an array", *COLUMN_OPTIONS)
    if schema is not None and schema.is_table:
        from zoo.data.readers.tables import from_rows

        dataset = from_rows(x, name, request.inputs_only() if request.labelled else request, schema)
    elif request.missing:
        dataset = _read_as_table(as_inputs(x, name), name, request.inputs_only())
    elif schema is not None:
        dataset = conform(as_inputs(x, name), schema, name)
    else:
        dataset = Dataset(_training_inputs(as_inputs(x, name), name, request), name=name)
    return with_targets(dataset, y, labelling)


def _training_inputs(x: Array, name: str, request: Request) -> Array:
    if request.image_size is None:
        return x[:, None] if x.ndim == 1 else x
    if (resized := resize(x, (*request.image_size[::-1], *x.shape[3:]))) is None:
        raise InputError(
            "--image-size needs uint8 images, (m, height, width) or (m, height, width, 3), "
            f"but {name} is {x.dtype} of shape {x.shape}. Remove the option."
        )
    return resized


def _read_as_table(x: Array, name: str, request: Request) -> Dataset:
    """Only tables support missing values."""
    import pandas as pd

    if x.ndim > 2 or request.schema is not None:
        raise InputError(f"--missing applies only to tables, but {name} is read as an array.")
    frame = pd.DataFrame(x).rename(columns=lambda index: f"x{int(index) + 1}")
    return from_arrays(frame, None, name, request)


def with_targets(dataset: Dataset, y: object | None, labelling: Labelling) -> Dataset:
    if y is None:
        return dataset
    name, m = dataset.name, len(dataset)
    targets = as_array(y, f"y of {name}")
    if targets.dtype.kind == "U":  # NumPy would turn a NaN among strings into "nan"
        targets = np.asarray(y, dtype=object)
    if targets.shape in ((m, 1), (1, m)):  # the deeplearning.ai course stores labels as one row
        targets = targets.reshape(m)
    if targets.ndim not in (1, 2) or len(targets) != m or targets.size == 0:
        raise InputError(
            f"In {name}, x has shape {dataset.x.shape} and y has shape {targets.shape}. Both "
            "need one row per example: transpose them if the examples are columns."
        )
    if targets.dtype.kind == "m":
        targets = targets / np.timedelta64(1, "s")
        labelling = replace(labelling, unit="a duration in seconds")
    if targets.dtype.kind in "OS":
        targets = _convert_objects(targets, name)
    if targets.dtype.kind not in "biufO":
        raise InputError(f"y of {name} has dtype {targets.dtype}. Pass numbers or text.")
    check_finite(targets, f"y of {name}")
    return replace(dataset, y=targets, labelling=labelling)


def _convert_objects(y: Array, name: str) -> Array:
    """Converts Python objects or bytes to an array of numbers, or else of strings."""
    labels = [decode_bytes(label) for label in y.ravel().tolist()]
    for index, label in enumerate(labels):
        if not isinstance(label, str | int | float | np.number | np.bool_) or label != label:
            row = index // (y.size // len(y))
            raise InputError(f"y of {name} has no label at index {row}. Remove or label that row.")
    if any(isinstance(label, str) for label in labels):
        labels = [str(label) for label in labels]
    return label_array(labels).reshape(y.shape)


def decode_bytes(value: Any) -> Any:
    """Converts bytes to a string, and returns any other value unchanged."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _pandas_labelling(y: Any) -> Labelling:
    if _is_pandas(y, "Series"):
        return Labelling(() if y.name is None else (str(y.name),), from_table=True)
    if _is_pandas(y, "DataFrame"):
        return Labelling(tuple(map(str, y.columns)), from_table=True)
    return Labelling()


def _is_pandas(value: object, class_name: str) -> bool:
    """Avoids importing pandas, which is slow."""
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], class_name))
