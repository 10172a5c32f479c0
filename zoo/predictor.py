"""A trained model that takes raw data: architecture, parameters, preprocessing and labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np
from jaxtyping import Array, Float, Num

from zoo import metrics, nn
from zoo.data import Dataset, Expansion, Inputs, Reading, Source, Target, read_like
from zoo.errors import InputError, warn

HostParams = dict[str, Float[np.ndarray, "..."]]

_ROWS_AT_A_TIME = 256
"""One size for any data, so that a row is rounded the same alone as in a batch."""


@contextmanager
def numerics(dtype: str, precision: str = "full") -> Iterator[None]:
    """Sets JAX's precision for this thread alone. Left to itself, a GPU or TPU rounds products."""
    products = "highest" if precision == "full" else "default"
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision(products):
        yield


class Answers(NamedTuple):
    """A row for each example."""

    predictions: metrics.Values
    outputs: Float[np.ndarray, "m nL"]
    """The last layer's activations."""
    losses: Float[np.ndarray, " m"]
    """Meaningful only for labelled data."""


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    net: nn.Architecture
    params: HostParams
    inputs: Inputs
    target: Target

    def predict(self, x: Source, **reading: Unpack[Reading]) -> metrics.Values:
        """A prediction for each row of `x`, in the labels or units of the training data.

        A blank row of a file gets NaN, or None among labels.
        """
        dataset = self.read(x, **reading)
        return with_blank_rows(self.answer_rows(dataset).predictions, dataset, self.target.task)

    def probabilities(self, x: Source, **reading: Unpack[Reading]) -> Float[np.ndarray, "m k"]:
        """A column for each of `target.classes`. Independent sigmoids need not sum to 1."""
        if self.target.task == "quantity":
            raise InputError("This model predicts a quantity, and has no probabilities.")
        dataset = self.read(x, **reading)
        return with_blank_rows(self.by_class(self.answer_rows(dataset).outputs), dataset)

    def evaluate(self, data: Source, **reading: Unpack[Reading]) -> metrics.Scores:
        """`cost` (the mean loss, with no penalty or class weights) and the task's metrics."""
        dataset = self.read(data, labelled=True, **reading)
        return self.score(dataset, self.answer_rows(dataset, labelled=True))

    def encode(self, x: Source, **reading: Unpack[Reading]) -> Float[np.ndarray, "m n0"]:
        """Raw inputs as the first layer sees them, a row for each example."""
        dataset = self.read(x, **reading)
        return with_blank_rows(self.inputs.expanded(dataset, self.params["W1"].dtype), dataset)

    def read(self, x: Source, labelled: bool = False, **reading: Unpack[Reading]) -> Dataset:
        """Reads as the training data was read, and warns of what the model has not met."""
        dataset = read_like(x, self.inputs, self.target if labelled else None, **reading)
        warn(dataset.advice)
        return dataset

    def export(self, platforms: Sequence[str] | None = None) -> jax.export.Exported:
        """The network, from any number of `encode`d rows to the last layer's activations."""
        dtype = self.params["W1"].dtype
        rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"m, {self.net.sizes[0]}"), dtype)
        params: Any = self.params
        outputs = jax.jit(lambda x: nn.predict(params, self.net, x.T).T)
        with numerics(dtype.name):
            return jax.export.export(outputs, platforms=platforms)(rows)

    def score(self, dataset: Dataset, answers: Answers) -> metrics.Scores:
        figures = metrics.score(self.target, self.target.values(dataset), answers.predictions)
        return {"cost": float(answers.losses.mean(dtype=np.float64)), **figures}

    def by_class(self, outputs: Float[np.ndarray, "m nL"]) -> Float[np.ndarray, "m k"]:
        one_for_two = len(self.target.classes) > self.target.width
        return np.hstack([1 - outputs, outputs]) if one_for_two else outputs

    def answer_rows(self, dataset: Dataset, labelled: bool = False) -> Answers:
        """For a dataset that has been read as the training data was."""
        x = self.inputs.encode(dataset, self.params["W1"].dtype)
        return self.answer(x, self.target.encode(dataset) if labelled else None, dataset.name)

    def answer(
        self, x: Num[np.ndarray, "m k"], y: Float[np.ndarray, "m nL"] | None, name: str
    ) -> Answers:
        """For encoded rows."""
        dtype, m = self.params["W1"].dtype, len(x)
        y = np.broadcast_to(0.0, (m, self.target.width)) if y is None else y
        with numerics(dtype.name):
            params, expand = jax.device_put((self.params, self.inputs.expansion(dtype)))
            pieces = []
            for first in range(0, m, _ROWS_AT_A_TIME):
                rows = np.minimum(np.arange(first, first + _ROWS_AT_A_TIME), m - 1)
                piece = _answer(params, self.net, x[rows], y[rows].astype(dtype), expand)
                pieces.append(jax.device_get(piece))
        Z, A, losses = (np.concatenate(parts)[:m] for parts in zip(*pieces, strict=True))
        if not np.isfinite(Z).all():
            raise InputError(
                f"Row {np.isfinite(Z).all(axis=1).argmin() + 1} of {name} has values so "
                f"large that the network overflows {dtype}. Check that row."
            )
        # Confident sigmoids all round to 1, and their logits still tell them apart.
        one_class = self.target.task == "classes" and self.target.width > 1
        return Answers(self.target.decode(Z if one_class else A), A, losses)

    def __repr__(self) -> str:
        sizes = "-".join(map(str, self.net.sizes))
        return f"<Predictor of {', '.join(self.target.names)}: {sizes}, {self.net.output} output>"


def with_blank_rows(values: np.ndarray, dataset: Dataset, task: str = "quantity") -> np.ndarray:
    if not dataset.blank_rows:
        return values
    padded = values.astype(object if task == "classes" else np.result_type(values, np.float32))
    blank: Any = None if task == "classes" else np.nan
    return np.insert(padded, [row.before for row in dataset.blank_rows], blank, axis=0)


@jax.jit
def _answer(
    params: nn.Params,
    net: nn.Architecture,
    x: Num[Array, "m k"],
    y: Float[Array, "m nL"],
    expand: Expansion,
) -> tuple[Float[Array, "m nL"], Float[Array, "m nL"], Float[Array, " m"]]:
    Z, A = nn.forward(params, net, expand(x))
    return Z[net.L].T, A[net.L].T, net.head.loss(Z[net.L], y.T).sum(axis=0)
