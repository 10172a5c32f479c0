"""What a user may ask of a training run, and which values make sense."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral, Real
from os import PathLike
from typing import Any, TypedDict, cast

from jaxtyping import ArrayLike

from zoo import nn
from zoo.data import Reading
from zoo.data.readers.request import FEATURES
from zoo.errors import InputError, unknown


class Options(TypedDict, total=False):
    """The command's options, under the same names. Whatever is left out comes from the recipe."""

    recipe: str
    features: str
    model: str
    hidden: int | Sequence[int]
    activation: str | Sequence[str]
    output: str
    loss: str
    slope_at_zero: int
    wire: Mapping[str, Sequence[str]]
    init: str | PathLike[str] | Mapping[str, ArrayLike]
    gradients: str
    optimizer: str
    lr: float
    l2: float
    steps: int
    epochs: int
    batch_size: int
    schedule: str
    keep: str
    class_weight: str | Mapping[Any, float]
    validation: float
    scale: bool
    seed: int
    dtype: str
    precision: str
    gram: bool


class Keywords(Options, Reading, total=False):
    """What `train` and `sweep` take: how to read the data, and how to train on it."""


MAX_STEPS = 10_000_000

_CHOICES: dict[str, Collection[object]] = {
    "recipe": ("auto", "textbook"),
    "model": ("logistic", "one-vs-all", "softmax", "age", "two-layer", "deep"),
    "output": nn.OUTPUTS,
    "loss": nn.LOSSES,
    "features": FEATURES,
    "gradients": ("autodiff", "manual"),
    "optimizer": ("gd", "momentum", "adam"),
    "schedule": ("constant", "cosine"),
    "keep": ("best", "last"),
    "dtype": ("float32", "float64"),
    "precision": ("full", "fast"),
    "scale": (True, False),
    "gram": (True, False),
}

_WHOLE_NUMBERS = {
    "steps": (1, MAX_STEPS),
    "epochs": (1, MAX_STEPS),
    "batch_size": (1, 2**31 - 1),
    "seed": (0, 2**32 - 1),
    "slope_at_zero": (0, 1),
}


def reading_part(keywords: Mapping[str, Any]) -> Reading:
    return cast(Reading, {k: v for k, v in keywords.items() if k in Reading.__annotations__})


def checked(keywords: Mapping[str, Any]) -> Options:
    """The training options that were given (None counts as left out), once they make sense."""
    for name in keywords:
        if name not in Keywords.__annotations__:
            raise unknown("option", name, Keywords.__annotations__)
    given = {k: v for k, v in keywords.items() if v is not None and k in Options.__annotations__}
    for name, value in given.items():
        if name in _CHOICES and value not in list(_CHOICES[name]):
            raise unknown(name, value, _CHOICES[name])
        if name in _WHOLE_NUMBERS:
            given[name] = whole_number(name, value, *_WHOLE_NUMBERS[name])

    _require(given, "lr", "above 0, such as 0.01", lambda lr: 0 < lr < math.inf)
    _require(given, "l2", "of 0 or more, such as 1e-4", lambda l2: 0 <= l2 < math.inf)
    _require(given, "validation", "from 0 to below 1, such as 0.2", lambda share: 0 <= share < 1)
    if "steps" in given and "epochs" in given:
        raise InputError("Both steps and epochs were given. Give one of them.")
    named = given.get("activation", ())
    for name in named if isinstance(named, list | tuple) else [named]:
        if name not in list(nn.ACTIVATIONS):
            raise unknown("activation", name, nn.ACTIVATIONS)
    units = given.get("wire", {})
    if not isinstance(units, Mapping) or any(isinstance(v, str) for v in units.values()):
        raise InputError(f"wire maps each unit to a list of inputs, and is not {units!r}.")
    if "hidden" in given:
        widths = given["hidden"] if hasattr(given["hidden"], "__len__") else [given["hidden"]]
        given["hidden"] = tuple(whole_number("A hidden width", n, 1, 2**31 - 1) for n in widths)
    return cast(Options, given)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def _require(given: dict[str, Any], name: str, wanted: str, holds: Callable[[Any], bool]) -> None:
    if name not in given:
        return
    if not (isinstance(given[name], Real) and holds(given[name])):
        raise InputError(f"{name} must be a number {wanted}, not {given[name]!r}.")
    given[name] = float(given[name])
