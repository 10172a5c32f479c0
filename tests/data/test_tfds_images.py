"""An image in a tensorflow-datasets record gives the same pixels as its file."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.data.fitted import fit_inputs
from zoo.data import read, read_like
from zoo.data.readers import pixels
from zoo.errors import InputError

tfds = pytest.importorskip("tensorflow_datasets")

from zoo.data.readers.tfds import load_arrays  # noqa: E402

GREY = np.linspace(0, 255, 48).astype(np.uint8).reshape(6, 8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
GREY_AS_RGB = np.dstack([GREY] * 3)


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encoded(Image.fromarray(np.rot90(COLOUR)), exif=exif)


# Each file's content, and what a viewer shows.
PICTURES = {
    "rgb": (encoded(Image.fromarray(COLOUR)), COLOUR),
    "palette": (encoded(Image.fromarray(COLOUR).quantize(48)), COLOUR),
    "gif": (encoded(Image.fromarray(COLOUR), "GIF"), COLOUR),
    "1-bit": (encoded(Image.fromarray(GREY > 99)), 255 * (GREY_AS_RGB > 99)),
    "cmyk": (encoded(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"), COLOUR),
    "cmyk-jpeg": (
        encoded(Image.new("CMYK", (8, 6), (255, 0, 55, 0)), "JPEG", quality=100),
        np.full((6, 8, 3), (0, 255, 200)),
    ),
    "alpha": (encoded(Image.fromarray(np.dstack([0 * GREY, 255 - GREY]))), GREY_AS_RGB),
    "16-bit": (
        encoded(Image.fromarray(GREY.astype(np.uint16) * 256 + GREY // 2 + 64)),
        GREY_AS_RGB,
    ),
    "float": (encoded(Image.fromarray(GREY / np.float32(255)), "TIFF"), GREY_AS_RGB),
    "turned": (turned(), COLOUR),
}


class ZooPictures(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "views": {"front/left": tfds.features.Image()},
            "depth": tfds.features.Image(shape=(6, 8, 1), dtype=np.uint16),
            "mask": tfds.features.Image(shape=(6, 8, 1)),
            "label": tfds.features.ClassLabel(names=list(PICTURES)),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager):
        counts = {
            label: encoded(Image.fromarray(np.full((6, 8), value, np.uint16)))
            for label, value in (("rgb", 273), ("gif", 4095))
        }
        return {
            "counts": self._generate_examples(counts),
            "bright": self._generate_examples({"gif": counts["gif"]}),
            "train": self._generate_examples({name: file for name, (file, _) in PICTURES.items()}),
            "damaged": self._generate_examples({"rgb": PICTURES["rgb"][0], "gif": b"no image"}),
        }

    def _generate_examples(self, files):
        for row, (label, content) in enumerate(files.items()):
            example = {
                "image": content,
                "views": {"front/left": content},
                "depth": PICTURES["16-bit"][0],
                "mask": Image.fromarray(GREY % 3),
                "label": label,
            }
            yield row, example


@pytest.fixture(autouse=True)
def builder(monkeypatch, tmp_path):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pictures = ZooPictures(data_dir=tmp_path / "tfds")
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    pictures.download_and_prepare(download_config=config, file_format="array_record")
    return pictures


@pytest.mark.parametrize("feature", ["image", "views/front/left"])
def test_every_kind_of_image_gives_what_a_viewer_shows(feature):
    dataset = read("tfds:zoo_pictures", columns=feature, image_size=(8, 6))
    assert dataset.y.tolist() == list(PICTURES)
    for x, (name, (_, shown)) in zip(dataset.x, PICTURES.items(), strict=True):
        np.testing.assert_array_equal(x, shown, name)


def test_a_record_is_resized_as_its_file_is(tmp_path):
    dataset = read("tfds:zoo_pictures", image_size=5)
    inputs = fit_inputs(dataset, scale=False)
    for x, (name, (content, _)) in zip(dataset.x, PICTURES.items(), strict=True):
        (tmp_path / name).write_bytes(content)
        np.testing.assert_array_equal(x, read_like(tmp_path / name, inputs, None).x[0], name)


def test_a_feature_of_sixteen_bits_is_a_picture_and_a_mask_keeps_its_numbers(builder):
    arrays = load_arrays(builder, "train", ["depth", "mask"], ("depth", (6, 8, 1)), None)
    np.testing.assert_array_equal(arrays["depth"][0, ..., 0], GREY)
    np.testing.assert_array_equal(arrays["mask"][0, ..., 0], GREY % 3)


def test_a_split_has_one_scale_which_the_model_applies_to_other_splits():
    for _ in ("decoded", "cached"):
        train = read("tfds:zoo_pictures@counts", image_size=2)
        assert train.x[:, 0, 0, 0].tolist() == [0, 255]
        assert train.schema.pixel_scale == (273, 4095)
        bright = read_like("tfds:zoo_pictures@bright", fit_inputs(train, False), None)
        assert bright.x.min() == 255


def test_a_damaged_image_is_named():
    with pytest.raises(InputError, match="'image' of example 1 in tfds:zoo_pictures@damaged"):
        read("tfds:zoo_pictures@damaged")


def test_arrays_cached_by_another_release_are_not_used(monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("zoo.data.readers.tfds.__version__", "0.0.1")
        older.setattr(pixels, "decode", lambda *_: 0)
        assert not read("tfds:zoo_pictures", image_size=(8, 6)).x.any()
    np.testing.assert_array_equal(read("tfds:zoo_pictures", image_size=(8, 6)).x[0], COLOUR)
