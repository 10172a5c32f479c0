"""Builds a `Dataset` from arrays of inputs and targets."""

from dataclasses import replace

import numpy as np

from zoo.data.dataset import Array, Dataset, Labelling
from zoo.data.labels import label_array
from zoo.data.readers.request import COLUMN_OPTIONS, Request
from zoo.data.readers.shapes import as_array, as_inputs, check_finite, conform, resize
from zoo.errors import InputError


def from_arrays(
    x: object, y: object | None, name: str, request: Request, labelling: Labelling | None = None
) -> Dataset:
    request.refuse("an array", *COLUMN_OPTIONS)
    schema = request.schema
    if schema is not None and schema.is_table:
        from zoo.data.readers.tables.readers import from_rows

        dataset = from_rows(x, name, request.inputs_only() if request.labelled else request)
    elif request.missing:
        dataset = _as_table(as_inputs(x, name), name, request.inputs_only())
    elif schema is not None:
        dataset = conform(as_inputs(x, name), schema, name)
    else:
        examples = as_inputs(x, name)
        if request.image_size is not None:
            resized = resize(examples, (*request.image_size[::-1], *examples.shape[3:]))
            if resized is None:
                raise InputError(
                    "--image-size needs uint8 images, (m, height, width) or (m, height, width, 3), "
                    f"but {name} is {examples.dtype} of shape {examples.shape}. Remove the option."
                )
            examples = resized
        dataset = Dataset(examples[:, None] if examples.ndim == 1 else examples, name=name)
    return with_targets(dataset, y if request.labelled else None, labelling or Labelling())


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
    labels = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in y.ravel().tolist()]
    for index, label in enumerate(labels):
        if not isinstance(label, str | int | float | np.number | np.bool_) or label != label:
            row = index // (y.size // len(y))
            raise InputError(f"y of {name} has no label at index {row}. Remove or label that row.")
    if any(isinstance(label, str) for label in labels):
        labels = [str(label) for label in labels]
    return label_array(labels).reshape(y.shape)


def _as_table(x: Array, name: str, request: Request) -> Dataset:
    """Reads the array as a table, since only tables support missing values."""
    import pandas as pd

    from zoo.data.readers.tables import from_frame

    if x.ndim > 2 or request.schema is not None:
        raise InputError(f"--missing applies only to tables, but {name} is read as an array.")
    return from_frame(pd.DataFrame(x).rename(columns=lambda j: f"x{int(j) + 1}"), name, request)
