"""Infers the kind of each training column, and whether to leave it out."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from zoo.data.limits import MAX_DISCRETE_VALUES
from zoo.data.matching import is_id_name, value_key, words_of
from zoo.data.readers.tables.cells import Cells
from zoo.data.readers.tables.dates import infer_order, look_like_dates, parse_dates
from zoo.data.readers.tables.durations import look_like_durations
from zoo.data.readers.tables.numbers import matches
from zoo.data.schema import Kind

_COUNTER_WORDS = {"#", "idx", "index", "no", "nr", "num", "number", "row", "rownames", "serial"}
_ROW_WORDS = {"case", "entry", "obs", "observation", "line", "record", "rownum", "sample", "seq"}


def infer_kind(cells: Cells) -> Kind:
    column = cells.sheet.columns[cells.index]
    if isinstance(column, pd.Series) and column.dtype == "category":
        return "category"
    if "date" in words_of(cells.name) and cells.are_serial_dates():
        return "date"
    if cells.typed is not None:
        if cells.typed.dtype.kind in "bM":
            return "boolean" if cells.typed.dtype.kind == "b" else "date"
        numbers = cells.numbers()
        if cells.typed.dtype.kind == "m":
            return "number"
        if ((numbers < 19000101) | (numbers > 20991231)).any():  # not dates such as 20240131
            return "number"

    present = cells.present
    # Without numbers or dates, two different missing-value markers may be two categories.
    markers = int((~present).sum() - max(cells.declared_missing.sum() - 1, 0))
    if not present.any():
        return "category" if markers > 1 else "number"
    dates, numbers = look_like_dates(cells.text.values), cells.numerals.valid
    if _are_durations(cells):
        return "number"
    if dates[present].all():
        return "date"
    if numbers[present].all():
        return "category" if _would_merge(cells) else "number"
    booleans = cells.booleans[present]
    is_boolean = ~np.isnan(cells.booleans) | cells.text.isin(("0", "1"))
    are_codes = cells.text.isin(("y", "n")).any() and cells.text.isin(("t", "f")).any()
    if is_boolean[present].all() and not np.isnan(booleans).all() and not are_codes:
        return "category" if markers > 1 else "boolean"
    if _mostly_fit(numbers, cells) or _have_units(cells):
        return "number"
    return "date" if _mostly_fit(dates, cells) else "category"


def _are_durations(cells: Cells) -> bool:
    """Dotted cells such as 18.00.00 are times, unless most are valid dates, as 18.01.24 is."""
    values = cells.text.values
    durations = look_like_durations(values) & cells.present
    if not durations.any() or not _mostly_fit(durations | cells.numerals.valid, cells):
        return False
    are_dates = ~np.isnat(parse_dates(values.filter(cells.present), infer_order(values)))
    return bool(are_dates.mean() < 0.75)  # about a quarter of all times are also valid dates


def _would_merge(cells: Cells) -> bool:
    """Whether repeated values would become the same number, as the versions 1.1 and 1.10 would."""
    counts = cells.text.counts[cells.present]
    if len(counts) > max(MAX_DISCRETE_VALUES, counts.sum() / 3):
        return False
    keys = {value_key(text) for text in cells.text.values.filter(cells.present).to_pylist()}
    plain = {key for key in keys if re.fullmatch(r"\d+(\.\d+)?", key)}
    if len(set(map(float, plain))) == len(plain):
        return False
    # Prices may be typed as 2.5 and as 2.50. Few versions are 2.05 or 2.50, and 1.10 follows 1.9.
    minors = {key.partition(".")[2] for key in plain}
    if "50" in minors or any(minor.startswith("0") for minor in minors):
        return False
    return len(plain) <= MAX_DISCRETE_VALUES or minors == {""} or {"9", "10"} <= minors


def _mostly_fit(fits: Bool[np.ndarray, " distinct"], cells: Cells) -> bool:
    """Whether the cells that do not fit are typos to report, and not evidence of categories."""
    valid, invalid = (cells.text.counts[cells.present & side] for side in (fits, ~fits))
    if not len(invalid) or not len(valid):
        return not len(invalid)
    if len(valid) + len(invalid) <= MAX_DISCRETE_VALUES and invalid.min() >= max(
        3, valid.sum() // 50
    ):
        return False  # a short scale such as 0, 1, 2, 3+
    if len(valid) > MAX_DISCRETE_VALUES and 2 * len(invalid) <= invalid.sum() <= valid.sum():
        return True  # annotations such as <5 repeat, unlike ticket numbers
    few_spellings = len(invalid) <= 3 and len(valid) > len(invalid)
    return bool(few_spellings or invalid.sum() <= max(valid.sum() // 4, valid.sum() > 1))


def _have_units(cells: Cells) -> bool:
    """Detects 12 kg or $2M. These are reported, since as categories they would lose their order."""
    values = cells.text.values.filter(cells.present)
    number = r"^[-+]?(?:[\p{Sc}~≈] ?)?\d[\d.,]* ?"
    if (
        len(values) <= MAX_DISCRETE_VALUES
        or not matches(values, rf"{number}(\D{{1,12}}[23]?)?$").all()
    ):
        return False
    return len(pc.unique(pc.replace_substring_regex(values, number, ""))) <= 3


def reason_to_drop(cells: Cells, kind: Kind) -> str | None:
    """Detects identifiers and free text, from which a network could only memorise rows."""
    name = cells.name
    if not name or re.fullmatch(r"Unnamed: \d+", name):
        return "has no name"
    words = words_of(name)
    may_be_counter = not _COUNTER_WORDS.isdisjoint(words) or name.lower().endswith("id")
    may_be_counter = may_be_counter or _ROW_WORDS.issuperset(words or ["unnamed"])
    may_be_counter = may_be_counter or (not cells.sheet.header and cells.index == 0)
    if kind in ("date", "boolean") or not (
        kind == "category" or may_be_counter or is_id_name(name)
    ):
        return None

    distinct, filled = int(cells.present.sum()), int(cells.text.counts[cells.present].sum())
    if is_id_name(name) and 2 * distinct > filled > 1 and not has_fractions(cells):
        return "identifier"
    if kind == "category":
        all_differ = filled >= 8 and distinct >= 0.9 * filled
        if all_differ or (distinct > 100 and 2 * distinct > filled):
            return f"identifier or free text: {distinct:,} values in {filled:,} cells"
    elif may_be_counter and distinct >= 0.9 * filled >= 7:
        return "row number" if _are_row_numbers(cells.numbers(), words) else None
    return None


def _are_row_numbers(numbers: Float[np.ndarray, " m"], words: list[str]) -> bool:
    """Allows for deleted or shuffled rows, more so if the name is only a word such as "row"."""
    known = numbers[~np.isnan(numbers)]
    if (known % 1).any():
        return False
    steps, gaps = np.diff(known), np.diff(np.unique(known))
    in_order = bool((steps >= 0).all() or (steps <= 0).all())
    if words and (_COUNTER_WORDS | _ROW_WORDS).issuperset(words):
        return in_order or bool(np.median(gaps) <= 2)
    return bool((gaps == 1).all() or (in_order and np.mean(gaps == 1) > 0.75))


def has_fractions(cells: Cells) -> bool:
    return bool(matches(cells.text.values, r"^-?\d*[.,]\d*[1-9]\d*$").any())
