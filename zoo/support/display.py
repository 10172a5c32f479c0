"""One layout for every result: plain text in a terminal, HTML in a notebook."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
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
        return header + [[_cell(value) for value in row.values()] for row in rows]


def number(value: float) -> str:
    """Formats a score with three significant digits, or as an integer from 100 up. NaN is blank."""
    if 100 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    digits = 6 if 0.999 < value < 1 else 3  # so that a near-perfect score is not rounded to 1
    return "" if math.isnan(value) else f"{value:.{digits}g}"


def _tag(name: str, text: str) -> str:
    # The class keeps a notebook from reading a user's `$` as mathematics.
    style = "text-align: left; white-space: pre-wrap"
    return f'<{name} class="tex2jax_ignore" style="{style}">{escape(text)}</{name}>'


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value == 0 or 1e-3 <= abs(value) < 1e3 else f"{value:.1e}"
    return "" if value is None else str(value)
