"""A trained model that takes raw data: architecture, parameters, preprocessing and labels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Num

from zoo import metrics, nn
from zoo.data import Dataset, Expansion, Inputs, Reading, Source, Target, read_like
from zoo.errors import InputError, warn
from zoo.metrics import Predictions
from zoo.model.intervals import Residuals
from zoo.nn.lookup import Lookup
from zoo.support.keywords import checked_value

HostParams = dict[str, Float[np.ndarray, "..."]]

BATCH_SIZE = 256
"""Predictions always use this batch size, so that a row's rounding never depends on the others."""


@contextmanager
def numerics(dtype: str, precision: str = "full") -> Iterator[None]:
    """Sets JAX's precision for this thread only. By default a GPU or TPU rounds matrix products."""
    if dtype == "float64" and jax.default_backend() == "tpu":
        raise InputError("A TPU has no float64. Use --dtype float32, or set JAX_PLATFORMS=cpu.")
    products = "highest" if precision == "full" else "default"
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision(products):
        yield


def batch_expansion(inputs: Inputs, dtype: str) -> Expansion | Lookup:
    """Returns the function that turns encoded rows into X inside a compiled program."""
    expansion, is_looked_up = inputs.expansion(dtype), inputs.is_looked_up
    if expansion.source is None or not is_looked_up.any():
        return expansion
    dense_rows, hot_rows = np.flatnonzero(~is_looked_up), np.flatnonzero(is_looked_up)
    features, firsts = np.unique(expansion.source[hot_rows], return_index=True)
    first_rows = hot_rows[firsts, None]
    return Lookup(expansion.only(dense_rows), dense_rows, features, first_rows, inputs.width)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A trained model that takes raw data, as `Run.model` and `zoo.load` return it.

    Attributes:
        net: The architecture.
        params: The parameters `W1`, `b1`, …, as NumPy arrays.
        inputs: The preprocessing that was fitted on the training data.
        target: The task, with the class labels or the target's scaling.
        residuals: The held-out errors of each regression target, for `interval`.

    Examples:
        >>> import zoo
        >>> model = zoo.train("iris", hidden=8, steps=200).model
        >>> flower = [[5.1, 3.5, 1.4, 0.2]]
        >>> model.predict(flower).tolist()
        ['setosa']
        >>> model.probabilities(flower).shape
        (1, 3)
        >>> model.evaluate("iris")["accuracy"] > 0.9
        True
        >>> model.export().call(model.encode(flower)).shape
        (1, 3)
    """

    net: nn.Architecture
    params: HostParams
    inputs: Inputs
    target: Target
    residuals: tuple[Residuals, ...] = ()

    def predict(
        self, x: Source, threshold: float | None = None, **reading: Unpack[Reading]
    ) -> metrics.Values:
        """Predicts the target for each row.

        Args:
            x: Raw inputs, in any form that `zoo.train` accepts.
            threshold: The probability above which the positive class, or a label, is predicted.
            **reading: Options for reading `x`, as for `zoo.read`.

        Returns:
            Predictions in the labels or units of the training data. A blank row of a file gets
            NaN, or None in classification.
        """
        model, dataset = self.with_threshold(threshold), self.read(x, **reading)
        predictions = model.predict_dataset(dataset).predictions
        return with_blank_rows(predictions, dataset, self.target.task)

    def interval(
        self, x: Source, level: float = 0.9, **reading: Unpack[Reading]
    ) -> tuple[metrics.Values, metrics.Values]:
        """Computes a conformal prediction interval for each row of a regression problem.

        Args:
            x: Raw inputs, in any form that `zoo.train` accepts.
            level: The probability with which the true value should lie in the interval.
            **reading: Options for reading `x`, as for `zoo.read`.

        Returns:
            The lower bounds and the upper bounds.

        Raises:
            InputError: If the model is a classifier, or has too few held-out errors for `level`.

        Examples:
            >>> import zoo
            >>> model = zoo.train("diabetes", hidden=4, steps=50).model
            >>> low, high = model.interval("diabetes", level=0.8)
            >>> bool((low < high).all())
            True
        """
        dataset = self.read(x, **reading)
        low, high = self.interval_around(dataset, self.predict_dataset(dataset).predictions, level)
        return with_blank_rows(low, dataset), with_blank_rows(high, dataset)

    def probabilities(self, x: Source, **reading: Unpack[Reading]) -> Float[np.ndarray, "m k"]:
        """Predicts the probability of each class or label.

        Args:
            x: Raw inputs, in any form that `zoo.train` accepts.
            **reading: Options for reading `x`, as for `zoo.read`.

        Returns:
            One column for each of `target.classes`. With independent sigmoid outputs, a row need
            not sum to 1.

        Raises:
            InputError: If the model is a regression model.
        """
        if self.target.task == "quantity":
            raise InputError("This is a regression model, so it has no probabilities.")
        dataset = self.read(x, **reading)
        return with_blank_rows(self.by_class(self.predict_dataset(dataset).outputs), dataset)

    def evaluate(
        self, data: Source, threshold: float | None = None, **reading: Unpack[Reading]
    ) -> metrics.Scores:
        """Scores the model on labelled data.

        Args:
            data: Inputs and targets, in any form that `zoo.train` accepts.
            threshold: The probability above which the positive class, or a label, is predicted.
            **reading: Options for reading `data`, as for `zoo.read`.

        Returns:
            The task's metrics, and `cost`: the mean loss, without any penalty or class weights.
        """
        model, dataset = self.with_threshold(threshold), self.read(data, labelled=True, **reading)
        return model.score(dataset, model.predict_dataset(dataset, labelled=True))

    def encode(self, x: Source, **reading: Unpack[Reading]) -> Float[np.ndarray, "m n0"]:
        """Applies the model's preprocessing.

        Args:
            x: Raw inputs, in any form that `zoo.train` accepts.
            **reading: Options for reading `x`, as for `zoo.read`.

        Returns:
            The inputs of the first layer, with one row per example.
        """
        dataset = self.read(x, **reading)
        return with_blank_rows(self.inputs.expanded(dataset, self.dtype), dataset)

    def read(
        self,
        x: Source,
        labelled: bool = False,
        include: Sequence[str] = (),
        **reading: Unpack[Reading],
    ) -> Dataset:
        """Reads data as the training data was read, and warns about unfamiliar values.

        Args:
            x: Raw data, in any form that `zoo.train` accepts.
            labelled: Whether to read the targets too.
            include: The names of other columns to keep, such as an identifier.
            **reading: Options for reading `x`, as for `zoo.read`.

        Returns:
            The data, before encoding.
        """
        target = self.target if labelled else None
        dataset = read_like(x, self.inputs, target, tuple(include), **reading)
        warn(dataset.advice)
        return dataset

    def export(self, platforms: Sequence[str] | None = None) -> jax.export.Exported:
        """Exports the network, without its preprocessing, through `jax.export`.

        Args:
            platforms: The platforms to export for, such as `["cpu", "cuda"]`. The default is the
                current one.

        Returns:
            A function from any number of rows, as `encode` gives them, to the output activations.
        """
        shape = jax.export.symbolic_shape(f"m, {self.net.sizes[0]}")
        params: Any = self.params
        outputs = jax.jit(lambda x: nn.predict(params, self.net, x.T).T)
        with numerics(self.dtype):
            rows = jax.ShapeDtypeStruct(shape, self.dtype)
            return jax.export.export(outputs, platforms=platforms)(rows)

    @property
    def dtype(self) -> str:
        """The name of the parameters' floating-point type."""
        return self.params["W1"].dtype.name

    @property
    def has_boundary(self) -> bool:
        """Whether this is a classifier with two numeric inputs, whose boundary can be plotted."""
        kinds = [column.kind for column in self.inputs.columns]
        is_plane = kinds == ["number"] * 2 or self.inputs.schema.shape == (2,)
        return is_plane and self.target.task == "classes"

    def with_threshold(self, threshold: float | None) -> "Predictor":
        """Returns a copy with another decision threshold. None keeps the present one."""
        threshold = threshold if threshold is None else checked_value("threshold", threshold)
        return replace(self, target=self.target.with_threshold(threshold))

    def interval_around(
        self, dataset: Dataset, predictions: metrics.Values, level: float
    ) -> tuple[metrics.Values, metrics.Values]:
        """Like `interval`, for a dataset that has already been read and predicted."""
        level = checked_value("interval", level)
        if self.target.task != "quantity":
            raise InputError("Intervals are for regression. For classes, use the probabilities.")
        if not self.residuals:
            raise InputError(
                "Intervals come from errors on held-out rows, but this model has none saved. "
                "Train it again, with --validation 0.2."
            )
        columns = zip(self.residuals, predictions.reshape(len(predictions), -1).T, strict=True)
        x = self.inputs.encode(dataset, self.dtype)
        bounds = np.stack([errors.interval(x, column, level) for errors, column in columns], axis=2)
        return bounds[0].reshape(predictions.shape), bounds[1].reshape(predictions.shape)

    def score(self, dataset: Dataset, predicted: Predictions) -> metrics.Scores:
        """Like `evaluate`, for a dataset that has already been read and predicted."""
        y = self.target.encode(dataset)
        mean = np.array(self.target.mean or y.mean(axis=0))
        unweighted = replace(self, target=replace(self.target, odds=()))
        constant = np.broadcast_to(logits_of(mean, self.net.output), y.shape)
        scores = metrics.score(self.target, dataset, predicted, unweighted.from_logits(constant, y))
        scores["cost"] = scores["mean_loss"]
        scores.intervals["cost"] = scores.intervals["mean_loss"]
        return scores

    def by_class(self, outputs: Float[np.ndarray, "m nL"]) -> Float[np.ndarray, "m k"]:
        """Turns output activations into one column per class."""
        return metrics.by_class(self.target, outputs)

    def predict_dataset(self, dataset: Dataset, labelled: bool = False) -> Predictions:
        """The predictions, activations and losses for a dataset that `read` has returned."""
        x = self.inputs.encode(dataset, self.dtype)
        y = self.target.encode(dataset) if labelled else None
        return self.predict_encoded(x, y, dataset.name)

    def predict_encoded(
        self, x: Num[np.ndarray, "m k"], y: Float[np.ndarray, "m nL"] | None, name: str
    ) -> Predictions:
        """Like `predict_dataset`, for encoded rows. `name` names the data in an error message."""
        Z = self.logits(x)
        if not np.isfinite(Z).all():
            raise InputError(
                f"Row {np.isfinite(Z).all(axis=1).argmin() + 1} of {name} has values so "
                f"large that the network overflows {self.dtype}. Check that row."
            )
        return self.from_logits(Z, np.zeros_like(Z) if y is None else y)

    def logits(self, x: Num[np.ndarray, "m k"]) -> Float[np.ndarray, "m nL"]:
        """Computes Z[L] for encoded rows."""
        with numerics(self.dtype):
            params, expand = jax.device_put((self.params, batch_expansion(self.inputs, self.dtype)))
            return _in_batches(partial(_logits, params, self.net, expand), x)

    def from_logits(
        self, Z: Float[np.ndarray, "m nL"], y: Float[np.ndarray, "m nL"]
    ) -> Predictions:
        """Computes the predictions, activations and losses from Z[L]."""
        with numerics(self.dtype):
            head = _in_batches(partial(_head, self.net), Z.astype(self.dtype), y.astype(self.dtype))
        A, losses = head[:, :-1], head[:, -1]
        # Several confident sigmoids may all round to 1, but their logits still differ.
        by_logits = self.target.task == "classes" and self.target.width > 1 and not self.target.odds
        return Predictions(self.target.decode(Z if by_logits else A), A, losses)

    def __repr__(self) -> str:
        names = ", ".join(self.target.names)
        return f"<Predictor of {names}: {self.net.name}, {self.net.output} output>"


def logits_of(
    outputs: Float[np.ndarray, " nL"], output: str, epsilon: float = 1e-12
) -> Float[np.ndarray, " nL"]:
    """The Z[L] that gives these activations. Probabilities are kept `epsilon` from 0 and 1."""
    if output not in ("sigmoid", "softmax"):
        return outputs
    p = np.clip(outputs, epsilon, 1 - epsilon)
    return np.asarray(np.log(p if output == "softmax" else p / (1 - p)))


def with_blank_rows(values: np.ndarray, dataset: Dataset, task: str = "quantity") -> np.ndarray:
    """Inserts a missing value for each blank row of the file, so that the rows stay aligned."""
    if not dataset.blank_rows:
        return values
    padded = values.astype(object if task == "classes" else np.result_type(values, np.float32))
    blank: Any = None if task == "classes" else np.nan
    return np.insert(padded, [row.before for row in dataset.blank_rows], blank, axis=0)


def _in_batches(function: Callable[..., Array], *arrays: np.ndarray) -> np.ndarray:
    m, batches = len(arrays[0]), []
    for first in range(0, m, BATCH_SIZE):
        rows = np.minimum(np.arange(first, first + BATCH_SIZE), m - 1)
        batches.append(function(*(array[rows] for array in arrays)))
    return np.concatenate(jax.device_get(batches))[:m]  # the only wait for the device


@jax.jit
def _logits(
    params: nn.Params, net: nn.Architecture, expand: Callable[..., Any], x: Num[Array, "m k"]
) -> Float[Array, "m nL"]:
    return nn.forward(params, net, expand(x)).Z[net.L].T


@jax.jit
def _head(
    net: nn.Architecture, Z: Float[Array, "m nL"], y: Float[Array, "m nL"]
) -> Float[Array, "m nL+1"]:
    """The output activations, with the loss as an extra last column."""
    return jnp.vstack([net.head.g(Z.T), net.head.loss(Z.T, y.T).sum(axis=0)]).T
