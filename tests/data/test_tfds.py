"""The real tensorflow-datasets code, offline."""

import functools
import gzip
import http.server
import importlib.util
import socket
import struct
import sys
import threading

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tests.data.fitted import fit_inputs
from zoo.data import fit_target, read, read_like, split
from zoo.errors import InputError

tfds = pytest.importorskip("tensorflow_datasets")

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
DIGITS = load_digits()
PIXELS = (DIGITS.images[:80] * 15).astype(np.uint8)
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


class ZooDigits(tfds.core.GeneratorBasedBuilder):
    """Real digits, laid out like pet_finder: nested attributes, and two photos a writer."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(8, 8, 1)),
            "photo": tfds.features.Image(),
            "image/row": np.int64,
            "WriterID": tfds.features.Text(),
            "attributes": {"Ink": np.int64, "Type": np.int64},
            "profile": tfds.features.Tensor(shape=(8,), dtype=np.float32),
            "label": tfds.features.ClassLabel(names=NAMES),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(range(60)),
            "test": self._generate_examples(range(60, 80)),
        }

    def _generate_examples(self, rows):
        for row in rows:
            example = {
                "image": Image.fromarray(PIXELS[row]),
                "photo": Image.new("RGB", (5 + row, 9), (row, 0, 0)),
                "image/row": row,
                "WriterID": f"w{row // 2}",
                "attributes": {"Ink": int(PIXELS[row].sum()), "Type": 1 + row % 3},
                "profile": PIXELS[row].mean(axis=0, dtype=np.float32),
                "label": int(DIGITS.target[row]),
            }
            yield row, example


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    lookup = socket.getaddrinfo

    def loopback_only(host, *args, **options):
        if host != "127.0.0.1":
            pytest.fail(f"tensorflow-datasets tried to reach {host}")
        return lookup(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_splits_default_to_train_and_test(capsys):
    dataset = read("tfds:zoo_digits")
    np.testing.assert_array_equal(dataset.x[..., 0], PIXELS[:60])
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    assert target.classes == tuple(NAMES)
    test = read_like("tfds:zoo_digits", inputs, target)
    assert test.y.tolist() == [NAMES[digit] for digit in DIGITS.target[60:80]]
    np.testing.assert_array_equal(read("tfds:zoo_digits@train[10:30]").x[..., 0], PIXELS[10:30])
    assert capsys.readouterr().out == ""
    assert HAS_TENSORFLOW or "tensorflow" not in sys.modules


def test_one_class_against_the_rest():
    dataset = read("tfds:zoo_digits", positive="three", image_size=4)
    assert dataset.x.shape == (60, 4, 4, 1)
    y = fit_target(dataset, None, False).encode(dataset)
    np.testing.assert_array_equal(y[:, 0], DIGITS.target[:60] == 3)


def test_photos_of_many_sizes():
    x = read("tfds:zoo_digits", columns="photo").x
    assert x.shape == (60, 64, 64, 3)
    assert x[:, 0, 0, 0].tolist() == list(range(60))


def test_a_nested_target_of_some_rows_split_by_writer():
    dataset = read("tfds:zoo_digits", target="ink", where={"Type": 2})
    assert dataset.y.tolist() == PIXELS[1:60:3].sum(axis=(1, 2)).tolist()
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    assert target.task == "quantity"
    assert len(read_like("tfds:zoo_digits", inputs, target)) == 7

    train, held_out = split(read("tfds:zoo_digits", target="image/row"), 0.3, stratify=False)
    assert set(train.y // 2).isdisjoint(held_out.y // 2)


class ZooPlants(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "size": np.float32,
            "genus_id": np.int64,
            "species_id": tfds.features.ClassLabel(num_classes=4),
        }
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("size", "species_id")
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for row in range(40):
            yield row, {"size": row / 2, "genus_id": row % 2, "species_id": row % 4}


def test_an_id_that_is_the_class_or_follows_from_it_is_no_group():
    for part in split(read("tfds:zoo_plants"), 0.2, stratify=True):
        assert set(part.y) == {0, 1, 2, 3}


def test_other_features_as_the_input():
    assert read("tfds:zoo_digits", columns="profile").x.shape == (60, 8)
    dataset = read("tfds:zoo_digits", columns=["attributes", "profile"], categories="type")
    inputs = fit_inputs(dataset, False)
    assert dict(inputs.summary())["attributes/Type"] == "category: 3 values"
    x = inputs.expanded(read_like("tfds:zoo_digits", inputs, None))
    ink = x[:, inputs.names.index("attributes/Ink")]
    np.testing.assert_array_equal(ink, PIXELS[60:].sum(axis=(1, 2)))


def test_decoded_arrays_are_cached_and_a_damaged_cache_is_rebuilt(tmp_path):
    read("tfds:zoo_digits")
    (cached,) = (tmp_path / "cache").rglob("*.npz")
    cached.write_bytes(cached.read_bytes()[:100])
    np.testing.assert_array_equal(read("tfds:zoo_digits").x[..., 0], PIXELS[:60])
    for records in (tmp_path / "tfds").rglob("*-of-*"):
        records.unlink()
    np.testing.assert_array_equal(read("tfds:zoo_digits").x[..., 0], PIXELS[:60])
    with pytest.raises(InputError, match="Delete that folder"):
        read("tfds:zoo_digits@test")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("tfds:zoo_digit", {}, "Did you mean zoo_digits"),
        ("tfds:zoo_digits@tset", {}, "Did you mean 'test'"),
        ("tfds:zoo_digits", {"target": "lable"}, "Did you mean 'label'"),
        ("tfds:zoo_digits", {"columns": ["image", "Ink"]}, "Choose one image"),
    ],
)
def test_a_wrong_name_is_answered(source, options, message):
    with pytest.raises(InputError, match=message):
        read(source, **options)


def test_the_default_file_format_is_read_without_tensorflow(tmp_path):
    builder = ZooDigits(data_dir=tmp_path / "tfds")
    builder.download_and_prepare(file_format="array_record")
    # Without TensorFlow nothing writes tfrecord, so the same records are framed anew.
    for part in ("train", "test"):
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        records = builder.as_data_source(part, deserialize_method=raw)
        (shard,) = builder.data_path.glob(f"*-{part}.array_record-*")
        framed = b"".join(struct.pack("<QI", len(r), 0) + r + bytes(4) for r in records)
        shard.with_name(shard.name.replace("array_record", "tfrecord")).write_bytes(framed)
        shard.unlink()
    info = builder.data_path / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    np.testing.assert_array_equal(read("tfds:zoo_digits@train[5:25]").x[..., 0], PIXELS[5:25])


@pytest.fixture
def mnist_on_loopback(tmp_path, monkeypatch):
    """Points the real builder at files of the size that it expects, made of enlarged digits."""
    images = np.pad(PIXELS.repeat(3, axis=1).repeat(3, axis=2), ((0, 0), (2, 2), (2, 2)))
    for part, count in (("train", 60_000), ("t10k", 10_000)):
        for name, array in (("images-idx3", images), ("labels-idx1", DIGITS.target[:80])):
            tiled = np.resize(array.astype(np.uint8), (count, *array.shape[1:]))
            head = struct.pack(f">HBB{tiled.ndim}I", 0, 8, tiled.ndim, *tiled.shape)
            content = gzip.compress(head + tiled.tobytes(), compresslevel=1)
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(tfds.builder_cls("mnist"), "URL", url)
        yield images
        server.shutdown()


@pytest.mark.skipif(HAS_TENSORFLOW, reason="TensorFlow is installed")
def test_preparing_mnist_asks_for_the_extra(mnist_on_loopback):
    with pytest.raises(InputError, match=r'pip install "\.\[tensorflow\]"'):
        read("tfds:mnist")


@pytest.mark.skipif(not HAS_TENSORFLOW, reason="preparing mnist needs the `tensorflow` extra")
def test_the_real_mnist_builder(mnist_on_loopback):
    dataset = read("tfds:mnist@test")
    assert (dataset.x.shape, dataset.x.dtype) == ((10_000, 28, 28, 1), np.uint8)
    label_of = dict(zip(map(bytes, mnist_on_loopback), DIGITS.target, strict=False))
    assert dataset.y.tolist() == [label_of[image.tobytes()] for image in dataset.x]
