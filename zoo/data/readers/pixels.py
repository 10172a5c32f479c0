"""Any picture as uint8 pixels of one shape: upright, opaque, and in grey or RGB."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np
from jaxtyping import Real, UInt8
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from zoo.data.limits import MOST_IMAGE_PIXELS, check_size
from zoo.errors import InputError

Shape = tuple[int, ...]  # height, width, and perhaps channels

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_UNREAD_FORMATS = ("AVIF", "JPEG2000")  # told from other files, to be reported and not skipped
_QUARTER_TURNS = (5, 6, 7, 8)  # of EXIF's orientations
_TIFF_COLOURS = {1: 1, 2: 3}  # how many each photometric interpretation has: grey, and RGB

# Black and white as floats and signed or 32-bit integers usually hold them, narrowest first.
_USUAL_RANGES = (
    (0, 1),
    (-1, 1),
    (0, 2**8 - 1),
    (-(2**7), 2**7 - 1),
    (0, 2**16 - 1),
    (-(2**15), 2**15 - 1),
    (0, 2**32 - 1),
    (-(2**31), 2**31 - 1),
)
_OVERSHOOT = 0.25  # of white: resampling and sharpening leave fractions a little out of range
_LEAST_FILL = 1 / 16  # of a range; any less could as well be a narrower one, such as 12 bits


def empty_images(count: int, shape: Shape) -> UInt8[np.ndarray, "m ..."]:
    what = f"{count:,} images of {shape[1]}×{shape[0]} pixels"
    check_size(what, (count, *shape), 1, "Give a smaller --image-size.")
    return np.empty((count, *shape), np.uint8)


def is_image_file(path: Path) -> bool:
    """By its content, whatever its name. It may yet prove damaged, or too large to read."""
    if not path.is_file():
        return False
    Image.init()
    formats = [name for name in (*_FORMATS, *_UNREAD_FORMATS) if name in Image.OPEN]
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(file, formats=formats):
                return True
        except Image.DecompressionBombError:
            return True
        except (OSError, ValueError):  # also text that starts as a format does: "BMI,age"
            return _is_tiff(file)


def shape_of_file(path: Path) -> Shape:
    """Height, width and 1 or 3 channels, once upright."""
    with _opened(path, str(path)) as image:
        # For a PNG, getexif() would decode the pixels, in case the tag comes after them.
        has_exif = image.format in ("JPEG", "MPO", "WEBP") or "exif" in image.info
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3


def pixels_of_file(path: Path, shape: Shape) -> UInt8[np.ndarray, "..."]:
    return _decode(path, str(path), shape)


def pixels_of_bytes(content: bytes, name: str, shape: Shape) -> UInt8[np.ndarray, "..."]:
    """As of a file with that content. `name` is for messages."""
    return _decode(content, name, shape)


def pixels_of_array(pixels: UInt8[np.ndarray, "h w ..."], shape: Shape) -> UInt8[np.ndarray, "..."]:
    if pixels.shape == shape:
        return pixels
    return _fit(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), shape)


def reshape_images(x: UInt8[np.ndarray, "m ..."], shape: Shape) -> UInt8[np.ndarray, "m ..."]:
    images = empty_images(len(x), shape)
    for row, pixels in enumerate(x):
        images[row] = pixels_of_array(pixels, shape)
    return images


def _decode(source: Path | bytes, name: str, shape: Shape) -> UInt8[np.ndarray, "..."]:
    with _opened(source, name) as image:
        # A JPEG decodes much faster at a fraction of its size; this keeps detail to spare.
        image.draft(None, (4 * max(shape[:2]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        return _fit(_in_eight_bits(image), shape)


def _fit(image: Image.Image, shape: Shape) -> UInt8[np.ndarray, "..."]:
    if image.has_transparency_data:
        straight = image.convert(image.mode.upper())  # not premultiplied, as La and RGBa are
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, straight.convert("RGBA"))
    image = image.convert("RGB" if shape[2:] == (3,) else "L")
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)).reshape(shape)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey to white, and ignores what a TIFF says of it."""
    tags = getattr(image, "tag_v2", {})
    signed = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 2
    if not (image.mode.startswith(("I", "F")) or signed):
        return image
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
    values = np.asarray(image)
    if image.mode != "F":
        values = values.astype(f"{'i' if signed else 'u'}{math.ceil(bits / 8)}")
    levels = _levels(values, bits)
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:  # white is zero
        levels = 255 - levels
    if "transparency" in image.info:
        levels[values == image.info["transparency"]] = 255
    return Image.fromarray(levels)


def _levels(values: Real[np.ndarray, "h w ..."], bits: int) -> UInt8[np.ndarray, "h w ..."]:
    """From 0 for black to 255 for white. NaN, which marks a pixel with no data, is black."""
    fills_its_type = values.dtype.kind == "u" and bits <= 16
    black, white = (0, 2**bits - 1) if fills_its_type else _range_of(values)
    fractions = (values.astype(np.float32).clip(black, white) - black) / (white - black)
    levels: UInt8[np.ndarray, "h w ..."] = np.nan_to_num(fractions * 255).round().astype(np.uint8)
    return levels


def _range_of(values: Real[np.ndarray, "h w ..."]) -> tuple[float, float]:
    """Black and white, where only the values can tell: the narrowest usual range they fit."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    whole = bool((finite == np.trunc(finite)).all())
    limits = np.finfo(np.float32) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    for black, usual_white in _USUAL_RANGES:
        white = min(usual_white, float(limits.max))
        slack = 0 if whole else _OVERSHOOT * white
        if black - slack <= low and high <= white + slack:
            # No narrower range can be meant by fractions up to 1, or whole numbers up to 255.
            surely_dark = white <= (255 if whole else 1)
            if surely_dark or (-low if black else high) > _LEAST_FILL * white:
                return black, white
            break
    raise ValueError(
        f"its {values.dtype.name} values run from {low:g} to {high:g}, which does not tell what is "
        "black and what is white, as 0 to 1, 0 to 255 or 0 to 65,535 would"
    )


@contextmanager
def _opened(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps a raw TIFF into memory and scrambles one that is turned.
        with (
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", module="PIL")  # of odd metadata, and of size
            with _open(file) as image:
                _check_pixels(image.width * image.height)
                yield image
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{name} has more than {MOST_IMAGE_PIXELS:,} pixels. Shrink it first."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "its format is not known" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(
            f"Cannot read the image {name}: {cause}. Remove it, or save it again as PNG or JPEG."
        ) from error


def _open(file: IO[bytes]) -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if not _is_tiff(file):
            raise
        return _open_deep_tiff(file)
    if image.format == "TIFF" and image.mode in ("I", "F") and image.tile[0][0] == "libtiff":
        # libtiff decompresses into this machine's byte order, and Pillow would swap it again.
        raw_mode, *others = cast(tuple[str, ...], image.tile[0].args)
        image.tile = [image.tile[0]._replace(args=(raw_mode.replace("B", "N"), *others))]
    return image


def _open_deep_tiff(file: IO[bytes]) -> Image.Image:
    """Pillow has no mode for colour in floats or 32-bit integers, nor for 64-bit samples."""
    import tifffile

    file.seek(0)
    try:
        with tifffile.TiffFile(file, name="image") as tiff:
            page = tiff.pages.first
            colours = _TIFF_COLOURS.get(page.photometric)
            alpha = page.extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)
            premultiplied = page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,)
            if colours is None or page.samplesperpixel != colours + (alpha or premultiplied):
                raise ValueError("its channels are neither grey nor red, green and blue")
            _check_pixels(page.size // page.samplesperpixel)
            values = page.asarray()
            orientation = page.tags.valueof("Orientation", 1)
    except (MemoryError, Image.DecompressionBombError):
        raise
    except Exception as error:  # each codec has errors of its own
        raise ValueError(error) from error
    if values.dtype.kind not in "iuf" or page.imagedepth > 1:
        raise ValueError("it is not a flat picture of real numbers")
    channels = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
    mode = ("L" if colours == 1 else "RGB") + "A" * alpha + "a" * premultiplied
    levels = _levels(channels, page.bitspersample)
    image = Image.frombytes(mode, (page.imagewidth, page.imagelength), levels.tobytes())
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return ImageOps.exif_transpose(image)


def _is_tiff(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) in TiffImagePlugin.PREFIXES


def _check_pixels(count: int) -> None:
    if count > MOST_IMAGE_PIXELS:
        raise Image.DecompressionBombError
