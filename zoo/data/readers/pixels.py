"""Any picture as uint8 pixels of one shape: upright, opaque, and in grey or RGB."""

import io
import math
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from jaxtyping import Real, UInt8
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from zoo.data.limits import MOST_IMAGE_PIXELS, check_size
from zoo.data.readers.pixel_scale import scale_of_type, to_levels
from zoo.data.schema import PixelScale
from zoo.errors import InputError

Shape = tuple[int, ...]  # height, width, and perhaps channels

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_UNREAD_FORMATS = ("AVIF", "JPEG2000")  # told from other files, to be reported and not skipped
_QUARTER_TURNS = (5, 6, 7, 8)  # of EXIF's orientations
_TIFF_COLOURS = {1: 1, 2: 3}  # how many each photometric interpretation has: grey, and RGB
_SIXTEEN_BIT_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's raw modes, by byte order


@dataclass(frozen=True)
class DeepImage:
    """An image that is not in unsigned bytes, with the values that its file holds."""

    values: Real[np.ndarray, "h w channels"]
    bits: int
    mode: str
    """Pillow's, once it has 8 bits."""
    orientation: int = 1
    white_is_zero: bool = False
    transparent: int | tuple[int, ...] | None = None

    @property
    def colours(self) -> Real[np.ndarray, "h w colours"]:
        return self.values[..., : 3 if self.mode.startswith("RGB") else 1]

    def levels(self, scale: PixelScale) -> UInt8[np.ndarray, "h w channels"]:
        """Opacity is not brightness, so an alpha channel keeps the scale of its type."""
        alpha = self.values[..., self.colours.shape[2] :]
        alpha_scale = scale_of_type(self.values.dtype, self.bits)
        return np.dstack([to_levels(self.colours, scale), to_levels(alpha, alpha_scale)])

    def pixels(
        self, levels: UInt8[np.ndarray, "h w channels"], shape: Shape
    ) -> UInt8[np.ndarray, "..."]:
        if self.white_is_zero:
            levels = 255 - levels
        if self.transparent is not None:
            levels = np.where((self.values == self.transparent).all(2, keepdims=True), 255, levels)
        image = Image.frombytes(self.mode, levels.shape[1::-1], levels.tobytes())
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return _fit(ImageOps.exif_transpose(image), shape)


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
    with _reading(path, str(path)) as file:
        image = _open(file)
        if isinstance(image, DeepImage):
            height, width, colours = image.colours.shape
            sides = (width, height) if image.orientation in _QUARTER_TURNS else (height, width)
            return *sides, colours
        # For a PNG, getexif() would decode the pixels, in case the tag comes after them.
        has_exif = image.format in ("JPEG", "MPO", "WEBP") or "exif" in image.info
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3


def decode(
    source: Path | bytes, name: str, shape: Shape, deep_colour: bool = True
) -> UInt8[np.ndarray, "..."] | DeepImage:
    """The pixels of an 8-bit image. A deeper one needs a scale first. `name` is for messages.

    Without `deep_colour`, 16-bit colour is cut to its high bytes, as in formats 1 and 2.
    """
    with _reading(source, name) as file:
        image = _open(file)
        if isinstance(image, DeepImage):
            return image
        if deep_colour and (deep := _sixteen_bit_colour(image, file)):
            return deep
        # A JPEG decodes much faster at a fraction of its size; this keeps detail to spare.
        image.draft(None, (4 * max(shape[:2]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        return _deep_grey(image) or _fit(image, shape)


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
    if image.has_transparency_data:
        straight = image.convert(image.mode.upper())  # not premultiplied, as La and RGBa are
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, straight.convert("RGBA"))
    image = image.convert("RGB" if shape[2:] == (3,) else "L")
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)).reshape(shape)


def _deep_grey(image: Image.Image) -> DeepImage | None:
    """Pillow's own conversion clips deep grey to white, and ignores what a TIFF says of it."""
    tags = getattr(image, "tag_v2", {})
    signed = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 2
    if not (image.mode.startswith(("I", "F")) or signed):
        return None
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
    values = np.asarray(image)[..., None]
    if image.mode != "F":
        values = values.astype(f"{'i' if signed else 'u'}{math.ceil(bits / 8)}")
    white_is_zero = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    transparent = image.info.get("transparency")
    return DeepImage(values, bits, "L", white_is_zero=white_is_zero, transparent=transparent)


def _sixteen_bit_colour(image: Image.Image, file: IO[bytes]) -> DeepImage | None:
    """Pillow keeps only the high bytes. Told the opposite byte order, it gives the low ones."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return None
    tags = getattr(image, "tag_v2", {})
    in_planes = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    if in_planes and tags[TiffImagePlugin.BITSPERSAMPLE][0] == 16:
        return _open_deep_tiff(file)
    if not (raw_mode := _SIXTEEN_BIT_COLOUR.fullmatch(_raw_mode(image))):
        return None
    high = np.asarray(ImageOps.exif_transpose(image), np.uint16)
    again = Image.open(file, formats=_FORMATS)
    is_big_endian = raw_mode[2] == "B" or (raw_mode[2] == "N" and sys.byteorder == "big")
    _set_raw_mode(again, raw_mode[1] + ("L" if is_big_endian else "B"))
    values = 256 * high + np.asarray(ImageOps.exif_transpose(again))
    return DeepImage(values, 16, image.mode, transparent=image.info.get("transparency"))


def _raw_mode(image: Any) -> str:
    if not image.tile:
        raise ValueError("it holds no pixels")
    arguments = image.tile[0].args
    return str(arguments[0] if image.format == "TIFF" else arguments)


def _set_raw_mode(image: Any, raw_mode: str) -> None:
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if image.format == "TIFF" else raw_mode)
        for tile in image.tile
    ]


@contextmanager
def _reading(source: Path | bytes, name: str) -> Iterator[IO[bytes]]:
    try:
        # Given a path, Pillow maps a raw TIFF into memory and scrambles one that is turned.
        with (
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", module="PIL")  # of odd metadata, and of size
            yield file
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{name} has more than {MOST_IMAGE_PIXELS:,} pixels. Shrink it first."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "its format is not known" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(
            f"Cannot read the image {name}: {cause}. Remove it, or save it again as PNG or JPEG."
        ) from error


def _open(file: IO[bytes]) -> Image.Image | DeepImage:
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if not _is_tiff(file):
            raise
        return _open_deep_tiff(file)
    if image.format == "TIFF" and image.mode in ("I", "F") and image.tile[0][0] == "libtiff":
        # libtiff decompresses into this machine's byte order, and Pillow would swap it again.
        _set_raw_mode(image, _raw_mode(image).replace("B", "N"))
    _check_pixels(image.width * image.height)
    return image


def _open_deep_tiff(file: IO[bytes]) -> DeepImage:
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
    return DeepImage(np.atleast_3d(channels), page.bitspersample, mode, int(orientation))


def _is_tiff(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) in TiffImagePlugin.PREFIXES


def _check_pixels(count: int) -> None:
    if count > MOST_IMAGE_PIXELS:
        raise Image.DecompressionBombError
