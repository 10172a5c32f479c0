"""Reads NumPy, HDF5, MATLAB, IDX and LIBSVM files. Each array's size is checked first."""

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from zoo.data.dataset import Array, BlankRow, Dataset
from zoo.data.labels import codes_to_labels, named_classes
from zoo.data.limits import check_size
from zoo.data.readers.arrays import decode_bytes, from_arrays
from zoo.data.readers.request import Request, parsing
from zoo.data.schema import Schema
from zoo.errors import Advice, InputError, counted
from zoo.support.display import abbreviate

# x, X, x_train, train_x and train_set_x, and likewise y.
_ARRAY_NAME = re.compile(r"(?:(\w+?)_(?:set_)?)?([xy])|([xy])_(\w+)", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_DAMAGE_FIX = "Save or download it again."
_NUMPY_FIX = "Save it again with only numbers or strings: Python objects could run code."
_SIZE_FIX = "Save a subset of it."


def read_npz(path: Path, request: Request) -> Dataset:
    with parsing(f"{path} as an .npz file", _NUMPY_FIX), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        sizes = {member.filename.removesuffix(".npy"): member.file_size for member in members}
        with np.load(path, allow_pickle=False) as arrays:
            return _read_named_arrays(sizes, lambda key: arrays[f"{key}.npy"], path, request)


def read_npy(path: Path, request: Request) -> Dataset:
    check_size(str(path), [path.stat().st_size], 1, _SIZE_FIX)
    with parsing(f"{path} as an .npy file", _NUMPY_FIX), path.open("rb") as file:
        x = np.lib.format.read_array(file, allow_pickle=False)
    return from_arrays(x, None, str(path), request)


def read_hdf5(path: Path, request: Request) -> Dataset:
    import h5py

    with parsing(f"{path} as HDF5", _DAMAGE_FIX), h5py.File(path, "r") as file:
        sizes = {key: item.nbytes for key, item in file.items() if isinstance(item, h5py.Dataset)}
        return _read_named_arrays(sizes, lambda key: file[key][()], path, request)


def read_matlab(path: Path, request: Request) -> Dataset:
    from scipy import io, sparse

    def load(key: str) -> Any:
        values = io.loadmat(path, variable_names=[key])[key]
        if values.dtype.kind in "OU":  # labels, in cells or as rows of padded characters
            return ["".join(map(str, np.ravel(label))).rstrip() for label in values.ravel()]
        return values.toarray() if sparse.issparse(values) else values

    with parsing(f"{path} as a MATLAB file", _DAMAGE_FIX):
        if io.matlab.matfile_version(path)[0] > 1:
            raise InputError(f"{path} has MATLAB's format 7.3. Save it with save(..., '-v7').")
        sizes = {key: 8 * math.prod(shape) for key, shape, _ in io.whosmat(path)}
        return _read_named_arrays(sizes, load, path, request)


def _read_named_arrays(
    sizes: dict[str, int], load: Callable[[str], Any], path: Path, request: Request
) -> Dataset:
    """Finds x, y and the class names among a file's arrays, whose `sizes` are in bytes."""

    def checked_load(key: str) -> Array:
        check_size(f"{key} of {path}", [sizes[key]], 1, _SIZE_FIX)
        return np.asarray(load(key))

    keys = {  # by split, and then "x" or "y"
        ((match[1] or match[4] or "").lower(), (match[2] or match[3]).lower()): key
        for key in sizes
        if (match := _ARRAY_NAME.fullmatch(key))
    }
    splits = [split for split, role in keys if role == "x"]
    if not splits:
        raise InputError(
            f"{path} holds {abbreviate(list(sizes), 12) or 'no arrays'}. Name the inputs `x` and "
            "the targets `y`, as in np.savez(file, x=..., y=...)."
        )
    is_unambiguous = request.part is None and (len(splits) == 1 or "" in splits)
    split = min(splits) if is_unambiguous else request.choose_split(splits, str(path))
    x, labelling = checked_load(keys[split, "x"]), None
    y = checked_load(keys[split, "y"]) if request.labelled and (split, "y") in keys else None
    if y is not None and "list_classes" in sizes and y.dtype.kind in "biuf" and y.size == len(x):
        names = [str(decode_bytes(name)) for name in checked_load("list_classes").ravel().tolist()]
        y, labelling = codes_to_labels(y, names, str(path)), named_classes("y", names)
    return from_arrays(x, y, str(path), request, labelling)


def read_libsvm(path: Path, request: Request) -> Dataset:
    """A file lists only non-zero features, so for new data the model sets the width."""
    from sklearn.datasets import load_svmlight_file

    check_size(str(path), [path.stat().st_size], 4, _SIZE_FIX)
    content = path.read_bytes()
    with parsing(f"{path} as LIBSVM", _DAMAGE_FIX):
        x, y = load_svmlight_file(BytesIO(content), zero_based=True)
    schema = request.schema
    if schema is None:
        schema = Schema(first_index=0 if 0 in x.indices else 1)
        width = max(x.shape[1] - schema.first_index, 0)
    else:
        width = len(schema.fields) if schema.shape is None else math.prod(schema.shape)
    first, last = schema.first_index, schema.first_index + width - 1
    unused = int(np.sum((x.indices < first) | (x.indices > last)))
    message = f"Ignored {counted(unused, 'value')} outside features {first} to {last} in {path}."
    check_size(f"{path}, as a dense array,", (len(y), width), 8, _SIZE_FIX)
    x.resize(len(y), last + 1)
    dataset = from_arrays(x[:, first:].toarray(), y, str(path), request)
    # The number of examples up to each line; blank lines and comments hold none.
    examples = np.cumsum([bool(line.partition(b"#")[0].strip()) for line in BytesIO(content)])
    blank = np.flatnonzero((np.diff(examples, prepend=0) == 0) & (examples < len(y)))
    return replace(
        dataset,
        schema=replace(dataset.schema, first_index=first),
        blank_rows=tuple(BlankRow(int(examples[line]), empty_line=True) for line in blank),
        advice=(Advice("unseen", message),) if unused else (),
    )


def read_idx(path: Path, request: Request) -> Dataset:
    """The labels are in the file beside it: `…-labels-idx1-…` for `…-images-idx3-…`."""
    x = _load_idx(path)
    if x.ndim == 1:
        raise InputError(f"{path} holds labels. Pass the images file, and its labels are read too.")
    if not request.labelled:
        return from_arrays(x, None, str(path), request)
    stem = re.sub(r"idx\d", "idx1", path.name.replace("images", "labels")).removesuffix(".gz")
    for labels in (path.with_name(stem), path.with_name(f"{stem}.gz")):
        if labels != path and labels.is_file():
            return from_arrays(x, _load_idx(labels), str(path), request)
    raise InputError(f"{path} has no labels file. Put it in the same folder, named {stem}.")


def _load_idx(path: Path) -> Array:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with parsing(f"{path} as IDX", _DAMAGE_FIX), opener(path, "rb") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in _IDX_TYPES:
            raise ValueError("its header is invalid; if it is gzipped, end its name in .gz")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        dtype = np.dtype(_IDX_TYPES[code])
        check_size(str(path), shape, dtype.itemsize, _SIZE_FIX)
        size = math.prod(shape) * dtype.itemsize
        content = file.read(size + 1)
        if len(content) != size:
            raise ValueError(f"its length does not match its shape {shape}")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))
