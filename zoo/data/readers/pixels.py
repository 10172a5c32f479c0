"""Decodes an image to uint8 pixels of a given shape: upright, opaque, and grey or RGB."""

import io
import math
import mimetypes
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Real, UInt8
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from zoo.data.dataset import Array
from zoo.data.limits import MAX_IMAGE_PIXELS, check_size
from zoo.data.matching import IMAGE_EXTENSION
from zoo.data.readers.request import parsing
from zoo.errors import InputError

ImageShape = tuple[int, ...]  # height, width, and perhaps channels

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_UNSUPPORTED_FORMATS = ("AVIF", "JPEG2000")  # recognised, so they are reported and not skipped
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_TIFF_COLOURS = {1: 1, 2: 3}  # channels by photometric interpretation: grey and RGB


@dataclass(frozen=True)
class DeepImage:
    """The raw values of an image that is not stored as unsigned bytes, such as a 16-bit scan."""

    values: Real[np.ndarray, "h w channels"]
    bits: int
    mode: str
    """The Pillow mode after conversion to 8 bits."""
    orientation: int = 1
    white_is_zero: bool = False
    transparent: int | tuple[int, ...] | None = None

    @property
    def colours(self) -> Real[np.ndarray, "h w colours"]:
        return self.values[..., : 3 if self.mode.startswith("RGB") else 1]

    @property
    def type_white(self) -> int:
        """The value of white in the standard range of this image's type."""
        if self.values.dtype.kind == "f":
            return 1
        return 2**self.bits - 1 if self.values.dtype.kind == "u" and self.bits <= 16 else 255

    def levels(self, black: float, white: float) -> UInt8[np.ndarray, "h w channels"]:
        """Opacity is not brightness, so an alpha channel keeps the range of its type."""
        colours, alpha = np.dsplit(self.values.astype(np.float64), [self.colours.shape[2]])
        return np.dstack([to_uint8(colours, black, white), to_uint8(alpha, 0, self.type_white)])

    def render(self, levels: UInt8[np.ndarray, "h w channels"], shape: ImageShape) -> Array:
        """The final pixels, given the image's values converted to 8 bits."""
        if self.white_is_zero:
            levels = 255 - levels
        if self.transparent is not None:
            levels = np.where((self.values == self.transparent).all(2, keepdims=True), 255, levels)
        image = Image.frombytes(self.mode, levels.shape[1::-1], levels.tobytes())
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return _convert(ImageOps.exif_transpose(image), shape)


def to_uint8(values: Array, black: float, white: float) -> UInt8[np.ndarray, "..."]:
    """Maps the range linearly to 0 to 255, and clips. NaN, which marks no data, becomes black."""
    fractions = (values.clip(black, white) - black) / (white - black)
    return np.asarray(np.nan_to_num(fractions * 255).round(), np.uint8)


def empty_images(count: int, shape: ImageShape) -> UInt8[np.ndarray, "m ..."]:
    description = f"{count:,} images of {shape[1]}×{shape[0]} pixels"
    check_size(description, (count, *shape), 1, "Use a smaller --image-size.")
    return np.empty((count, *shape), np.uint8)


def is_image(path: Path) -> bool:
    """Decides by file extension, so that a damaged image is reported, or else by content."""
    if re.search(f"{IMAGE_EXTENSION}$", path.name.lower()):
        return True
    if mimetypes.guess_type(path.name)[0] or not path.is_file():
        return False
    Image.init()
    formats = [name for name in (*_FORMATS, *_UNSUPPORTED_FORMATS) if name in Image.OPEN]
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(file, formats=formats):
                return True
        except Image.DecompressionBombError:
            return True
        except (OSError, ValueError):  # including text that starts like a format: "BMI,age"
            return _is_tiff(file)


def shape_of_file(path: Path) -> ImageShape:
    """Height, width and 1 or 3 channels, after EXIF rotation."""
    with _reading(path, str(path)) as file:
        image = _open(file)
        if isinstance(image, DeepImage):
            height, width, colours = image.colours.shape
            sides = (width, height) if image.orientation in _QUARTER_TURNS else (height, width)
            return *sides, colours
        # For a PNG, getexif() would decode the pixels, in case the tag comes after them.
        has_exif = image.format in ("JPEG", "MPO", "WEBP") or "exif" in image.info
        orientation = image.getexif().get(ExifTags.Base.Orientation) if has_exif else 1
        height, width = image.size if orientation in _QUARTER_TURNS else image.size[::-1]
        return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3


def decode(source: Path | bytes, name: str, shape: ImageShape) -> Array | DeepImage:
    """The pixels of an 8-bit image, or the raw values of a deeper one. `name` is for messages."""
    with _reading(source, name) as file:
        image = _open(file)
        if isinstance(image, DeepImage):
            return image
        # A JPEG decodes much faster at a reduced size; four times the target keeps enough detail.
        image.draft(None, (4 * max(shape[:2]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        return _deep_grey(image) or _convert(image, shape)


def reshape_images(x: UInt8[np.ndarray, "m ..."], shape: ImageShape) -> Array:
    images = empty_images(len(x), shape)
    for row, pixels in enumerate(x):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        images[row] = _convert(image, shape)
    return images


def _convert(image: Image.Image, shape: ImageShape) -> UInt8[np.ndarray, "..."]:
    if image.has_transparency_data:
        straight = image.convert(image.mode.upper())  # not premultiplied, as La and RGBa are
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, straight.convert("RGBA"))
    image = image.convert("RGB" if shape[2:] == (3,) else "L")
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)).reshape(shape)


def _deep_grey(image: Image.Image) -> DeepImage | None:
    """Pillow's own conversion clips deep grey to white, and ignores the TIFF tags."""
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


@contextmanager
def _reading(source: Path | bytes, name: str) -> Iterator[IO[bytes]]:
    # Given a path, Pillow maps a raw TIFF into memory and scrambles a rotated one.
    with (
        parsing(f"the image {name}", "Remove it, or save it again as PNG or JPEG."),
        source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module="PIL")  # about unusual metadata and size
        try:
            yield file
        except Image.DecompressionBombError as error:
            message = f"{name} has more than {MAX_IMAGE_PIXELS:,} pixels. Shrink it first."
            raise InputError(message) from error


def _open(file: IO[bytes]) -> Image.Image | DeepImage:
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if not _is_tiff(file):
            raise ValueError("its format is unknown") from None
        return _open_deep_tiff(file)
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tile:
        tile, tags = image.tile[0], image.tag_v2
        in_planes = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and "RGB" in image.mode
        if in_planes and tile[0] == "raw" and tags[TiffImagePlugin.BITSPERSAMPLE][0] == 16:
            return _open_deep_tiff(file)  # Pillow would read these planes as bytes
        if image.mode in ("I", "F") and tile[0] == "libtiff" and isinstance(tile.args, tuple):
            # libtiff decompresses to the native byte order, and Pillow would swap it again.
            image.tile = [tile._replace(args=(tile.args[0].replace("B", "N"), *tile.args[1:]))]
    _check_pixels(image.width * image.height)
    return image


def _open_deep_tiff(file: IO[bytes]) -> DeepImage:
    """Pillow has no mode for colour in floats or 32-bit integers, nor for 64-bit samples."""
    import tifffile

    file.seek(0)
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
    if values.dtype.kind not in "iuf" or page.imagedepth > 1:
        raise ValueError("it is not a 2D image of real numbers")
    channels = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
    mode = ("L" if colours == 1 else "RGB") + ("A" if alpha else "a" if premultiplied else "")
    return DeepImage(np.atleast_3d(channels), page.bitspersample, mode, int(orientation))


def _is_tiff(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) in TiffImagePlugin.PREFIXES


def _check_pixels(count: int) -> None:
    if count > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
