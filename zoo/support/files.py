"""File helpers. Every file is written atomically, and validated when it is read."""

import csv
import hashlib
import io
import json
import math
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from zoo.errors import InputError

T = TypeVar("T")

NPZ_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class _Versioned:
    format_version: int


@contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file, which is renamed to `path` once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomically(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, allow_nan=False).encode())


def read_versioned(
    path: Path,
    schema: type[T],
    newest: int,
    migrations: Mapping[int, Callable[[Any], Any]] | None = None,
    object_hook: Callable[[dict[str, Any]], Any] | None = None,
) -> T:
    """Reads a JSON file as the dataclass `schema`. `migrations[n]` upgrades from version n."""
    from pydantic import TypeAdapter, ValidationError

    text = path.read_bytes()
    try:
        version = TypeAdapter(_Versioned).validate_json(text).format_version
        if version > newest:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {newest}. "
                "Upgrade backprop-zoo."
            )
        content = json.loads(text, object_hook=object_hook)
        for older, migrate in sorted((migrations or {}).items()):
            content = migrate(content) if version <= older else content
        return TypeAdapter(schema).validate_python(content)
    except (KeyError, TypeError) as error:
        problem = f"{type(error).__name__}: {error}"
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
    raise InputError(
        f"{path} is damaged or was not written by zoo ({problem}). Restore it, or train again."
    )


def named_arrays(archive: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Skips `allow_pickle`, which release 0.1.0 stored as an array under NumPy before 2.2."""
    return {name: archive[name] for name in archive if name != "allow_pickle"}


def read_npz_or_none(path: Path) -> dict[str, np.ndarray] | None:
    """Reads the arrays of an .npz file. Returns None if it is missing or damaged."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return named_arrays(arrays)
    except (FileNotFoundError, *NPZ_DAMAGE):
        return None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "backprop-zoo"


def cached(
    name: str, identity: object, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Caches `compute()` on disk. A missing, damaged or unwritable cache is ignored."""
    file = f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.npz"
    with suppress(OSError, RuntimeError):
        if arrays := read_npz_or_none(cache_folder() / file):
            return dict(zip(arrays.pop("names").tolist(), arrays.values(), strict=True))
    arrays = compute()
    with suppress(OSError, RuntimeError), atomically(cache_folder() / file) as stored:
        np.savez(stored, *arrays.values(), names=list(arrays))
    return arrays


def require_writable(folder: Path) -> None:
    """Raises unless a file can be created in `folder`. It does not create the folder."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another directory."
        ) from None


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading `'`. Numbers stay numbers."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, header))
    writer.writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _csv_cell(value: Any) -> object:
    if isinstance(value, tuple):
        return str(value)
    if isinstance(value, str):
        is_formula = value.startswith(_FORMULA_STARTS) and not _NEGATIVE_NUMBER.fullmatch(value)
        return f"'{value}" if is_formula else value
    return None if value is None or math.isnan(value) else value
