"""Rejects rows that fit the table's shape but are not examples: totals, units and footnotes."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from zoo.data.dataset import Array, as_floats
from zoo.data.matching import MISSING
from zoo.data.readers.tables.cells import Cells, find_cells
from zoo.data.readers.tables.numbers import is_number
from zoo.data.readers.tables.sheet import Sheet, TextColumn
from zoo.errors import InputError

_GRAND_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|average|mean):?")
_TOTAL_WORDS = "totals?|totale|sum|summe|summary|gesamt|ergebnis|average"
_MENTIONS_TOTAL = rf"(?i)\b(sub-?|zwischen|sous-)?({_TOTAL_WORDS})\b|^all$"
_SEARCHED_SUBTOTALS, _SEARCHED_ROWS = 20, 20_000
_MIN_SUMMED_ROWS = 8  # for a total with no label, since a few small integers add up by chance


def reject_totals(sheet: Sheet) -> None:
    for row, evidence in _find_totals(sheet):
        raise InputError(
            f"{sheet.locate(row)} is a row of totals ({evidence}), not an example. "
            "Delete all rows of totals and subtotals."
        )


def _find_totals(sheet: Sheet) -> Iterator[tuple[int, str]]:
    """Yields the rows that are labelled as the grand total, or that summarise other rows."""
    last = len(sheet.line_numbers) - 1
    first = next((c for c in sheet.columns if not isinstance(c, TextColumn) or c.cell(last)), None)
    is_unique = isinstance(first, TextColumn) and first.counts[first.codes[last]] == 1
    label = first.cell(last) if isinstance(first, TextColumn) else ""
    if is_unique and last > 1 and _GRAND_TOTAL.fullmatch(label):
        yield last, repr(label)

    head = sheet if last < _SEARCHED_ROWS else sheet.take(np.arange(last + 1) < _SEARCHED_ROWS)
    columns = [Cells(head, index) for index in range(len(head.names))]
    if suspects := [rows for cells in columns for rows in _suspect_rows(cells)]:
        for cells, values in zip(columns, map(_numbers, columns), strict=True):
            for rows, has_label in suspects:
                if _are_totals(values, rows, has_label):
                    yield int(rows[0]), f"it summarises {cells.name!r}"
    for cells in (find_cells(sheet, name) for name in sheet.request.target if name in sheet):
        if _are_totals(_numbers(cells), np.array([last]), has_label=False):
            yield last, f"it summarises {cells.name!r}"


def _suspect_rows(cells: Cells) -> Iterator[tuple[Array, bool]]:
    """Yields the rows with a label such as "Total", and those left blank in a leading column."""
    if cells.typed is None:
        text = cells.text
        labelled, blank = text.matches(_MENTIONS_TOTAL), text.isin("") & (cells.index < 3)
        for mask, has_label in (labelled, True), (blank, False):
            if 0 < text.counts[mask].sum() <= len(text.codes) / 2:
                yield np.flatnonzero(mask[text.codes]), has_label


def _numbers(cells: Cells) -> Array:
    if cells.typed is not None and cells.typed.dtype.kind in "iuf":
        return as_floats(cells.typed)
    return np.take(cells.numerals.parse_leniently(), cells.text.codes)


def _are_totals(values: Array, rows: Array, has_label: bool) -> bool:
    """Whether each of `rows` is the sum of the block above it, or each of the block below it.

    Rows that have a label may also be means.
    """
    edges = [-1, *rows.tolist(), len(values)][: _SEARCHED_SUBTOTALS + 2]
    finite = np.where(np.isfinite(values), values, 0)
    between = [finite[start + 1 : stop] for start, stop in pairwise(edges)]
    for side in (between[:-1], between[1:]):
        # A grand total that follows a subtotal has an empty block.
        totals = [values[row] for row, block in zip(rows, side, strict=False) if len(block)]
        blocks = [block for block in side if len(block)]
        varied_blocks = sum(np.ptp(block) > 0 for block in blocks) if has_label else 0
        # A sum that is no larger than its terms, as of the labels -1 and 1, can match by chance.
        terms = sum(np.count_nonzero(b) for b in blocks if abs(b.sum()) > abs(b).max())
        has_enough_terms = terms >= (2 if varied_blocks else _MIN_SUMMED_ROWS)
        if has_enough_terms and np.allclose(totals, [block.sum() for block in blocks], rtol=1e-3):
            return True
        if varied_blocks > 1 and np.allclose(totals, [block.mean() for block in blocks], rtol=1e-3):
            return True
    return False


def reject_notes(sheet: Sheet) -> None:
    """Rejects a row of units or a footnote: only text, in columns where other rows have numbers.

    If the text were in an unused column, the row would be read as an example with no values.
    """
    columns = [column for column in sheet.columns if isinstance(column, TextColumn)]
    for row in (0, -1) if len(columns) > 1 else ():
        filled = [column for column in columns if column.cell(row).lower() not in MISSING]
        if filled and all(_is_text_among_numbers(column.cell(row), column) for column in filled):
            raise InputError(
                f"{sheet.locate(row)} is a note or a row of units ({filled[0].cell(row)[:60]!r}), "
                "not an example. Delete it."
            )


def _is_text_among_numbers(cell: str, column: TextColumn) -> bool:
    others = [text for text in column.values[:20].to_pylist() if text not in (cell, "")]
    return not is_number(cell) and len(others) > 1 and all(map(is_number, others))
