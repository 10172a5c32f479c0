"""Any picture as uint8 pixels of one shape: upright, opaque, and in grey or RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from zoo.data.limits import MOST_IMAGE_PIXELS, check_size
from zoo.errors import InputError

Shape = tuple[int, ...]  # height, width, and perhaps channels

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_QUARTER_TURNS = (5, 6, 7, 8)  # of EXIF's orientations


def empty_images(count: int, shape: Shape) -> UInt8[np.ndarray, "m ..."]:
    what = f"{count:,} images of {shape[1]}×{shape[0]} pixels"
    check_size(what, (count, *shape), 1, "Give a smaller --image-size.")
    return np.empty((count, *shape), np.uint8)


def shape_of_file(path: Path) -> Shape:
    """Height, width and 1 or 3 channels, once upright."""
    with _opened(path) as image:
        # For a PNG, getexif() would decode the pixels, in case the tag comes after them.
        has_exif = image.format in ("JPEG", "MPO", "WEBP") or "exif" in image.info
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3


def pixels_of_file(path: Path, shape: Shape) -> UInt8[np.ndarray, "..."]:
    with _opened(path) as image:
        # A JPEG decodes much faster at a fraction of its size; this keeps detail to spare.
        image.draft(None, (4 * max(shape[:2]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        return _fit(image, shape)


def pixels_of_array(pixels: UInt8[np.ndarray, "h w ..."], shape: Shape) -> UInt8[np.ndarray, "..."]:
    if pixels.shape == shape:
        return pixels
    return _fit(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), shape)


def reshape_images(x: UInt8[np.ndarray, "m ..."], shape: Shape) -> UInt8[np.ndarray, "m ..."]:
    images = empty_images(len(x), shape)
    for row, pixels in enumerate(x):
        images[row] = pixels_of_array(pixels, shape)
    return images


def _fit(image: Image.Image, shape: Shape) -> UInt8[np.ndarray, "..."]:
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these to white
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        levels = values * 255 if image.mode == "F" else values / 257
        if levels.min() < 0 or levels.max() > 255:
            raise ValueError("its values are neither 16-bit nor fractions from 0 to 1")
        image = Image.fromarray(levels.round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB" if shape[2:] == (3,) else "L")
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)).reshape(shape)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} has more than {MOST_IMAGE_PIXELS:,} pixels. Shrink it first.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # of odd metadata, and of size
            # Given a path, Pillow maps a raw TIFF into memory and scrambles one that is turned.
            with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > MOST_IMAGE_PIXELS:
                    raise too_large
                yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "its format is not known" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(
            f"Cannot read the image {path}: {cause}. Remove it, or save it again as PNG or JPEG."
        ) from error
