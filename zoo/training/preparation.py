"""The first stage of a training: check the options, then read, split and encode the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Num

from zoo import nn
from zoo.config import EARLY_STOPPING_FRACTION, Config, Keywords, Reading
from zoo.data import Dataset, Source, Target, fit_inputs, read, split
from zoo.data.dataset import sample_rows
from zoo.data.features.extremes import review_extremes
from zoo.data.features.inputs import Inputs
from zoo.data.features.splitting import split_masks
from zoo.errors import InputError
from zoo.support.keywords import checked, select_options
from zoo.training import class_weights, network
from zoo.training.baselines import LinearFit, ridge

MIN_ROWS_TO_VALIDATE = 20
_MAX_HELD_OUT_ROWS = 20_000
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
    """A training set and any validation set, after and before encoding."""

    inputs: Inputs
    target: Target
    train: Examples
    validation: Examples | None
    raw_train: Dataset
    raw_validation: Dataset | None
    stopping: Examples | None = None
    """The rows that choose the best epoch under early stopping."""

    @property
    def m(self) -> int:
        return len(self.train.y)

    @property
    def dtype(self) -> str:
        return str(self.train.y.dtype)

    def take(self, rows: np.ndarray) -> "EncodedData":
        """Keeps only these training rows."""
        train, raw_train = self.train.take(rows), self.raw_train.take(rows)
        return replace(self, train=train, raw_train=raw_train, stopping=None)

    def for_training(self, early_stopping: bool) -> "EncodedData":
        """For early stopping, moves some training rows to `stopping`, if there are enough."""
        return self._with_stopping_rows if early_stopping else self

    @cached_property
    def _with_stopping_rows(self) -> "EncodedData":
        fraction = min(EARLY_STOPPING_FRACTION, _MAX_HELD_OUT_ROWS / self.m)
        try:
            train, stopping = split_masks(self.raw_train, fraction, self.target.is_single_label, 1)
        except InputError:
            return self
        return replace(self.take(train), stopping=self.train.take(stopping))

    @cached_property
    def linear_fit(self) -> LinearFit | None:
        return self.fit_ridge(self.train)

    def fit_ridge(self, examples: Examples) -> LinearFit | None:
        """Ridge regression without the bins and the large categories. None for classification."""
        used = np.flatnonzero((self.inputs.kinds == "own") & ~self.inputs.is_looked_up)
        if self.target.task != "quantity" or not len(used):
            return None
        x, y = (sample_rows(array, _MAX_RIDGE_CELLS // len(used)) for array in examples[:2])
        expansion = self.inputs.expansion(np.float64)
        expansion = expansion if expansion.source is None else expansion.only(used)
        fit = ridge(np.asarray(expansion(x).T, np.float64), y)
        W = np.zeros((self.target.width, self.inputs.width))
        W[:, used] = fit.W
        return fit._replace(W=W)

    @cached_property
    def variances(self) -> dict[str, Float[np.ndarray, " nL"]]:
        """The variance of the encoded target, in the training and the validation set."""
        splits = {"train": self.train, "validation": self.validation}
        return {name: rows.y.var(axis=0, dtype=np.float64) for name, rows in splits.items() if rows}

    def expand(self, x: Num[np.ndarray, "m k"]) -> Float[np.ndarray, "m n0"]:
        """Encoded rows as the first layer sees them, in float64."""
        return np.asarray(self.inputs.expansion(np.float64)(x).T, np.float64)


class Encoding(NamedTuple):
    """The options that `prepare` depends on, besides the class weights."""

    scale: bool
    dtype: str
    has_relu_output: bool
    image_features: str | None
    """None lets the data decide."""

    @staticmethod
    def of(options: Config) -> "Encoding":
        is_textbook, is_given = options.get("recipe") == "textbook", is_given_init(options)
        needs_pixels = is_textbook or is_given or "wire" in options or "conv" in options
        return Encoding(
            scale=options.get("scale", not is_textbook),
            dtype=options.get("dtype", "float32"),
            has_relu_output=network.asked_output(options) == "relu",
            image_features=options.get("features", "pixels" if needs_pixels else None),
        )


def encoding_key(options: Config) -> str:
    """Trials with the same key share their encoded data. The key is part of each trial's id."""
    weights: Any = options.get("class_weight")
    if isinstance(weights, Mapping):
        weights = sorted((str(name), str(weight)) for name, weight in weights.items())
    return repr((*Encoding.of(options), weights))


def is_given_init(options: Config) -> bool:
    """Whether `init` holds parameters or the path to them, rather than the name of a scheme."""
    init = options.get("init")
    return init is not None and not (isinstance(init, str) and init in nn.INITS)


def split_keywords(keywords: Mapping[str, Any]) -> tuple[Config, Reading]:
    """Validates the keywords, and separates the training options from the reading options."""
    given = checked(keywords, Keywords)
    network.require_known_names(select_options(given, Config))
    return select_options(given, Config), select_options(given, Reading)


def read_training_data(source: Source, reading: Reading, options: Config) -> tuple[Dataset, Target]:
    dataset = read(source, **reading)
    target = network.read_target(dataset, options)
    target.with_threshold(options.get("threshold"))  # reject a bad threshold before training
    return review_extremes(dataset, target), target


def validation_fraction(options: Config, rows: int) -> float:
    if options.get("recipe") == "textbook" or rows < MIN_ROWS_TO_VALIDATE:
        return options.get("validation", 0.0)
    return options.get("validation", min(0.1, _MAX_HELD_OUT_ROWS / rows))


def hold_out(data: Dataset, target: Target, options: Config) -> tuple[Dataset, Dataset | None]:
    """The split ignores the seed, so that every trial of a sweep is scored on the same rows."""
    fraction = validation_fraction(options, len(data))
    return split(data, fraction, target.is_single_label) if fraction else (data, None)


def prepare(
    train: Dataset, validation: Dataset | None, target: Target, options: Config
) -> EncodedData:
    """Encodes both sets. All preprocessing is fitted on the training set alone."""
    scale, dtype, has_relu_output, image_features = Encoding.of(options)
    if scale:
        target = target.scaled(train, centre=not has_relu_output)
    y = target.encode(train)
    inputs, x = fit_inputs(train, scale, y, image_features, dtype)
    target = replace(target, mean=tuple(np.average(y, axis=0, weights=train.weights).tolist()))

    def examples(data: Dataset, x: np.ndarray, y: Float[np.ndarray, "m nL"]) -> Examples:
        if has_relu_output and y.min() < 0:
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
    return EncodedData(inputs, target, examples(train, x, y), held_out, train, validation)
