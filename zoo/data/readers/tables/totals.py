"""Refuses rows that fit the table's shape but are not examples: totals, units and footnotes."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from zoo.data.matching import MISSING, name_key
from zoo.data.readers.tables.numbers import Numerals, is_number, matches
from zoo.data.readers.tables.sheet import Sheet, TextColumn, as_text
from zoo.errors import InputError

_GRAND_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|average|mean):?")
_TOTAL_WORDS = "totals?|totale|sum|summe|summary|gesamt|ergebnis|average"
_MENTIONS_TOTAL = rf"(?i)\b(sub-?|zwischen|sous-)?({_TOTAL_WORDS})\b|^all$"
_MAX_SUBTOTALS, _MAX_ROWS = 20, 20_000  # that are searched for subtotals
_MIN_SUMMED_ROWS = 8  # for a total with no label, since a few small integers add up by chance


def refuse_totals(sheet: Sheet, targets: Sequence[str]) -> None:
    for row, evidence in _find_totals(sheet, set(map(name_key, targets))):
        raise InputError(
            f"{sheet.locate(row)} is a row of totals ({evidence}), not an example. "
            "Delete all rows of totals and subtotals."
        )


def _find_totals(sheet: Sheet, targets: set[str]) -> Iterator[tuple[int, str]]:
    """Yields rows that are labelled as the grand total, or that summarise other rows."""
    last = len(sheet.lines) - 1
    first = next((c for c in sheet.columns if not isinstance(c, TextColumn) or c.cell(last)), None)
    is_unique = isinstance(first, TextColumn) and first.counts[first.codes[last]] == 1
    label = first.cell(last) if isinstance(first, TextColumn) else ""
    if is_unique and last > 1 and _GRAND_TOTAL.fullmatch(label):
        yield last, repr(label)

    head = sheet if last < _MAX_ROWS else sheet.take(np.arange(last + 1) < _MAX_ROWS)
    if marked := list(_marked_rows(head)):
        for name, values in zip(head.names, map(_numbers, head.columns), strict=True):
            for rows, has_label in marked:
                if _are_totals(values, rows, has_label):
                    yield int(rows[0]), f"it summarises {name!r}"
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        if name_key(name) in targets and _are_totals(_numbers(column), np.array([last]), False):
            yield last, f"it summarises {name!r}"


def _marked_rows(sheet: Sheet) -> Iterator[tuple[Int[np.ndarray, " k"], bool]]:
    """Yields rows that share a label such as "Total", or an empty cell in a leading column."""
    for index, column in enumerate(sheet.columns):
        if isinstance(column, TextColumn) or column.dtype.kind in "OU":
            text = as_text(column)
            labelled, blank = matches(text.values, _MENTIONS_TOTAL), text.isin(("",)) & (index < 3)
            for mark, has_label in (labelled, True), (blank, False):
                if 0 < text.counts[mark].sum() <= len(text.codes) / 2:
                    yield np.flatnonzero(mark[text.codes]), has_label


def _numbers(column: TextColumn | pd.Series) -> Float[np.ndarray, " m"]:
    if isinstance(column, pd.Series) and column.dtype.kind in "iuf":
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    text = as_text(column)
    return np.asarray(Numerals.of(text.values).parse_each(None)[text.codes])


def _are_totals(
    values: Float[np.ndarray, " m"], rows: Int[np.ndarray, " k"], has_label: bool
) -> bool:
    """Whether each of `rows` is the sum of the block above it, or each of the block below it.

    Rows that have a label may also be means.
    """
    edges = [-1, *rows.tolist(), len(values)][: _MAX_SUBTOTALS + 2]
    finite = np.where(np.isfinite(values), values, 0)
    between = [finite[start + 1 : stop] for start, stop in pairwise(edges)]
    for side in (between[:-1], between[1:]):
        # A grand total that follows a subtotal has an empty block.
        totals = [values[row] for row, block in zip(rows, side, strict=False) if len(block)]
        blocks = [block for block in side if len(block)]
        varied = sum(np.ptp(block) > 0 for block in blocks) if has_label else 0
        # A sum that is no larger than its terms, as of the labels -1 and 1, can match by chance.
        terms = sum(np.count_nonzero(b) for b in blocks if abs(b.sum()) > abs(b).max())
        is_convincing = terms >= (2 if varied else _MIN_SUMMED_ROWS)
        if is_convincing and np.allclose(totals, [block.sum() for block in blocks], rtol=1e-3):
            return True
        if varied > 1 and np.allclose(totals, [block.mean() for block in blocks], rtol=1e-3):
            return True
    return False


def refuse_notes(sheet: Sheet) -> None:
    """Refuses a row of units or a footnote: only text, in columns where other rows have numbers.

    If the text were in an unused column, the row would be read as an example with no values.
    """
    columns = [column for column in sheet.columns if isinstance(column, TextColumn)]
    if len(columns) < max(len(sheet.columns), 2):
        return
    for row in (0, -1):
        filled = [column for column in columns if column.cell(row).lower() not in MISSING]
        if filled and all(_is_text_among_numbers(column.cell(row), column) for column in filled):
            raise InputError(
                f"{sheet.locate(row)} is a note or a row of units ({filled[0].cell(row)[:60]!r}), "
                "not an example. Delete it."
            )


def _is_text_among_numbers(cell: str, column: TextColumn) -> bool:
    others = [text for text in column.values[:20].to_pylist() if text not in (cell, "")]
    return not is_number(cell) and len(others) > 1 and all(map(is_number, others))
