"""Rows that fit the table's shape, but that are remarks on it and not examples."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from zoo.data.matching import MISSING
from zoo.data.readers.tables.numbers import Numerals, is_number, matches
from zoo.data.readers.tables.sheet import Sheet, Text, as_text
from zoo.errors import InputError

_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|average|mean):?")
_NAMES_A_TOTAL = (
    r"(?i)\b(sub-?|zwischen|sous-)?(totals?|totale|sum|summe|gesamt|ergebnis|average)\b"
)
_MOST_SUBTOTALS_TRIED = 20


def refuse_totals(sheet: Sheet) -> None:
    """A last row that starts with "Total", said nowhere above, would be a giant example."""
    for column in sheet.columns:
        if not isinstance(column, Text):
            return
        last = column.codes[-1]
        if cell := column.values[last].as_py():
            if _TOTAL.fullmatch(cell) and column.counts[last] == 1 and len(sheet.lines) > 2:
                raise InputError(
                    f"{sheet.where(-1)} is a row of totals ({cell!r}), not an example. Delete it."
                )
            return


def refuse_subtotals(sheet: Sheet) -> None:
    """Rows that are marked alike, and that each sum up the rows between them in some column."""
    for marked, labelled in _marked_rows(sheet):
        edges = [-1, *marked.tolist(), len(sheet.lines)][: _MOST_SUBTOTALS_TRIED + 2]
        runs = [slice(start + 1, stop) for start, stop in pairwise(edges)]
        for name, numbers in _first_numbers(sheet, edges[-1]):
            for summed in (runs[:-1], runs[1:]):  # they may stand below their rows, or above
                pairs = [
                    (numbers[row], numbers[run])
                    for row, run in zip(edges[1:], summed, strict=False)
                ]
                if _sum_up(pairs, labelled):
                    raise InputError(
                        f"{sheet.where(int(marked[0]))} is a subtotal of {name!r}, not an example. "
                        f"Delete it and the rows like it ({len(marked):,} in all)."
                    )


def _marked_rows(sheet: Sheet) -> Iterator[tuple[Int[np.ndarray, " few"], bool]]:
    """By a word such as Total in one column, or else by an empty first cell."""
    for index, column in enumerate(sheet.columns):
        if isinstance(column, Text) or column.dtype.kind in "OU":
            text = as_text(column)
            marks = [(matches(text.values, _NAMES_A_TOTAL), True)]
            for mark, labelled in marks + [(text.among(("",)), False)] * (index == 0):
                if 0 < text.counts[mark].sum() <= len(sheet.lines) / 2:
                    yield np.flatnonzero(mark[text.codes]), labelled


def _first_numbers(sheet: Sheet, rows: int) -> Iterator[tuple[str, Float[np.ndarray, " rows"]]]:
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        text = as_text(column if isinstance(column, Text) else column.iloc[:rows])
        used, codes = np.unique(text.codes[:rows], return_inverse=True)
        yield name, Numerals.of(text.values.take(used)).parse_each(None)[codes]


def _sum_up(pairs: list[tuple[float, Float[np.ndarray, " run"]]], labelled: bool) -> bool:
    """Small whole numbers add up by chance, so rows with no label need more to show."""
    pairs = [(total, run) for total, run in pairs if len(run)]  # a grand total follows a subtotal
    telling = sum(len(np.unique(run[np.abs(run) > 0])) > 1 for _, run in pairs)
    if telling < (1 if labelled else 2):
        return False
    totals = [total for total, _ in pairs]
    sums = np.array([np.nansum(run) for _, run in pairs])
    means = sums / [len(run) for _, run in pairs]
    rounded_means = labelled and telling > 1 and np.allclose(totals, means, rtol=1e-3)
    return bool(np.allclose(totals, sums, rtol=1e-3) or rounded_means)


def refuse_notes(sheet: Sheet) -> None:
    """Units below the header, or a footnote: nothing but text, where the other rows have numbers.

    In a column that goes unread, it would pass for an example with every cell missing.
    """
    columns = [column for column in sheet.columns if isinstance(column, Text)]
    if len(columns) < max(len(sheet.columns), 2):
        return
    for row in (0, -1):
        cells = [(column, column.values[column.codes[row]].as_py()) for column in columns]
        filled = [(column, cell) for column, cell in cells if cell.lower() not in MISSING]
        if filled and all(_is_lone_text(cell, column) for column, cell in filled):
            raise InputError(
                f"{sheet.where(row)} is a note or a row of units ({filled[0][1][:60]!r}), not an "
                "example. Delete it."
            )


def _is_lone_text(cell: str, column: Text) -> bool:
    others = [text for text in column.values[:20].to_pylist() if text not in (cell, "")]
    return not is_number(cell) and len(others) > 1 and all(map(is_number, others))
