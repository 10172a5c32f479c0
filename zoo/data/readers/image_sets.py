"""The image files of a data set as one array, all on one scale."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import UInt8

from zoo.data.readers import pixel_scale
from zoo.data.readers.pixel_scale import Extent
from zoo.data.readers.pixels import DeepImage, Shape, decode, empty_images
from zoo.data.schema import PixelScale, Schema
from zoo.errors import Advice, InputError, counted

Files: TypeAlias = Callable[[], Iterable[tuple[Path | bytes, str]]]
"""Gives each image's path or content, and its name for messages. It may be called twice."""

_MAX_EXCESS = 8  # training ranges; an image further out has another unit or bit depth
_NEARLY_BLACK = 16  # the level of 12-bit white in a 16-bit file


class Images(NamedTuple):
    x: UInt8[np.ndarray, "m h w ..."]
    scale: PixelScale | None
    advice: tuple[Advice, ...] = ()


def decode_images(files: Files, count: int, shape: Shape, schema: Schema | None) -> Images:
    """On the scale of the model's `schema`. Training images, which have none, decide the scale."""
    x = empty_images(count, shape)
    if schema is not None:
        return _decode_on(schema.pixel_scale, enumerate(files()), x)

    deep: dict[int, Extent | None] = {}
    for row, (source, name) in enumerate(files()):
        image = decode(source, name, shape)
        if isinstance(image, DeepImage):
            deep[row] = Extent.of(image.colours)
        else:
            x[row] = image
    if not deep:
        return Images(x, ())
    scale = pixel_scale.fit_scale([*filter(None, deep.values())]) if len(deep) == count else ()
    images = _decode_on(scale, ((row, file) for row, file in enumerate(files()) if row in deep), x)
    if not scale and x[list(deep)].max() <= _NEARLY_BLACK:
        name = next(name for row, (_, name) in enumerate(files()) if row in deep)
        raise InputError(
            f"Of {count:,} images, {count - len(deep):,} have 8 bits and the rest have more. "
            f"On one scale those, such as {name}, would be nearly black. Save all with one depth."
        )
    return images


def _decode_on(
    scale: PixelScale | None,
    files: Iterable[tuple[int, tuple[Path | bytes, str]]],
    x: UInt8[np.ndarray, "m h w ..."],
) -> Images:
    """Fills in the files' rows of `x`."""
    shape, measured = x.shape[1:], {}
    for row, (source, name) in files:
        image = decode(source, name, shape, deep_colour=scale is not None)
        if not isinstance(image, DeepImage):
            if scale and not pixel_scale.matches_eight_bits(scale):
                raise InputError(
                    f"{name} has 8 bits, and the model learnt from deeper images with values from "
                    f"{pixel_scale.describe(scale)}. Give the image with its original values."
                )
            x[row] = image
        elif scale is None:
            x[row] = image.pixels(_levels_of_format_2(image, name), shape)
        else:
            own_scale = scale or pixel_scale.scale_of_type(image.values.dtype, image.bits)
            x[row] = image.pixels(image.levels(own_scale), shape)
            if extent := Extent.of(image.colours):
                _refuse_other_scale(name, extent, own_scale, is_fitted=bool(scale))
                measured[name] = extent, own_scale
    return Images(x, scale, _lost_detail(measured))


def scaled_array(values: pixel_scale.Values, scale: PixelScale, name: str) -> Images:
    """For a model of deep image files that is given their values, all of them finite."""
    extent = Extent.of(values)
    assert extent
    _refuse_other_scale(name, extent, scale, is_fitted=True)
    advice = _lost_detail({name: (extent, scale)})
    return Images(pixel_scale.to_levels(values, scale), scale, advice)


def _refuse_other_scale(name: str, extent: Extent, scale: PixelScale, is_fitted: bool) -> None:
    if pixel_scale.excess(extent, scale) <= (_MAX_EXCESS if is_fitted else pixel_scale.OVERSHOOT):
        return
    expected = pixel_scale.describe(scale)
    reason = (
        f"training's ran from {expected}. Give it on the same scale."
        if is_fitted
        else f"beside 8-bit images, those of its type must run from {expected}. Save it with 8 "
        "bits, or train on deep images only."
    )
    raise InputError(
        f"The values of {name} run from {extent.lowest:g} to {extent.highest:g}, and {reason}"
    )


def _lost_detail(images: Mapping[str, tuple[Extent, PixelScale]]) -> tuple[Advice, ...]:
    """Counts the images that the 256 levels of their scale cannot hold."""
    clipped, flattened = [], []
    for name, (extent, scale) in images.items():
        levels = pixel_scale.unrounded_levels(np.array(extent), scale)
        if pixel_scale.excess(extent, scale):
            clipped.append(name)
        elif extent.low < extent.high and np.ptp(levels) < 1:
            flattened.append(name)
    effects = {"is clipped to black or white": clipped, "is too faint to show": flattened}
    return tuple(
        Advice(
            "pixel-scale",
            f"On the scale from {pixel_scale.describe(images[names[0]][1])}, the detail of "
            f"{counted(len(names), 'image')} {effect}. The first is {names[0]}, with values from "
            f"{images[names[0]][0].lowest:g} to {images[names[0]][0].highest:g}.",
        )
        for effect, names in effects.items()
        if names
    )


def _levels_of_format_2(image: DeepImage, name: str) -> UInt8[np.ndarray, "h w channels"]:
    levels = pixel_scale.levels_of_format_2(image.values, image.bits)
    if levels is None:
        raise InputError(
            f"The values of {name} do not tell what is black and what is white, and the model was "
            "saved without a scale. Train it again."
        )
    return levels
