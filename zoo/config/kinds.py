"""The kinds of value that options take, with the parser and the validation of each."""

import csv
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any


@dataclass(frozen=True)
class Kind:
    """`parse`, `check` and `combine` raise `ValueError` for an invalid value."""

    expected: str
    """Describes the valid values in error messages."""
    metavar: str
    parse: Callable[[str], Any] = str
    check: Callable[[Any], Any] = lambda value: value
    """Validates a Python value and returns it in canonical form."""
    choices: tuple[Any, ...] = ()
    has_commas: bool = False
    """Whether a single value may contain commas. If so, a sweep does not split it at commas."""
    combine: Callable[[list[Any]], Any] | None = None
    """Merges the values of a repeated option. If None, the last value is used."""


def _require(value: Any, is_valid: object) -> Any:
    if not is_valid:
        raise ValueError(value)
    return value


def choice(*names: Any, also: Callable[[Any], bool] = lambda value: False) -> Kind:
    def check(value: Any) -> Any:
        return _require(value, also(value) or (not hasattr(value, "shape") and value in names))

    listed = ", ".join(map(str, names))
    return Kind(f"one of {listed}", f"{{{listed}}}", check=check, choices=names)


def integer(low: int, high: int) -> Kind:
    def check(value: Any) -> int:
        return int(_require(value, isinstance(value, Integral) and low <= int(value) <= high))

    return Kind(f"an integer from {low} to {high:,}", "N", int, check)


def number(description: str, is_valid: Callable[[float], bool]) -> Kind:
    def check(value: Any) -> float:
        is_finite = isinstance(value, Real) and math.isfinite(value)
        return float(_require(value, is_finite and is_valid(value)))

    return Kind(f"a number {description}", "X", float, check)


def _parse_names(text: str) -> list[str]:
    """Splits at commas. A name that contains a comma must be in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), []) if name]


def _check_widths(value: Any) -> tuple[int, ...]:
    return tuple(map(integer(1, 2**31 - 1).check, value if hasattr(value, "__len__") else [value]))


def _parse_size(text: str) -> int | tuple[int, int]:
    width, cross, height = text.lower().replace("×", "x").replace(",", "x").partition("x")
    return (int(width), int(height)) if cross else int(width)


def _parse_range(text: str) -> tuple[float, float, int | None]:
    ends, colon, count = text.partition(":")
    low, high = ends.split("..")
    return float(low), float(high), int(count) if colon else None


def _parse_class_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    return {
        name.strip(): float(w) for name, w in (pair.rsplit("=", 1) for pair in _parse_names(text))
    }


def _parse_condition(text: str) -> dict[str, str]:
    name, value = text.split("=", 1)
    return {name: value}


def _parse_unit(text: str) -> dict[str, list[str]]:
    return {unit.strip(): _parse_names(inputs) for unit, inputs in _parse_condition(text).items()}


def _check_wiring(value: Any) -> Any:
    has_lists = isinstance(value, Mapping) and not any(isinstance(v, str) for v in value.values())
    return _require(value, has_lists)


def _concatenate(lists: Sequence[list[Any]]) -> list[Any]:
    return [item for items in lists for item in items]


def _merge_without_repeats(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged = {name: value for mapping in mappings for name, value in mapping.items()}
    return dict(_require(merged, len(merged) == sum(map(len, mappings))))


NAME = Kind("a name", "NAME")
PATH = Kind("a path", "PATH")
SWITCH = replace(
    choice(True, False), metavar="", check=lambda value: bool(_require(value, value in (0, 1)))
)
TEXTS = Kind("text", "TEXT", lambda text: [text], combine=_concatenate)
NAMES = Kind("names, separated by commas", "NAMES", _parse_names, combine=_concatenate)
NAME_PER_LAYER = Kind(
    NAMES.expected, "NAMES", lambda text: tuple(_parse_names(text)), has_commas=True
)
WIDTHS = Kind(
    "positive integers, such as 20,7,5",
    "WIDTHS",
    lambda text: tuple(map(int, _parse_names(text))),
    _check_widths,
    has_commas=True,
)
IMAGE_SIZE = Kind("a size such as 64 or 80x60", "SIZE", _parse_size, has_commas=True)
LOG_RANGE = Kind(
    "numbers such as 0.1,0.01, or a range such as 1e-4..1e-1:16", "RANGE", _parse_range
)
CLASS_WEIGHTS = Kind(
    "'balanced', or weights such as cat=3,dog=1", "WEIGHTS", _parse_class_weights, has_commas=True
)
CONDITIONS = Kind(
    "conditions such as Type=Cat, with no column named twice",
    "NAME=VALUE",
    _parse_condition,
    combine=_merge_without_repeats,
)
UNITS = Kind(
    "a list of inputs for each unit, such as family=bedrooms,size, with no unit named twice",
    "UNIT=INPUTS",
    _parse_unit,
    _check_wiring,
    combine=_merge_without_repeats,
)
