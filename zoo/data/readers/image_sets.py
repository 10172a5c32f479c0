"""Decodes the image files of a data set into one uint8 array, with one scale for all of them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
from jaxtyping import Real

from zoo.data.dataset import Dataset
from zoo.data.readers.pixels import DeepImage, Shape, decode, empty_images, to_uint8
from zoo.data.schema import PixelScale, Schema
from zoo.errors import Advice, InputError, counted

Files: TypeAlias = Callable[[], Iterable[tuple[Path | bytes, str]]]
"""Yields each image's path or content, and its name for messages. It is called twice."""

_IGNORED_FRACTION = 0.01  # of the pixels at each end, so that a few hot pixels raise no warning
_NEARLY_BLACK = 16  # the 8-bit level of 12-bit white in a 16-bit file
_CLIPPED, _TOO_FAINT = "is clipped to black or white", "is too faint to show"


def decode_images(files: Files, count: int, shape: Shape, schema: Schema | None) -> Dataset:
    """Uses the scale in the model's `schema`, or fits a scale if there is no model yet."""
    x = empty_images(count, shape)
    scale = schema.pixel_scale if schema else _fit_scale(files, shape)
    deep_images, problems = {}, {}
    for row, (source, name) in enumerate(files()):
        image = decode(source, name, shape)
        if not isinstance(image, DeepImage):
            if isinstance(scale, tuple):
                raise InputError(
                    f"{name} has 8 bits, but the model was trained on images with values from "
                    f"{scale[0]:g} to {scale[1]:g}. Pass the image with its original values."
                )
            x[row] = image
        elif scale == "by-file":
            levels = to_uint8(image.values.astype(np.float32), *_narrowest_range(image, name))
            x[row] = image.pixels(levels, shape)
        else:
            black, white = scale or (0, image.type_white)
            x[row] = image.pixels(image.levels(black, white), shape)
            deep_images[row], problems[name] = name, check_range(image.colours, black, white, name)
    is_mixed = schema is None and 0 < len(deep_images) < count
    if is_mixed and x[list(deep_images)].max() <= _NEARLY_BLACK:
        raise InputError(
            f"Among 8-bit images, those with more bits, such as {min(deep_images.values())}, "
            "would be nearly black. Save all the images with the same bit depth."
        )
    return Dataset(x, schema=Schema(pixel_scale=scale), advice=range_warnings(problems))


def _fit_scale(files: Files, shape: Shape) -> PixelScale:
    """The range of all the values, or None if the standard range of their type suits them."""
    extremes, type_whites = [], set()
    for source, name in files():
        image = decode(source, name, shape)
        if not isinstance(image, DeepImage):
            return None
        extremes += _quantiles(image.colours, 0)
        type_whites.add(image.type_white)
    low, high, white = min(extremes, default=0), max(extremes, default=0), max(type_whites)
    fills_type_range = low >= 0 and low + white / 2 <= high <= white
    if fills_type_range and len(type_whites) == 1:
        return None
    return low, high if high > low else low + 1


def check_range(values: Real[np.ndarray, "..."], black: float, white: float, name: str) -> str:
    """Describes the detail that the scale loses, if any. Values on another scale are refused."""
    low, high = _quantiles(values, _IGNORED_FRACTION) or (black, black)
    excess = max(black - low, high - white)
    if excess > white - black:
        raise InputError(
            f"The values of {name} range from {low:g} to {high:g}, but the data set's scale is "
            f"{black:g} to {white:g}. Save all the images on the same scale."
        )
    if excess > 0:
        return _CLIPPED
    return _TOO_FAINT if 0 < high - low < (white - black) / 255 else ""


def range_warnings(problems: dict[str, str]) -> tuple[Advice, ...]:
    """Summarises the results of `check_range`, which are given by image name."""
    warnings = []
    for problem in (_CLIPPED, _TOO_FAINT):
        if names := [name for name in problems if problems[name] == problem]:
            message = f"On the data set's scale, the detail of {counted(len(names), 'image')}"
            warnings.append(Advice("pixel-scale", f"{message} {problem}. The first is {names[0]}."))
    return tuple(warnings)


def _quantiles(values: Real[np.ndarray, "..."], fraction: float) -> list[float]:
    """The low and high quantiles of the finite values, or an empty list if there are none."""
    finite = values[np.isfinite(values)].astype(np.float64)
    return list(np.quantile(finite, [fraction, 1 - fraction]).tolist()) if finite.size else []


def _narrowest_range(image: DeepImage, name: str) -> tuple[float, float]:
    """For the `by-file` scale: the narrowest standard range that holds this image's values."""
    values = image.values
    if values.dtype.kind == "u" and image.bits <= 16:
        return 0, image.type_white
    low, high = _quantiles(values, 0) or (0, 0)
    are_integers = not (values[np.isfinite(values)] % 1).any()
    limits = np.finfo(np.float32) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    ranges: list[tuple[float, float]] = [(0, 1), (-1, 1)]
    for half in (2**7, 2**15, 2**31):
        ranges += [(0, min(2 * half - 1, float(limits.max))), (-half, half - 1)]
    for black, white in ranges:
        overshoot = 0 if are_integers else white / 4  # which resampling can leave
        if black - overshoot <= low and high <= white + overshoot:
            if white <= (255 if are_integers else 1) or (-low if black else high) > white / 16:
                return black, white
            break
    raise InputError(
        f"Cannot tell which values of {name} are black and white, because the model was saved "
        "without a scale. Train it again."
    )
