"""Keyword arguments, checked against the options that `zoo.config` declares."""

from collections.abc import Collection, Mapping
from typing import Any

from zoo.config import OPTIONS, Search
from zoo.config.spelling import flag, from_command_line
from zoo.errors import InputError, unknown

_MIN_TYPO_LENGTH = 4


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
    kind = OPTIONS[name].kind
    try:
        return kind.check(value)
    except ValueError:
        if kind.choices:
            raise unknown(name, value, kind.choices) from None
        option = flag(name) if from_command_line.get() else name
        raise InputError(f"{option} must be {kind.wanted}, not {value!r}.") from None


def select_options(keywords: Mapping[str, Any], group: type) -> Any:
    """Selects the keywords that the TypedDict `group` declares."""
    return {name: value for name, value in keywords.items() if name in group.__annotations__}


def unknown_option(name: str, known: Collection[str], where: str = "") -> InputError:
    """Suggests another option only for a likely typo: not `--drop` for `--dropout`."""
    spell = flag if from_command_line.get() and not where else str
    typed = name.lower().replace("-", "_")
    near = [option for option in known if _is_typo(typed, option)]
    near = near or [option for option in known if option.startswith(f"{typed}_")]
    if name not in OPTIONS:
        hint = f" Did you mean {spell(near[0])!r}?" if len(near) == 1 else ""
    else:
        is_search = name in Search.__annotations__
        hint = " It is an option of sweeps." if is_search else " It does not apply here."
    listed = "See --help." if from_command_line.get() else f"Choose from: {', '.join(known)}."
    return InputError(f"Unknown option {spell(name)!r}{where}.{hint or f' {listed}'}")


def _is_typo(typed: str, option: str) -> bool:
    """Whether they differ by one added, dropped or changed letter, or by two swapped letters."""

    def shortened(word: str) -> set[str]:
        return {word, *(word[:i] + word[i + 1 :] for i in range(len(word)))}

    if min(len(typed), len(option)) < _MIN_TYPO_LENGTH:
        return typed == option
    return bool(shortened(typed) & shortened(option))
