"""Turns a sheet into a `Dataset`: selects the rows, and reads the input columns."""

import math
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.dataset import Array, Dataset, as_floats
from zoo.data.labels import apply_where
from zoo.data.matching import find_columns, is_id_name, name_key
from zoo.data.readers.images import IMAGE_ENDING, is_image, with_images
from zoo.data.readers.request import Request
from zoo.data.readers.shapes import as_inputs, conform
from zoo.data.readers.tables.alignment import align, drop_empty_columns
from zoo.data.readers.tables.cells import Cells
from zoo.data.readers.tables.inference import has_fractions, infer_kind, reason_to_drop
from zoo.data.readers.tables.numbers import matches
from zoo.data.readers.tables.sheet import Sheet
from zoo.data.readers.tables.targets import has_target, read_targets
from zoo.data.readers.tables.totals import refuse_notes, refuse_totals
from zoo.data.schema import Kind, Schema
from zoo.errors import Advice, InputError, counted


def to_dataset(sheet: Sheet, request: Request) -> Dataset:
    if not len(sheet.lines) or not sheet.columns:
        raise InputError(f"{sheet.source} is empty. Pass a table with one row per example.")
    schema = request.schema
    if request.labelled or schema is None:  # in prediction, such a row affects no other row
        refuse_totals(sheet, request.target)
    refuse_notes(sheet)
    has_names = schema is not None and (schema.is_table or bool(schema.columns))
    sheet = align(sheet, schema, request) if schema and has_names else drop_empty_columns(sheet)
    sheet, advice = _select_rows(sheet, request)

    if schema is None:
        dataset = _read_training_inputs(sheet, request)
    elif has_names:
        dataset = _read_by_name(sheet, schema, request)
    else:
        dataset = _read_by_position(sheet, schema, request)
    dataset = replace(
        dataset,
        blank_rows=sheet.blank_rows,
        advice=(*advice, *dataset.advice),
        included={cells.name: _texts(cells) for cells in _find(request.include, sheet, request)},
    )
    if not (request.labelled and request.target):
        return dataset
    y, labelling, fields = read_targets(_find(request.target, sheet, request))
    schema = replace(dataset.schema, targets=fields)
    return replace(dataset, y=y, labelling=labelling, schema=schema)


def _select_rows(sheet: Sheet, request: Request) -> tuple[Sheet, list[Advice]]:
    """Applies --where, and drops the rows that have no target."""
    advice: list[Advice] = []
    for name, value in request.where:
        if request.schema and name_key(name) not in map(name_key, sheet.names):
            continue  # new data without the column is assumed to be filtered already
        (cells,) = _find([name], sheet, request)
        # The value may be typed as the file writes it: 2,5 for 2.5.
        spelling = dict(zip(cells.text.values.to_pylist(), cells.spellings, strict=True))
        values = np.array(cells.spellings, dtype=object)[cells.text.codes]
        filters = request.schema is None or request.labelled
        rows, warnings = apply_where(values, cells.name, spelling.get(value, value), filters)
        advice += warnings
        sheet = sheet.take(rows) if filters else sheet
    if not (request.labelled and request.target):
        return sheet, advice
    rows, target = has_target(_find(request.target, sheet, request)), ", ".join(request.target)
    if rows.all():
        return sheet, advice
    if not rows.any():
        raise InputError(f"No row of {sheet.source} has a {target}. Use it only for prediction.")
    message = (
        f"Left out {counted(int((~rows).sum()), 'row')} with no {target}, of {len(rows):,}. "
        f"The first is {sheet.locate(int(rows.argmin()))}."
    )
    return sheet.take(rows), [*advice, Advice("unlabelled", message)]


def _read_training_inputs(sheet: Sheet, request: Request) -> Dataset:
    unique = replace(
        sheet, names=list(dict.fromkeys(sheet.names))
    )  # --drop accepts a repeated name
    dropped = {cells.name for cells in _find(request.drop, unique, request)}
    targets, chosen, categorical = (
        {cells.name for cells in _find(names, sheet, request)}
        for names in (request.target, request.columns, request.categories)
    )
    groups = times = None
    if request.group:
        (cells,) = _find([request.group], sheet, request)
        dropped.add(cells.name)
        codes = cells.categories(cells.present).codes
        groups = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    if request.time:
        times = _times(*_find([request.time], sheet, request))

    left_out, candidates = {}, []
    for index, name in enumerate(sheet.names):
        if name in targets:
            continue
        if name in dropped or (chosen and name not in chosen):
            left_out[name or f"column {index + 1}"] = "as asked"
        else:
            candidates.append(Cells(sheet, index, request))
    find_columns([cells.name for cells in candidates if cells.name], sheet.names)  # no duplicates

    paths = next(filter(_holds_image_paths, candidates), None)
    if paths is not None:
        left_out |= {c.name: "the images are the input" for c in candidates if c is not paths}
        dataset = _read_images(paths, Schema(input=paths.name))
    else:
        request.refuse("a table with no column of image files", "image_size")
        x, fields, advice = {}, [], list[Advice]()
        while candidates:  # popped, so that each column's cached parsing is freed in turn
            cells = candidates.pop(0)
            kind = "category" if cells.name in categorical else infer_kind(cells)
            if cells.name not in categorical | chosen:
                if reason := reason_to_drop(cells, kind):
                    left_out[cells.name or f"column {cells.index + 1}"] = reason
                    continue
                if kind == "number" and is_id_name(cells.name) and not has_fractions(cells):
                    kind = "category"  # such as a repeated store_id
            x[cells.name] = _parse(cells, kind)
            fields.append(cells.as_field(kind))
            advice += cells.warnings(fields[-1])
        frame = pd.DataFrame(x, index=range(len(sheet.lines)), copy=False)
        schema = Schema(fields=tuple(fields))
        dataset = Dataset(frame, name=sheet.source, schema=schema, advice=tuple(advice))
    return replace(
        dataset,
        groups=groups,
        times=times,
        left_out=left_out,
        unused_codes=_unused_codes(sheet, left_out, request),
        schema=replace(
            dataset.schema,
            columns=tuple(sheet.names),
            header=sheet.header,
            delimiter=sheet.delimiter,
            missing=request.missing,
            where=request.where,
        ),
    )


def _unused_codes(sheet: Sheet, left_out: Collection[str], request: Request) -> dict[str, Array]:
    """A column that is not an input may still show which rows belong to the same subject."""
    codes = {}
    for index, name in enumerate(sheet.names):
        if name in left_out and (cells := Cells(sheet, index, request)).text.counts.max() > 1:
            codes[name] = np.where(cells.present[cells.text.codes], cells.text.codes, -1)
    return codes


def _times(cells: Cells) -> Array:
    are_dates = infer_kind(cells) == "date"
    times = as_floats(pd.Series(cells.times.to_utc() if are_dates else cells.numbers()))
    if np.isnan(times).any():
        raise InputError(
            f"{cells.sheet.locate(int(np.isnan(times).argmax()))}: --time needs a {cells.name!r} "
            "in every row. Fill it in."
        )
    return times


def _read_by_name(sheet: Sheet, schema: Schema, request: Request) -> Dataset:
    if not schema.is_table:
        return _read_images(_find([schema.input or ""], sheet, request)[0], schema)
    x, advice = {}, list[Advice]()
    for cells in _find([field.name for field in schema.fields], sheet, request):
        x[cells.name] = _parse(cells, schema.by_name[cells.name].kind)
        advice += cells.warnings(schema.by_name[cells.name])
    frame = pd.DataFrame(x, copy=False)
    return Dataset(frame, name=sheet.source, schema=schema, advice=tuple(advice))


def _read_by_position(sheet: Sheet, schema: Schema, request: Request) -> Dataset:
    """A model trained on an array takes a column of image paths, or else all columns in order."""
    width = math.prod(schema.shape or ())
    skipped = set(map(name_key, request.target or (["y"] if len(sheet.names) > width else [])))
    if len(sheet.names) - len(request.include) >= width:  # the included columns are not inputs
        skipped |= set(map(name_key, request.include))
    columns = [
        Cells(sheet, index, request)
        for index, name in enumerate(sheet.names)
        if name and name_key(name) not in skipped
    ]
    if schema.pixels and (paths := next(filter(_holds_image_paths, columns), None)):
        return _read_images(paths, Schema())
    x = np.array([cells.numbers(booleans=True) for cells in columns]).T
    return conform(as_inputs(x, sheet.source), schema, sheet.source)


def _parse(cells: Cells, kind: Kind) -> "Array | pd.Categorical[Any]":
    if kind == "category":
        return cells.categories()
    return cells.local_times() if kind == "date" else cells.numbers(booleans=kind == "boolean")


def _find(names: Iterable[str], sheet: Sheet, request: Request) -> list[Cells]:
    position = {name: index for index, name in enumerate(sheet.names)}
    return [Cells(sheet, position[name], request) for name in sheet.find(names)]


def _holds_image_paths(cells: Cells) -> bool:
    if cells.typed is not None:
        return False
    sample = cells.text.values[:100]
    have_ending = matches(sample, f"(?i){IMAGE_ENDING}$") & ~matches(sample, "^https?://")
    if have_ending.mean() > 0.5:
        return True
    first = _path(cells, sample[0].as_py())  # image files may have no extension
    return os.path.isfile(first) and is_image(first)  # noqa: PTH113, as Path raises on long text


def _read_images(cells: Cells, schema: Schema) -> Dataset:
    sheet, names = cells.sheet, _texts(cells)
    paths = [_path(cells, name) for name in names]
    for row, path in enumerate(paths):
        if not path.is_file():
            hint = f" To train on the other columns, use --drop {cells.name!r}."
            raise InputError(
                f"{sheet.locate(row)}: there is no image file {names[row]!r}. Paths are relative "
                f"to {sheet.folder.resolve()}.{'' if cells.request.schema else hint}"
            )
    dataset = Dataset(np.empty(0), None, sheet.source, names, schema=schema)
    return with_images(dataset, paths, cells.request)


def _texts(cells: Cells) -> Array:
    return np.take(np.array(cells.text.values.to_pylist(), dtype=object), cells.text.codes)


def _path(cells: Cells, name: str) -> Path:
    return cells.sheet.folder / name.replace("\\", "/")
