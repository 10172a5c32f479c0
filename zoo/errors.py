"""The failures and warnings that are the user's to act on, and the wording that they share."""

import difflib
import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from zoo.config.spelling import spelled

_MOST_CHOICES_SHOWN = 12


class InputError(ValueError):
    """Bad data, a bad option or a bad file. The message names the cause and the cure."""

    def __init__(self, message: str) -> None:
        super().__init__(spelled(message))


class DivergedError(ArithmeticError):
    """Training blew up, so there is no model to return."""

    def __init__(self, message: str) -> None:
        super().__init__(spelled(message))


class ZooWarning(UserWarning):
    """There is a result, and a reason to doubt it."""


@dataclass(frozen=True)
class Advice:
    kind: str
    message: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", spelled(self.message))

    def __str__(self) -> str:
        return self.message


def warn(advice: Iterable[Advice]) -> None:
    """Each is raised at the caller's own line: the first outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "zoo":
        level, frame = level + 1, frame.f_back
    for item in advice:
        warnings.warn(item.message, ZooWarning, stacklevel=level)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not among the choices, with the nearest one suggested."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    shown = ", ".join(names[:_MOST_CHOICES_SHOWN])
    more = ", …" if len(names) > _MOST_CHOICES_SHOWN else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {shown}{more}.")
