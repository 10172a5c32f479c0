"""Turns a table into a `Dataset`: selects its rows, and reads its inputs and targets."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.dataset import Array, Dataset, as_floats
from zoo.data.labels import apply_where
from zoo.data.matching import IMAGE_EXTENSION, name_key, normalize
from zoo.data.readers.images import read_images
from zoo.data.readers.pixels import is_image
from zoo.data.readers.request import Request
from zoo.data.readers.shapes import as_inputs, conform
from zoo.data.readers.tables import inference
from zoo.data.readers.tables.cells import Cells, find_cells
from zoo.data.readers.tables.numbers import matches
from zoo.data.readers.tables.sheet import Sheet, match_columns
from zoo.data.readers.tables.totals import reject_notes, reject_totals
from zoo.data.schema import ColumnKind, Schema
from zoo.errors import Advice, InputError, counted, unknown


def from_frame(frame: pd.DataFrame, name: str, request: Request, header: bool = True) -> Dataset:
    names = [normalize(label) for label in frame.columns]
    columns = [_infer_dtype(column) for _, column in frame.items()]
    return from_sheet(Sheet(name, request, names, columns, np.arange(1, len(frame) + 1), header))


def _infer_dtype(column: pd.Series) -> pd.Series:
    """Leaves strings alone: pandas would convert them to Arrow, which rejects invalid Unicode."""
    holds_objects = column.dtype == object and pd.api.types.infer_dtype(column) != "string"
    return column.infer_objects() if holds_objects else column


def from_rows(rows: Any, name: str, request: Request, schema: Schema) -> Dataset:
    """Reads an array, a list of rows or one row, for a model that was trained on a table.

    A row is a sequence of cells in the order of the training columns, or a mapping by name.
    """
    if isinstance(rows, pd.Series) and not pd.api.types.is_integer_dtype(rows.index):
        rows = rows.to_dict()
    if isinstance(rows, Mapping):
        if len(lengths := {len(cells) for cells in rows.values() if np.ndim(cells)}) > 1:
            sizes = ", ".join(f"{key!r} has {np.size(cells):,}" for key, cells in rows.items())
            raise InputError(f"The columns of {name} differ in length: {sizes}.")
        return from_frame(pd.DataFrame(dict(rows) if lengths else [rows]), name, request)
    if isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows):
        return from_frame(_frame_of_records(rows, name, schema), name, request)

    cells = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
    if cells.ndim == 0 or (cells.ndim == 1 and any(np.ndim(cell) for cell in cells)):
        raise InputError(f"Pass {name} as rows of equal length, with one cell per column.")
    if cells.ndim == 1:
        cells = cells[:, None] if len(schema.fields) == 1 else cells[None, :]
    flat = cells.reshape(len(cells), math.prod(cells.shape[1:]))
    return from_frame(pd.DataFrame(flat), name, request, header=False)


def _frame_of_records(rows: Sequence[Mapping[Any, Any]], name: str, schema: Schema) -> pd.DataFrame:
    """A row may omit a key, unless it also has an unknown key, which suggests a typo."""
    spelling = {name_key(column): column for column in (*schema.columns, *schema.by_name)}
    keys = {key for row in rows for key in row}.difference(schema.by_name)
    renamed = {key: spelling.get(name_key(key), key) for key in keys}
    records = [{renamed.get(key, key): cell for key, cell in row.items()} for row in rows]
    inputs = {field.name for field in schema.fields}
    known = set(spelling.values()).union(*(row for row in records if inputs <= set(row)))
    for number, row in enumerate(records, 1):
        if unknown_keys := [key for key in row if key not in known]:
            absent = sorted(inputs - set(row))
            raise InputError(
                f"Row {number} of {name} lacks the model's column {absent[0]!r}. "
                f"{unknown('key', unknown_keys[0], absent)}"
            )
    return pd.DataFrame(records)


def from_sheet(sheet: Sheet) -> Dataset:
    request, schema = sheet.request, sheet.request.schema
    if not len(sheet.line_numbers) or not sheet.columns:
        raise InputError(f"{sheet.source} is empty. Pass a table with one row per example.")
    if request.labelled or schema is None:  # in prediction, a row of totals affects no other row
        reject_totals(sheet)
    reject_notes(sheet)
    if schema and (schema.is_table or schema.columns):
        sheet = match_columns(sheet, schema)
    else:
        sheet = sheet.drop_empty_columns()
    sheet, advice = _select_rows(sheet)

    dataset = _read_training_inputs(sheet) if schema is None else _read_new_inputs(sheet, schema)
    if request.target:
        y, labelling, fields = inference.read_targets(sheet)
        schema = replace(dataset.schema, targets=fields)
        dataset = replace(dataset, y=y, labelling=labelling, schema=schema)
    columns = [find_cells(sheet, name) for name in request.include]
    included = {cells.name: cells.strings() for cells in columns}
    advice += dataset.advice
    return replace(dataset, included=included, blank_rows=sheet.blank_rows, advice=tuple(advice))


def _select_rows(sheet: Sheet) -> tuple[Sheet, list[Advice]]:
    """Applies --where, and drops the rows that have no target."""
    request, advice = sheet.request, list[Advice]()
    for name, value in request.where:
        if request.schema and name not in sheet:
            continue  # new data without the column is assumed to be filtered already
        cells = find_cells(sheet, name)
        # The value may be typed as the file writes it, such as 2,5 for 2.5.
        category_of = dict(zip(cells.text.values.to_pylist(), cells.category_names, strict=True))
        values = np.array(cells.category_names, dtype=object)[cells.text.codes]
        value = category_of.get(value, value)
        rows, warnings = apply_where(values, cells.name, value, request.labelled)
        advice += warnings
        sheet = sheet.take(rows) if request.labelled else sheet
    rows = np.all([inference.labelled_rows(find_cells(sheet, n)) for n in request.target], axis=0)
    if rows.all():
        return sheet, advice
    target = ", ".join(request.target)
    if not rows.any():
        raise InputError(f"No row of {sheet.source} has a {target}. Use it only for prediction.")
    message = (
        f"Left out {counted(int((~rows).sum()), 'row')} with no {target}, of {len(rows):,}. "
        f"The first is {sheet.locate(int(rows.argmin()))}."
    )
    return sheet.take(rows), [*advice, Advice("unlabelled", message)]


def _read_training_inputs(sheet: Sheet) -> Dataset:
    request, indices = sheet.request, set(range(len(sheet.names)))
    dropped = {index for name in request.drop for index in sheet.find_all(name)}
    if request.group:
        dropped.add(sheet.find(request.group))
    targets, chosen, categories = (
        set(map(sheet.find, names))
        for names in (request.target, request.columns, request.categories)
    )
    groups = _groups(find_cells(sheet, request.group)) if request.group else None
    times = _times(find_cells(sheet, request.time)) if request.time else None
    wanted = (chosen or indices) - dropped - targets
    reasons = dict.fromkeys(sorted(indices - wanted - targets), "as asked")
    candidates = [Cells(sheet, index) for index in sorted(wanted)]
    for name in filter(None, (cells.name for cells in candidates)):
        sheet.find(name)  # rejects a repeated name

    def inputs() -> Iterator[tuple[Cells, ColumnKind]]:
        """Yields one column at a time, so that the memory used to parse it is freed."""
        while candidates:
            cells = candidates.pop(0)
            kind = "category" if cells.index in categories else inference.infer_kind(cells)
            if cells.index in categories or cells.index in chosen:
                yield cells, kind
            elif reason := inference.reason_to_drop(cells, kind):
                reasons[cells.index] = reason
            else:  # IDs that repeat, as in shop_id, are categories
                yield cells, "category" if kind == "number" and inference.holds_ids(cells) else kind

    if paths := next(filter(_holds_image_paths, candidates), None):
        reasons |= dict.fromkeys(sorted(wanted - {paths.index}), "the images are the input")
        dataset = _read_images(paths)
    else:
        request.reject_options("a table with no column of image files", "image_size")
        dataset = _read_columns(sheet, inputs())
    schema = replace(
        dataset.schema,
        columns=tuple(sheet.names),
        header=sheet.has_header,
        delimiter=sheet.delimiter,
        missing=request.missing,
        where=request.where,
    )
    left_out = {sheet.names[i] or f"column {i + 1}": reason for i, reason in reasons.items()}
    dataset = replace(dataset, left_out=left_out, unused_codes=_repeated_codes(sheet, reasons))
    return replace(dataset, groups=groups, times=times, schema=schema)


def _repeated_codes(sheet: Sheet, indices: Iterable[int]) -> dict[str, Array]:
    """A column that is not an input may still show which rows belong to the same subject."""
    return {
        cells.name: np.where(cells.present[cells.text.codes], cells.text.codes, -1)
        for cells in (Cells(sheet, index) for index in sorted(indices))
        if cells.name and cells.text.counts.max() > 1
    }


def _groups(cells: Cells) -> Array:
    """Each row with a missing value forms its own group."""
    codes = cells.categories(cells.present).codes
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _times(cells: Cells) -> Array:
    are_dates = inference.infer_kind(cells) == "date"
    times = as_floats(pd.Series(cells.written_times.to_utc() if are_dates else cells.numbers()))
    if np.isnan(times).any():
        location = cells.sheet.locate(int(np.isnan(times).argmax()))
        raise InputError(f"{location}: --time needs a {cells.name!r} in every row. Fill it in.")
    return times


def _read_new_inputs(sheet: Sheet, schema: Schema) -> Dataset:
    if schema.is_table:
        inputs = ((find_cells(sheet, field.name), field.kind) for field in schema.fields)
        return replace(_read_columns(sheet, inputs), schema=schema)
    if schema.columns:
        return _read_images(find_cells(sheet, schema.input or ""))

    # A model trained on an array takes a column of image paths, or else all columns in order.
    request, spare_columns = sheet.request, len(sheet.names) - math.prod(schema.shape or ())
    skipped = {"", *map(name_key, request.target or (["y"] if spare_columns > 0 else []))}
    if spare_columns >= len(request.include):  # the included columns are not inputs
        skipped.update(map(name_key, request.include))
    indices = [index for index, name in enumerate(sheet.names) if name_key(name) not in skipped]
    columns = [Cells(sheet, index) for index in indices]
    if schema.pixels and (paths := next(filter(_holds_image_paths, columns), None)):
        return _read_images(paths)
    x = np.array([cells.numbers(booleans=True) for cells in columns]).T
    return conform(as_inputs(x, sheet.source), schema, sheet.source)


def _read_columns(sheet: Sheet, inputs: Iterable[tuple[Cells, ColumnKind]]) -> Dataset:
    x, fields, advice = {}, [], list[Advice]()
    for cells, kind in inputs:
        x[cells.name] = cells.parse(kind)
        fields.append(cells.saved or cells.to_field(kind))
        advice += cells.warnings(fields[-1])
    frame = pd.DataFrame(x, index=range(len(sheet.line_numbers)), copy=False)
    return Dataset(frame, name=sheet.source, schema=Schema(tuple(fields)), advice=tuple(advice))


def _holds_image_paths(cells: Cells) -> bool:
    if cells.typed is not None:
        return False
    sample = cells.text.values[:100]
    is_path = matches(sample, f"(?i){IMAGE_EXTENSION}$") & ~matches(sample, "^https?://")
    first = _resolve(cells.sheet, sample[0].as_py())  # image files may have no extension
    # Unlike os.path.isfile, Path.is_file raises an error on long text.
    return is_path.mean() > 0.5 or (os.path.isfile(first) and is_image(first))  # noqa: PTH113


def _read_images(cells: Cells) -> Dataset:
    sheet, names = cells.sheet, cells.strings()
    paths = [_resolve(sheet, name) for name in names]
    for row, path in enumerate(paths):
        if not path.is_file():
            hint = f" To train on the other columns, use --drop {cells.name!r}."
            raise InputError(
                f"{sheet.locate(row)}: there is no image file {names[row]!r}. Paths are relative "
                f"to {_resolve(sheet, '').resolve()}.{'' if sheet.request.schema else hint}"
            )
    dataset = read_images(paths, names, sheet.source, sheet.request)
    return replace(dataset, schema=replace(dataset.schema, input=cells.name))


def _resolve(sheet: Sheet, path: str) -> Path:
    """Paths are relative to the table's folder, or to the working directory for data in memory."""
    return Path(sheet.source).parent / path.replace("\\", "/")
