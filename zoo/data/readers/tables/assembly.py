"""From a sheet to a `Dataset`: which columns are inputs, and as what."""

import math
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.dataset import Array, Dataset, as_floats
from zoo.data.labels import outside_where, rows_where
from zoo.data.matching import find_columns, is_named_id, name_key
from zoo.data.readers.arrays import from_arrays
from zoo.data.readers.images import IMAGE_ENDING, is_image, with_images
from zoo.data.readers.request import Request
from zoo.data.readers.tables.alignment import align, without_margins
from zoo.data.readers.tables.cells import Cells
from zoo.data.readers.tables.inference import has_fractions, infer_kind, why_left_out
from zoo.data.readers.tables.numbers import matches
from zoo.data.readers.tables.remarks import refuse_notes, refuse_subtotals, refuse_totals
from zoo.data.readers.tables.sheet import Sheet
from zoo.data.readers.tables.targets import read_targets, rows_with_targets
from zoo.data.schema import Kind, Schema
from zoo.errors import Advice, InputError, counted


def to_dataset(sheet: Sheet, request: Request) -> Dataset:
    if not len(sheet.lines) or not sheet.columns:
        raise InputError(f"{sheet.source} is empty. Give a table with a row for each example.")
    if request.labelled or request.schema is None:  # to predict such a row harms no other
        refuse_totals(sheet)
        refuse_subtotals(sheet)
    refuse_notes(sheet)
    schema, advice = request.schema, list[Advice]()
    by_name = schema is not None and (schema.is_table or bool(schema.columns))
    sheet = align(sheet, schema, request) if schema and by_name else without_margins(sheet)
    for name, value in request.where:
        if schema is not None and name_key(name) not in map(name_key, sheet.names):
            continue  # new data without the column is taken to be filtered already
        (cells,) = _find([name], sheet, request)
        choosing = schema is None or request.labelled
        spellings = np.array(cells.spellings, dtype=object)
        rows = rows_where(spellings, cells.name, _as_spelt(value, cells), choosing)[
            cells.text.codes
        ]
        if choosing:
            sheet = sheet.take(rows)
        else:
            advice += outside_where(rows, cells.name, value)
    targets = _find(request.target if request.labelled else (), sheet, request)
    if targets and not (rows := rows_with_targets(targets)).all():
        advice.append(_unlabelled(sheet, rows, request))
        sheet = sheet.take(rows)
        targets = _find(request.target, sheet, request)

    if schema is None:
        dataset = _for_training(sheet, request)
    else:
        dataset = (_by_schema if by_name else _by_position)(sheet, schema, request)
    included = {cells.name: _texts(cells) for cells in _find(request.include, sheet, request)}
    advice += dataset.advice
    dataset = replace(dataset, blank_rows=sheet.blank_rows, advice=tuple(advice), included=included)
    if not targets:
        return dataset
    y, labelling, fields = read_targets(targets)
    return replace(
        dataset, y=y, labelling=labelling, schema=replace(dataset.schema, targets=fields)
    )


def _as_spelt(value: str, cells: Cells) -> str:
    """A value may be typed as its file writes it: 2,5 for 2.5."""
    return dict(zip(cells.text.values.to_pylist(), cells.spellings, strict=True)).get(value, value)


def _unlabelled(sheet: Sheet, rows: Array, request: Request) -> Advice:
    target = ", ".join(request.target)
    if not rows.any():
        raise InputError(f"No row of {sheet.source} has a {target}. It can only be predicted.")
    return Advice(
        "unlabelled",
        f"Left out {counted(int((~rows).sum()), 'row')} with no {target}, of {len(rows):,}. "
        f"The first is {sheet.where(int(rows.argmin()))}.",
    )


def _for_training(sheet: Sheet, request: Request) -> Dataset:
    targets = [cells.name for cells in _find(request.target, sheet, request)]
    chosen = {cells.name for cells in _find(request.columns, sheet, request)}
    declared = {cells.name for cells in _find(request.categories, sheet, request)}
    groups = _find([request.group] if request.group else [], sheet, request)
    once_each = replace(sheet, names=list(dict.fromkeys(sheet.names)))
    dropped = {cells.name for cells in (*_find(request.drop, once_each, request), *groups)}

    x: dict[str, Any] = {}
    left_out: dict[str, str] = {}
    candidates = []
    for index, name in enumerate(sheet.names):
        if name in dropped or (chosen and name not in chosen):
            if name not in targets:
                left_out[name or f"column {index + 1}"] = "as asked"
        elif name not in targets:
            candidates.append(Cells(sheet, index, request))
    find_columns([cells.name for cells in candidates if cells.name], sheet.names)  # none is twice
    schema = Schema(
        columns=tuple(sheet.names),
        header=sheet.header,
        delimiter=sheet.delimiter,
        missing=request.missing,
        where=request.where,
    )
    dataset = Dataset(np.empty(0), None, sheet.source, schema=schema, left_out=left_out)
    if groups:
        codes = groups[0].categories(groups[0].present).codes
        dataset = replace(dataset, groups=np.where(codes < 0, -1 - np.arange(len(codes)), codes))
    if request.time:
        dataset = replace(dataset, times=_times(*_find([request.time], sheet, request)))

    paths = next((cells for cells in candidates if _names_images(cells)), None)
    if paths is not None:
        left_out |= {c.name: "the images are the input" for c in candidates if c is not paths}
        dataset = replace(dataset, unused_codes=_unused_codes(sheet, left_out, request))
        return _with_images(replace(dataset, schema=replace(schema, input=paths.name)), paths)
    request.refuse("a table with no column of image files", "image_size")

    fields = []
    while candidates:  # so that what was worked out about each column is freed in turn
        cells = candidates.pop(0)
        kind = "category" if cells.name in declared else infer_kind(cells)
        by_choice = cells.name in declared | chosen
        if not by_choice and (reason := why_left_out(cells, kind)):
            left_out[cells.name or f"column {cells.index + 1}"] = reason
            continue
        if kind == "number" and not by_choice and _is_code(cells):
            kind = "category"  # a store_id is no quantity
        x[cells.name] = _read(cells, kind)
        fields.append(cells.as_field(kind))
    frame = pd.DataFrame(x, index=range(len(sheet.lines)), copy=False)
    dataset = replace(dataset, unused_codes=_unused_codes(sheet, left_out, request))
    return replace(dataset, x=frame, schema=replace(schema, fields=tuple(fields)))


def _unused_codes(sheet: Sheet, left_out: Collection[str], request: Request) -> dict[str, Array]:
    """A column that is no input may still show which rows belong to one subject."""
    codes = {}
    for index, name in enumerate(sheet.names):
        if name in left_out and (cells := Cells(sheet, index, request)).text.counts.max() > 1:
            codes[name] = np.where(cells.present[cells.text.codes], cells.text.codes, -1)
    return codes


def _times(cells: Cells) -> Array:
    are_dates = infer_kind(cells) == "date"
    times = as_floats(pd.Series(cells.times.instants() if are_dates else cells.numbers()))
    if np.isnan(times).any():
        raise InputError(
            f"{cells.sheet.where(int(np.isnan(times).argmax()))}: --time needs a {cells.name!r} "
            "in every row. Fill it in."
        )
    return times


def _by_schema(sheet: Sheet, schema: Schema, request: Request) -> Dataset:
    dataset = Dataset(np.empty(0), None, sheet.source, schema=schema)
    if not schema.is_table:
        return _with_images(dataset, *_find([schema.input or ""], sheet, request))
    found = _find([field.name for field in schema.fields], sheet, request)
    x = {f.name: _read(cells, f.kind) for f, cells in zip(schema.fields, found, strict=True)}
    advice = tuple(item for cells in found for item in cells.assumptions())
    return replace(dataset, x=pd.DataFrame(x, copy=False), advice=advice)


def _by_position(sheet: Sheet, schema: Schema, request: Request) -> Dataset:
    """A model of an array knows no names: it takes a column of image files, or all in order."""
    has_y = len(sheet.names) > math.prod(schema.shape or ())
    targets = set(map(name_key, request.target or ["y"] * has_y))
    if len(sheet.names) - len(request.include) >= math.prod(schema.shape or ()):
        targets |= set(map(name_key, request.include))  # they are beside the inputs
    columns = [
        Cells(sheet, index, request)
        for index, name in enumerate(sheet.names)
        if name and name_key(name) not in targets
    ]
    if schema.pixels:
        for cells in columns:
            if _names_images(cells):
                return _with_images(Dataset(np.empty(0), name=sheet.source), cells)
    x = np.array([cells.numbers(truths=True) for cells in columns]).T
    return from_arrays(x, None, sheet.source, replace(request, missing=()))


def _is_code(cells: Cells) -> bool:
    return is_named_id(cells.name) and not has_fractions(cells)


def _read(cells: Cells, kind: Kind) -> "Array | pd.Categorical[Any]":
    if kind == "category":
        return cells.categories()
    return cells.dates() if kind == "date" else cells.numbers(truths=kind == "boolean")


def _find(names: list[str] | tuple[str, ...], sheet: Sheet, request: Request) -> list[Cells]:
    try:
        found = find_columns(names, sheet.names)
    except InputError as error:
        hint = "If its first row is data, give --no-header." * (sheet.line_word == "line")
        hint = hint if sheet.header else "It has no header, so its columns go by number."
        raise InputError(f"{sheet.source}: {error} {hint}".strip()) from None
    places = {name: index for index, name in enumerate(sheet.names)}
    return [Cells(sheet, places[name], request) for name in found]


def _names_images(cells: Cells) -> bool:
    if cells.typed is not None:
        return False
    values = cells.text.values
    named = matches(values[:100], f"(?i){IMAGE_ENDING}$") & ~matches(values[:100], "^https?://")
    if 2 * named.sum() > len(named):
        return True
    first = _path(cells, values[0].as_py())  # its name may have no ending
    return os.path.isfile(first) and is_image(first)  # noqa: PTH113, as Path raises on long text


def _with_images(dataset: Dataset, cells: Cells) -> Dataset:
    names = _texts(cells)
    paths = [_path(cells, name) for name in names]
    for row, path in enumerate(paths):
        if not path.is_file():
            raise InputError(
                f"{cells.sheet.where(row)}: there is no image file {names[row]!r}. "
                f"Paths start from the table's own folder, {cells.sheet.folder.resolve()}."
                + f" To learn from the other columns, use --drop {cells.name!r}."
                * (cells.request.schema is None)
            )
    return with_images(replace(dataset, row_names=names), paths, cells.request)


def _texts(cells: Cells) -> Array:
    return np.take(np.array(cells.text.values.to_pylist(), dtype=object), cells.text.codes)


def _path(cells: Cells, name: str) -> Path:
    return cells.sheet.folder / name.replace("\\", "/")
