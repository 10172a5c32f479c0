"""The errors and warnings that a user can act on, and helpers for writing their messages."""

import difflib
import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from zoo.config.spelling import spelled

_MAX_LISTED_CHOICES = 12


class InputError(ValueError):
    """Raised for bad data, a bad option or a bad file.

    Args:
        message: The cause and how to fix it. Outside the command line, flags such as `--lr` are
            rewritten as keywords.

    Examples:
        >>> import zoo
        >>> zoo.train("iris", steps=10, epochs=10)
        Traceback (most recent call last):
        zoo.errors.InputError: Both `steps` and `epochs` were given. Give one of them.
    """

    def __init__(self, message: str) -> None:
        super().__init__(spelled(message))


class DivergedError(ArithmeticError):
    """Raised when the cost overflows or blows up, so that there is no model to return.

    Args:
        message: What happened, and the learning rate or other fix to try.

    Examples:
        >>> import zoo
        >>> try:
        ...     zoo.train("iris", hidden=8, steps=200, lr=1e30)
        ... except zoo.DivergedError as error:
        ...     print(str(error).partition(":")[0])
        Training diverged
    """

    def __init__(self, message: str) -> None:
        super().__init__(spelled(message))


class ZooWarning(UserWarning):
    """The category of warnings about the data, or about how far a result can be trusted.

    Examples:
        >>> import warnings, zoo
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     _ = zoo.train("iris", test="iris", hidden=8, steps=200)
        >>> [warning.category.__name__ for warning in caught]
        ['ZooWarning']
    """


@dataclass(frozen=True)
class Advice:
    """One entry of `Run.advice` or `Run.warnings`.

    Attributes:
        kind: A short name for programs to match, such as `"overfitting"` or `"leak"`.
        message: The problem and its fix, in words.
    """

    kind: str
    message: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", spelled(self.message))

    def __str__(self) -> str:
        return self.message


def warn(advice: Iterable[Advice]) -> None:
    """Issues each as a `ZooWarning`, attributed to the first calling line outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("zoo", "contextlib"):
        level, frame = level + 1, frame.f_back
    for item in advice:
        warnings.warn(item.message, ZooWarning, stacklevel=level)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not among the choices, with the nearest one suggested."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    shown = ", ".join(names[:_MAX_LISTED_CHOICES])
    more = ", …" if len(names) > _MAX_LISTED_CHOICES else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {shown}{more}.")
