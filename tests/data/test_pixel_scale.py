"""Deep images share one scale, which their model keeps."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

import zoo
from tests.data.fitted import fit_inputs
from zoo import InputError
from zoo.data import read, read_like

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)


def save(path, values, dtype):
    path.parent.mkdir(parents=True, exist_ok=True)
    whole = np.dtype(dtype).kind != "f"
    tifffile.imwrite(path, (np.round(values) if whole else values).astype(dtype))
    return path


def folder_of(root, dtype, *images):
    for number, values in enumerate(images):
        save(root / "train" / f"class{number}" / "a.tif", values, dtype)
    return root / "train"


@pytest.fixture
def twelve_bits(tmp_path):
    return fit_inputs(read(folder_of(tmp_path, "uint16", 1000 * RAMP, 4095 * RAMP)), False)


@pytest.mark.parametrize(
    ("dtype", "dim", "bright", "peaks"),
    [
        ("uint32", 250, 51400, [1, 255]),
        ("float32", 0.9, 204, [1, 255]),
        ("float32", 240, 30000, [2, 255]),
        ("float64", 1e-6, 3e-6, [85, 255]),
        ("uint16", 1000, 3000, [85, 255]),
        ("int16", 200, 1000, [51, 255]),
    ],
)
def test_a_brighter_file_is_read_as_brighter(tmp_path, dtype, dim, bright, peaks):
    dataset = read(folder_of(tmp_path, dtype, dim * RAMP, bright * RAMP))
    assert dataset.x.max(axis=(1, 2, 3)).tolist() == peaks


@pytest.mark.parametrize(("low", "high"), [(290, 310), (-1024, 3071), (-5, -3), (-0.07, 1.09)])
def test_any_range_keeps_its_contrast(tmp_path, low, high):
    x = read(save(tmp_path / "a.tif", low + (high - low) * RAMP, "float32")).x
    assert np.ptp(x) == 255
    assert (np.diff(x.ravel().astype(int)) >= 0).all()


def test_an_image_that_an_extreme_pixel_flattens_is_named(tmp_path):
    values = RAMP.copy()
    values[0, 0] = -9999
    (warning,) = read(save(tmp_path / "a.tif", values, "float32")).advice
    assert "1 image is too faint" in warning.message


def test_new_images_get_the_saved_scale_by_every_route(tmp_path, twelve_bits):
    values = np.full((16, 16), 273)
    path = save(tmp_path / "new" / "a.tif", values, "float32")
    save(tmp_path / "new" / "b.tif", 15 * values, "int32")
    (tmp_path / "new.csv").write_text("file\nnew/a.tif\n")
    for source in (path, path.parent, tmp_path / "new.csv", values.astype(np.uint16)):
        np.testing.assert_array_equal(read_like(source, twelve_bits, None).x[0], 17)
    with pytest.raises(InputError, match="read on a different scale"):
        read_like(read(path), twelve_bits, None)


def test_a_table_of_image_files_has_one_scale(tmp_path):
    folder_of(tmp_path, "float32", 0.9 * RAMP, 204 * RAMP)
    (tmp_path / "ages.csv").write_text("file,age\ntrain/class0/a.tif,3\ntrain/class1/a.tif,5\n")
    dataset = read(tmp_path / "ages.csv", target="age")
    assert dataset.x.max(axis=(1, 2, 3)).tolist() == [1, 255]
    assert dataset.schema.pixel_scale == (0, 204)


def test_new_values_beyond_the_scale_are_counted_or_refused(tmp_path, twelve_bits):
    brighter = read_like(save(tmp_path / "a.tif", 6825 * RAMP, "uint16"), twelve_bits, None)
    assert brighter.x.ravel()[[3, 153, 255]].tolist() == [5, 255, 255]
    assert "1 image is clipped" in brighter.advice[0].message
    faint = read_like(save(tmp_path / "a.tif", RAMP, "float32"), twelve_bits, None)
    assert "1 image is too faint" in faint.advice[0].message
    with pytest.raises(InputError, match="the data set's scale is 0 to 4095"):
        read_like(save(tmp_path / "a.tif", 65535 * RAMP, "uint16"), twelve_bits, None)
    with pytest.raises(InputError, match=r"a\.tif has 8 bits"):
        read_like(save(tmp_path / "a.tif", GREY, "uint8"), twelve_bits, None)


def test_beside_eight_bit_images_the_type_sets_the_scale(tmp_path):
    folder = folder_of(tmp_path, "uint8", GREY, GREY)
    inputs, dim = fit_inputs(read(folder), False), GREY // 4
    for dtype, white in (("uint16", 65535), ("float32", 1), ("int32", 255)):
        path = save(folder / "class1" / "a.tif", dim / 255 * white, dtype)
        np.testing.assert_array_equal(read(folder).x[..., 0], [GREY, dim])
        np.testing.assert_array_equal(read_like(path, inputs, None).x.squeeze(), dim)
    save(path, 255 * RAMP, "float32")
    for attempt in (lambda: read(folder), lambda: read_like(path, inputs, None)):
        with pytest.raises(InputError, match="scale is 0 to 1"):
            attempt()
    save(path, 4095 * RAMP, "uint16")
    with pytest.raises(InputError, match="would be nearly black"):
        read(folder)


def test_a_model_of_sixteen_bit_photos_takes_eight_bit_ones(tmp_path):
    inputs = fit_inputs(read(folder_of(tmp_path, "uint16", 100 * RAMP, 60000 * RAMP)), False)
    Image.fromarray(GREY).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_like(tmp_path / "a.png", inputs, None).x.squeeze(), GREY)


def test_a_model_with_no_saved_scale_reads_each_file_as_its_release_did(tmp_path, twelve_bits):
    old = replace(twelve_bits, schema=replace(twelve_bits.schema, pixel_scale="by-file"))
    for dtype, black, white in [
        ("float32", 0, 1),
        ("float32", -1, 1),
        ("float32", 0, 255),
        ("int32", 0, 65535),
        ("int16", 0, 32767),
        ("int16", -32768, 32767),
        ("uint16", 0, 65535),
    ]:
        path = save(tmp_path / "a.tif", black + (white - black) * (GREY // 2 / 255), dtype)
        np.testing.assert_array_equal(read_like(path, old, None).x.squeeze(), GREY // 2)
    with pytest.raises(InputError, match="saved without a scale"):
        read_like(save(tmp_path / "a.tif", 4095 * RAMP, "int32"), old, None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*too faint")
def test_a_saved_model_tells_dim_from_bright_file_by_file(tmp_path):
    random = np.random.default_rng(0)
    for name, peak in {"dim": 240, "bright": 30000}.items():
        for number in range(12):
            values = peak * random.uniform(0.5, 1, (16, 16))
            save(tmp_path / "train" / name / f"{number}.tif", values, "float32")
    zoo.train(tmp_path / "train", features="pixels", hidden=4, out=tmp_path / "model")
    model = zoo.load(tmp_path / "model")
    for name in ("dim", "bright"):
        assert model.predict(tmp_path / "train" / name / "0.tif").tolist() == [name]
