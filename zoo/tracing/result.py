"""`trace`, and its result."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from jaxtyping import ArrayLike

from zoo import nn, plots
from zoo.check.numeric.measures import relative_error
from zoo.config import TableFormat
from zoo.errors import InputError, counted
from zoo.model.predictor import Predictor
from zoo.model.store import checked_parameters
from zoo.support.keywords import checked_value
from zoo.tracing import text
from zoo.tracing.step import NamedArrays, Step, random_example, take_step

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_EXAMPLES = 1024
_BATCH_NORM_EXAMPLES = 4
"""The default batch size with batch norm, which would normalise a single example to 0."""


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The result of [`trace`][zoo.trace]. Print it to see each equation with its numbers.

    Attributes:
        net: The architecture.
        step: The parameters, values, derivatives and updated parameters.
        l2: The strength of the L2 penalty.
        inputs: The names of the first few inputs.

    Examples:
        >>> list(zoo.trace(nn.logistic(inputs=2)).manual)
        ['dZ1', 'dW1', 'db1']
    """

    net: nn.Architecture
    step: Step
    l2: float
    inputs: tuple[str, ...]

    @property
    def values(self) -> NamedArrays:
        """The values of the forward pass: `X`, `Y`, `Z1`, `A1`, …, `J`."""
        return self.step.values

    @property
    def manual(self) -> NamedArrays:
        """The hand-derived derivatives: `dZ2`, `dW2`, `db2`, `dA1`, …"""
        return self.step.manual

    @property
    def autodiff(self) -> NamedArrays:
        """The same derivatives, computed by `jax.grad`."""
        return self.step.autodiff

    def plot(self) -> Figure:
        """Draws the network with its forward values and its derivatives."""
        from zoo.tracing.figure import draw

        return draw(self.net, self.step, self.inputs)

    def as_json(self) -> dict[str, Any]:
        """Returns `params`, `values`, `manual`, `autodiff`, `lr`, `updated` and `cost_after`."""
        return {
            key: {n: np.asarray(a, float).tolist() for n, a in field.items()}
            if isinstance(field, dict)
            else field
            for key, field in self.step._asdict().items()
        }

    def __repr__(self) -> str:
        parts = [f"{title}\n\n{body}" for title, body in self._sections().items()]
        return "\n\n\n".join([self._opening(), *parts, self._closing()])

    def _repr_html_(self) -> str:
        picture = b64encode(plots.to_png(self.plot())).decode()
        parts = [f"<h4>{escape(t)}</h4><pre>{escape(b)}</pre>" for t, b in self._sections().items()]
        return (
            f'<p>{escape(self._opening())}</p><img src="data:image/png;base64,{picture}">'
            f"{''.join(parts)}<p>{escape(self._closing())}</p>"
        )

    def _sections(self) -> dict[str, str]:
        return text.sections(self.net, self.step, self.l2)

    def _opening(self) -> str:
        net, m = self.net, self.values["X"].shape[1]
        examples = counted(m, "example")
        sentences = [f"One step of {net.name} on {examples}, with the {net.loss} loss."]
        if max(*net.sizes, m) > text.MAX_FULL_SIZE:
            sentences.append("Only the top left corner of a large matrix is shown.")
        if net.conv:
            sentences.append("Only the first channel of images and kernels is shown.")
        return " ".join(sentences)

    def _closing(self) -> str:
        error = max(relative_error(self.manual[name], self.autodiff[name]) for name in self.manual)
        return (
            f"The cost goes from {float(self.values['J']):.6g} to {self.step.cost_after:.6g}. "
            f"The largest relative error between manual and autodiff derivatives is {error:.1g}."
        )


def trace(
    model: nn.Architecture | Predictor,
    data: Any = None,
    *,
    params: Mapping[str, ArrayLike] | None = None,
    row: int = 1,
    examples: int | None = None,
    lr: float | None = None,
    l2: float = 0.0,
    seed: int = 0,
    **reading: Unpack[TableFormat],
) -> Trace:
    """Computes one step of gradient descent and records every intermediate value.

    The step runs in float64, with both manual and autodiff derivatives. The model is not changed.

    Args:
        model: An architecture or a trained model.
        data: For an architecture, `(X, Y)` with one column per example, or `None` for random data.
            For a trained model, labelled data of the kind that it was trained on.
        params: The parameters. The default is a trained model's own, or else random values.
        row: For a trained model, the first row of `data` to use, counting from 1.
        examples: The number of rows to use or to generate. The default is 1, or 4 with batch norm.
        lr: The learning rate. The default is the largest of 0.1, 0.01, … that does not increase
            the cost.
        l2: The strength of the L2 penalty.
        seed: The seed for random parameters, data and dropout masks.
        **reading: Options for reading a table, as in [`read`][zoo.read].

    Returns:
        The values, derivatives and updated parameters.

    Examples:
        >>> step = zoo.trace(nn.two_layer(inputs=2, hidden=3))
        >>> np.allclose(step.manual["dW1"], step.autodiff["dW1"])
        True
    """
    net = model.net if isinstance(model, Predictor) else model
    m = (_BATCH_NORM_EXAMPLES if net.batch_norm else 1) if examples is None else examples
    if not 1 <= m <= MAX_EXAMPLES:
        raise InputError(f"A trace takes 1 to {MAX_EXAMPLES:,} examples, not {m}.")
    lr, l2 = lr if lr is None else checked_value("lr", lr), checked_value("l2", l2)
    seed = checked_value("seed", seed)
    if isinstance(model, Predictor):
        step_params, names, (X, Y) = (
            model.params,
            model.inputs.names,
            _rows(model, data, row, m, reading),
        )
    else:
        (step_params, X, Y), names = (
            random_example(net, m, seed),
            net.wiring.inputs if net.wiring else (),
        )
        X, Y = (X, Y) if data is None else data
    step_params = (
        step_params if params is None else checked_parameters(params, net, "The parameters")
    )
    names = names or tuple(f"x{number + 1}" for number in range(text.MAX_FULL_SIZE))
    return Trace(
        net, take_step(net, step_params, X, Y, lr, l2, seed), l2, names[: text.MAX_FULL_SIZE]
    )


def _rows(model: Predictor, data: Any, row: int, m: int, reading: Any) -> tuple[Any, Any]:
    if data is None:
        raise InputError("Tracing a trained model needs labelled data.")
    dataset = model.read(data, labelled=True, **reading)
    if not 1 <= row <= len(dataset):
        raise InputError(f"{dataset.name} has rows 1 to {len(dataset):,}, and no row {row}.")
    chosen = dataset.take(slice(row - 1, row - 1 + m))
    return model.inputs.expanded(chosen, model.dtype).T, model.target.encode(chosen).T
