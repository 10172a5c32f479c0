"""Arrays from a file or from memory: checked, and brought to the form that a model takes."""

import math
from dataclasses import replace

import numpy as np

from zoo.data.dataset import Array, Dataset, Labelling
from zoo.data.labels import label_array
from zoo.data.readers.request import COLUMN_OPTIONS, Request
from zoo.data.schema import Schema, is_image_shape
from zoo.errors import Advice, InputError


def from_arrays(
    x: object, y: object | None, name: str, request: Request, labelling: Labelling | None = None
) -> Dataset:
    request.refuse("an array", *COLUMN_OPTIONS)
    schema = request.schema
    inputs_only = replace(request, target=(), where=(), labelled=False)
    if schema is not None and schema.is_table:
        from zoo.data.readers.tables import from_rows

        dataset = from_rows(x, name, inputs_only if request.labelled else request)
    elif request.missing:
        dataset = _as_table(_numbers(x, name), name, inputs_only)
    elif schema is not None:
        dataset = _conform(_numbers(x, name), schema, name)
    else:
        examples = _numbers(x, name)
        if request.image_size is not None:
            examples = _resize(examples, request.image_size, name)
        dataset = Dataset(examples[:, None] if examples.ndim == 1 else examples, name=name)
    return with_targets(dataset, y if request.labelled else None, labelling or Labelling())


def with_targets(dataset: Dataset, y: object | None, labelling: Labelling) -> Dataset:
    if y is None:
        return dataset
    name, m = dataset.name, len(dataset)
    targets = _array(y, f"y of {name}")
    if targets.dtype.kind == "U":  # beside text, NumPy would have turned a NaN into "nan"
        targets = np.asarray(y, dtype=object)
    if targets.shape in ((m, 1), (1, m)):  # the course keeps its labels in a row
        targets = targets.reshape(m)
    if targets.ndim not in (1, 2) or len(targets) != m or targets.size == 0:
        raise InputError(
            f"In {name}, x has shape {dataset.x.shape} and y has shape {targets.shape}. Both "
            "need a row for each example: transpose them if the examples are columns."
        )
    if targets.dtype.kind == "m":
        targets = targets / np.timedelta64(1, "s")
        labelling = replace(labelling, unit="a duration in seconds")
    if targets.dtype.kind in "OS":
        targets = _plain_labels(targets, name)
    if targets.dtype.kind not in "biufO":
        raise InputError(f"y of {name} holds {targets.dtype} values. Give numbers or text.")
    _check_finite(targets, f"y of {name}")
    return replace(dataset, y=targets, labelling=labelling)


def _array(values: object, what: str) -> Array:
    if hasattr(values, "toarray"):
        raise InputError(f"{what} is sparse. Make it dense with .toarray().")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"The rows of {what} differ in length. Make them all alike.") from error


def _numbers(values: object, name: str) -> Array:
    x = _array(values, f"x of {name}")
    if x.ndim == 0 or x.size == 0:
        raise InputError(f"{name} is empty: x has shape {x.shape}. Give a row for each example.")
    if x.dtype.kind in "OSU":
        try:
            x = x.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"x of {name} must be numbers ({error}). For text, use a table or a DataFrame."
            ) from error
    if x.dtype.kind not in "biuf":
        raise InputError(f"x of {name} holds {x.dtype} values. Give real numbers.")
    _check_finite(x, f"x of {name}")
    return x


def _plain_labels(y: Array, name: str) -> Array:
    """Python objects or bytes, as an array of numbers or else of text."""
    labels = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in y.ravel().tolist()]
    for index, label in enumerate(labels):
        if not isinstance(label, str | int | float | np.number | np.bool_) or label != label:
            row = index // (y.size // len(y))
            raise InputError(f"y of {name} has no label at index {row}. Remove or label that row.")
    if any(isinstance(label, str) for label in labels):
        labels = [str(label) for label in labels]
    return label_array(labels).reshape(y.shape)


def _check_finite(values: Array, what: str) -> None:
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        index = np.unravel_index(np.isfinite(values).argmin(), values.shape)
        kind = "NaN" if np.isnan(values[index]) else "an infinite value"
        raise InputError(
            f"{what} holds {kind}, first at index {list(map(int, index))}. "
            "Remove such rows or fill them in."
        )


def _as_table(x: Array, name: str, request: Request) -> Dataset:
    """Only a table's columns can have missing cells."""
    import pandas as pd

    from zoo.data.readers.tables import from_frame

    if x.ndim > 2 or request.schema is not None:
        raise InputError(f"--missing needs a model of a table, and {name} is read as an array.")
    return from_frame(pd.DataFrame(x).rename(columns=lambda j: f"x{int(j) + 1}"), name, request)


def _conform(x: Array, schema: Schema, name: str) -> Dataset:
    """Takes examples in their own shape or flattened, and one example without its row axis."""
    assert schema.shape is not None
    shape, width, advice = schema.shape, math.prod(schema.shape), list[Advice]()

    if schema.pixel_scale and x.dtype != np.uint8:  # the values of deep images, as in their files
        from zoo.data.readers.image_sets import scaled_array

        x, _, lost = scaled_array(x, schema.pixel_scale, name)
        advice += lost

    def squeezed(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(size for size in sizes if size != 1)

    flat_model = len(shape) == 1 and x[0].size == width
    if flat_model or squeezed(x.shape[1:]) in (squeezed(shape), (width,)):
        x = x.reshape(len(x), *shape)
    elif x.shape in (shape, squeezed(shape), (width,)):
        x = x.reshape(1, *shape)
    elif schema.pixels and is_image_shape(shape) and _are_images(x):
        from zoo.data.readers.pixels import reshape_images

        if 2 * x.shape[1] <= shape[0] and 2 * x.shape[2] <= shape[1]:
            sizes = f"{x.shape[2]}×{x.shape[1]}, and the model's {shape[1]}×{shape[0]}"
            advice.append(Advice("size", f"The images of {name} are {sizes}. Give larger ones."))
        x = reshape_images(x, shape)
    else:
        raise InputError(
            f"The model takes {width:,} features a row (shape {shape}), and {name} has "
            f"{x[0].size:,} (the whole has shape {x.shape}). Give a row for each example."
        )
    return Dataset(_as_bytes(x, name) if schema.pixels else x, name=name, advice=tuple(advice))


def _as_bytes(x: Array, name: str) -> Array:
    if x.dtype != np.uint8 and (x.min() < 0 or x.max() > 255 or (x % 1).any()):
        raise InputError(
            f"The model takes raw pixels, whole numbers from 0 to 255, and {name} has other values "
            f"(from {x.min():g} to {x.max():g}). Give them unscaled: the model scales them itself."
        )
    return x.astype(np.uint8, copy=False)


def _resize(x: Array, size: tuple[int, int], name: str) -> Array:
    from zoo.data.readers.pixels import reshape_images

    if not _are_images(x):
        raise InputError(
            f"--image-size needs uint8 images, (m, height, width) or (m, height, width, 3), and "
            f"{name} is {x.dtype} of shape {x.shape}. Leave it out."
        )
    return reshape_images(x, (size[1], size[0], *x.shape[3:]))


def _are_images(x: Array) -> bool:
    # One colour image of another size, (h, w, 3), must not pass for h grey ones.
    return x.dtype == np.uint8 and is_image_shape(x.shape[1:]) and min(x.shape[1:3]) > 4
