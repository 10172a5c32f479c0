"""Infers what each column holds: an input of some kind, nothing useful, or a kind of target."""

import re
from dataclasses import replace
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from zoo.data.dataset import Array, Labelling
from zoo.data.limits import MAX_DISCRETE_VALUES
from zoo.data.matching import FALSE_WORDS, TRUE_WORDS, is_id_name, value_key, words_of
from zoo.data.readers.tables import times
from zoo.data.readers.tables.cells import Cells, find_cells
from zoo.data.readers.tables.numbers import BoolMask, matches
from zoo.data.readers.tables.sheet import Sheet
from zoo.data.schema import ColumnKind, Field
from zoo.errors import InputError

# A counter's name contains one of the first set of words, or consists only of the second.
_COUNTER_WORDS = {"#", "idx", "index", "no", "nr", "num", "number", "row", "rownames", "serial"}
_ROW_WORDS = {"case", "entry", "obs", "observation", "line", "record", "rownum", "sample", "seq"}


def infer_kind(cells: Cells) -> ColumnKind:
    if isinstance(cells.column, pd.Series) and cells.column.dtype == "category":
        return "category"
    if "date" in words_of(cells.name) and cells.all_serial_dates:
        return "date"
    if cells.typed is not None:
        if cells.typed.dtype.kind in "bM":
            return "boolean" if cells.typed.dtype.kind == "b" else "date"
        numbers = cells.numbers()
        # Only numbers such as 20240131, which may be dates, need to be examined as text.
        if cells.typed.dtype.kind == "m" or ((numbers < 19000101) | (numbers > 20991231)).any():
            return "number"

    text, present = cells.text, cells.present
    # Without numbers or dates, two different markers of missing values may be two categories.
    has_several_markers = (~present).sum() > max(cells.declared_missing.sum(), 1)
    if not present.any():
        return "category" if has_several_markers else "number"
    if _holds_durations(cells):
        return "number"
    is_date = text.matches(times.DATE)
    if is_date[present].all():
        return "date"
    if cells.all_numbers:
        return "category" if _holds_version_numbers(cells) else "number"
    are_letter_codes = text.isin("y", "n").any() and text.isin("t", "f").any()
    if text.isin(*TRUE_WORDS, *FALSE_WORDS)[present].all() and not are_letter_codes:
        return "category" if has_several_markers else "boolean"
    # Parsing such a column will report the cells that are invalid.
    if _is_mostly(cells.numerals.valid, cells) or _has_units(cells):
        return "number"
    return "date" if _is_mostly(is_date, cells) else "category"


def _holds_durations(cells: Cells) -> bool:
    """Dotted cells such as 18.00.00 are times, unless most are valid dates, as 18.01.24 is."""
    is_duration = cells.text.matches(times.DURATION) & cells.present
    if not is_duration.any() or not _is_mostly(is_duration | cells.numerals.valid, cells):
        return False
    order, _ = times.infer_date_order(cells.text.values)
    dates = times.parse_dates(cells.text.values.filter(cells.present), order)
    return bool(np.isnat(dates).mean() > 0.25)  # about a quarter of all times are also valid dates


def _holds_version_numbers(cells: Cells) -> bool:
    """Whether distinct, repeated values would become one number, as 1.1 and 1.10 would."""
    counts = cells.text.counts[cells.present]
    if len(counts) > max(MAX_DISCRETE_VALUES, counts.sum() / 3):
        return False
    numbers = cells.numerals.parse("point")
    if pd.Index(numbers[numbers > 0]).is_unique:  # much faster than comparing the spellings
        return False
    keys = {value_key(text) for text in cells.text.values.filter(cells.present).to_pylist()}
    versions = {key for key in keys if re.fullmatch(r"\d+(\.\d+)?", key)}
    if len(set(map(float, versions))) == len(versions):
        return False
    # Prices may be typed as 2.5 and as 2.50. Few versions are 2.05 or 2.50, and 1.10 follows 1.9.
    minors = {version.partition(".")[2] for version in versions}
    if "50" in minors or any(minor.startswith("0") for minor in minors):
        return False
    return len(versions) <= MAX_DISCRETE_VALUES or minors == {""} or {"9", "10"} <= minors


def _is_mostly(is_valid: BoolMask, cells: Cells) -> bool:
    """Whether the invalid cells are typos to report, rather than evidence of categories."""
    valid, invalid = (cells.text.counts[cells.present & mask] for mask in (is_valid, ~is_valid))
    if not len(invalid) or not len(valid):
        return not len(invalid)
    if len(valid) + len(invalid) <= MAX_DISCRETE_VALUES and invalid.min() >= max(
        3, valid.sum() // 50
    ):
        return False  # a short scale such as 0, 1, 2, 3+
    if len(valid) > MAX_DISCRETE_VALUES and 2 * len(invalid) <= invalid.sum() <= valid.sum():
        return True  # annotations such as <5 repeat, unlike ticket numbers
    has_few_typos = len(invalid) <= 3 and len(valid) > len(invalid)
    return bool(has_few_typos or invalid.sum() <= max(valid.sum() // 4, valid.sum() > 1))


def _has_units(cells: Cells) -> bool:
    """Detects 12 kg or $2M. These are reported, since as categories they would lose their order."""
    values = cells.text.values.filter(cells.present)
    number = r"^[-+]?(?:[\p{Sc}~≈] ?)?\d[\d.,]* ?"
    if (
        len(values) <= MAX_DISCRETE_VALUES
        or not matches(values, rf"{number}(\D{{1,12}}[23]?)?$").all()
    ):
        return False
    return len(pc.unique(pc.replace_substring_regex(values, number, ""))) <= 3


def holds_ids(cells: Cells) -> bool:
    """Whether the column is named like `shop_id`, and has no fractions."""
    return is_id_name(cells.name) and not cells.text.matches(r"^-?\d*[.,]\d*[1-9]\d*$").any()


def reason_to_drop(cells: Cells, kind: ColumnKind) -> str | None:
    """Detects identifiers and free text, from which a network could only memorise rows."""
    if re.fullmatch(r"(Unnamed: \d+)?", cells.name):
        return "has no name"
    may_be_counter = kind == "number" and _is_named_like_counter(cells)
    if not (kind == "category" or may_be_counter or (kind == "number" and holds_ids(cells))):
        return None
    distinct, filled = int(cells.present.sum()), int(cells.text.counts[cells.present].sum())
    if 2 * distinct > filled > 1 and holds_ids(cells):
        return "identifier"
    are_unique = filled >= 8 and distinct >= 0.9 * filled
    if kind == "category" and (are_unique or (distinct > 100 and 2 * distinct > filled)):
        return f"identifier or free text: {distinct:,} values in {filled:,} cells"
    return "row number" if may_be_counter and are_unique and _holds_row_numbers(cells) else None


def _is_named_like_counter(cells: Cells) -> bool:
    words = set(words_of(cells.name))
    if words & _COUNTER_WORDS or (words and words <= _ROW_WORDS):
        return True
    return cells.name.lower().endswith("id") or (not cells.sheet.has_header and cells.index == 0)


def _holds_row_numbers(cells: Cells) -> bool:
    """Allows for deleted or shuffled rows, more so if the name is only a word such as "row"."""
    numbers, words = cells.numbers(), words_of(cells.name)
    numbers = numbers[~np.isnan(numbers)]
    if (numbers % 1).any():
        return False
    steps, gaps = np.diff(numbers), np.diff(np.unique(numbers))
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    if words and (_COUNTER_WORDS | _ROW_WORDS).issuperset(words):
        return bool(is_sorted or np.median(gaps) <= 2)
    return bool((gaps == 1).all() or (is_sorted and np.mean(gaps == 1) > 0.75))


def labelled_rows(cells: Cells) -> BoolMask:
    """The rows that have a value in this target column."""
    if cells.typed is not None and not cells.request.missing:
        return np.asarray(cells.typed.notna())
    text, present = cells.text, cells.present
    is_label = present | text.isin(*cells.request.text_classes)  # the model may have a class NA
    is_numeric = cells.numerals.valid.any() and cells.all_numbers
    if len(cells.request.target) == 1 and not is_numeric and not _is_duration_target(cells):
        # `None` and `-` are valid labels. So is `NA` among codes like EU, and `?` among symbols.
        is_label |= text.isin("none", "-") & ~cells.declared_missing
        for has_style in map(text.matches, ("^[A-Z]{2,3}$", r"^[^\pL\pN]+$")):
            if 2 * has_style[present].sum() >= present.sum() > 0:
                is_label |= has_style & ~cells.declared_missing
    return np.take(is_label, text.codes)


def read_targets(sheet: Sheet) -> tuple[Array, Labelling, tuple[Field, ...]]:
    """Reads `y`. Every row must have a target: see `labelled_rows`."""
    columns = [find_cells(sheet, name) for name in sheet.request.target]
    labelling = Labelling(tuple(cells.name for cells in columns), from_table=True)
    if len(columns) > 1:
        y = np.column_stack([_as_integers(cells.numbers(booleans=True)) for cells in columns])
        fields = tuple(cells.to_field("number") for cells in columns)
        units = "; ".join(f"{field.name} is {field.unit}" for field in fields if field.unit)
        return y, replace(labelling, unit=units or None), fields

    (cells,) = columns
    kind, has_text_classes = infer_kind(cells), bool(cells.request.text_classes)
    are_classes = cells.is_declared_category or has_text_classes or cells.duration_format
    is_number = kind == "number" and not are_classes and not _has_leading_zeros(cells)
    if is_number or _is_duration_target(cells):
        y, field = _as_integers(cells.numbers()), cells.to_field("number")
        return y, replace(labelling, unit=field.unit), (field,)
    if kind == "date" and not has_text_classes:
        raise InputError(f"The target {cells.name!r} holds dates. Convert it to a number of days.")
    if kind == "boolean" and cells.typed is not None:
        return cells.numbers().astype(bool), labelling, (cells.to_field(kind),)

    y = np.array(cells.parse("category"), dtype=object)
    if kind == "boolean":  # yes, Y and TRUE are one class, named after the most common spelling
        values = cells.numbers(booleans=True)
        for value in {0, 1}.intersection(values):
            y[values == value] = mode(y[values == value])
    if cells.text.matches(r"^(0|-?[1-9]\d{0,17})$").all() and not has_text_classes:
        y = y.astype(np.int64)  # integers that are declared as classes stay integers
        labelling = replace(labelling, order=tuple(np.unique(y).tolist()))
    return y, labelling, (cells.to_field("category"),)


def _is_duration_target(cells: Cells) -> bool:
    """Whether the column holds durations, and no option turns them into classes."""
    request = cells.request
    are_classes = cells.is_declared_category or request.classes or request.positive is not None
    if are_classes or not cells.duration_format:
        return False
    return request.schema is not None or infer_kind(cells) == "number"


def _as_integers(y: Array) -> Array:
    """Converts to int64 if that is exact."""
    return y if (y % 1).any() or np.abs(y).max() >= 2**53 else y.astype(np.int64)


def _has_leading_zeros(cells: Cells) -> bool:
    """A few values with leading zeros are labels, and predictions should keep the zeros."""
    if cells.typed is not None or len(cells.text.values) > MAX_DISCRETE_VALUES:
        return False
    return bool(cells.text.matches(r"^0\d+$").any() and cells.numerals.valid.all())
