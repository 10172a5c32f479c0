"""Computes one step of gradient descent in float64, with manual and autodiff derivatives."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from zoo import nn, plots
from zoo.check.numeric.device import float64_device
from zoo.config import TableFormat
from zoo.errors import InputError
from zoo.model.predictor import Predictor
from zoo.model.store import checked_parameters
from zoo.nn.description import backward_equations, forward_equations
from zoo.nn.shapes import checked_labels
from zoo.support.keywords import checked_value
from zoo.tracing import text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NamedArrays = dict[str, np.ndarray]

MAX_EXAMPLES = 1024
_BATCH_NORM_EXAMPLES = 4
"""The default batch size with batch norm, which would normalise a single example to 0."""
_LEARNING_RATES = tuple(10.0**-power for power in range(1, 9))
_MAX_DRAWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The result of [`trace`][zoo.trace]. Print it to see each equation with its numbers.

    Attributes:
        net: The architecture.
        inputs: The names of the inputs. Empty if they have none.
        l2: The strength of the L2 penalty.
        params: The parameters before the step.
        values: The values of the forward pass: `X`, `Y`, `Z1`, `A1`, …, `J`.
        manual: The hand-derived derivatives: `dZ2`, `dW2`, `db2`, `dA1`, …
        autodiff: The same derivatives, computed by `jax.grad`.
        lr: The learning rate.
        updated: The parameters after the step.
        cost_after: The cost after the step.

    Examples:
        >>> list(zoo.trace(nn.logistic(inputs=2)).manual)
        ['dZ1', 'dW1', 'db1']
    """

    net: nn.Architecture
    inputs: tuple[str, ...]
    l2: float
    params: NamedArrays
    values: NamedArrays
    manual: NamedArrays
    autodiff: NamedArrays
    lr: float
    updated: NamedArrays
    cost_after: float

    def plot(self) -> Figure:
        """Draws the network with its forward values and its derivatives."""
        from zoo.tracing.figure import draw

        return draw(self)

    def as_json(self) -> dict[str, Any]:
        """Returns `params`, `values`, `manual`, `autodiff`, `lr`, `updated` and `cost_after`."""
        result: dict[str, Any] = {"lr": self.lr, "cost_after": self.cost_after}
        for key in ("params", "values", "manual", "autodiff", "updated"):
            result[key] = {n: np.asarray(a, float).tolist() for n, a in getattr(self, key).items()}
        return result

    def __repr__(self) -> str:
        sections = [f"{title}\n\n{body}" for title, body in text.sections(self).items()]
        return "\n\n\n".join([text.introduction(self), *sections, text.conclusion(self)])

    def _repr_html_(self) -> str:
        png = b64encode(plots.to_png(self.plot())).decode()
        html = f'<p>{escape(text.introduction(self))}</p><img src="data:image/png;base64,{png}">'
        for title, body in text.sections(self).items():
            html += f"<h4>{escape(title)}</h4><pre>{escape(body)}</pre>"
        return f"{html}<p>{escape(text.conclusion(self))}</p>"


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
    learning_rates = _LEARNING_RATES if lr is None else (checked_value("lr", lr),)
    l2, seed = checked_value("l2", l2), checked_value("seed", seed)

    if isinstance(model, Predictor):
        start, inputs = model.params, model.inputs.names
        X, Y = _read_examples(model, data, row, m, reading)
    else:
        start, X, Y = _random_example(net, m, seed)
        inputs = net.wiring.inputs if net.wiring else ()
        X, Y = (X, Y) if data is None else data
    if params is not None:
        start = checked_parameters(params, net, "The parameters")
    start, X, Y = jax.tree.map(lambda a: np.asarray(a, np.float64), (dict(start), X, Y))

    with jax.enable_x64(True), jax.default_device(float64_device()):
        key = jax.random.key(seed)
        values, manual, autodiff = jax.device_get(_manual_and_autodiff(start, net, X, Y, l2, key))
        for rate in learning_rates:
            updated = {name: start[name] - rate * manual[f"d{name}"] for name in net.parameters}
            cost_after = float(_cost(start | updated, net, X, Y, l2, None, key))
            if cost_after <= values["J"]:
                break

    # JAX sorts the keys of a dict, so restore the order of the equations.
    values = {name: values[name] for name in ("X", "Y", *forward_equations(net))}
    manual, autodiff = ({n: d[n] for n in backward_equations(net)} for d in (manual, autodiff))
    start = {name: start[name] for name in net.parameters}
    return Trace(net, inputs, l2, start, values, manual, autodiff, rate, updated, cost_after)


def _read_examples(model: Predictor, data: Any, row: int, m: int, reading: Any) -> tuple[Any, Any]:
    if data is None:
        raise InputError("Tracing a trained model needs labelled data.")
    dataset = model.read(data, labelled=True, **reading)
    if not 1 <= row <= len(dataset):
        raise InputError(f"{dataset.name} has no row {row}. Its rows are 1 to {len(dataset):,}.")
    chosen = dataset.take(slice(row - 1, row - 1 + m))
    return model.inputs.expanded(chosen, model.dtype).T, model.target.encode(chosen).T


def _random_example(
    net: nn.Architecture, m: int, seed: int
) -> tuple[NamedArrays, np.ndarray, np.ndarray]:
    """Draws parameters, X and Y with few digits, so that the step can be followed on paper.

    It retries while most of dW1 is zero, which happens when ReLUs are inactive.
    """
    random, nL = np.random.default_rng(seed), net.sizes[-1]
    for _ in range(_MAX_DRAWS):
        with jax.enable_x64(True):
            drawn = nn.init(net, int(random.integers(2**32)), dtype=np.float64)
        params = {name: np.round(np.asarray(value), 2) for name, value in drawn.items()}
        for name in (f"b{l}" for l in net.layers if f"b{l}" in params):
            params[name] = random.uniform(0, 0.5, params[name].shape).round(1)
        X = random.normal(size=(net.sizes[0], m)).round(1)
        Y = random.uniform(0, 3, (nL, m)).round(1)
        if net.output == "softmax":
            Y = np.eye(nL)[:, random.integers(nL, size=m)]
        elif net.output == "sigmoid":
            Y = random.integers(2, size=(nL, m)).astype(float)
        with jax.enable_x64(True), jax.default_device(float64_device()):
            _, manual, _ = _manual_and_autodiff(params, net, X, Y, 0.0, jax.random.key(seed))
        if np.mean(np.asarray(manual["dW1"]) != 0) >= 0.5:
            break
    return params, X, Y


_cost = jax.jit(nn.cost)


@jax.jit
def _manual_and_autodiff(
    params: nn.Params, net: nn.Architecture, X: Any, Y: Any, l2: float, key: PRNGKeyArray
) -> tuple[nn.stack.Values, nn.stack.Values, nn.stack.Values]:
    values, caches = nn.stack.forward(params, net, X, key)
    ZL = values[f"Z{net.L}"]
    Y, m = checked_labels(Y, ZL), ZL.shape[1]
    manual = nn.stack.backward(params, net, caches, net.head.dZ(ZL, Y), l2)

    def cost(params: nn.Params, added: nn.stack.Values) -> jax.Array:
        ZL = nn.stack.forward(params, net, X, key, added).values[f"Z{net.L}"]
        return nn.mean_loss(net, ZL, Y) + nn.penalty(params, net, l2)

    zeros = {stage.output: jnp.zeros_like(values[stage.output]) for stage in net.stack}
    J, (by_parameter, by_value) = jax.value_and_grad(cost, (0, 1))(params, zeros)
    # dZ and dA are derivatives of each example's loss, whereas J is the mean of the m losses.
    autodiff = {f"d{name}": m * gradient for name, gradient in by_value.items()}
    autodiff |= {f"d{name}": gradient for name, gradient in by_parameter.items()}
    return values | {"Y": Y, f"A{net.L}": net.head.g(ZL), "J": J}, manual, autodiff
