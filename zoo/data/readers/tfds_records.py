"""Decodes prepared tensorflow-datasets records without TensorFlow, and caches the arrays."""

import os
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import PIL
import tensorflow_datasets as tfds

from zoo import __version__
from zoo.data.dataset import Array
from zoo.data.limits import check_size
from zoo.data.readers.image_sets import decode_images
from zoo.data.readers.pixels import Shape
from zoo.data.readers.request import parsing
from zoo.data.schema import PixelScale, Schema
from zoo.errors import Advice, InputError
from zoo.support.files import cached

_BATCH_SIZE = 64
_SCALE, _ADVICE = "<scale>", "<advice>"  # cached beside the features


def decoded(
    builder: Any,
    split: str,
    keys: Sequence[str],
    image: tuple[str, Shape] | None,
    schema: Schema | None,
) -> tuple[dict[str, Array], PixelScale, tuple[Advice, ...]]:
    """The features named by `keys`, one row per example, and the `image`'s scale and warnings."""
    prepared = (Path(builder.data_dir) / "dataset_info.json").resolve()
    scaling = "training" if schema is None else schema.pixel_scale
    versions = __version__, PIL.__version__, tfds.__version__
    identity = prepared, prepared.stat().st_mtime_ns, split, keys, image, scaling, versions
    decode = partial(_decode, builder, split, keys, image, schema)
    arrays = cached(f"tfds/{builder.name}", identity, decode)
    scale = tuple(arrays.pop(_SCALE).tolist()) if _SCALE in arrays else None
    advice = tuple(Advice(*item) for item in arrays.pop(_ADVICE, np.empty(0)).tolist())
    return arrays, scale if schema is None else schema.pixel_scale, advice


def _decode(
    builder: Any,
    split: str,
    keys: Sequence[str],
    image: tuple[str, Shape] | None,
    schema: Schema | None,
) -> dict[str, Array]:
    count = builder.info.splits[split].num_examples
    if not count:
        raise InputError(f"The split {split!r} of {builder.name} is empty. Choose a larger one.")
    image_key, shape = image or ("", ())
    columns: dict[str, list[Any]] = {key: [None] * count for key in keys if key != image_key}
    decoders = _images_as_stored(builder.info.features, columns)

    def examples() -> Iterator[Any]:
        """Also fills in `columns`, so that the other features need no pass of their own."""
        row = 0
        for example in _examples(builder, split, decoders):
            for key, values in columns.items():
                value = _pick(example, key)
                if row == 0:
                    size = np.asarray(value).nbytes
                    check_size(key, [count], size, "Use a slice: @train[:10%].")
                values[row] = value.decode(errors="replace") if type(value) is bytes else value
            row += 1
            yield example
        if row != count:
            raise InputError(
                f"{builder.data_dir} has {row:,} of the {count:,} examples of {split!r}. "
                "Delete that folder, and it will be prepared again."
            )

    def files() -> Iterator[tuple[bytes, str]]:
        for row, example in enumerate(examples()):
            name = f"{image_key!r} of example {row} in tfds:{builder.name}@{split}"
            yield _pick(example, image_key), name

    arrays: dict[str, Any] = {}
    if image is None:
        deque(examples(), maxlen=0)
    else:
        images = decode_images(files, count, shape, schema)
        arrays = {image_key: images.x, _ADVICE: list(map(astuple, images.advice))}
        if isinstance(images.schema.pixel_scale, tuple):
            arrays[_SCALE] = images.schema.pixel_scale
    return {key: np.asarray(values) for key, values in (columns | arrays).items()}


def _images_as_stored(features: Any, tensors: Collection[str], path: str = "") -> dict[str, Any]:
    """Decoders that leave each image as encoded bytes, except those wanted as `tensors`.

    The library's decoder returns palette indices instead of colours, and reads CMYK as RGBA.
    """
    decoders: dict[str, Any] = {}
    for key, feature in features.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            decoders[key] = _images_as_stored(feature, tensors, f"{path}{key}/")
        elif isinstance(feature, tfds.features.Image) and f"{path}{key}" not in tensors:
            decoders[key] = tfds.decode.SkipDecoding()
    return decoders


def _examples(builder: Any, split: str, decoders: dict[str, Any]) -> Iterator[Any]:
    file_format = builder.info.file_format.value if builder.info.file_format else "tfrecord"
    with parsing(str(builder.data_dir), "Delete that folder, and it will be prepared again."):
        if file_format == "array_record":
            source = builder.as_data_source(split=split, decoders=decoders)
            for start in range(0, len(source), _BATCH_SIZE):
                yield from source.__getitems__(range(start, min(start + _BATCH_SIZE, len(source))))
        elif file_format == "tfrecord":
            for shard in builder.info.splits[split].file_instructions:
                stop = None if shard.take < 0 else shard.skip + shard.take
                for record in islice(_tfrecords(Path(shard.filename)), shard.skip, stop):
                    yield builder.info.features.deserialize_example_np(record, decoders=decoders)
        else:  # its Parquet files can lack rows, and their reader ignores slices of a split
            raise ValueError(f"the {file_format} format is not supported")


def _tfrecords(path: Path) -> Iterator[bytes]:
    """The library reads its default format only through TensorFlow, but the framing is simple.

    Each record is its length in 8 bytes, a checksum in 4, the data, and a checksum in 4.
    """
    with path.open("rb") as file:
        while head := file.read(12):
            length = int.from_bytes(head[:8], "little")
            if len(head) < 12 or file.tell() + length + 4 > os.fstat(file.fileno()).st_size:
                raise EOFError(f"{path.name} is truncated")
            yield file.read(length + 4)[:length]


def _pick(example: dict[str, Any], path: str) -> Any:
    """Looks up a nested feature. A key may itself contain a slash, as `image/filename` does."""
    if path in example:
        return example[path]
    outer = next(key for key in example if path.startswith(f"{key}/"))
    return _pick(example[outer], path.removeprefix(f"{outer}/"))
