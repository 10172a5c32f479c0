"""Rows that fit the table's shape, but that are remarks on it and not examples."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from zoo.data.matching import MISSING
from zoo.data.readers.tables.numbers import Numerals, is_number, matches
from zoo.data.readers.tables.sheet import Sheet, Text, as_text
from zoo.errors import InputError

_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|average|mean):?")
_TOTAL_WORDS = "totals?|totale|sum|summe|summary|gesamt|ergebnis|average"
_NAMES_A_TOTAL = rf"(?i)\b(sub-?|zwischen|sous-)?({_TOTAL_WORDS})\b|^all$"
_MOST_SUBTOTALS_TRIED = 20
_MOST_ROWS_TRIED = 20_000

Rows = Bool[np.ndarray, " m"]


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
    head = np.arange(len(sheet.lines)) < _MOST_ROWS_TRIED
    if not (markings := list(_marked_rows(sheet, head))):
        return
    numbers = np.column_stack([_numbers(column, head) for column in sheet.columns])
    for marked, labelled in markings:
        edges = [-1, *marked.tolist(), len(numbers)][: _MOST_SUBTOTALS_TRIED + 2]
        runs = [numbers[start + 1 : stop] for start, stop in pairwise(edges)]
        for summed in (runs[:-1], runs[1:]):  # they may stand below their rows, or above
            if (columns := _sum_up(numbers[edges[1:-1]], summed, labelled)).any():
                raise InputError(
                    f"{sheet.where(int(marked[0]))} is a subtotal of "
                    f"{sheet.names[columns.argmax()]!r}, not an example. Delete all such rows."
                )


def _marked_rows(sheet: Sheet, head: Rows) -> Iterator[tuple[Int[np.ndarray, " few"], bool]]:
    """By a word such as Total in one column, or else by an empty cell in one of the first."""
    for index, column in enumerate(sheet.columns):
        if isinstance(column, Text) or column.dtype.kind in "OU":
            text = _head(column, head)
            marks = [(matches(text.values, _NAMES_A_TOTAL), True)]
            for mark, labelled in marks + [(text.among(("",)), False)] * (index < 3):
                if 0 < text.counts[mark].sum() <= len(text.codes) / 2:
                    yield np.flatnonzero(mark[text.codes]), labelled


def _head(column: Text | pd.Series, head: Rows) -> Text:
    return column.take(head) if isinstance(column, Text) else as_text(column[head])


def _numbers(column: Text | pd.Series, head: Rows) -> Float[np.ndarray, " rows"]:
    text = _head(column, head)
    return np.asarray(Numerals.of(text.values).parse_each(None)[text.codes])


def _sum_up(
    totals: Float[np.ndarray, "k n"], runs: list[Float[np.ndarray, "run n"]], labelled: bool
) -> Bool[np.ndarray, " n"]:
    """Small whole numbers add up by chance, so rows with no label need more to show."""
    totals = totals[[len(run) > 0 for run in runs]]  # a grand total follows a subtotal
    runs = [np.nan_to_num(run) for run in runs if len(run)]
    if not runs:
        return np.zeros(totals.shape[1], bool)
    telling = np.sum([(np.ptp(run, axis=0) > 0) & ((run != 0).sum(axis=0) > 1) for run in runs], 0)
    sums, means = ([reduce(run, axis=0) for run in runs] for reduce in (np.sum, np.mean))
    are_sums, are_means = (np.isclose(totals, x, rtol=1e-3).all(axis=0) for x in (sums, means))
    if not labelled:
        return np.asarray(are_sums & (telling > 1))
    return np.asarray((are_sums & (telling > 0)) | (are_means & (telling > 1)))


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
