"""Backpropagation through any stack of layers: each hands its input's derivative to the one below.

As in `backprop.py`, a value's derivative is that of the summed losses, and 1/m enters only at the
parameters. Values and derivatives go by their names in the equations: `Z1`, `dZ1`, `dW1`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from zoo.errors import InputError
from zoo.nn.architecture import Architecture, Params
from zoo.nn.layers.base import Layer
from zoo.nn.layers.batch_norm import MOMENTUM
from zoo.nn.propagation import Scalar, only_wired
from zoo.nn.shapes import checked_inputs

Values = dict[str, Array]


class Pass(NamedTuple):
    values: Values
    caches: list[Any]
    """One for each layer."""


def forward(
    params: Params,
    net: Architecture,
    X: Float[ArrayLike, "n0 m"],
    key: PRNGKeyArray | None = None,
    added: Mapping[str, Array] | None = None,
) -> Pass:
    """As in training: units are dropped, and batch norm takes the batch's own statistics.

    `added` is added to the values that it names. That lets `jax.grad` reach them.
    """
    values, caches = {"X": checked_inputs(params, net, X)}, []
    for number, layer in enumerate(net.stack):
        arguments = [values[layer.input], *_parameters(params, net, layer)]
        if layer.is_random:
            if key is None:
                raise InputError("Dropout draws its masks from a key: give key=jax.random.key(0).")
            arguments.append(jax.random.fold_in(key, number))
        output, cache = layer.forward(*arguments)
        output = output + added[layer.output] if added else output
        values |= zip(layer.equations, (*layer.intermediates(cache), output), strict=True)
        caches.append(cache)
    return Pass(values, caches)


def backward(
    params: Params,
    net: Architecture,
    caches: list[Any],
    dZL: Float[Array, "nL m"],
    l2: Scalar | float = 0.0,
) -> Values:
    d, m = {f"dZ{net.L}": dZL}, dZL.shape[1]
    for layer, cache in zip(net.stack[::-1], caches[::-1], strict=True):
        d[f"d{layer.input}"], *sums = layer.backward(d[f"d{layer.output}"], cache)
        for (name, parameter), total in zip(layer.parameters.items(), sums, strict=True):
            d[f"d{name}"] = total / m + l2 * params[name] if parameter.fan_in else total / m
    return d | {"dW1": only_wired(d["dW1"], net)}


def inference(params: Params, net: Architecture, X: Float[ArrayLike, "n0 m"]) -> Values:
    """As in prediction: nothing is dropped, and batch norm takes its running averages."""
    values = {"X": checked_inputs(params, net, X)}
    for layer in net.stack:
        arguments = values[layer.input], *_parameters(params, net, layer)
        if layer.inference:
            values[layer.output] = layer.inference(*arguments, *map(params.get, layer.running))
        else:
            values[layer.output] = layer.forward(*arguments)[0]
    return values


def running_averages(
    params: Params, net: Architecture, values: Values, share: float = 1.0
) -> Params:
    """After one more batch. One that has only a `share` of the usual rows counts that much."""
    rate = (1 - MOMENTUM) * share
    return {
        name: (1 - rate) * params[name] + rate * values[name.removeprefix("running_")]
        for name in net.running
    }


def _parameters(params: Params, net: Architecture, layer: Layer) -> list[Array]:
    return [only_wired(params[n], net) if n == "W1" else params[n] for n in layer.parameters]
