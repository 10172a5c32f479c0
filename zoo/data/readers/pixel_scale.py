"""The scale that turns the values of images deeper than 8 bits into levels from 0 to 255."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Real, UInt8

from zoo.data.schema import PixelScale

Values = Real[np.ndarray, "..."]

OVERSHOOT = 0.25  # of white: resampling and sharpening leave values a little out of range
_TAIL = 0.01  # the share of an image's pixels, at each end, that may be hot or dead


class Extent(NamedTuple):
    """An image's extreme values, and between them the range of all but its tails."""

    lowest: float
    low: float
    high: float
    highest: float

    @classmethod
    def of(cls, values: Values) -> Extent | None:
        """None if no pixel has a finite value."""
        finite = values[np.isfinite(values)]
        if not finite.size:
            return None
        tail = math.ceil(_TAIL * (finite.size - 1))
        ranks = sorted((0, tail, finite.size - 1 - tail, finite.size - 1))
        return cls(*np.partition(finite, ranks)[ranks].astype(float).tolist())


def linear_scale(black: float, white: float) -> PixelScale:
    return (float(black), 0.0), (float(white), 255.0)


def fit_scale(extents: Sequence[Extent]) -> PixelScale:
    """One increasing scale that spans every value of the training images.

    It is linear, unless a tail is longer than the range of all the other pixels. That tail is then
    compressed to the same length, so that a few hot pixels do not cost the images their contrast.
    """
    if not extents:
        return linear_scale(0, 1)
    (lowest, low), (high, highest) = np.min(extents, axis=0)[:2], np.max(extents, axis=0)[2:]
    black, white = _rounded_outwards(float(lowest), float(highest))
    if not 0 < high - low < max(low - lowest, highest - high):
        return linear_scale(black, white)
    values = np.unique([lowest, low, high, highest])
    lengths = np.cumsum([0, *np.minimum(np.diff(values), high - low)])
    return tuple(zip(values.tolist(), (255 * lengths / lengths[-1]).tolist(), strict=True))


def _rounded_outwards(lowest: float, highest: float) -> tuple[float, float]:
    """To a power of two, to leave room for new images, if half the levels then stay in use."""
    bound = 2.0 ** math.ceil(math.log2(max(-lowest, highest) or 1))
    black = -bound if lowest < 0 else 0
    white = bound - 1 if bound > 2 and highest <= bound - 1 else bound
    is_wasteful = 0 < 2 * (highest - lowest) < white - black
    return (lowest, highest) if is_wasteful else (black, white)


def scale_of_type(dtype: np.dtype, bits: int) -> PixelScale:
    """For deep images that must match 8-bit ones. It depends on no pixel's value."""
    if dtype.kind == "f":
        return linear_scale(0, 1)
    return linear_scale(0, 2**bits - 1 if dtype.kind == "u" and bits <= 16 else 255)


def matches_eight_bits(scale: PixelScale | None) -> bool:
    """Whether it shows an image as a viewer would, and so as an 8-bit copy of it looks."""
    return not scale or scale in [linear_scale(0, white) for white in (1, 255, 65535)]


def unrounded_levels(values: Values, scale: PixelScale) -> Values:
    stored, levels = np.transpose(scale)
    return np.asarray(np.interp(values, stored, levels))


def to_levels(values: Values, scale: PixelScale) -> UInt8[np.ndarray, "..."]:
    """Values beyond the scale are black or white. NaN, which marks no data, is black."""
    return np.asarray(np.nan_to_num(unrounded_levels(values, scale)).round(), np.uint8)


def excess(extent: Extent, scale: PixelScale) -> float:
    """How far more than its tails lie beyond the scale, in multiples of the scale's range."""
    black, white = scale[0][0], scale[-1][0]
    return max(black - extent.low, extent.high - white, 0) / (white - black)


def describe(scale: PixelScale) -> str:
    return f"{scale[0][0]:g} to {scale[-1][0]:g}"


def levels_of_format_2(values: Values, bits: int) -> UInt8[np.ndarray, "..."] | None:
    """Models of formats 1 and 2 saved no scale, and learnt from images that each had their own.

    That is the narrowest usual range that the image fits. None if it fills too little of it.
    """
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    whole = bool((finite == np.trunc(finite)).all())
    limits = np.finfo(np.float32) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    fills_its_type = values.dtype.kind == "u" and bits <= 16
    ranges: list[tuple[float, float]] = [(0, 1), (-1, 1)]
    for half in (2**7, 2**15, 2**31):
        ranges += [(0, min(2 * half - 1, float(limits.max))), (-half, half - 1)]
    for black, white in [(0, 2**bits - 1)] if fills_its_type else ranges:
        slack = 0 if whole else OVERSHOOT * white
        if black - slack <= low and high <= white + slack:
            is_certain = fills_its_type or white <= (255 if whole else 1)
            if not is_certain and (-low if black else high) <= white / 16:
                return None
            fractions = (values.astype(np.float32).clip(black, white) - black) / (white - black)
            return np.asarray(np.nan_to_num(fractions * 255).round(), np.uint8)
    return None
