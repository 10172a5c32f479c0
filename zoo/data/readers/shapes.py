"""Checks an array of inputs, and converts it to the shape and pixel scale that a model takes."""

import math

import numpy as np

from zoo.data.dataset import Array, Dataset
from zoo.data.schema import Schema, is_image_shape
from zoo.errors import Advice, InputError


def as_array(values: object, description: str) -> Array:
    if hasattr(values, "toarray"):
        raise InputError(f"{description} is sparse. Make it dense with .toarray().")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"The rows of {description} differ in length.") from error


def as_inputs(values: object, name: str) -> Array:
    """The values as a non-empty array of finite real numbers."""
    x = as_array(values, f"x of {name}")
    if x.ndim == 0 or x.size == 0:
        raise InputError(f"{name} is empty: x has shape {x.shape}. Pass one row per example.")
    if x.dtype.kind in "OSU":
        try:
            x = x.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"x of {name} must be numbers ({error}). For text, use a table or a DataFrame."
            ) from error
    if x.dtype.kind not in "biuf":
        raise InputError(f"x of {name} has dtype {x.dtype}. Pass real numbers.")
    check_finite(x, f"x of {name}")
    return x


def check_finite(values: Array, description: str) -> None:
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        index = np.unravel_index(np.isfinite(values).argmin(), values.shape)
        kind = "NaN" if np.isnan(values[index]) else "an infinite value"
        raise InputError(
            f"{description} contains {kind}, first at index {list(map(int, index))}. "
            "Remove such rows or fill them in."
        )


def conform(x: Array, schema: Schema, name: str) -> Dataset:
    """Converts to the model's shape. Accepts flattened examples, and one with no batch axis."""
    assert schema.shape is not None
    shape, width, advice = schema.shape, math.prod(schema.shape), list[Advice]()

    if isinstance(schema.pixel_scale, tuple) and x.dtype != np.uint8:
        from zoo.data.readers.images import apply_scale

        x, advice = apply_scale(x, *schema.pixel_scale, name)

    takes_flat_rows = len(shape) == 1 and x[0].size == width
    if takes_flat_rows or _squeezed(x.shape[1:]) in (_squeezed(shape), (width,)):
        x = x.reshape(len(x), *shape)
    elif x.shape in (shape, _squeezed(shape), (width,)):
        x = x.reshape(1, *shape)
    elif schema.takes_images and (resized := resize(x, shape)) is not None:
        if 2 * x.shape[1] <= shape[0] and 2 * x.shape[2] <= shape[1]:
            sizes = f"{x.shape[2]}×{x.shape[1]}, but the model's are {shape[1]}×{shape[0]}"
            advice.append(Advice("size", f"The images of {name} are {sizes}. Pass larger ones."))
        x = resized
    else:
        raise InputError(
            f"The model takes {width:,} features per row (shape {shape}), but {name} has "
            f"{x[0].size:,} (the array has shape {x.shape}). Pass one row per example."
        )
    if schema.pixels and x.dtype != np.uint8:
        if x.min() < 0 or x.max() > 255 or (x % 1).any():
            raise InputError(
                f"The model takes raw pixels, integers from 0 to 255, but {name} has other values "
                f"(from {x.min():g} to {x.max():g}). Pass them unscaled: the model scales them."
            )
        x = x.astype(np.uint8)
    return Dataset(
        x, name=name, schema=Schema(pixel_scale=schema.pixel_scale), advice=tuple(advice)
    )


def resize(x: Array, shape: tuple[int, ...]) -> Array | None:
    """The images in a new shape, or None if `x` is not a batch of uint8 images."""
    from zoo.data.readers.pixels import reshape_images

    # One colour image, (height, width, 3), must not be mistaken for a batch of narrow grey ones.
    if x.dtype == np.uint8 and is_image_shape(x.shape[1:]) and min(x.shape[1:3]) > 4:
        return reshape_images(x, shape)
    return None


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
