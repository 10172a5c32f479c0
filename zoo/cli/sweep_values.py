"""Parses the values of a swept option: repeated, comma-separated, or a range."""

from collections.abc import Iterable
from typing import Any

from zoo.cli import options
from zoo.config import OPTIONS, Keywords
from zoo.config.kinds import Kind
from zoo.config.spelling import flag
from zoo.errors import InputError
from zoo.sweeps.search import LogRange, log_range


def split(given: options.Given) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the options to sweep, and the fixed options that apply to every trial."""
    over: dict[str, Any] = {}
    fixed = {}
    for name, items in given.items():
        option = OPTIONS[name]
        if option.kind.combine and not _are_alternatives(items):
            parts: list[Iterable[Any]] = [options.values_of(name, items)]
        elif option.kind.combine:
            parts = [options.values_of(name, i if isinstance(i, list) else [i]) for i in items]
        else:
            parts = [_parse_values(name, item) for item in items]
        if len(parts) == 1 and isinstance(parts[0], LogRange):
            over[name] = parts[0]
            continue
        values = [value for part in parts for value in part]
        if values and all(value == values[0] for value in values):
            fixed[name] = values[0]
        elif name in Keywords.__annotations__:
            over[name] = values
        else:
            raise InputError(f"{flag(name)} takes one value, not {values}.")
    return over, fixed


def _are_alternatives(items: list[Any]) -> bool:
    """In a TOML file, `drop = [["a"], ["a", "b"]]` is swept, and `drop = ["a", "b"]` is not."""
    return all(isinstance(item, list | dict) for item in items)


def _parse_values(name: str, item: Any) -> Iterable[Any]:
    option = OPTIONS[name]
    if not isinstance(item, str) or option.kind.has_commas or not option.sweepable:
        return [options.parsed(name, item)]
    if option.kind.parse is float and ".." in item:
        return log_range(*options.parsed(name, item, _RANGE))
    return [options.parsed(name, text.strip()) for text in item.split(",")]


def _range(text: str) -> tuple[float, float, int | None]:
    ends, colon, count = text.partition(":")
    low, high = ends.split("..")
    return float(low), float(high), int(count) if colon else None


_RANGE = Kind("numbers such as 0.1,0.01, or a range such as 1e-4..1e-1:16", "RANGE", _range)
