"""Prepared tensorflow-datasets records as arrays: decoded without TensorFlow, and only once."""

import os
from collections.abc import Collection, Iterator, Sequence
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
from zoo.data.readers import pixels
from zoo.errors import InputError
from zoo.files import cached

_BATCH = 64


def decoded(
    builder: Any, split: str, keys: Sequence[str], image_shapes: dict[str, tuple[int, ...]]
) -> dict[str, Array]:
    """The features named by `keys`, a row an example; images are brought to their shapes."""
    prepared = (Path(builder.data_dir) / "dataset_info.json").resolve()
    identity = prepared, prepared.stat().st_mtime_ns, split, keys, image_shapes, _decoder()
    decode = partial(_decode, builder, split, keys, image_shapes)
    return cached(f"tfds/{builder.name}", identity, decode)


def _decoder() -> tuple[str | bytes, ...]:
    """The code that decodes. It is in the cache's key, so a mended decoder finds no old arrays."""
    sources = (Path(file).read_bytes() for file in (__file__, pixels.__file__))
    return __version__, PIL.__version__, tfds.__version__, *sources


def _decode(
    builder: Any, split: str, keys: Sequence[str], image_shapes: dict[str, tuple[int, ...]]
) -> dict[str, Array]:
    count = builder.info.splits[split].num_examples
    if not count:
        raise InputError(f"The split {split!r} of {builder.name} is empty. Choose a larger one.")
    columns: dict[str, Any] = {key: [] for key in keys}
    columns |= {key: pixels.empty_images(count, shape) for key, shape in image_shapes.items()}
    decoders = _images_as_stored(builder.info.features, set(keys) - set(image_shapes))
    found = 0
    for example in _examples(builder, split, decoders):
        for key in keys:
            value = _pick(example, key)
            if key in image_shapes:
                name = f"{key!r} of example {found} in tfds:{builder.name}@{split}"
                columns[key][found] = pixels.pixels_of_bytes(value, name, image_shapes[key])
                continue
            if found == 0:
                check_size(key, [count], np.asarray(value).nbytes, "Take a slice: @train[:10%].")
            columns[key].append(value.decode(errors="replace") if type(value) is bytes else value)
        found += 1
    if found != count:
        raise InputError(
            f"{builder.data_dir} has {found:,} of the {count:,} examples of {split!r}. "
            "Delete that folder, and it will be prepared again."
        )
    return {key: np.asarray(values) for key, values in columns.items()}


def _images_as_stored(features: Any, tensors: Collection[str], path: str = "") -> dict[str, Any]:
    """Decoders that leave each image as its file's bytes, but for those wanted as `tensors`.

    The library's own gives a palette's indices for its colours, and CMYK as if it were RGBA.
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
    try:
        if file_format == "array_record":
            source = builder.as_data_source(split=split, decoders=decoders)
            for start in range(0, len(source), _BATCH):
                yield from source.__getitems__(range(start, min(start + _BATCH, len(source))))
        elif file_format == "tfrecord":
            for shard in builder.info.splits[split].file_instructions:
                stop = None if shard.take < 0 else shard.skip + shard.take
                for record in islice(_tfrecords(Path(shard.filename)), shard.skip, stop):
                    yield builder.info.features.deserialize_example_np(record, decoders=decoders)
        else:  # its Parquet files can lack rows, and their reader ignores slices of a split
            raise ValueError(f"the {file_format} format is not read")
    except Exception as error:  # each layer under the records has errors of its own
        raise InputError(
            f"Cannot read {builder.data_dir}: {error}. Delete that folder, and it will be "
            "prepared again."
        ) from error


def _tfrecords(path: Path) -> Iterator[bytes]:
    """The library reads its default format only through TensorFlow, but the framing is simple.

    Each record is its length in 8 bytes, a checksum in 4, the data, and a checksum in 4.
    """
    with path.open("rb") as file:
        while head := file.read(12):
            length = int.from_bytes(head[:8], "little")
            if len(head) < 12 or file.tell() + length + 4 > os.fstat(file.fileno()).st_size:
                raise EOFError(f"{path.name} is cut short")
            yield file.read(length + 4)[:length]


def _pick(example: dict[str, Any], path: str) -> Any:
    """A key may hold a slash itself, as `image/filename` does."""
    if path in example:
        return example[path]
    outer = next(key for key in example if path.startswith(f"{key}/"))
    return _pick(example[outer], path.removeprefix(f"{outer}/"))
