"""Finds the reader for a source of data, and calls it."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from zoo.config import Reading
from zoo.data.dataset import Dataset, Labelling
from zoo.data.labels import select
from zoo.data.readers.arrays import from_arrays, with_targets
from zoo.data.readers.builtin import BUILT_IN, read_builtin
from zoo.data.readers.images import IMAGE_ENDING, is_image
from zoo.data.readers.request import COLUMN_OPTIONS, Request
from zoo.data.schema import Schema
from zoo.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

    Source: TypeAlias = (
        str | os.PathLike[str] | Dataset | pd.DataFrame | tuple[Any, Any] | ArrayLike
    )
else:  # pandas is imported only for tables
    Source = str | os.PathLike | Dataset | tuple | ArrayLike

# The first pattern that matches the end of a file name selects its reader.
_READERS = {
    r"\.npz": "array_files.read_npz",
    r"\.npy": "array_files.read_npy",
    r"\.(h5|hdf5?)": "array_files.read_hdf5",
    r"(idx\d-\w+|\.idx\d?)(\.gz)?": "array_files.read_idx",
    r"\.mat": "array_files.read_matlab",
    r"\.(libsvm|svm|svmlight)": "array_files.read_libsvm",
    r"\.arff": "tables.readers.read_arff",
    IMAGE_ENDING: "images.read_image",
    r"\.(parquet|pq)": "tables.readers.read_parquet",
    r"\.xls[xm]": "tables.readers.read_workbook",
}
_UNSUPPORTED = {
    r"\.(zip|tar|tgz|tar\.\w+|7z|rar|bz2|xz)": "Unpack it, and name the table or folder inside.",
    r"\.(xls|xlsb|ods|numbers|jsonl?|feather|pkl|pickle)": "Save it as .csv or .xlsx.",
}
_LIBSVM_ROW = re.compile(rb"[-+]?[\d.]+[ \t]+\d+:[-+\d.eE]+([ \t]+\d+:|[ \t]*\r?\n)")


def read(source: Source, **reading: Unpack[Reading]) -> Dataset:
    """Reads data into a `Dataset`, without scaling or encoding it.

    Args:
        source: The name of a built-in data set, the path of a file or folder, `tfds:NAME`, a
            DataFrame, an `(x, y)` pair or a `Dataset`. `SOURCE@PART` selects a split, or a sheet
            of a workbook.
        **reading: What to read and how, such as `target`, `columns`, `drop`, `categories`,
            `where`, `group`, `time` and `missing`. The Data page lists all the options.

    Returns:
        The examples, one per row, with a record of how each column was read.

    Raises:
        InputError: If the data is invalid or ambiguous, or an option does not apply to it.

    Example:
        >>> import pandas as pd
        >>> import zoo
        >>> homes = pd.DataFrame({"area": ["1,200.5", "850"], "price": [310, 195]})
        >>> dataset = zoo.read(homes, target="price")
        >>> dataset.x["area"].tolist(), dataset.y.tolist()
        ([1200.5, 850.0], [310, 195])
    """
    request = Request.of(reading)
    if isinstance(source, Dataset):
        request.refuse("a Dataset", *COLUMN_OPTIONS, "image_size")
    dataset = source if isinstance(source, Dataset) else read_source(source, request)
    return select(dataset, request.classes, request.positive)


def read_source(source: Source, request: Request) -> Dataset:
    try:
        if isinstance(source, str | os.PathLike):
            return _read_named(source, request)
        if isinstance(source, Dataset):
            _check_compatible(source, request.schema or source.schema)
            dataset = _read_memory(source.x, source.y, source.name, request)
            # Its times were converted when it was first read, so their offsets are known.
            advice = tuple(item for item in dataset.advice if item.kind != "time-zone")
            return replace(dataset, row_names=source.row_names, path=source.path, advice=advice)
        # To `predict`, a tuple of two rows is two examples.
        is_pair = isinstance(source, tuple) and len(source) == 2
        if isinstance(source, tuple) and is_pair and (request.labelled or _is_batch(source[0])):
            return _read_memory(source[0], source[1], "the data", request)
        return _read_memory(source, None, "the data", request)
    except MemoryError as error:
        raise InputError("There is not enough memory to read the data. Use less of it.") from error


def _check_compatible(dataset: Dataset, model: Schema) -> None:
    """A `Dataset` no longer has the raw values that the model's scale or time zone applies to."""
    scales = dataset.schema.pixel_scale, model.pixel_scale
    is_scaled = isinstance(dataset.x, np.ndarray) and dataset.x.dtype == np.uint8
    if is_scaled and scales[0] != scales[1] and tuple in map(type, scales):
        raise InputError(
            f"The images of {dataset.name} were read on a different scale. Pass the model their "
            "path instead of a Dataset."
        )
    for field in dataset.schema.fields:
        if field.clock and (trained := model.by_name.get(field.name)):
            known = trained.clock.offsets if trained.clock else (0,)
            if not set(field.clock.offsets) <= set(known):
                raise InputError(
                    f"Column {field.name!r} of {dataset.name} was read in {field.clock}, unlike "
                    "the training data. Pass the model the file or DataFrame instead of a Dataset."
                )


def _read_memory(x: Any, y: Any, name: str, request: Request) -> Dataset:
    labelling = Labelling()
    if _is_pandas(y, "DataFrame"):
        labelling = Labelling(tuple(map(str, y.columns)), from_table=True)
    elif _is_pandas(y, "Series"):
        labelling = Labelling(() if y.name is None else (str(y.name),), from_table=True)
    if not _is_pandas(x, "DataFrame"):
        return from_arrays(x, y, name, request, labelling)
    from zoo.data.readers.tables import from_frame

    if y is None or not request.labelled:
        return from_frame(x, name, request)
    request.refuse("an (x, y) pair", "target", "where")
    if request.schema is None and (shared := set(labelling.names) & set(map(str, x.columns))):
        raise InputError(f"The target {min(shared)!r} is a column of x too. Drop it from x.")
    dataset = from_frame(x, name, request.inputs_only())
    return with_targets(dataset, y, labelling)


def _read_named(source: str | os.PathLike[str], request: Request) -> Dataset:
    name = os.fspath(source)
    if isinstance(source, str) and name in BUILT_IN:
        return read_builtin(name, request)
    if name.startswith("tfds:"):
        from zoo.data.readers.tfds import read_tfds

        name, _, part = name.removeprefix("tfds:").partition("@")
        return read_tfds(name, replace(request, part=part or None))

    path = Path(name).expanduser()
    file_name, _, part = str(path).rpartition("@")
    if not path.exists() and file_name and Path(file_name).exists():
        path, request = Path(file_name), replace(request, part=part)
    if not name or not path.exists():
        nearby = sorted(p.name for p in path.parent.glob("[!.]*"))
        error = unknown("data", path.name, [*BUILT_IN, *nearby])
        raise InputError(f"There is no file or folder {name!r}. {error}")
    return _read_path(path, request)


def _read_path(path: Path, request: Request) -> Dataset:
    reader = "images.read_folder" if path.is_dir() else _by_ending(_READERS, path)
    if reader is None and (fix := _by_ending(_UNSUPPORTED, path)):
        raise InputError(f"{path} has an unsupported format. {fix}")
    module, function = (reader or _by_content(path)).rsplit(".", 1)
    dataset: Dataset = getattr(import_module(f"zoo.data.readers.{module}"), function)(path, request)
    return replace(dataset, path=path)


def _by_content(path: Path) -> str:
    """Images and LIBSVM files often have no file extension."""
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file:
            if _LIBSVM_ROW.match(file.read(256)):
                return "array_files.read_libsvm"
        if is_image(path):
            return "images.read_image"
    return "tables.readers.read_delimited"


def _by_ending(choices: dict[str, str], path: Path) -> str | None:
    name = path.name.lower()
    return next((v for ending, v in choices.items() if re.search(f"{ending}$", name)), None)


def _is_pandas(value: object, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _is_batch(value: object) -> bool:
    return getattr(value, "ndim", 0) >= 2
