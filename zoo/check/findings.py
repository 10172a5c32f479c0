"""A finding: the kind of mistake, where in the source it is, and the change that fixes it."""

import difflib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "scale",
    "sign",
    "activation-derivative",
    "loss-derivative",
    "operand",
    "reduction",
    "penalty",
    "shape",
    "non-finite",
    "missing",
    "accumulation",
    "order",
    "unknown",
]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One mistake. The fields from `file` on are None if the source is not available."""

    kind: Kind
    message: str
    file: str | None = None
    cell: int | None = None
    """The notebook cell, counting all cells from 1. `line` is then relative to the cell."""
    line: int | None = None
    """The line where the mistake is introduced."""
    fix: str | None = None
    """The corrected source. It is given only if the check passes with every fix applied."""
    fix_lines: tuple[int, int] | None = None
    """The first and last of the lines that `fix` replaces. For most fixes both are `line`."""
    source: str | None = None
    """The original text of those lines, or of `line` if there is no fix."""

    @property
    def place(self) -> str:
        if self.line is None:
            return ""
        return f"Line {self.line}" if self.cell is None else f"Cell {self.cell}, line {self.line}"

    @property
    def text(self) -> str:
        text = f"[{self.kind}] {self.message}"
        return f"{text}\n{self.place} of {self.file}:\n{self.listing}" if self.line else text

    @property
    def listing(self) -> str:
        """The line, or its fix as a diff."""
        old, new = (self.source or "").splitlines(), (self.fix or "").splitlines()
        margin = min((len(x) - len(x.lstrip()) for x in old + new if x.strip()), default=0)
        old, new = ([line[margin:] for line in lines] for lines in (old, new))
        lines = difflib.ndiff(old, old if self.fix is None else new)
        return "\n".join(f"{x[0]}   {x[2:]}".rstrip() for x in lines if not x.startswith("?"))


def listed(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def number(x: float) -> str:
    """2, 1/3 or 1.001: enough digits to tell it from 1, and no more."""
    if 1e-3 < abs(x) < 0.5 and not math.isclose(x, float(f"{x:.2g}"), rel_tol=1e-5):
        below = round(1 / abs(x))
        if math.isclose(abs(x) * below, 1, rel_tol=1e-5):
            return f"{'-' if x < 0 else ''}1/{below}"
    return f"{x:.7g}" if 1e-6 < abs(abs(x) - 1) < 1e-3 else f"{x:.4g}"
