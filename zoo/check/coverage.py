"""What a check compared, and what it should have compared but could not."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zoo.check.findings import listed

_MAX_NAMES = 12


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A parameter or a derivative that was compared with the true gradient.

    Attributes:
        name: What the code calls it.
        file: The file in which it is updated or defined, or None if there is no source to read.
        line: The line in that file. In a notebook it is within the cell.
        cell: The notebook cell, counted from 1, or None for a script.
    """

    name: str
    file: str | None = None
    line: int | None = None
    cell: int | None = None


@dataclass(frozen=True, kw_only=True)
class Unchecked:
    """A parameter, a training loop or a derivative that was not compared.

    Attributes:
        name, file, line, cell: As in `Checked`.
        reason: Why it was not compared.
    """

    name: str
    file: str | None = None
    line: int | None = None
    cell: int | None = None
    reason: str


def coverage_of(function: Any, reasons: Mapping[str, str]) -> tuple[list[Checked], list[Unchecked]]:
    """Splits the gradients that `function` computes. One with a reason was not compared."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else (None, None)
    return (
        [Checked(name=name, file=file, line=line) for name, why in reasons.items() if not why],
        [
            Unchecked(name=name, file=file, line=line, reason=why)
            for name, why in reasons.items()
            if why
        ],
    )


def describe_coverage(
    checked: Sequence[Checked], unchecked: Sequence[Unchecked], file: str | None = None
) -> list[str]:
    """One paragraph, or none if both lists are empty. Places in `file` leave out its name."""
    lines = [f"Checked: {_names(checked, file)}."] if checked else []
    for reason in dict.fromkeys(each.reason for each in unchecked):
        names = _names([each for each in unchecked if each.reason == reason], file)
        lines.append(f"Not checked: {names}. {reason}")
    return ["\n".join(lines)] if lines else []


def _names(items: Sequence[Checked | Unchecked], file: str | None) -> str:
    by_place: dict[str, list[str]] = {}
    for item in items[:_MAX_NAMES]:
        place = f"line {item.line}" if item.cell is None else f"cell {item.cell}, line {item.line}"
        place += "" if item.file == file else f" of {item.file}"
        by_place.setdefault(f" ({place})" if item.line else "", []).append(item.name)
    groups = [", ".join(names) + place for place, names in by_place.items()]
    return listed([*groups, f"{len(items) - _MAX_NAMES} more"] if items[_MAX_NAMES:] else groups)
