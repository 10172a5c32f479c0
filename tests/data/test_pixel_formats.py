"""However a picture is stored, it gives the pixels that a viewer shows."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from zoo.data import read
from zoo.data.readers.pixels import is_image
from zoo.errors import InputError

GREY = np.linspace(0, 255, 48).astype(np.uint8).reshape(6, 8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
RANGES = [
    ("float16", 0, 1),
    ("float32", 0, 1),
    ("float32", -1, 1),
    ("float32", 0, 255),
    ("float32", 0, 65535),
    ("float32", -32768, 32767),
    ("float64", 0, 1),
    ("int8", -128, 127),
    ("int16", 0, 255),
    ("int16", 0, 32767),
    ("int16", -32768, 32767),
    ("uint16", 0, 65535),
    ("int32", 0, 255),
    ("int32", 0, 65535),
    ("int32", -32768, 32767),
    ("int32", 0, 2**31 - 1),
    ("int32", -(2**31), 2**31 - 1),
    ("uint32", 0, 255),
    ("uint32", 0, 65535),
    ("uint32", 0, 2**32 - 1),
    ("int64", 0, 255),
]


def stored(picture, dtype, black, white):
    values = black + picture / 255 * (white - black)
    return (values if "float" in dtype else values.round()).astype(dtype)


@pytest.fixture
def through_tiff(tmp_path):
    def write_and_read(values, **options):
        options.setdefault("photometric", "rgb" if values.ndim == 3 else "minisblack")
        tifffile.imwrite(tmp_path / "picture.tif", values, **options)
        (x,) = read(tmp_path / "picture.tif").x
        return x.squeeze()

    return write_and_read


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("dtype", "black", "white"), RANGES)
def test_each_usual_range_gives_the_picture(through_tiff, picture, dtype, black, white):
    values = stored(picture, dtype, black, white)
    for byteorder in "<>":
        for compression in (None, "zlib"):
            x = through_tiff(values, byteorder=byteorder, compression=compression)
            np.testing.assert_array_equal(x, picture, f"{byteorder} {compression}")


def test_a_mask_of_zeros_and_ones_is_black_and_white(through_tiff):
    np.testing.assert_array_equal(through_tiff((GREY > 99).astype(np.int32)), 255 * (GREY > 99))


def test_holes_leave_the_other_pixels_alone(through_tiff):
    values, expected = stored(GREY, "float32", 0, 1), GREY.copy()
    values[2, :3], expected[2, :3] = (np.nan, np.inf, -np.inf), (0, 255, 0)
    np.testing.assert_array_equal(through_tiff(values), expected)
    np.testing.assert_array_equal(through_tiff(np.full((6, 8), np.nan, np.float32)), 0)
    np.testing.assert_array_equal(through_tiff(np.zeros((6, 8), np.int32)), 0)


@pytest.mark.parametrize(
    "layout",
    [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"byteorder": ">", "compression": "zlib"}],
)
def test_sixteen_bit_colour_gives_the_picture(through_tiff, layout):
    values = stored(COLOUR, "uint16", 0, 65535)
    np.testing.assert_array_equal(through_tiff(values, **layout), COLOUR)
    np.testing.assert_array_equal(through_tiff(values, rowsperstrip=2, **layout), COLOUR)
    turned = through_tiff(np.rot90(values), extratags=[(274, "H", 1, 6)], **layout)
    np.testing.assert_array_equal(turned, COLOUR)
    planes = through_tiff(values.transpose(2, 0, 1), planarconfig="separate", **layout)
    np.testing.assert_array_equal(planes, COLOUR)
    opaque = np.dstack([values, np.full((6, 8), 65535, np.uint16)])
    x = through_tiff(opaque, extrasamples=["unassalpha"], **layout)
    np.testing.assert_array_equal(x, COLOUR)


def test_a_sixteen_bit_colour_png_gives_the_picture(tmp_path):
    def chunk(kind, content):
        checksum = zlib.crc32(kind + content).to_bytes(4)
        return len(content).to_bytes(4) + kind + content + checksum

    rows = b"".join(b"\0" + row.tobytes() for row in stored(COLOUR, ">u2", 0, 65535))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0))
    content = header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    np.testing.assert_array_equal(read(tmp_path / "a.png").x[0], COLOUR)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IEND", b""))
    with pytest.raises(InputError, match="Cannot read the image"):
        read(tmp_path / "a.png")


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1)])
def test_white_can_be_zero(through_tiff, dtype, white):
    x = through_tiff(stored(GREY, dtype, white, 0), photometric="miniswhite")
    np.testing.assert_array_equal(x, GREY)


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_deep_tiff_is_turned_upright(through_tiff, picture):
    on_its_side = stored(np.rot90(picture), "float32", 0, 1)
    x = through_tiff(on_its_side, extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(x, picture)


def test_colour_can_be_in_separate_planes(through_tiff):
    planes = stored(COLOUR, "float32", 0, 1).transpose(2, 0, 1)
    np.testing.assert_array_equal(through_tiff(planes, planarconfig="separate"), COLOUR)


@pytest.mark.parametrize("alpha", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize(("photometric", "colours"), [("minisblack", 1), ("rgb", 3)])
def test_deep_alpha_is_laid_on_white(through_tiff, alpha, photometric, colours):
    black_ink = stored(np.dstack([0 * GREY] * colours + [255 - GREY]), "float32", 0, 1)
    x = through_tiff(black_ink, photometric=photometric, extrasamples=[alpha])
    np.testing.assert_array_equal(x, np.dstack([GREY] * colours).squeeze())


def test_channels_that_are_not_colours_are_refused(through_tiff):
    bands = np.zeros((6, 8, 5), np.float32)
    with pytest.raises(InputError, match="neither grey nor red, green and blue"):
        through_tiff(bands, photometric="minisblack", planarconfig="contig")


def test_a_deep_tiff_that_is_damaged_or_huge_is_named(through_tiff, tmp_path, monkeypatch):
    through_tiff(stored(COLOUR, "float32", 0, 1), compression="zlib")
    (tmp_path / "cut.tif").write_bytes((tmp_path / "picture.tif").read_bytes()[:-40])
    with pytest.raises(InputError, match=r"Cannot read the image .*cut\.tif"):
        read(tmp_path / "cut.tif")
    monkeypatch.setattr("zoo.data.readers.pixels.MAX_IMAGE_PIXELS", 47)
    with pytest.raises(InputError, match=r"picture\.tif has more than 47 pixels"):
        read(tmp_path / "picture.tif")


def test_twelve_bits_are_white_at_4095(tmp_path):
    path = tmp_path / "12-bit.tif"
    packed = int("".join(f"{value:012b}" for value in stored(GREY, "uint16", 0, 4095).flat), 2)
    tifffile.imwrite(path, np.frombuffer(packed.to_bytes(72), np.uint8).reshape(6, 12))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(8)
        tiff.pages.first.tags["BitsPerSample"].overwrite(12)
    np.testing.assert_array_equal(read(path).x.squeeze(), GREY)


def test_sixteen_bit_png_and_pgm(tmp_path):
    values = stored(GREY, "uint16", 0, 65535)
    Image.fromarray(values).save(tmp_path / "a.png")
    (tmp_path / "a.pgm").write_bytes(b"P5 8 6 65535\n" + struct.pack(">48H", *values.flat))
    for name in ("a.png", "a.pgm"):
        np.testing.assert_array_equal(read(tmp_path / name).x.squeeze(), GREY)


def test_a_transparent_level_of_sixteen_bits_is_white(tmp_path):
    Image.fromarray(stored(GREY, "uint16", 0, 65535)).save(tmp_path / "a.png", transparency=0)
    x = read(tmp_path / "a.png").x.squeeze()
    np.testing.assert_array_equal(x, np.where(GREY == 0, 255, GREY))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "JPEG2000"])
def test_an_image_is_known_by_its_content(tmp_path, kind):
    Image.fromarray(COLOUR).save(tmp_path / "photo", kind)
    assert is_image(tmp_path / "photo")


def test_images_that_pillow_does_not_open_are_still_images(tmp_path):
    tifffile.imwrite(tmp_path / "floats", COLOUR.astype(np.float32), photometric="rgb")
    (tmp_path / "huge").write_bytes(b"P5 100000 90000 255 ")
    assert is_image(tmp_path / "floats")
    assert is_image(tmp_path / "huge")


@pytest.mark.parametrize(
    "content",
    [b"", b"notes", b"BMI,age\n22.5,31\n24.1,45\n" * 9, b"P1 is the first patient", bytes(999)],
)
def test_other_files_are_not_images(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    assert not is_image(tmp_path / "other")
    assert not is_image(tmp_path)
