"""Reads tensorflow-datasets: selects the split, the input features and the target."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from zoo.data.dataset import Array, Dataset, Labelling
from zoo.data.labels import apply_where, codes_to_labels, named_classes
from zoo.data.matching import is_id_name, name_key
from zoo.data.readers.arrays import from_arrays, with_targets
from zoo.data.readers.images import choose_shape
from zoo.data.readers.request import Request
from zoo.data.readers.tfds_records import decoded
from zoo.errors import InputError, unknown


def read_tfds(name: str, request: Request) -> Dataset:
    source = f"tfds:{name}"
    builder = _prepared(name)
    split = request.part or request.choose_split(list(builder.info.splits), source)
    try:
        builder.info.splits[split]
    except (KeyError, ValueError, AssertionError):
        raise unknown("split", split, builder.info.splits) from None

    features = dict(_flatten(builder.info.features))
    targets = _targets(builder.info, features, request) if request.labelled else []
    inputs = _inputs(builder.info, features, targets, request)
    conditions = [c for c in request.where if request.labelled or c[0] in features]
    where = [(_find(key, features), value) for key, value in conditions]
    time = [_find(request.time, features)] if request.time else []
    ids = [key for key in features if is_id_name(key) and features[key].shape == ()]
    groups = [_find(request.group, features)] if request.group else ids

    image = None
    if _is_image(features[inputs[0]]):
        image = inputs[0], choose_shape([features[inputs[0]].shape], request)
    keys = sorted({*inputs, *targets, *groups, *time, *(key for key, _ in where)})
    for key in keys:
        if not (image and key == inputs[0]) and not _has_fixed_shape(features[key]):
            raise InputError(f"The feature {key!r} of {source} varies in size. Choose another.")
    arrays, scale, advice = decoded(builder, split, keys, image, request.schema)

    source = f"{source}@{split}"
    for key, value in where:
        labels = _labels(arrays[key], features[key], source)
        rows, warnings = apply_where(labels, key, value, request.labelled)
        advice += tuple(warnings)
        arrays = {key: values[rows] for key, values in arrays.items()}
    if not request.group:
        classes = [arrays[key] for key in targets if _class_names(features[key])]
        groups = [
            key
            for key in groups
            if key not in targets and not any(_is_determined_by(arrays[key], y) for y in classes)
        ]
    dataset = _dataset({key: arrays[key] for key in inputs}, features, source, request)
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
    if names := _class_names(features[key]):
        return with_targets(
            dataset, codes_to_labels(arrays[key], names, source), named_classes(key, names)
        )
    columns = (key,) if features[key].shape == () else ()
    return with_targets(dataset, arrays[key], Labelling(columns, from_table=True))


def _is_determined_by(ids: Array, classes: Array) -> bool:
    """Whether each class has one ID. Holding out such an ID would hold out whole classes."""
    return len(set(zip(ids.tolist(), classes.tolist(), strict=True))) == len(set(classes.tolist()))


def _dataset(
    arrays: dict[str, Array], features: dict[str, Any], source: str, request: Request
) -> Dataset:
    """One image or tensor is an array. Several features, or a single scalar, make a table."""
    (first, values), *others = arrays.items()
    plain = replace(request.inputs_only(), columns=(), drop=(), group=None, time=None)
    if not others and values.ndim > 1:
        dataset = from_arrays(values, None, source, replace(plain, image_size=None))
        return replace(dataset, schema=replace(dataset.schema, input=first))

    import pandas as pd

    from zoo.data.readers.tables import from_frame

    columns: dict[str, Array] = {}
    for key, values in arrays.items():
        if values.ndim == 1:
            columns[key] = _labels(values, features[key], source)
        else:
            flat = values.reshape(len(values), -1)
            columns |= {f"{key}[{index}]": column for index, column in enumerate(flat.T)}
    labels = [key for key in arrays if _class_names(features[key])]
    declared = (*(_find(key, features) for key in request.categories), *labels)
    return from_frame(pd.DataFrame(columns), source, replace(plain, categories=declared))


def _targets(info: Any, features: dict[str, Any], request: Request) -> list[str]:
    # A model that was trained on other data may have another name for its target.
    if request.target and (request.schema is None or set(request.target) <= set(features)):
        return [_find(name, features) for name in request.target]
    if info.supervised_keys is None or not isinstance(info.supervised_keys[1], str):
        raise InputError(f"Choose what to predict with --target, from: {', '.join(features)}.")
    return _find_leaves(info.supervised_keys[1], features)


def _inputs(info: Any, features: dict[str, Any], targets: list[str], request: Request) -> list[str]:
    """The requested features, or else the image, or else the data set's declared input."""
    schema = request.schema
    if schema is not None and schema.is_table:
        names = (re.sub(r"\[\d+\]$", "", field.name) for field in schema.fields)
        return [_find(name, features) for name in dict.fromkeys(names)]
    if schema is not None and schema.input in features:
        return [str(schema.input)]

    images = [key for key, feature in features.items() if _is_image(feature)]
    default = info.supervised_keys[0] if info.supervised_keys else None
    if request.columns:
        chosen = [key for name in request.columns for key in _find_leaves(name, features)]
    elif images:
        chosen = [default] if default in images else images[:1]
    else:
        chosen = _find_leaves(default, features) if isinstance(default, str) else list(features)
    dropped = [key for name in request.drop for key in _find_leaves(name, features)]
    chosen = [key for key in chosen if key not in (*targets, *dropped)]
    if not chosen or (len(chosen) > 1 and set(chosen) & set(images)):
        raise InputError(
            f"Choose one image, or any other features, with --columns, from: {', '.join(features)}."
        )
    return chosen


def _flatten(feature: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(feature, tfds.features.FeaturesDict):
        yield path, feature
        return
    for key, inner in feature.items():
        yield from _flatten(inner, f"{path}/{key}" if path else key)


def _find(name: str, features: dict[str, Any]) -> str:
    """Matches a feature's full path, `attributes/Age`, or its last part if that is unique."""
    whole = [key for key in features if name_key(key) == name_key(name)]
    last = [key for key in features if name_key(key.rpartition("/")[2]) == name_key(name)]
    for candidates in (whole, last):
        if len(candidates) == 1:
            return candidates[0]
    raise unknown("feature", name, features)


def _find_leaves(name: str, features: dict[str, Any]) -> list[str]:
    nested = [key for key in features if key.startswith(f"{name}/")]
    return nested if nested and name not in features else [_find(name, features)]


def _is_image(feature: Any) -> bool:
    return isinstance(feature, tfds.features.Image) and feature.np_dtype in (np.uint8, np.uint16)


def _has_fixed_shape(feature: Any) -> bool:
    return isinstance(feature.shape, tuple) and None not in feature.shape


def _class_names(feature: Any) -> Sequence[str | int]:
    if not isinstance(feature, tfds.features.ClassLabel) or not feature.num_classes:
        return ()
    codes = range(feature.num_classes)
    return codes if feature.names == list(map(str, codes)) else list(feature.names)


def _labels(values: Array, feature: Any, source: str) -> Array:
    names = _class_names(feature)
    return codes_to_labels(values, names, source) if names else values


def _prepared(name: str) -> Any:
    with _preparation_errors(name), redirect_stdout(sys.stderr):
        builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
        if not builder.is_prepared():
            # array_record is the format that needs no TensorFlow to write, and is Linux only.
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False),
                file_format="array_record" if sys.platform == "linux" else "tfrecord",
            )
    return builder


@contextmanager
def _preparation_errors(name: str) -> Iterator[None]:
    try:
        yield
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
