"""From a sheet to a `Dataset`: which columns are inputs, and as what."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.dataset import Array, Dataset, Layout
from zoo.data.features.inputs import Inputs, Table
from zoo.data.labels import rows_where
from zoo.data.matching import find_columns, is_named_id, name_key
from zoo.data.readers.arrays import from_arrays
from zoo.data.readers.images import IMAGE_ENDING, load_images
from zoo.data.readers.request import Request
from zoo.data.readers.tables.alignment import align, without_margins
from zoo.data.readers.tables.cells import Cells
from zoo.data.readers.tables.inference import Kind, has_fractions, infer_kind, why_left_out
from zoo.data.readers.tables.numbers import is_number, matches
from zoo.data.readers.tables.remarks import refuse_notes, refuse_totals
from zoo.data.readers.tables.sheet import Sheet
from zoo.data.readers.tables.targets import read_targets
from zoo.errors import InputError


def to_dataset(sheet: Sheet, request: Request) -> Dataset:
    if not len(sheet.lines) or not sheet.columns:
        raise InputError(f"{sheet.source} is empty. Give a table with a row for each example.")
    refuse_totals(sheet)
    refuse_notes(sheet)
    model = request.like
    if model is None:
        sheet = _filtered(without_margins(sheet), request)
        dataset = _for_training(sheet, request)
    elif isinstance(model.features, Table) or model.layout.columns:
        sheet = _filtered(align(sheet, model, request), request)
        dataset = _for_model(sheet, model, request)
    else:
        dataset = _for_array_model(without_margins(sheet), model, request)
    if not (request.target and request.labelled):
        return dataset
    targets = _find(request.target, sheet, request)
    y, labelling = read_targets(targets)
    return replace(dataset, y=y, labelling=labelling, layout=_with_percent(dataset.layout, targets))


def _filtered(sheet: Sheet, request: Request) -> Sheet:
    for name, value in request.where:
        if request.like is not None and name_key(name) not in map(name_key, sheet.names):
            continue  # new data without the column is taken to be filtered already
        (cells,) = _find([name], sheet, request)
        distinct = np.array(cells.text.values.to_pylist(), dtype=object)
        sheet = sheet.take(rows_where(distinct, cells.name, value)[cells.text.codes])
    return sheet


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
    layout = Layout(tuple(sheet.names), tuple(targets), sheet.header, where=request.where)
    dataset = Dataset(np.empty(0), None, sheet.source, layout=layout, left_out=left_out)
    if groups:
        codes = groups[0].categories().codes
        dataset = replace(dataset, groups=np.where(codes < 0, -1 - np.arange(len(codes)), codes))

    paths = next((cells for cells in candidates if _names_images(cells)), None)
    if paths is not None:
        left_out |= {c.name: "the images are the input" for c in candidates if c is not paths}
        return _with_images(replace(dataset, layout=replace(layout, input=paths.name)), paths)
    request.refuse("a table with no column of image files", "image_size")

    while candidates:  # so that what was worked out about each column is freed in turn
        cells = candidates.pop(0)
        kind = "category" if cells.name in declared else infer_kind(cells)
        by_choice = cells.name in declared | chosen
        if not by_choice and (reason := why_left_out(cells, kind)):
            left_out[cells.name or f"column {cells.index + 1}"] = reason
        elif kind == "number" and not by_choice and _is_code(cells):
            x[cells.name] = cells.categories()  # a store_id is no quantity
        else:
            x[cells.name] = _read(cells, kind)
            if kind == "number" and cells.typed is None and cells.decimal_mark == "comma":
                layout = replace(layout, decimal_comma=True)
            layout = _with_percent(layout, [cells] if kind == "number" else [])
    frame = pd.DataFrame(x, index=range(len(sheet.lines)), copy=False)
    return replace(dataset, x=frame, layout=layout)


def _for_model(sheet: Sheet, model: Inputs, request: Request) -> Dataset:
    dataset = Dataset(np.empty(0), None, sheet.source, layout=model.layout)
    if not isinstance(model.features, Table):
        return _with_images(dataset, *_find([model.layout.input or ""], sheet, request))
    x: dict[str, Any] = {}
    columns = model.features.columns
    found = _find([column.name for column in columns], sheet, request)
    for column, cells in zip(columns, found, strict=True):
        if column.kind == "category":
            numeric = all(is_number(value) for value in column.values if value)
            x[column.name] = cells.categories(numeric)
        else:
            x[column.name] = _read(cells, column.kind)
    return replace(dataset, x=pd.DataFrame(x, copy=False))


def _for_array_model(sheet: Sheet, model: Inputs, request: Request) -> Dataset:
    """The model knows no column names: it takes a column of image files, or all in their order."""
    targets = set(map(name_key, request.target or ["y"] * (len(sheet.names) > model.width)))
    columns = [
        Cells(sheet, index, request)
        for index, name in enumerate(sheet.names)
        if name and name_key(name) not in targets
    ]
    if model.features.kind == "pixels":
        for cells in columns:
            if _names_images(cells):
                return _with_images(Dataset(np.empty(0), name=sheet.source), cells)
    x = np.array([cells.numbers(truths=True) for cells in columns]).T
    return from_arrays(x, None, sheet.source, request)


def _with_percent(layout: Layout, columns: list[Cells]) -> Layout:
    names = [c.name for c in columns if c.typed is None and c.numerals.percent.any()]
    return replace(layout, percent=(*layout.percent, *names))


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
    is_image = matches(values[:100], f"(?i){IMAGE_ENDING}$")
    return bool(2 * (is_image & ~matches(values[:100], "^https?://")).sum() > len(is_image))


def _with_images(dataset: Dataset, cells: Cells) -> Dataset:
    names = np.array(cells.text.values.to_pylist(), dtype=object)[cells.text.codes]
    paths = [_path(cells, name) for name in names]
    for row, path in enumerate(paths):
        if not path.is_file():
            raise InputError(
                f"{cells.sheet.where(row)}: there is no image file {names[row]!r}. "
                f"Paths start from the table's own folder, {cells.sheet.folder.resolve()}."
                + f" To learn from the other columns, --drop {cells.name!r}."
                * (cells.request.like is None)
            )
    return replace(dataset, x=load_images(paths, cells.request), row_names=names)


def _path(cells: Cells, name: str) -> Path:
    return cells.sheet.folder / name.replace("\\", "/")
