"""A dataset made ready for training: split, encoded and weighted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Num

from zoo import nn
from zoo.config import Config
from zoo.data import Dataset, Expansion, Inputs, Target, fit_inputs
from zoo.data.dataset import sample_rows
from zoo.errors import InputError, unknown
from zoo.training.network import asked_output
from zoo.training.ridge import Line, ridge

_MOST_REGRESSED_INPUTS = 1024
_MOST_REGRESSED_CELLS = 2**23


class Examples(NamedTuple):
    """A row for each example. The arrays are NumPy's on the host, and JAX's on a device."""

    x: Num[Any, "m k"]
    """Encoded. An `Expansion` makes a batch of them into inputs."""
    y: Float[Any, "m nL"]
    weights: Float[Any, "m _"] | None


@dataclass(frozen=True, eq=False)
class EncodedData:
    inputs: Inputs
    target: Target
    train: Examples
    validation: Examples | None

    @property
    def m(self) -> int:
        return len(self.train.y)

    @property
    def dtype(self) -> str:
        return str(self.train.y.dtype)

    @cached_property
    def expansion(self) -> Expansion:
        return self.inputs.expansion(self.dtype)

    @cached_property
    def line(self) -> Line | None:
        """The linear regression of a quantity, where that is quick. Many codes are left out."""
        n0, code = self.inputs.width, self.expansion.code
        few = n0 <= _MOST_REGRESSED_INPUTS
        used = np.arange(n0) if few or code is None else np.flatnonzero(code < 0)
        if self.target.task != "quantity" or not 0 < len(used) <= _MOST_REGRESSED_INPUTS:
            return None
        x, y = (sample_rows(part, _MOST_REGRESSED_CELLS // n0) for part in self.train[:2])
        line = ridge(self.inputs_of(Examples(x, y, None))[:, used], y)
        W = np.zeros((self.target.width, n0))
        W[:, used] = line.W
        return line._replace(W=W)

    @cached_property
    def variances(self) -> dict[str, Float[np.ndarray, " nL"]]:
        """Of the encoded target, in each part of the data."""
        parts = {"train": self.train, "validation": self.validation}
        return {name: part.y.var(axis=0, dtype=np.float64) for name, part in parts.items() if part}

    def inputs_of(self, examples: Examples) -> Float[np.ndarray, "m n0"]:
        """The examples as the first layer sees them, in float64."""
        return np.asarray(self.inputs.expansion(np.float64)(examples.x).T, np.float64)


@dataclass(frozen=True)
class Fold:
    train: Dataset
    validation: Dataset | None
    encoded: EncodedData

    @staticmethod
    def of(train: Dataset, validation: Dataset | None, target: Target, options: Config) -> "Fold":
        return Fold(train, validation, prepare(train, validation, target, options))


def scales(options: Config) -> bool:
    return options.get("scale", options.get("recipe") != "textbook")


def image_features(options: Config) -> str | None:
    """None leaves the choice to the data. Given weights and wires refer to the pixels."""
    init = options.get("init")
    is_given = init is not None and not (isinstance(init, str) and init in nn.INITS)
    raw = options.get("recipe") == "textbook" or is_given or "wire" in options
    return options.get("features", "pixels" if raw else None)


def encoding_of(options: Config) -> str:
    """All that `prepare` takes from the options. Trials that agree in it share their data."""
    weights = options.get("class_weight")
    if isinstance(weights, Mapping):
        weights = sorted((str(name), str(weight)) for name, weight in weights.items())  # type: ignore[assignment]
    dtype, to_relu = options.get("dtype", "float32"), asked_output(options) == "relu"
    return repr((scales(options), dtype, to_relu, image_features(options), weights))


def prepare(
    train: Dataset, validation: Dataset | None, target: Target, options: Config
) -> EncodedData:
    """Everything is fitted on the training rows alone."""
    scale, dtype = scales(options), options.get("dtype", "float32")
    to_relu = asked_output(options) == "relu"
    if scale:
        target = target.scaled(train, centre=not to_relu)
    y = target.encode(train)
    inputs, x = fit_inputs(train, scale, y, image_features(options), dtype)
    shares = np.average(y, axis=0, weights=train.weights)

    def examples(
        data: Dataset, x: Num[np.ndarray, "m k"], y: Float[np.ndarray, "m nL"]
    ) -> Examples:
        if to_relu and y.min() < 0:
            raise InputError(
                f"A ReLU output cannot go below 0, and the target goes down to "
                f"{target.values(data).min():g}. Use --output linear."
            )
        # With a mean of 1, a row of weight 2 counts as two copies of it would.
        weights = None if data.weights is None else data.weights[:, None] / data.weights.mean()
        if "class_weight" in options:
            by_class = _class_weights(options["class_weight"], target, shares, y)
            weights = by_class if weights is None else by_class * weights
        return Examples(x, y.astype(dtype), None if weights is None else weights.astype(dtype))

    held_out = None
    if validation:
        held_out = examples(validation, inputs.encode(validation, dtype), target.encode(validation))
    return EncodedData(inputs, target, examples(train, x, y), held_out)


def _class_weights(
    asked: str | Mapping[Any, float],
    target: Target,
    shares: Float[np.ndarray, " nL"],
    y: Float[np.ndarray, "m nL"],
) -> Float[np.ndarray, "m _"]:
    """An example weighs what its class does. With several labels, each is weighted on its own."""
    if target.task == "quantity":
        raise InputError(
            "Class weights need classes, and the target is a quantity. "
            "Drop them, or give --output softmax."
        )
    several = target.task == "labels"
    if target.width == 1 and not several:
        shares, y = (np.hstack([1 - column, column]) for column in (shares, y))

    if isinstance(asked, str) and asked == "balanced":
        shares = np.where((shares > 0) & (shares < 1), shares, 0.5)  # else nothing to balance
        present, absent = 1 / shares / (2 if several else len(shares)), 1 / (1 - shares) / 2
    else:
        present, absent = _by_name(asked, target), np.ones(y.shape[1])
    return np.where(y == 1, present, absent) if several else np.asarray(y @ present)[:, None]


def _by_name(asked: str | Mapping[Any, float], target: Target) -> Float[np.ndarray, " classes"]:
    if not isinstance(asked, Mapping):
        raise InputError(f"Class weights are 'balanced' or CLASS=WEIGHT pairs, not {asked!r}.")
    weights = {str(name): 1.0 for name in target.classes}
    for name, weight in asked.items():
        key = next((str(c) for c in target.classes if c == name), str(name))
        if key not in weights:
            raise unknown("class", name, weights)
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise InputError(f"The weight of class {name!r} must be 0 or more, not {weight!r}.")
        weights[key] = float(weight)
    if not any(weights.values()):
        raise InputError("Every class has the weight 0, so there is nothing to learn. Raise one.")
    return np.array(list(weights.values()))
