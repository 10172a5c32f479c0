"""Saves and loads a model as `architecture.json` and its arrays. Loading never runs code.

Several files cannot be replaced atomically. So they are written into a hidden folder, and renaming
that folder commits the save. The files are then moved out one by one, and a reader prefers any
that are still inside.
"""

import hashlib
import io
import json
import math
import os
import shutil
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo import nn
from zoo.data import Inputs, Target
from zoo.errors import InputError
from zoo.model.intervals import Residuals
from zoo.model.migration import MODEL_MIGRATIONS
from zoo.model.predictor import HostParams, Predictor
from zoo.support.files import (
    NPZ_DAMAGE,
    named_arrays,
    read_npz_or_none,
    read_versioned,
    require_writable,
    write_bytes,
)

FORMAT_VERSION = 3
ARCHITECTURE, PARAMETERS, FEATURES = "architecture.json", "parameters.npz", "features.npz"
_ARRAY = "array_sha256"
"""In the JSON, this key refers to an array in `features.npz`, which is named by its digest."""
_WRITING, _WRITTEN = ".zoo-writing", ".zoo-written"


@dataclass(frozen=True)
class _ArchitectureFile:
    """The contents of `architecture.json`."""

    format_version: int
    network: nn.Architecture
    target: Target
    inputs: Inputs
    parameters_sha256: str
    residuals: tuple[Residuals, ...] = ()


def require_room(
    folder: Path, overwrite: bool, extras: Iterable[str] = (), sources: Iterable[Path | None] = ()
) -> None:
    """Raises the errors that `save` would, before training. `sources` are the data's paths."""
    require_writable(folder)
    paths = [folder / name for name in (ARCHITECTURE, PARAMETERS, FEATURES, *extras)]
    existing = [path for path in (folder, *paths) if path.exists()]
    for source in filter(None, sources):
        if source.exists() and any(path.samefile(source) for path in existing):
            raise InputError(
                f"Saving to {folder} would write over the data, {source}. Choose another --out."
            )
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Move it, or choose another --out.")
        if _current(folder, path.name).exists() and not overwrite:
            raise InputError(
                f"{folder} already holds {path.name}. Use --overwrite, or choose another --out."
            )


def save(
    model: Predictor,
    folder: Path,
    overwrite: bool,
    extras: Mapping[str, bytes],
    sources: Iterable[Path | None] = (),
) -> None:
    """`extras` maps the names of more files to their contents. Other files are left alone."""
    require_room(folder, overwrite, extras, sources)
    parts = model.net, model.target, model.inputs, digest_of(model.params), model.residuals
    saved = _ArchitectureFile(FORMAT_VERSION, *parts)
    arrays: dict[str, np.ndarray] = {}

    def reference(array: np.ndarray) -> dict[str, str]:
        name = digest_of({"": array})
        arrays[name] = array
        return {_ARRAY: name}

    text = json.dumps(
        asdict(saved), indent=1, ensure_ascii=False, allow_nan=False, default=reference
    )
    files = {**extras, PARAMETERS: _npz(model.params), ARCHITECTURE: text.encode()}
    if arrays:
        files[FEATURES] = _npz(arrays)

    _finish_save(folder)
    writing = folder / f"{_WRITING}-{os.urandom(4).hex()}"
    try:
        for name, content in files.items():
            write_bytes(writing / name, content)
        writing.rename(folder / _WRITTEN)
    except OSError as error:
        raise InputError(
            f"Could not save to {folder}: {error.strerror}. What was there is unchanged."
        ) from None
    finally:
        shutil.rmtree(writing, ignore_errors=True)
    _finish_save(folder)


def holds_model(folder: Path) -> bool:
    return _current(folder, ARCHITECTURE).is_file()


def holds_another(folder: Path, model: Predictor, replaceable: Collection[str]) -> bool:
    """Whether saving `model` there would replace one that differs by more than rounding.

    Parameters whose digest is in `replaceable` do not count.
    """
    if not holds_model(folder) or digest_of((saved := load(folder)).params) in replaceable:
        return False
    return saved.net != model.net or not all(
        np.allclose(saved.params[name], value, atol=1e-6) for name, value in model.params.items()
    )


def load(directory: str | os.PathLike[str]) -> Predictor:
    """Loads a saved model.

    Args:
        directory: The `out` directory of a training, or the `best` directory of a sweep.

    Returns:
        The model, with its preprocessing.

    Raises:
        InputError: If the directory holds no model, a damaged one, or one from a newer release.

    Examples:
        >>> import tempfile, zoo
        >>> with tempfile.TemporaryDirectory() as out:
        ...     _ = zoo.train("iris", hidden=8, steps=200, out=out)
        ...     model = zoo.load(out)
        >>> model.predict([[5.1, 3.5, 1.4, 0.2]]).tolist()
        ['setosa']
    """
    folder = Path(directory)
    if not holds_model(folder):
        fix = f"Try {folder / 'best'}" if (folder / "best").is_dir() else "Give a training's --out"
        raise InputError(f"{folder} is not a saved model: it has no {ARCHITECTURE}. {fix}.")
    features = read_npz_or_none(_current(folder, FEATURES)) or {}

    def with_array(item: dict[str, Any]) -> Any:
        if _ARRAY not in item:
            return item
        array = features.get(item[_ARRAY])
        if array is None or digest_of({"": array}) != item[_ARRAY]:
            raise InputError(
                f"{folder / FEATURES} is missing, damaged or from another training. Restore it."
            )
        return array

    path = _current(folder, ARCHITECTURE)
    saved = read_versioned(path, _ArchitectureFile, FORMAT_VERSION, MODEL_MIGRATIONS, with_array)
    params = read_parameters(_current(folder, PARAMETERS), saved.network)
    sizes = saved.network.sizes
    sizes_match = (sizes[0], sizes[-1]) == (saved.inputs.width, saved.target.width)
    if digest_of(params) != saved.parameters_sha256 or not sizes_match:
        raise InputError(
            f"{ARCHITECTURE} and {PARAMETERS} in {folder} do not belong together, or one has been "
            "changed. Restore both from one training."
        )
    return Predictor(saved.network, params, saved.inputs, saved.target, saved.residuals)


def read_parameters(path: Path, net: nn.Architecture) -> HostParams:
    """Reads `W1, b1, …` from an .npz file, and checks that they fit the network."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. It should be an .npz holding W1, b1, …")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
            fits = unpacked <= 16 * sum(map(math.prod, net.shapes.values())) + (1 << 26)
            values = named_arrays(arrays) if fits else None
    except NPZ_DAMAGE as error:
        raise InputError(
            f"{path} is cut short, damaged or not an .npz of numbers ({error}). Restore it."
        ) from None
    if values is None:
        raise InputError(f"{path} holds far more numbers than this network has. Check the file.")
    return checked_parameters(values, net, str(path))


def checked_parameters(values: Mapping[str, Any], net: nn.Architecture, source: str) -> HostParams:
    if set(values) != set(net.shapes):
        raise InputError(
            f"{source}: found {', '.join(map(str, values)) or 'nothing'}, "
            f"but a {net.name} network needs {', '.join(net.shapes)}."
        )
    params = {name: np.asarray(values[name]) for name in net.shapes}
    for name, value in params.items():
        if value.shape != net.shapes[name]:
            raise InputError(
                f"{source}: {name} has shape {value.shape}, "
                f"but a {net.name} network needs {net.shapes[name]}."
            )
        if value.dtype.kind not in "fiu" or not np.isfinite(value).all():
            raise InputError(f"{source}: {name} must hold finite numbers only.")
    return params


def _current(folder: Path, name: str) -> Path:
    """A file's newest version, which an interrupted save may have left in the hidden folder."""
    pending = folder / _WRITTEN / name
    return pending if pending.exists() else folder / name


def _finish_save(folder: Path) -> None:
    written = folder / _WRITTEN
    if written.is_dir():
        for path in sorted(written.iterdir(), key=lambda path: path.name == ARCHITECTURE):
            path.replace(folder / path.name)
        written.rmdir()


def _npz(arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    # An ensemble's hidden weights are mostly zeros. Dense arrays would not compress.
    is_sparse = any(2 * np.count_nonzero(a) < a.size - 2**16 for a in arrays.values())
    (np.savez_compressed if is_sparse else np.savez)(file, **arrays)
    return file.getvalue()


def digest_of(params: HostParams) -> str:
    return hashlib.sha256(b"".join(params[name].tobytes() for name in sorted(params))).hexdigest()
