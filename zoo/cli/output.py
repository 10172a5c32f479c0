"""Prints results to stdout, and progress and warnings to stderr. Text is never parsed as markup."""

import json
import math
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from zoo.cli import machine
from zoo.errors import ZooWarning
from zoo.support.display import format_value
from zoo.support.progress import Progress, progress_callback

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: object = "") -> None:
    print(_escaped(text))


def note(text: object) -> None:
    print(_escaped(text), file=sys.stderr)


@contextmanager
def printed_warnings() -> Iterator[None]:
    """Prints the library's warnings as plain lines. Other warnings keep Python's format."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", ZooWarning)
        show_default = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if issubclass(category, ZooWarning):
                note(f"warning: {message}")
            elif not machine.clear_cache_if_corrupt(str(message)):
                show_default(message, category, *where)

        warnings.showwarning = show  # type: ignore[assignment]
        yield


def print_json(result: dict[str, Any]) -> None:
    """Prints strict JSON, in which non-finite numbers become null."""
    print(json.dumps(_only_finite(result), allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table without its empty columns. Cells are never truncated to fit the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    columns = []
    for name, *values in zip(header, *rows, strict=True):
        if any(cells := [_escaped(format_value(value, digits=4, nan="")) for value in values]):
            is_numeric = all(isinstance(value, int | float | None) for value in values)
            table.add_column(_escaped(name), justify="right" if is_numeric else "left")
            columns.append(cells)
    for row in zip(*columns, strict=True):
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def progress_bar(description: str) -> AbstractContextManager[Progress | None]:
    """Yields a callback that takes the fraction completed, or None outside a terminal."""
    return progress_callback(sys.stderr.isatty(), description)


def _escaped(text: object) -> str:
    """Escapes control characters, so that a label in the data cannot control the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(text))


def _only_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _only_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_only_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
