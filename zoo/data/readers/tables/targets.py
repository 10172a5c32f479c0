"""A table's target columns as `y`."""

from statistics import mode

import numpy as np
from jaxtyping import Bool

from zoo.data.dataset import Array, Labelling
from zoo.data.features.target import FEW_VALUES
from zoo.data.matching import find_columns
from zoo.data.readers.tables.cells import Cells
from zoo.data.readers.tables.inference import infer_kind
from zoo.data.readers.tables.numbers import matches
from zoo.errors import InputError


def read_targets(columns: list[Cells]) -> tuple[Array, Labelling]:
    names = tuple(cells.name for cells in columns)
    if len(columns) > 1:
        y = np.column_stack([_numbers(cells, truths=True) for cells in columns])
        return y, Labelling(names, from_table=True)

    (cells,) = columns
    request = cells.request
    declared = cells.name in find_columns(request.categories, cells.sheet.names)
    kind = infer_kind(cells)
    if kind == "date":
        raise InputError(
            f"The target {cells.name!r} holds dates. Give a number instead, such as days elapsed."
        )
    if kind == "boolean" and cells.typed is not None:
        return _numbers(cells).astype(bool), Labelling(names, from_table=True)
    if kind == "number" and not (request.text_labels or declared or _are_codes(cells)):
        return _numbers(cells), Labelling(names, from_table=True)

    y = _labels(cells)
    if kind == "boolean":  # yes, Y and TRUE are one class, under the commonest spelling
        truths = cells.numbers(truths=True)
        for rows in (truths == 0, truths == 1):
            if rows.any():
                y[rows] = mode(y[rows])
    plain_integers = matches(cells.text.values, r"^(0|-?[1-9]\d{0,14})$").all()
    if plain_integers and not request.text_labels:  # declared as classes, and they stay integers
        y = y.astype(np.int64)
        return y, Labelling(names, order=tuple(np.unique(y).tolist()), from_table=True)
    return y, Labelling(names, from_table=True)


def _numbers(cells: Cells, truths: bool = False) -> Array:
    y = cells.numbers(truths)
    _refuse_missing(cells, np.isnan(y))
    above = y[:-1]
    if (above > 0).sum() >= 8 and y[-1] / 2 > above.max() and np.isclose(y[-1], above.sum()):
        raise InputError(
            f"{cells.sheet.where(-1)} is a row of totals: its {cells.name!r} is the sum of all "
            "the others. Delete it."
        )
    return y if (y % 1).any() or np.abs(y).max() >= 2**53 else y.astype(np.int64)


def _labels(cells: Cells) -> Array:
    # "None" and "-" are ordinary labels, and so is "NA" among codes such as EU and AS.
    text = cells.text
    is_codes = matches(text.values, "^[A-Z]{2,3}$").all()
    labels = text.among(("none", "-", "na") if is_codes else ("none", "-"))
    present = cells.present | (labels & ~text.among(cells.request.missing))
    merged = cells.merged(text.values.to_pylist(), present)
    _refuse_missing(cells, merged.codes < 0)
    return np.array(merged, dtype=object)


def _are_codes(cells: Cells) -> bool:
    """A few values with leading zeros are labels, and predictions should spell them so."""
    if cells.typed is not None or len(cells.text.values) > FEW_VALUES:
        return False
    return bool(matches(cells.text.values, r"^0\d+$").any() and cells.numerals.either.all())


def _refuse_missing(cells: Cells, missing: Bool[np.ndarray, " m"]) -> None:
    if missing.any():
        others = f", nor in {missing.sum() - 1:,} more rows" if missing.sum() > 1 else ""
        raise InputError(
            f"{cells.sheet.where(int(missing.argmax()))}: the target {cells.name!r} has no value "
            f"there{others}. Fill it in, or remove such rows: they can only be predicted."
        )
