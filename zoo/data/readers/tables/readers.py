"""One reader for each kind of table. Each only has to make a `Sheet`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from zoo.data.dataset import Dataset, Labelling
from zoo.data.limits import check_size
from zoo.data.matching import tidy
from zoo.data.readers.request import Request
from zoo.data.readers.tables.assembly import to_dataset
from zoo.data.readers.tables.delimited import delimited_rows, find_delimiter, text_lines
from zoo.data.readers.tables.header import SAMPLE_ROWS
from zoo.data.readers.tables.rows import to_sheet
from zoo.data.readers.tables.sheet import Sheet
from zoo.errors import InputError


def read_delimited(path: Path, request: Request) -> Dataset:
    request.refuse("a text file", "part")
    with closing(text_lines(path, request.encoding)) as lines:
        first = list(islice(lines, 2 * SAMPLE_ROWS))
        delimiter = find_delimiter(first, request)
        sheet = to_sheet(delimited_rows(chain(first, lines), delimiter, path), str(path), request)
    # Where no cell tells what 1.234 or 1,234 is, commas between the cells speak for a decimal
    # point. Spreadsheets write semicolons and tabs with either mark.
    assumed = {",": ".,", ";": "", "\t": "", "|": ""}.get(delimiter, ".")
    return to_dataset(replace(sheet, folder=path.parent, read_as_point=assumed), request)


def read_workbook(path: Path, request: Request) -> Dataset:
    from zoo.data.readers.tables.workbook import workbook_rows

    with closing(workbook_rows(path, request.part)) as rows:
        sheet = to_sheet(rows, str(path), request, spreadsheet=True)
    return to_dataset(replace(sheet, folder=path.parent, read_as_point=""), request)


def read_parquet(path: Path, request: Request) -> Dataset:
    from pyarrow import parquet

    request.refuse("a Parquet file", "part")
    try:
        with parquet.ParquetFile(path) as file:
            cells = (file.metadata.num_rows, file.metadata.num_columns)
            check_size(str(path), cells, 8, "Save fewer rows or columns.")
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            check_size(f"{path}, unpacked,", (unpacked,), 1, "Save fewer rows or columns.")
            frame = file.read().to_pandas()
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Save it again.") from error
    # The file holds a named index as a column, and so would its CSV.
    frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    return to_dataset(replace(_sheet(frame, str(path)), folder=path.parent), request)


def from_frame(
    frame: pd.DataFrame, name: str, request: Request, labelling: Labelling | None = None
) -> Dataset:
    """`labelling` is for a table that knows its own target, as the built-in ones do."""
    sheet = _sheet(frame, name)
    if labelling is None or (request.target and request.target != labelling.names):
        return to_dataset(sheet, request)
    dataset = to_dataset(sheet, replace(request, target=labelling.names))
    return replace(dataset, labelling=labelling)


def from_rows(rows: Any, name: str, request: Request) -> Dataset:
    """An array, a list of rows or one row, for a model that was trained on a table.

    A row is a sequence of cells in the order of the training columns, or a mapping by name.
    """
    if isinstance(rows, pd.Series) and not pd.api.types.is_integer_dtype(rows.index):
        rows = rows.to_dict()
    if isinstance(rows, dict):
        by_column = any(np.ndim(cells) for cells in rows.values())
        return from_frame(pd.DataFrame(rows if by_column else [rows]), name, request)
    if isinstance(rows, Sequence) and rows and all(isinstance(row, dict) for row in rows):
        return from_frame(pd.DataFrame(rows), name, request)

    cells = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
    if cells.ndim == 0 or (cells.ndim == 1 and any(np.ndim(cell) for cell in cells)):
        raise InputError(f"Give {name} as rows of one length, with a cell for each column.")
    if cells.ndim == 1:
        assert request.like is not None
        cells = cells[:, None] if len(set(request.like.names)) == 1 else cells[None, :]
    flat = cells.reshape(len(cells), cells[0].size if len(cells) else 0)
    return to_dataset(_sheet(pd.DataFrame(flat), name, header=False), request)


def _sheet(frame: pd.DataFrame, name: str, header: bool = True) -> Sheet:
    names = [tidy(label) for label in frame.columns]
    columns = [
        cells if pd.api.types.infer_dtype(cells) == "string" else cells.infer_objects()
        for _, cells in frame.items()
    ]
    return Sheet(name, names, columns, np.arange(1, len(frame) + 1), "row", header)
