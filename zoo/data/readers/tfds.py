"""Reads tensorflow-datasets without TensorFlow, and caches the decoded arrays."""

import os
import re
import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import astuple, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import PIL
import tensorflow_datasets as tfds

from zoo import __version__
from zoo.data.dataset import Array, Dataset, Labelling
from zoo.data.labels import apply_where, codes_to_labels, named_classes
from zoo.data.limits import check_size
from zoo.data.matching import is_id_name, name_key
from zoo.data.readers.arrays import decode_bytes, from_arrays, with_targets
from zoo.data.readers.images import choose_shape, decode_images
from zoo.data.readers.request import Request, parsing
from zoo.data.schema import Schema
from zoo.errors import Advice, InputError, unknown
from zoo.support.files import cached

FeatureSpecs: TypeAlias = dict[str, Any]
"""The library's description of each feature, by its full path, such as `attributes/Age`."""

_BATCH_SIZE = 64
_SCALE, _ADVICE = "<scale>", "<advice>"  # keys that are cached beside the features
_DAMAGE_FIX = "Delete that folder, and it will be prepared again."


def read_tfds(name: str, request: Request) -> Dataset:
    builder = _prepare(name)
    split = request.part or request.choose_split(list(builder.info.splits), f"tfds:{name}")
    try:
        builder.info.splits[split]
    except (KeyError, ValueError, AssertionError):
        raise unknown("split", split, builder.info.splits) from None

    source, features = f"tfds:{name}@{split}", dict(_flatten(builder.info.features))
    default_input, default_target, *_ = builder.info.supervised_keys or (None, None)
    targets = _choose_targets(features, default_target, request) if request.labelled else []
    inputs = _choose_inputs(features, default_input, targets, request)
    conditions = [item for item in request.where if request.labelled or item[0] in features]
    where = [(_find(key, features), value) for key, value in conditions]
    time = [_find(request.time, features)] if request.time else []
    ids = [key for key in features if is_id_name(key) and features[key].shape == ()]
    groups = [_find(request.group, features)] if request.group else ids

    image = None
    if _is_image(features[inputs[0]]):
        image = inputs[0], choose_shape([features[inputs[0]].shape], request)
    keys = sorted({*inputs, *targets, *groups, *time, *dict(where)})
    for key in keys:
        has_fixed_shape = isinstance(features[key].shape, tuple) and None not in features[key].shape
        if not has_fixed_shape and not (image and key == inputs[0]):
            raise InputError(f"The feature {key!r} of {source} varies in size. Choose another.")
    arrays = load_arrays(builder, split, keys, image, request.schema)
    fitted_scale = tuple(arrays.pop(_SCALE).tolist()) if _SCALE in arrays else None
    advice = [Advice(*item) for item in arrays.pop(_ADVICE, np.empty(0)).tolist()]

    for key, value in where:
        labels = _labels(arrays[key], features[key], source)
        rows, warnings = apply_where(labels, key, value, request.labelled)
        advice += warnings
        arrays = {key: values[rows] for key, values in arrays.items()}
    if not request.group:
        classes = [arrays[key] for key in targets if _class_names(features[key])]
        groups = [key for key in ids if key not in targets and _is_group(arrays[key], classes)]
    dataset = _read_inputs({key: arrays[key] for key in inputs}, features, source, request)
    scale = request.schema.pixel_scale if request.schema else fitted_scale
    dataset = replace(
        dataset,
        schema=replace(dataset.schema, where=tuple(where), pixel_scale=scale),
        groups=arrays[groups[0]] if groups else None,
        times=arrays[time[0]] if time else None,
        advice=(*dataset.advice, *advice),
    )
    if len(targets) != 1:
        y = np.column_stack([arrays[key] for key in targets]) if targets else None
        return with_targets(dataset, y, Labelling(tuple(targets), from_table=True))
    (key,) = targets
    labelling = Labelling((key,) if features[key].shape == () else (), from_table=True)
    if names := _class_names(features[key]):
        labelling = named_classes(key, names)
    return with_targets(dataset, _labels(arrays[key], features[key], source), labelling)


def _is_group(ids: Array, classes: list[Array]) -> bool:
    """False if each class has one ID, since holding out an ID would hold out whole classes."""
    labels = [y.tolist() for y in classes]
    return all(len(set(zip(ids.tolist(), y, strict=True))) > len(set(y)) for y in labels)


def _read_inputs(
    arrays: dict[str, Array], features: FeatureSpecs, source: str, request: Request
) -> Dataset:
    """One image or tensor is an array. Several features, or a single scalar, make a table."""
    (first_key, values), *others = arrays.items()
    request = replace(request.inputs_only(), columns=(), drop=(), group=None, time=None)
    if not others and values.ndim > 1:
        dataset = from_arrays(values, None, source, replace(request, image_size=None))
        return replace(dataset, schema=replace(dataset.schema, input=first_key))

    import pandas as pd

    columns: dict[str, Array] = {}
    for key, values in arrays.items():
        if values.ndim == 1:
            columns[key] = _labels(values, features[key], source)
        else:
            flat = values.reshape(len(values), -1)
            columns |= {f"{key}[{index}]": column for index, column in enumerate(flat.T)}
    labels = [key for key in arrays if _class_names(features[key])]
    categories = (*(_find(key, features) for key in request.categories), *labels)
    return from_arrays(pd.DataFrame(columns), None, source, replace(request, categories=categories))


def _choose_targets(features: FeatureSpecs, default: object, request: Request) -> list[str]:
    # A model that was trained on other data may have another name for its target.
    if request.target and (request.schema is None or set(request.target) <= set(features)):
        return [_find(name, features) for name in request.target]
    if not isinstance(default, str):
        raise InputError(f"Choose what to predict with --target, from: {', '.join(features)}.")
    return _find_nested([default], features)


def _choose_inputs(
    features: FeatureSpecs, default: object, targets: list[str], request: Request
) -> list[str]:
    """The requested features, or else the image, or else the data set's declared input."""
    schema = request.schema
    if schema is not None and schema.is_table:
        names = (re.sub(r"\[\d+\]$", "", field.name) for field in schema.fields)
        return [_find(name, features) for name in dict.fromkeys(names)]
    if schema is not None and schema.input in features:
        return [str(schema.input)]

    images = [key for key, feature in features.items() if _is_image(feature)]
    if request.columns:
        chosen = _find_nested(request.columns, features)
    elif images:
        chosen = [str(default)] if default in images else images[:1]
    else:
        chosen = _find_nested([default], features) if isinstance(default, str) else list(features)
    excluded = {*targets, *_find_nested(request.drop, features)}
    chosen = [key for key in chosen if key not in excluded]
    if not chosen or (len(chosen) > 1 and set(chosen) & set(images)):
        raise InputError(
            f"Choose one image, or any other features, with --columns, from: {', '.join(features)}."
        )
    return chosen


def _flatten(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and value of each leaf, in nested features or in one example."""
    if isinstance(tree, dict | tfds.features.FeaturesDict):
        for key, value in tree.items():
            yield from _flatten(value, f"{path}/{key}" if path else key)
    else:
        yield path, tree


def _find(name: str, features: FeatureSpecs) -> str:
    """Matches a feature's full path, or else its last part if that is unique."""
    by_path = [key for key in features if name_key(key) == name_key(name)]
    by_last_part = [key for key in features if name_key(key.rpartition("/")[2]) == name_key(name)]
    for candidates in (by_path, by_last_part):
        if len(candidates) == 1:
            return candidates[0]
    raise unknown("feature", name, features)


def _find_nested(names: Sequence[str], features: FeatureSpecs) -> list[str]:
    """Like `_find`, but the name of a dictionary stands for all the features in it."""
    keys = []
    for name in names:
        nested = [key for key in features if key.startswith(f"{name}/")]
        keys += nested if nested and name not in features else [_find(name, features)]
    return keys


def _is_image(feature: Any) -> bool:
    return isinstance(feature, tfds.features.Image) and feature.np_dtype in (np.uint8, np.uint16)


def _class_names(feature: Any) -> Sequence[str | int]:
    if not isinstance(feature, tfds.features.ClassLabel) or not feature.num_classes:
        return ()
    codes = range(feature.num_classes)
    return codes if feature.names == list(map(str, codes)) else list(feature.names)


def _labels(values: Array, feature: Any, source: str) -> Array:
    names = _class_names(feature)
    return codes_to_labels(values, names, source) if names else values


def _prepare(name: str) -> Any:
    """Downloads and prepares the data set if necessary, and returns its builder."""
    try:
        with redirect_stdout(sys.stderr):
            builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
            if not builder.is_prepared():
                # array_record is the format that needs no TensorFlow to write, and is Linux only.
                builder.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False),
                    file_format="array_record" if sys.platform == "linux" else "tfrecord",
                )
    except tfds.core.registered.DatasetNotFoundError:
        nearest = get_close_matches(name, tfds.list_builders(with_community_datasets=False), n=3)
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        raise InputError(f"tensorflow-datasets has no data set {name!r}.{hint}") from None
    except Exception as error:  # a builder is third-party code, and may raise anything
        if "No module named 'tensorflow'" in str(error):
            raise InputError(
                f"Preparing tfds:{name} needs TensorFlow. In the project's folder, run "
                'pip install ".[tensorflow]" (or uv sync --extra tensorflow), and try again.'
            ) from error
        raise InputError(
            f"Could not prepare tfds:{name}: {error}\nCheck the name and the connection, or set "
            "TFDS_DATA_DIR to a folder where it is prepared."
        ) from error
    return builder


def load_arrays(
    builder: Any,
    split: str,
    keys: Sequence[str],
    image: tuple[str, tuple[int, ...]] | None,
    schema: Schema | None,
) -> dict[str, Array]:
    """One array per key. `image` is the key and the shape of the feature to read as an image."""
    count = builder.info.splits[split].num_examples
    if not count:
        raise InputError(f"The split {split!r} of {builder.name} is empty. Choose a larger one.")
    image_key, shape = image or ("", ())
    columns: dict[str, list[Any]] = {key: [None] * count for key in keys if key != image_key}

    def image_files() -> Iterator[tuple[bytes, str]]:
        """Also fills in `columns`, so that the other features need no pass of their own."""
        row = -1
        for row, example in enumerate(map(dict, map(_flatten, _examples(builder, split, columns)))):
            for key, values in columns.items():
                if row == 0:
                    size = np.asarray(example[key]).nbytes
                    check_size(key, [count], size, "Use a slice, such as @train[:10%].")
                values[row] = decode_bytes(example[key])
            name = f"{image_key!r} of example {row} in tfds:{builder.name}@{split}"
            yield example.get(image_key, b""), name
        if row + 1 != count:
            problem = f"has {row + 1:,} of the {count:,} examples of {split!r}"
            raise InputError(f"{builder.data_dir} {problem}. {_DAMAGE_FIX}")

    def decode() -> dict[str, Array]:
        arrays: dict[str, Any] = {}
        if image is None:
            deque(image_files(), maxlen=0)
        else:
            images = decode_images(image_files, count, shape, schema)
            arrays = {image_key: images.x, _ADVICE: list(map(astuple, images.advice))}
            if isinstance(images.schema.pixel_scale, tuple):
                arrays[_SCALE] = images.schema.pixel_scale
        return {key: np.asarray(values) for key, values in (columns | arrays).items()}

    info = (Path(builder.data_dir) / "dataset_info.json").resolve()
    scaling = "training" if schema is None else schema.pixel_scale
    versions = __version__, PIL.__version__, tfds.__version__
    identity = info, info.stat().st_mtime_ns, split, keys, image, scaling, versions
    return cached(f"tfds/{builder.name}", identity, decode)


def _examples(builder: Any, split: str, tensors: Collection[str]) -> Iterator[Any]:
    """Yields the examples with their images still encoded, except for those in `tensors`."""
    decoders = _skip_image_decoding(builder.info.features, tensors)
    file_format = builder.info.file_format.value if builder.info.file_format else "tfrecord"
    with parsing(str(builder.data_dir), _DAMAGE_FIX):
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


def _skip_image_decoding(tree: Any, tensors: Collection[str], prefix: str = "") -> dict[str, Any]:
    """The library's decoder returns palette indices instead of colours, and reads CMYK as RGBA."""
    decoders: dict[str, Any] = {}
    for key, feature in tree.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            decoders[key] = _skip_image_decoding(feature, tensors, f"{prefix}{key}/")
        elif isinstance(feature, tfds.features.Image) and f"{prefix}{key}" not in tensors:
            decoders[key] = tfds.decode.SkipDecoding()
    return decoders


def _tfrecords(path: Path) -> Iterator[bytes]:
    """The library reads its default format only through TensorFlow, but the framing is simple.

    Each record is its length in 8 bytes, a checksum in 4, the data, and a checksum in 4.
    """
    with path.open("rb") as file:
        while header := file.read(12):
            length = int.from_bytes(header[:8], "little")
            if len(header) < 12 or file.tell() + length + 4 > os.fstat(file.fileno()).st_size:
                raise EOFError(f"{path.name} is truncated")
            yield file.read(length + 4)[:length]
