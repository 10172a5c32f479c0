"""A Parquet file as a frame. It is measured first: a few kilobytes can unpack to terabytes.

The footer tells how many values there are, but not how long repeated text is once written out.
That is counted from the text's codes, before anything is unpacked.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from zoo.data import limits
from zoo.errors import InputError

_BATCH_BYTES = 2**23
_MOST_BATCH_ROWS = 2**20
_OBJECT_BYTES = 128  # about what pandas takes for a list, a dict or a Decimal
_TEXT = pa.dictionary(pa.int32(), pa.large_string())
_BINARY = pa.dictionary(pa.int32(), pa.large_binary())


def parquet_frame(path: Path) -> pd.DataFrame:
    """Text comes as a `pd.ArrowDtype` of a dictionary, so that each distinct value is held once.

    Only what was saved as a category has the dtype `category`.
    """
    try:
        with parquet.ParquetFile(path) as plain:
            footer = plain.metadata
            leaves = range(footer.num_columns)
            text = [leaf for leaf in leaves if _has_codes(footer, leaf)]
            with parquet.ParquetFile(path, metadata=footer, read_dictionary=text) as coded:
                return _read(plain, coded, _checked_widths(coded, str(path)))
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Save it again.") from error


def _checked_widths(coded: Any, name: str) -> list[int]:
    """The most bytes that one value of each leaf column takes, if all together are in the limit."""

    def check(size: int, cure: str = "Save fewer rows or columns.") -> None:
        limits.check_size(f"{name}, unpacked,", (size,), 1, cure)

    footer = coded.metadata
    leaves = list(footer.schema)
    chunks = [_chunks(footer, index) for index in range(len(leaves))]
    check(sum(chunk.total_uncompressed_size for column in chunks for chunk in column))

    widths = [max(leaf.length, 8) for leaf in leaves]
    size = sum(w * c.num_values for w, column in zip(widths, chunks, strict=True) for c in column)
    size += _OBJECT_BYTES * sum(map(_object_count, leaves, chunks, repeat(footer.num_rows)))
    check(size)

    for index, leaf in enumerate(leaves):
        for group, chunk in enumerate(chunks[index] if leaf.physical_type == "BYTE_ARRAY" else ()):
            rows = _MOST_BATCH_ROWS
            if "DELTA_BYTE_ARRAY" in chunk.encodings:
                # A value can repeat the one before, so each may be as long as the whole chunk.
                longest = max(chunk.total_uncompressed_size, 1)
                rows = max(_batch_rows(longest), min(64, limits.MOST_BYTES // 16 // longest))
                if leaf.max_repetition_level:  # and one row's list cannot be read in parts
                    cure = f"Lists may, in delta encoding: save {leaf.path!r} without it."
                    check(chunk.num_values * longest, cure)
            for batch in coded.reader.iter_batches(rows, [group], [index], use_threads=False):
                lengths = _lengths(batch.column(0))
                widths[index] = max(widths[index], pc.max(lengths).as_py() or 0)
                size += pc.sum(lengths).as_py() or 0
                check(size)
    return widths


def _read(plain: Any, coded: Any, widths: Sequence[int]) -> pd.DataFrame:
    schema, footer = plain.schema_arrow, plain.metadata
    numbering = count()
    leaves_of = [list(islice(numbering, _leaf_count(field.type))) for field in schema]

    def batches(leaves: list[int]) -> Iterator[Any]:
        size = sum(widths[leaf] * c.num_values for leaf in leaves for c in _chunks(footer, leaf))
        rows = _batch_rows(size // max(footer.num_rows, 1))
        for batch in plain.reader.iter_batches(rows, range(footer.num_row_groups), leaves):
            yield batch.column(0)

    columns: dict[int, Any] = {}
    others = {}
    for place, (field, leaves) in enumerate(zip(schema, leaves_of, strict=True)):
        holds_bytes = any("BYTE_ARRAY" in footer.schema[leaf].physical_type for leaf in leaves)
        if (kind := _coded_type(field.type)) and _has_codes(footer, leaves[0]):
            text = coded.reader.read_column(place).cast(kind).unify_dictionaries()
            columns[place] = pd.arrays.ArrowExtensionArray(text)
        elif kind:
            columns[place] = pd.arrays.ArrowExtensionArray(_encode(batches(leaves), kind))
        elif holds_bytes and footer.num_rows and not pa.types.is_dictionary(field.type):
            # Equal text within lists and structs becomes one Python object for each batch.
            parts = [batch.to_pandas() for batch in batches(leaves)]
            columns[place] = pd.concat(parts, ignore_index=True)
        else:
            others[place] = plain.reader.read_column(place)

    # pandas' notes restore its own dtypes, such as Int64. Its index stays a column here.
    notes = schema.pandas_metadata or {"columns": [], "index_columns": []}
    metadata = {"pandas": json.dumps(notes | {"index_columns": [], "column_indexes": []})}
    names = schema.names
    table = pa.table(list(others.values()), [names[place] for place in others], metadata=metadata)
    converted = (column for _, column in table.to_pandas().items())
    columns |= zip(others, converted, strict=True)
    named = [(name, columns[place]) for place, name in enumerate(names)]
    return _frame(named, notes["index_columns"], footer.num_rows)


def _frame(columns: list[tuple[str, Any]], index: list[Any], rows: int) -> pd.DataFrame:
    """A named index comes first, as it would in a CSV, and an unnamed one is left out."""
    by_name, levels = dict(columns), []
    for level in index:
        if isinstance(level, dict):  # a range, which is not stored
            values = pd.RangeIndex(level["start"], level["stop"], level["step"])
            if level["name"] and level["name"] not in by_name and len(values) == rows:
                levels.append((level["name"], values))
        elif level in by_name and not level.startswith("__index_level_"):
            levels.append((level, by_name[level]))
    kept = levels + [(name, values) for name, values in columns if name not in index]
    frame = pd.DataFrame({place: values for place, (_, values) in enumerate(kept)}, copy=False)
    frame.columns = pd.Index([name for name, _ in kept])  # two may have one name
    return frame


def _encode(batches: Iterator[Any], kind: Any) -> Any:
    """One dictionary for all the batches, so that only one batch is ever written out."""
    codes: dict[str | bytes, int] = {}
    parts = []
    for batch in batches:
        encoded = batch.dictionary_encode()
        known = [codes.setdefault(value, len(codes)) for value in encoded.dictionary.to_pylist()]
        parts.append(pa.array(known, kind.index_type).take(encoded.indices))
    indices = pa.chunked_array(parts, kind.index_type).combine_chunks()
    return pa.DictionaryArray.from_arrays(indices, pa.array(list(codes), kind.value_type))


def _lengths(array: Any) -> Any:
    """Of each value in one leaf column, however deep in lists and structs it lies."""
    if isinstance(array, pa.ExtensionArray):
        return _lengths(array.storage)
    if pa.types.is_dictionary(array.type):
        return _lengths(array.dictionary).take(array.indices)
    if pa.types.is_struct(array.type):
        return _lengths(array.field(0))
    if pa.types.is_nested(array.type):
        return _lengths(array.values)
    if _coded_type(array.type) is None:  # a decimal
        return pa.array([], pa.int64())
    return pc.binary_length(array.cast(pa.large_binary()))


def _coded_type(kind: Any) -> Any:
    """None for what is neither text nor bytes."""
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return _TEXT
    binary = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return _BINARY if binary or pa.types.is_fixed_size_binary(kind) else None


def _has_codes(footer: Any, leaf: int) -> bool:
    """Whether Arrow can read it straight into a dictionary."""
    if footer.schema[leaf].physical_type != "BYTE_ARRAY":
        return False
    encodings = {encoding for chunk in _chunks(footer, leaf) for encoding in chunk.encodings}
    return encodings.isdisjoint({"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"})


def _object_count(leaf: Any, chunks: Sequence[Any], rows: int) -> int:
    """The Python objects that pandas makes of it. A list of plain values is one a row."""
    nested = leaf.path != leaf.name
    simple_list = leaf.max_repetition_level == 1 and leaf.path.count(".") <= 2
    if leaf.logical_type.type == "DECIMAL" or (nested and not simple_list):
        return sum(chunk.num_values for chunk in chunks)
    return rows if nested else 0


def _leaf_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _chunks(footer: Any, leaf: int) -> list[Any]:
    return [footer.row_group(group).column(leaf) for group in range(footer.num_row_groups)]


def _batch_rows(row_bytes: int) -> int:
    return int(np.clip(_BATCH_BYTES // max(row_bytes, 1), 1, _MOST_BATCH_ROWS))
