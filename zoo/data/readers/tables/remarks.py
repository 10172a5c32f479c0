"""Rows that fit the table's shape, but that are remarks on it and not examples."""

import re

from zoo.data.readers.tables.numbers import is_number
from zoo.data.readers.tables.sheet import MISSING, Sheet, Text
from zoo.errors import InputError

_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|average|mean):?")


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
