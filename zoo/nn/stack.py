"""Backpropagation through any stack of layers, including convolution, batch norm and dropout.

This is a chain of `zoo.layers` that keeps every value and derivative, by its name in the equations:
`Z1`, `dZ1`, `dW1`. As in `backprop.py`, examples are columns, a value's derivative is that of the
summed losses, and the factor 1/m is applied only to the parameters' gradients.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from zoo.errors import InputError
from zoo.layers.normalization import running_average
from zoo.nn.architecture import Architecture, Params
from zoo.nn.propagation import Scalar, only_wired
from zoo.nn.shapes import Inputs, checked_inputs
from zoo.nn.stages import Stage

Values = dict[str, Array]


class Pass(NamedTuple):
    """The result of [`forward`][zoo.nn.stack.forward].

    Attributes:
        values: Every value of the forward pass, by name.
        caches: What each layer needs for its backward pass.

    Examples:
        >>> net = nn.logistic(inputs=2)
        >>> list(nn.stack.forward(nn.init(net, 0), net, np.ones((2, 5))).values)
        ['X', 'Z1']
    """

    values: Values
    caches: list[Any]


def forward(
    params: Params,
    net: Architecture,
    X: Inputs,
    key: PRNGKeyArray | None = None,
    added: Mapping[str, Array] | None = None,
) -> Pass:
    """Runs the forward pass in training mode: with dropout, and with the batch's statistics.

    Args:
        params: The parameters.
        net: The architecture.
        X: The inputs, with one column per example.
        key: A random key, required if the network has dropout.
        added: An offset for the output of every layer, by name. Differentiating with respect to
            zero offsets gives the derivatives of intermediate values.

    Returns:
        Every value up to the last layer's Z, and the caches for the backward pass.

    Examples:
        >>> net = nn.deep((2, 4, 1), dropout=0.5)
        >>> params, key = nn.init(net, 0), jax.random.key(0)
        >>> values, caches = nn.stack.forward(params, net, np.ones((2, 5)), key)
        >>> list(values)
        ['X', 'Z1', 'H1', 'D1', 'A1', 'Z2']
    """
    if key is None and net.dropout:
        raise InputError("Dropout needs a random key, such as key=jax.random.key(0).")
    key = jax.random.key(0) if key is None else key  # a key puts the layers in training mode
    values, caches = {"X": checked_inputs(params, net, X)}, []
    for number, stage in enumerate(net.stack):
        x, stage_key = values[stage.input], jax.random.fold_in(key, number)
        y, cache = stage.layer.forward(_layer_params(params, net, stage), x, stage_key)
        y = y + added[stage.output] if added else y
        values |= zip(stage.equations, (*stage.intermediates(cache), y), strict=True)
        caches.append(cache)
    return Pass(values, caches)


def backward(
    params: Params,
    net: Architecture,
    caches: list[Any],
    dZL: Float[Array, "nL m"],
    l2: Scalar | float = 0.0,
) -> Values:
    """Runs the hand-derived backward pass of every layer, from the last to the first.

    Args:
        params: The parameters.
        net: The architecture.
        caches: The caches from [`forward`][zoo.nn.stack.forward].
        dZL: The derivative of each example's loss with respect to the last layer's Z.
        l2: The strength of the L2 penalty.

    Returns:
        The derivative of every parameter and of every layer's input, by name.

    Examples:
        >>> net = nn.logistic(inputs=2)
        >>> params = nn.init(net, 0)
        >>> values, caches = nn.stack.forward(params, net, np.ones((2, 5)))
        >>> dZ1 = net.head.dZ(values["Z1"], np.ones((1, 5)))
        >>> list(nn.stack.backward(params, net, caches, dZ1))
        ['dZ1', 'dX', 'dW1', 'db1']
    """
    d, m = {f"dZ{net.L}": dZL}, dZL.shape[1]
    for stage, cache in zip(net.stack[::-1], caches[::-1], strict=True):
        own, dy = _layer_params(params, net, stage), d[f"d{stage.output}"]
        sums, d[f"d{stage.input}"] = stage.layer.backward(own, cache, dy)
        for key, (name, parameter) in zip(stage.keys, stage.parameters.items(), strict=False):
            mean = sums[key] / m
            d[f"d{name}"] = mean + l2 * params[name] if parameter.fan_in else mean
    return d | {"dW1": only_wired(d["dW1"], net)}


def inference(params: Params, net: Architecture, X: Inputs) -> Values:
    """Runs the forward pass in prediction mode: without dropout, and with running averages.

    Args:
        params: The parameters.
        net: The architecture.
        X: The inputs, with one column per example.

    Returns:
        The output of every layer up to the last layer's Z, by name.

    Examples:
        >>> net = nn.deep((2, 4, 1), dropout=0.5)
        >>> values = nn.stack.inference(nn.init(net, 0), net, np.ones((2, 5)))
        >>> np.array_equal(values["A1"], values["H1"])  # nothing is dropped
        True
    """
    values = {"X": checked_inputs(params, net, X)}
    for stage in net.stack:
        own = _layer_params(params, net, stage)
        values[stage.output], _ = stage.layer.forward(own, values[stage.input], None)
    return values


def running_averages(
    params: Params, net: Architecture, values: Values, share: float = 1.0
) -> Params:
    """Updates batch norm's running averages with the statistics of one batch.

    Args:
        params: The parameters, which include the current averages.
        net: The architecture.
        values: The values from [`forward`][zoo.nn.stack.forward].
        share: The size of this batch as a fraction of the usual batch size. A smaller batch has
            proportionally less weight.

    Returns:
        The new averages, to be merged into `params`.

    Examples:
        >>> net = nn.deep((2, 4, 1), batch_norm=True)
        >>> params = nn.init(net, 0)
        >>> values, _ = nn.stack.forward(params, net, np.ones((2, 5)))
        >>> list(nn.stack.running_averages(params, net, values))
        ['running_mean1', 'running_variance1']
    """
    return {
        name: running_average(params[name], values[name.removeprefix("running_")], share)
        for name in net.running
    }


def _layer_params(params: Params, net: Architecture, stage: Stage) -> Params:
    names = zip(stage.keys, [*stage.parameters, *stage.running], strict=False)
    return {key: only_wired(params[n], net) if n == "W1" else params[n] for key, n in names}
