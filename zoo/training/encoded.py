"""A dataset made ready for training: split, encoded and weighted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Num

from zoo import nn
from zoo.config import EARLY_STOPPING_FRACTION, Config
from zoo.data import Dataset, Expansion, Inputs, Target, fit_inputs
from zoo.data.dataset import sample_rows
from zoo.data.features.splitting import sides
from zoo.errors import InputError
from zoo.model.predictor import batch_expansion
from zoo.nn.lookup import Lookup
from zoo.training import class_weights
from zoo.training.network import asked_output
from zoo.training.ridge import LinearFit, ridge

_MAX_RIDGE_CELLS = 2**23


class Examples(NamedTuple):
    """One row per example. The arrays are NumPy's on the host, and JAX's on a device."""

    x: Num[Any, "m k"]
    """Compactly encoded. An `Expansion` turns a batch of these into the network's inputs."""
    y: Float[Any, "m nL"]
    weights: Float[Any, "m _"] | None

    def take(self, rows: np.ndarray) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.x[rows], self.y[rows], weights)


@dataclass(frozen=True, eq=False)
class EncodedData:
    inputs: Inputs
    target: Target
    train: Examples
    validation: Examples | None
    source: Dataset
    """The training rows before encoding."""
    stopping: Examples | None = None
    """The rows that choose the best epoch under early stopping."""

    @property
    def m(self) -> int:
        return len(self.train.y)

    @property
    def dtype(self) -> str:
        return str(self.train.y.dtype)

    @cached_property
    def expansion(self) -> Expansion | Lookup:
        return batch_expansion(self.inputs, self.dtype)

    @cached_property
    def linear_fit(self) -> LinearFit | None:
        return self.fit_ridge(self.train)

    def fit_ridge(self, examples: Examples) -> LinearFit | None:
        """Ridge regression without the bins and the large categories. None for classification."""
        used = np.flatnonzero((self.inputs.kinds == "own") & ~self.inputs.is_looked_up)
        if self.target.task != "quantity" or not len(used):
            return None
        x, y = (sample_rows(part, _MAX_RIDGE_CELLS // len(used)) for part in examples[:2])
        expansion = self.inputs.expansion(np.float64)
        expansion = expansion if expansion.source is None else expansion.only(used)
        fit = ridge(np.asarray(expansion(x).T, np.float64), y)
        W = np.zeros((self.target.width, self.inputs.width))
        W[:, used] = fit.W
        return fit._replace(W=W)

    @cached_property
    def for_early_stopping(self) -> "EncodedData | None":
        """Moves some training rows to `stopping`. None if there are too few to split."""
        try:
            fraction = min(EARLY_STOPPING_FRACTION, 20_000 / self.m)
            train, stopping = sides(self.source, fraction, self.target.task == "classes", seed=1)
        except InputError:
            return None
        kept, set_aside = self.train.take(train), self.train.take(stopping)
        return replace(self, train=kept, stopping=set_aside, source=self.source.take(train))

    @cached_property
    def variances(self) -> dict[str, Float[np.ndarray, " nL"]]:
        """The variance of the encoded target, in the training and the validation set."""
        parts = {"train": self.train, "validation": self.validation}
        return {name: part.y.var(axis=0, dtype=np.float64) for name, part in parts.items() if part}

    def inputs_of(self, examples: Examples) -> Float[np.ndarray, "m n0"]:
        """The examples as the first layer sees them, in float64."""
        return np.asarray(self.inputs.expansion(np.float64)(examples.x).T, np.float64)


@dataclass(frozen=True)
class PreparedFold:
    """One split into a training and a validation set, before and after encoding."""

    train: Dataset
    validation: Dataset | None
    encoded: EncodedData

    @classmethod
    def of(cls, train: Dataset, held_out: Dataset | None, target: Target, options: Config) -> Self:
        return cls(train, held_out, prepare(train, held_out, target, options))


def scales(options: Config) -> bool:
    return options.get("scale", options.get("recipe") != "textbook")


def image_features(options: Config) -> str | None:
    """None lets the data decide. Given weights, wiring and convolutions all need raw pixels."""
    is_given = is_given_init(options.get("init"))
    raw = options.get("recipe") == "textbook" or is_given or {"wire", "conv"} & options.keys()
    return options.get("features", "pixels" if raw else None)


def is_given_init(init: object) -> bool:
    """Whether `init` holds or points to parameters, rather than naming a scheme."""
    return init is not None and not (isinstance(init, str) and init in nn.INITS)


def encoding_of(options: Config) -> str:
    """The options that `prepare` depends on. Trials with the same key share their encoded data."""
    weights = options.get("class_weight")
    if isinstance(weights, Mapping):
        weights = sorted((str(name), str(weight)) for name, weight in weights.items())  # type: ignore[assignment]
    dtype, to_relu = options.get("dtype", "float32"), asked_output(options) == "relu"
    return repr((scales(options), dtype, to_relu, image_features(options), weights))


def prepare(
    train: Dataset, validation: Dataset | None, target: Target, options: Config
) -> EncodedData:
    """Encodes both sets. All preprocessing is fitted on the training set alone."""
    scale, dtype = scales(options), options.get("dtype", "float32")
    to_relu = asked_output(options) == "relu"
    if scale:
        target = target.scaled(train, centre=not to_relu)
    y = target.encode(train)
    inputs, x = fit_inputs(train, scale, y, image_features(options), dtype)
    target = replace(target, mean=tuple(np.average(y, axis=0, weights=train.weights).tolist()))

    def examples(data: Dataset, x: np.ndarray, y: Float[np.ndarray, "m nL"]) -> Examples:
        if to_relu and y.min() < 0:
            raise InputError(
                f"A ReLU output cannot go below 0, but the target goes down to "
                f"{target.values(data).min():g}. Use --output linear."
            )
        # Normalised to a mean of 1, so that a row of weight 2 counts as two copies of that row.
        weights = None if data.weights is None else data.weights[:, None] / data.weights.mean()
        if "class_weight" in options:
            by_class = class_weights.sample_weights(options["class_weight"], target, y)
            weights = by_class if weights is None else by_class * weights
        return Examples(x, y.astype(dtype), None if weights is None else weights.astype(dtype))

    held_out = None
    if validation:
        held_out = examples(validation, inputs.encode(validation, dtype), target.encode(validation))
    return EncodedData(inputs, target, examples(train, x, y), held_out, train)
