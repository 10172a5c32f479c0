"""Reads a table's target columns as `y`."""

from dataclasses import replace
from statistics import mode

import numpy as np
from jaxtyping import Bool

from zoo.data.dataset import Array, Labelling
from zoo.data.limits import MAX_DISCRETE_VALUES
from zoo.data.matching import find_columns
from zoo.data.readers.tables.cells import Cells
from zoo.data.readers.tables.inference import infer_kind
from zoo.data.readers.tables.numbers import matches
from zoo.data.schema import Field
from zoo.errors import InputError


def has_target(columns: list[Cells]) -> Bool[np.ndarray, " m"]:
    def has_value(cells: Cells) -> Bool[np.ndarray, " m"]:
        if cells.typed is not None and not cells.request.missing:
            return np.asarray(cells.typed.notna())
        has_numbers = cells.numerals.valid.any() and cells.are_numbers
        is_text = len(columns) == 1 and not has_numbers
        is_text = is_text and not _are_durations(cells)
        labelled = _are_labels(cells) if is_text else cells.present
        if known := cells.request.text_classes:  # a class such as NA is a class in every file
            labelled = labelled | cells.text.isin(known)
        return np.asarray(labelled[cells.text.codes])

    return np.asarray(np.logical_and.reduce([has_value(cells) for cells in columns]))


def read_targets(columns: list[Cells]) -> tuple[Array, Labelling, tuple[Field, ...]]:
    """Every row must have a target: see `has_target`."""
    names = tuple(cells.name for cells in columns)
    labelling = Labelling(names, from_table=True)
    if len(columns) > 1:
        y = np.column_stack([_numbers(cells, booleans=True) for cells in columns])
        fields = tuple(cells.as_field("number") for cells in columns)
        units = "; ".join(f"{field.name} is {field.unit}" for field in fields if field.unit)
        return y, replace(labelling, unit=units or None), fields

    (cells,) = columns
    request = cells.request
    declared = cells.name in find_columns(request.categories, cells.sheet.names)
    if _are_durations(cells):
        field = cells.as_field("number")
        return _numbers(cells), replace(labelling, unit=field.unit), (field,)
    kind = infer_kind(cells)
    if kind == "date" and not request.text_classes:
        raise InputError(
            f"The target {cells.name!r} holds dates. Use a number, such as a day count."
        )
    if kind == "boolean" and cells.typed is not None:
        return _numbers(cells).astype(bool), labelling, (cells.as_field(kind),)
    as_text = (
        request.text_classes or declared or cells.duration_format or _have_leading_zeros(cells)
    )
    if kind == "number" and not as_text:
        return _numbers(cells), labelling, (cells.as_field(kind),)

    y = np.array(cells.categories(), dtype=object)
    if kind == "boolean":  # yes, Y and TRUE are one class, named after the most common spelling
        booleans = cells.numbers(booleans=True)
        for rows in (booleans == 0, booleans == 1):
            if rows.any():
                y[rows] = mode(y[rows])
    plain_integers = matches(cells.text.values, r"^(0|-?[1-9]\d{0,17})$").all()
    if plain_integers and not request.text_classes:  # declared as classes, and they stay integers
        y = y.astype(np.int64)
        labelling = replace(labelling, order=tuple(np.unique(y).tolist()))
    return y, labelling, (cells.as_field("category"),)


def _are_durations(cells: Cells) -> bool:
    """False if an option makes them classes."""
    request = cells.request
    declared = cells.name in find_columns(request.categories, cells.sheet.names)
    if not cells.duration_format or declared or request.classes or request.positive is not None:
        return False
    return request.schema is not None or infer_kind(cells) == "number"


def _numbers(cells: Cells, booleans: bool = False) -> Array:
    y = cells.numbers(booleans)
    return y if (y % 1).any() or np.abs(y).max() >= 2**53 else y.astype(np.int64)


def _are_labels(cells: Cells) -> Bool[np.ndarray, " distinct"]:
    """`None` and `-` are valid labels. So is `NA` among codes like EU, and `?` among symbols."""
    text = cells.text
    labels = text.isin(("none", "-"))
    for style in ("^[A-Z]{2,3}$", r"^[^\pL\pN]+$"):
        alike = matches(text.values, style)
        if 2 * alike[cells.present].sum() >= cells.present.sum() > 0:
            labels |= alike
    return np.asarray(cells.present | (labels & ~cells.declared_missing))


def _have_leading_zeros(cells: Cells) -> bool:
    """A few values with leading zeros are labels, and predictions should keep the zeros."""
    if cells.typed is not None or len(cells.text.values) > MAX_DISCRETE_VALUES:
        return False
    return bool(matches(cells.text.values, r"^0\d+$").any() and cells.numerals.valid.all())
