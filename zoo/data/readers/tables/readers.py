"""One reader per table format. Each builds a `Sheet` and passes it to `to_dataset`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.dataset import Dataset, Labelling
from zoo.data.matching import name_key, normalize
from zoo.data.readers.request import Request, parsing
from zoo.data.readers.tables.assembly import to_dataset
from zoo.data.readers.tables.delimited import (
    delimited_rows,
    find_delimiter,
    text_lines,
    with_row_names,
)
from zoo.data.readers.tables.rows import SAMPLE_ROWS, to_sheet
from zoo.data.readers.tables.sheet import Sheet
from zoo.data.schema import Schema
from zoo.errors import InputError, unknown

# The ARFF library does not support dates, so they are read as text and parsed later.
_ARFF_DATE = re.compile(r"""(?i)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b(.*)""")
_ARFF_ORDERS = {"day-first": r"\W*d+\W+M", "month-first": r"\W*M+\W+d"}


def read_delimited(path: Path, request: Request) -> Dataset:
    request.refuse("a text file", "part")
    with closing(text_lines(path, request.encoding)) as lines:
        first = list(islice(lines, 2 * SAMPLE_ROWS))
        delimiter = find_delimiter(first, request)
        rows = delimited_rows(chain(with_row_names(first, delimiter), lines), delimiter, path)
        sheet = to_sheet(rows, str(path), request)
    # If no cell shows the decimal mark, a comma delimiter implies a decimal point. Spreadsheets
    # write semicolons and tabs with either mark.
    assumed = {",": ".,", ";": "", "\t": "", "|": ""}.get(delimiter, ".")
    sheet = replace(sheet, folder=path.parent, delimiter=delimiter, assumed_marks=assumed)
    return to_dataset(sheet, request)


def read_workbook(path: Path, request: Request) -> Dataset:
    from zoo.data.readers.tables.workbook import workbook_rows

    with closing(workbook_rows(path, request.part)) as rows:
        sheet = to_sheet(rows, str(path), request, spreadsheet=True)
    return to_dataset(replace(sheet, folder=path.parent, assumed_marks=""), request)


def read_parquet(path: Path, request: Request) -> Dataset:
    from zoo.data.readers.tables.parquet import parquet_frame

    request.refuse("a Parquet file", "part")
    return to_dataset(replace(_sheet(parquet_frame(path), str(path)), folder=path.parent), request)


def read_arff(path: Path, request: Request) -> Dataset:
    import arff

    request.refuse("an ARFF file", "part")
    orders: set[str] = set()

    def as_string(date: re.Match[str]) -> str:
        orders.update(order for order, start in _ARFF_ORDERS.items() if re.match(start, date[2]))
        return f"{date[1]}string"

    lines = text_lines(path, request.encoding)
    with parsing(f"{path} as ARFF", "Fix it, or use CSV."), closing(lines):
        content = arff.load(_ARFF_DATE.sub(as_string, line) for line in lines)
    if len(orders) == 1 and request.dates is None:
        request = replace(request, dates=orders.pop())
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    nominal = {name: "category" for name, kind in content["attributes"] if isinstance(kind, list)}
    sheet = _sheet(frame.astype(nominal), str(path))
    return to_dataset(replace(sheet, folder=path.parent), request)


def from_frame(
    frame: pd.DataFrame, name: str, request: Request, labelling: Labelling | None = None
) -> Dataset:
    """`labelling` sets the default target, as for the built-in tables."""
    sheet = _sheet(frame, name)
    if labelling is None or (request.target and request.target != labelling.names):
        return to_dataset(sheet, request)
    dataset = to_dataset(sheet, replace(request, target=labelling.names))
    return replace(dataset, labelling=labelling)


def from_rows(rows: Any, name: str, request: Request) -> Dataset:
    """An array, a list of rows or one row, for a model that was trained on a table.

    A row is a sequence of cells in the order of the training columns, or a mapping by name.
    """
    assert request.schema is not None
    if isinstance(rows, pd.Series) and not pd.api.types.is_integer_dtype(rows.index):
        rows = rows.to_dict()
    if isinstance(rows, Mapping):
        if len(lengths := {len(cells) for cells in rows.values() if np.ndim(cells)}) > 1:
            sizes = ", ".join(f"{k!r} has {np.size(cells):,}" for k, cells in rows.items())
            raise InputError(f"The columns of {name} differ in length: {sizes}.")
        return from_frame(pd.DataFrame(dict(rows) if lengths else [rows]), name, request)
    if isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows):
        return from_frame(_from_records(rows, name, request.schema), name, request)

    cells = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
    if cells.ndim == 0 or (cells.ndim == 1 and any(np.ndim(cell) for cell in cells)):
        raise InputError(f"Pass {name} as rows of equal length, with one cell per column.")
    if cells.ndim == 1:
        cells = cells[:, None] if len(request.schema.fields) == 1 else cells[None, :]
    flat = cells.reshape(len(cells), cells[0].size if len(cells) else 0)
    return to_dataset(_sheet(pd.DataFrame(flat), name, header=False), request)


def _from_records(rows: Sequence[Mapping[Any, Any]], name: str, schema: Schema) -> pd.DataFrame:
    """A row may omit a key, unless it also has an unknown key, which suggests a typo."""
    spelling = {name_key(column): column for column in (*schema.columns, *schema.by_name)}
    keys = dict.fromkeys(key for row in rows for key in row)
    names = {
        key: key if key in schema.by_name else spelling.get(name_key(key), key) for key in keys
    }
    records = [{names[key]: cell for key, cell in row.items()} for row in rows]
    needed = {field.name for field in schema.fields}
    known = set(spelling.values()).union(*(row for row in records if needed <= set(row)))
    for number, row in enumerate(records, 1):
        if unknown_keys := [key for key in row if key not in known]:
            absent = sorted(needed - set(row))
            raise InputError(
                f"Row {number} of {name} lacks the model's column {absent[0]!r}. "
                f"{unknown('key', unknown_keys[0], absent)}"
            )
    return pd.DataFrame(records)


def _holds_objects(cells: pd.Series) -> bool:
    return cells.dtype == object and pd.api.types.infer_dtype(cells) != "string"


def _sheet(frame: pd.DataFrame, name: str, header: bool = True) -> Sheet:
    names = [normalize(label) for label in frame.columns]
    columns = [
        cells.infer_objects() if _holds_objects(cells) else cells for _, cells in frame.items()
    ]
    return Sheet(name, names, columns, np.arange(1, len(frame) + 1), "row", header)
