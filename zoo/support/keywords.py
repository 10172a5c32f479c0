"""Validates keyword arguments against the options that `zoo.config` declares."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from zoo.config import OPTIONS, Search
from zoo.config.spelling import flag, from_command_line
from zoo.errors import InputError, unknown

_MIN_SIMILARITY = 0.8
"""High enough that `--drop` is not suggested for `--dropout`."""


def checked(keywords: Mapping[str, Any], group: type) -> dict[str, Any]:
    """Validates and normalises keywords of the TypedDict `group`. Drops those that are None."""
    for name in keywords:
        if name not in group.__annotations__:
            raise unknown_option(name, group.__annotations__)
    given = {name: checked_value(name, v) for name, v in keywords.items() if v is not None}
    if "steps" in given and "epochs" in given:
        raise InputError("Both --steps and --epochs were given. Give one of them.")
    return given


def checked_value(name: str, value: Any) -> Any:
    """Validates the value of one option, and returns it in canonical form."""
    kind = OPTIONS[name].kind
    try:
        return kind.check(value)
    except ValueError:
        if kind.choices:
            raise unknown(name, value, kind.choices) from None
        option = flag(name) if from_command_line.get() else name
        raise InputError(f"{option} must be {kind.expected}, not {value!r}.") from None


def select_options(keywords: Mapping[str, Any], group: type) -> Any:
    """Selects the keywords that the TypedDict `group` declares."""
    return {name: value for name, value in keywords.items() if name in group.__annotations__}


def unknown_option(name: str, known: Collection[str], where: str = "") -> InputError:
    """Returns the error for a bad option name, with a suggestion if it looks like a typo."""
    spell = flag if from_command_line.get() and not where else str
    typed = name.lower().replace("-", "_")
    similar = difflib.get_close_matches(typed, known, cutoff=_MIN_SIMILARITY)
    similar = similar or [option for option in known if option.startswith(f"{typed}_")]
    if name in Search.__annotations__:
        hint = "It applies only to sweeps."
    elif name in OPTIONS:
        hint = "It does not apply here."
    elif len(similar) == 1:
        hint = f"Did you mean {spell(similar[0])!r}?"
    else:
        hint = "See --help." if from_command_line.get() else f"Choose from: {', '.join(known)}."
    return InputError(f"Unknown option {spell(name)!r}{where}. {hint}")
