"""What a column of training data holds, where the user has not said."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from zoo.data.limits import FEW_VALUES
from zoo.data.matching import is_named_id, value_key, words_of
from zoo.data.readers.tables.cells import Cells
from zoo.data.readers.tables.dates import look_like_dates, parse_dates, shown_order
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
    # Two different signs for no value, with no number or date beside them, may each mean something.
    signs = int((~present).sum() - max(cells.declared_missing.sum() - 1, 0))
    if not present.any():
        return "category" if signs > 1 else "number"
    dates, numbers = look_like_dates(cells.text.values), cells.numerals.either
    if _are_durations(cells):
        return "number"
    if dates[present].all():
        return "date"
    if numbers[present].all():
        return "category" if _would_merge(cells) else "number"
    truths = cells.truths[present]
    is_truth = ~np.isnan(cells.truths) | cells.text.among(("0", "1"))
    are_codes = cells.text.among(("y", "n")).any() and cells.text.among(("t", "f")).any()
    if is_truth[present].all() and not np.isnan(truths).all() and not are_codes:
        return "category" if signs > 1 else "boolean"
    if _mostly(numbers, cells) or _have_units(cells):
        return "number"
    return "date" if _mostly(dates, cells) else "category"


def _are_durations(cells: Cells) -> bool:
    """18.00.00 is a time of day. 18.01.24 could be one too, but a column of such is dates."""
    values = cells.text.values
    durations = look_like_durations(values) & cells.present
    if not durations.any() or not _mostly(durations | cells.numerals.either, cells):
        return False
    are_dates = ~np.isnat(parse_dates(values.filter(cells.present), shown_order(values)))
    return bool(are_dates.mean() < 0.75)  # about a quarter of all times are dates too


def _would_merge(cells: Cells) -> bool:
    """Whether values that recur would become one number, as the versions 1.1 and 1.10 would."""
    counts = cells.text.counts[cells.present]
    if len(counts) > max(FEW_VALUES, counts.sum() / 3):
        return False
    keys = {value_key(text) for text in cells.text.values.filter(cells.present).to_pylist()}
    plain = {key for key in keys if re.fullmatch(r"\d+(\.\d+)?", key)}
    if len(set(map(float, plain))) == len(plain):
        return False
    # Prices may be typed as 2.5 and as 2.50. Few versions are 2.05 or 2.50, and 1.10 follows 1.9.
    minors = {key.partition(".")[2] for key in plain}
    if "50" in minors or any(minor.startswith("0") for minor in minors):
        return False
    return len(plain) <= FEW_VALUES or minors == {""} or {"9", "10"} <= minors


def _mostly(fits: Bool[np.ndarray, " distinct"], cells: Cells) -> bool:
    """Whether the cells that do not fit are typos, to be reported, and not a sign of categories."""
    good, bad = (cells.text.counts[cells.present & side] for side in (fits, ~fits))
    if not len(bad) or not len(good):
        return not len(bad)
    if len(good) + len(bad) <= FEW_VALUES and bad.min() >= max(3, good.sum() // 50):
        return False  # a short scale such as 0, 1, 2, 3+
    if len(good) > FEW_VALUES and 2 * len(bad) <= bad.sum() <= good.sum():
        return True  # remarks such as <5 come again and again, unlike ticket numbers
    few_spellings = len(bad) <= 3 and len(good) > len(bad)
    return bool(few_spellings or bad.sum() <= max(good.sum() // 4, good.sum() > 1))


def _have_units(cells: Cells) -> bool:
    """As in 12 kg or $2M. They are to be reported: as categories, they would lose their order."""
    values = cells.text.values.filter(cells.present)
    number = r"^[-+]?(?:[\p{Sc}~≈] ?)?\d[\d.,]* ?"
    if len(values) <= FEW_VALUES or not matches(values, rf"{number}(\D{{1,12}}[23]?)?$").all():
        return False
    return len(pc.unique(pc.replace_substring_regex(values, number, ""))) <= 3


def why_left_out(cells: Cells, kind: Kind) -> str | None:
    """A network would learn nothing from such a column, or worse, the order of the file."""
    name = cells.name
    if not name or re.fullmatch(r"Unnamed: \d+", name):
        return "has no name"
    words = words_of(name)
    could_count = not _COUNTER_WORDS.isdisjoint(words) or name.lower().endswith("id")
    could_count = could_count or _ROW_WORDS.issuperset(words or ["unnamed"])
    could_count = could_count or (not cells.sheet.header and cells.index == 0)
    if kind in ("date", "boolean") or not (kind == "category" or could_count or is_named_id(name)):
        return None

    distinct, filled = int(cells.present.sum()), int(cells.text.counts[cells.present].sum())
    if is_named_id(name) and 2 * distinct > filled > 1 and not has_fractions(cells):
        return "identifier"
    if kind == "category":
        all_differ = filled >= 8 and distinct >= 0.9 * filled
        if all_differ or (distinct > 100 and 2 * distinct > filled):
            return f"identifier or free text: {distinct:,} values in {filled:,} cells"
    elif could_count and distinct >= 0.9 * filled >= 7:
        return "row number" if _numbers_rows(cells.numbers(), words) else None
    return None


def _numbers_rows(numbers: Float[np.ndarray, " m"], words: list[str]) -> bool:
    """Rows may since have been deleted or shuffled. The plainer the name, the more is allowed."""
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
