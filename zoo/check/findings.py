"""Where in the source a finding is, and the change that mends it."""

import difflib
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Located:
    """Every field is None where there is no source to read."""

    file: str | None = None
    cell: int | None = None
    """In a notebook. All cells count, from 1, and `line` is within the cell."""
    line: int | None = None
    """Where the mistake enters."""
    fix: str | None = None
    """The corrected source. It is given only if the check passes with every fix applied."""
    fix_lines: tuple[int, int] | None = None
    """The first and last of the lines that `fix` replaces. For most fixes both are `line`."""
    source: str | None = None
    """Those lines as they stand, or else the line of the mistake."""

    @property
    def place(self) -> str:
        if self.line is None:
            return ""
        return f"Line {self.line}" if self.cell is None else f"Cell {self.cell}, line {self.line}"

    def with_place(self, text: str) -> str:
        return f"{text}\n{self.place} of {self.file}:\n{self.listing}" if self.line else text

    @property
    def listing(self) -> str:
        """The line, or its fix as a diff."""
        old, new = (self.source or "").splitlines(), (self.fix or "").splitlines()
        margin = min((len(x) - len(x.lstrip()) for x in old + new if x.strip()), default=0)
        old, new = ([line[margin:] for line in lines] for lines in (old, new))
        lines = difflib.ndiff(old, old if self.fix is None else new)
        return "\n".join(f"{x[0]}   {x[2:]}".rstrip() for x in lines if not x.startswith("?"))
