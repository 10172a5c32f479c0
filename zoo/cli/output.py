"""Results go to stdout; progress and warnings go to stderr. Users' text is never read as markup."""

import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from zoo.cli import machine
from zoo.errors import ZooWarning

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: object = "") -> None:
    print(_inert(text))


def note(text: object) -> None:
    print(_inert(text), file=sys.stderr)


@contextmanager
def printed_warnings() -> Iterator[None]:
    """The library's warnings, as plain lines. Others keep Python's form."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", ZooWarning)
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if issubclass(category, ZooWarning):
                note(f"warning: {message}")
            elif not machine.mends_cache(str(message)):
                usual(message, category, *where)

        warnings.showwarning = show  # type: ignore[assignment]
        yield


def print_json(result: dict[str, Any]) -> None:
    """Strict JSON: a number that is not finite becomes null."""
    print(json.dumps(_finite(result), allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers are aligned to the right. No cell is ever cut short to fit the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        numeric = all(isinstance(row[index], int | float | None) for row in rows)
        table.add_column(_inert(name), justify="right" if numeric else "left")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share of the work done. The bar needs a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=1)
        yield lambda done: bar.update(task, completed=done)


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return _inert(value)


def _inert(text: object) -> str:
    """A label may hold an escape sequence, which a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(text))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
