"""Formats numbers and lists, and displays results as text in a terminal or HTML in a notebook.

The gradient checker's worker process imports this module, so it must not import JAX.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
"""A row of a table, keyed by column name."""


class Displayed(ABC):
    """A result that is displayed as a table followed by paragraphs."""

    @abstractmethod
    def _rows(self) -> Sequence[Row]: ...

    @abstractmethod
    def _paragraphs(self) -> Sequence[str]: ...

    def _details(self) -> Sequence[tuple[str, "Displayed"]]:
        """Other results to show below, each with its title."""
        return ()

    def to_frame(self) -> "pd.DataFrame":
        """Returns the table as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._rows())

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        details = (f"{title}\n{detail!r}" for title, detail in self._details())
        return "\n\n".join(filter(None, [table, *self._paragraphs(), *details]))

    def _repr_html_(self) -> str:
        rows = "".join(
            "<tr>" + "".join(_tag("td" if number else "th", cell) for cell in row) + "</tr>"
            for number, row in enumerate(self._cells())
        )
        below = [_tag("p", text) for text in self._paragraphs()]
        below += [_tag("p", title) + detail._repr_html_() for title, detail in self._details()]
        return f"<table>{rows}</table>{''.join(below)}"

    def _cells(self) -> list[list[str]]:
        rows = self._rows()
        header = [[name.replace("_", " ") for name in rows[0]]] if rows else []
        return header + [[format_value(value) for value in row.values()] for row in rows]


def format_value(value: object, digits: int = 3, nan: str = "nan") -> str:
    """Formats a float to `digits` significant digits, None as blank, and anything else with `str`.

    The integer part is kept in full, and a near-perfect score is not rounded to 1.

    >>> [format_value(value) for value in (0.12345, 12345.6, 0.99995, -0.0, None)]
    ['0.123', '12,346', '0.99995', '0', '']
    """
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    digits = 6 if 0.999 < value < 1 else digits
    return nan if math.isnan(value) else f"{value + 0.0:.{digits}g}"  # −0.0 + 0.0 is 0.0


def format_bytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"


def abbreviate(items: Sequence[object], limit: int, suffix: str = "") -> str:
    """Joins the first `limit` items with commas. If there are more, adds "…" and `suffix`."""
    shown = [*items[:limit], f"…{suffix}"] if len(items) > limit else items
    return ", ".join(map(str, shown))


def join_with_and(items: Iterable[object]) -> str:
    """Joins one or more items as in a sentence: "a, b and c"."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def _tag(name: str, text: str) -> str:
    # The CSS class stops a notebook from rendering a `$` in the data as LaTeX.
    style = "text-align: left; white-space: pre-wrap"
    return f'<{name} class="tex2jax_ignore" style="{style}">{escape(text)}</{name}>'
