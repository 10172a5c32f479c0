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
from zoo.keywords import checked_value
from zoo.metrics import Answers
from zoo.model.intervals import Residuals
from zoo.nn.lookup import Lookup

HostParams = dict[str, Float[np.ndarray, "..."]]

ROWS_AT_A_TIME = 256
"""One size for any data, so that a row is rounded the same alone as in a batch."""


@contextmanager
def numerics(dtype: str, precision: str = "full") -> Iterator[None]:
    """Sets JAX's precision for this thread alone. Left to itself, a GPU or TPU rounds products."""
    products = "highest" if precision == "full" else "default"
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision(products):
        yield


def batch_expansion(inputs: Inputs, dtype: str) -> Expansion | Lookup:
    """What turns encoded rows into X inside a compiled function."""
    expansion, is_looked_up = inputs.expansion(dtype), inputs.is_looked_up
    if expansion.source is None or not is_looked_up.any():
        return expansion
    dense_rows, hot_rows = np.flatnonzero(~is_looked_up), np.flatnonzero(is_looked_up)
    features, firsts = np.unique(expansion.source[hot_rows], return_index=True)
    first_rows = hot_rows[firsts, None]
    return Lookup(expansion.only(dense_rows), dense_rows, features, first_rows, inputs.width)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    net: nn.Architecture
    params: HostParams
    inputs: Inputs
    target: Target
    residuals: tuple[Residuals, ...] = ()
    """For each quantity, if there were held-out rows."""

    def predict(
        self, x: Source, threshold: float | None = None, **reading: Unpack[Reading]
    ) -> metrics.Values:
        """A prediction for each row of `x`, in the labels or units of the training data.

        A blank row of a file gets NaN, or None among labels.
        """
        model, dataset = self.with_threshold(threshold), self.read(x, **reading)
        return with_blank_rows(model.answer_rows(dataset).predictions, dataset, self.target.task)

    def interval(
        self, x: Source, level: float = 0.9, **reading: Unpack[Reading]
    ) -> tuple[metrics.Values, metrics.Values]:
        """A low and a high for each row, between which a quantity lies with this probability."""
        dataset = self.read(x, **reading)
        low, high = self.interval_around(dataset, self.answer_rows(dataset).predictions, level)
        return with_blank_rows(low, dataset), with_blank_rows(high, dataset)

    def probabilities(self, x: Source, **reading: Unpack[Reading]) -> Float[np.ndarray, "m k"]:
        """A column for each of `target.classes`. Independent sigmoids need not sum to 1."""
        if self.target.task == "quantity":
            raise InputError("This model predicts a quantity, and has no probabilities.")
        dataset = self.read(x, **reading)
        return with_blank_rows(self.by_class(self.answer_rows(dataset).outputs), dataset)

    def evaluate(
        self, data: Source, threshold: float | None = None, **reading: Unpack[Reading]
    ) -> metrics.Scores:
        """`cost` (the mean loss, with no penalty or class weights) and the task's metrics."""
        model, dataset = self.with_threshold(threshold), self.read(data, labelled=True, **reading)
        return model.score(dataset, model.answer_rows(dataset, labelled=True))

    def encode(self, x: Source, **reading: Unpack[Reading]) -> Float[np.ndarray, "m n0"]:
        """Raw inputs as the first layer sees them, a row for each example."""
        dataset = self.read(x, **reading)
        return with_blank_rows(self.inputs.expanded(dataset, self.dtype), dataset)

    def read(
        self,
        x: Source,
        labelled: bool = False,
        include: Sequence[str] = (),
        **reading: Unpack[Reading],
    ) -> Dataset:
        """Reads as the training data was read, and warns of what the model has not met."""
        target = self.target if labelled else None
        dataset = read_like(x, self.inputs, target, tuple(include), **reading)
        warn(dataset.advice)
        return dataset

    def export(self, platforms: Sequence[str] | None = None) -> jax.export.Exported:
        """The network, from any number of `encode`d rows to the last layer's activations."""
        shape = jax.export.symbolic_shape(f"m, {self.net.sizes[0]}")
        params: Any = self.params
        outputs = jax.jit(lambda x: nn.predict(params, self.net, x.T).T)
        with numerics(self.dtype):
            rows = jax.ShapeDtypeStruct(shape, self.dtype)
            return jax.export.export(outputs, platforms=platforms)(rows)

    @property
    def dtype(self) -> str:
        return self.params["W1"].dtype.name

    @property
    def has_boundary(self) -> bool:
        """It is a classifier of two numbers, and so can be drawn."""
        kinds = [column.kind for column in self.inputs.columns]
        is_plane = kinds == ["number"] * 2 or self.inputs.schema.shape == (2,)
        return is_plane and self.target.task == "classes"

    def with_threshold(self, threshold: float | None) -> "Predictor":
        """The same model, deciding at this probability. None changes nothing."""
        threshold = threshold if threshold is None else checked_value("threshold", threshold)
        return replace(self, target=self.target.with_threshold(threshold))

    def interval_around(
        self, dataset: Dataset, predictions: metrics.Values, level: float
    ) -> tuple[metrics.Values, metrics.Values]:
        level = checked_value("interval", level)
        if self.target.task != "quantity":
            raise InputError("Intervals are for a quantity. For classes, see the probabilities.")
        if not self.residuals:
            raise InputError(
                "Intervals come from errors on held-out rows, and this model has none saved. "
                "Train it again, with --validation 0.2."
            )
        columns = zip(self.residuals, predictions.reshape(len(predictions), -1).T, strict=True)
        x = self.inputs.encode(dataset, self.dtype)
        bounds = np.stack([errors.interval(x, column, level) for errors, column in columns], axis=2)
        return bounds[0].reshape(predictions.shape), bounds[1].reshape(predictions.shape)

    def score(self, dataset: Dataset, answers: Answers) -> metrics.Scores:
        y = self.target.encode(dataset)
        mean = np.array(self.target.mean or y.mean(axis=0))
        plain = replace(self, target=replace(self.target, odds=()))
        constant = np.broadcast_to(logits_of(mean, self.net.output), y.shape)
        scores = metrics.score(self.target, dataset, answers, plain.from_logits(constant, y))
        scores["cost"], scores.intervals["cost"] = (
            scores["mean_loss"],
            scores.intervals["mean_loss"],
        )
        return scores

    def by_class(self, outputs: Float[np.ndarray, "m nL"]) -> Float[np.ndarray, "m k"]:
        return metrics.by_class(self.target, outputs)

    def answer_rows(self, dataset: Dataset, labelled: bool = False) -> Answers:
        """For a dataset that has been read as the training data was."""
        x = self.inputs.encode(dataset, self.dtype)
        return self.answer(x, self.target.encode(dataset) if labelled else None, dataset.name)

    def answer(
        self, x: Num[np.ndarray, "m k"], y: Float[np.ndarray, "m nL"] | None, name: str
    ) -> Answers:
        """For encoded rows."""
        Z = self.logits(x)
        if not np.isfinite(Z).all():
            raise InputError(
                f"Row {np.isfinite(Z).all(axis=1).argmin() + 1} of {name} has values so "
                f"large that the network overflows {self.dtype}. Check that row."
            )
        return self.from_logits(Z, np.zeros_like(Z) if y is None else y)

    def logits(self, x: Num[np.ndarray, "m k"]) -> Float[np.ndarray, "m nL"]:
        """Z[L], for encoded rows."""
        with numerics(self.dtype):
            params, expand = jax.device_put((self.params, batch_expansion(self.inputs, self.dtype)))
            return _in_pieces(partial(_logits, params, self.net, expand), x)

    def from_logits(self, Z: Float[np.ndarray, "m nL"], y: Float[np.ndarray, "m nL"]) -> Answers:
        with numerics(self.dtype):
            both = _in_pieces(partial(_head, self.net), Z.astype(self.dtype), y.astype(self.dtype))
        A, losses = both[:, :-1], both[:, -1]
        # Confident sigmoids all round to 1, and their logits still tell them apart.
        by_logits = self.target.task == "classes" and self.target.width > 1 and not self.target.odds
        return Answers(self.target.decode(Z if by_logits else A), A, losses)

    def __repr__(self) -> str:
        names = ", ".join(self.target.names)
        return f"<Predictor of {names}: {self.net.name}, {self.net.output} output>"


def logits_of(
    outputs: Float[np.ndarray, " nL"], output: str, least: float = 1e-12
) -> Float[np.ndarray, " nL"]:
    """The Z[L] that gives these activations. A probability is kept `least` away from 0 and 1."""
    if output not in ("sigmoid", "softmax"):
        return outputs
    share = np.clip(outputs, least, 1 - least)
    return np.asarray(np.log(share if output == "softmax" else share / (1 - share)))


def with_blank_rows(values: np.ndarray, dataset: Dataset, task: str = "quantity") -> np.ndarray:
    if not dataset.blank_rows:
        return values
    padded = values.astype(object if task == "classes" else np.result_type(values, np.float32))
    blank: Any = None if task == "classes" else np.nan
    return np.insert(padded, [row.before for row in dataset.blank_rows], blank, axis=0)


def _in_pieces(function: Callable[..., Array], *arrays: np.ndarray) -> np.ndarray:
    m, pieces = len(arrays[0]), []
    for first in range(0, m, ROWS_AT_A_TIME):
        rows = np.minimum(np.arange(first, first + ROWS_AT_A_TIME), m - 1)
        pieces.append(np.asarray(function(*(array[rows] for array in arrays))))
    return np.concatenate(pieces)[:m]


@jax.jit
def _logits(
    params: nn.Params, net: nn.Architecture, expand: Callable[..., Any], x: Num[Array, "m k"]
) -> Float[Array, "m nL"]:
    return nn.forward(params, net, expand(x)).Z[net.L].T


@jax.jit
def _head(
    net: nn.Architecture, Z: Float[Array, "m nL"], y: Float[Array, "m nL"]
) -> Float[Array, "m nL+1"]:
    """The activations, and last the loss."""
    return jnp.vstack([net.head.g(Z.T), net.head.loss(Z.T, y.T).sum(axis=0)]).T
