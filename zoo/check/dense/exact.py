"""The true functions and derivatives, on stacks of float64 NumPy matrices.

Derivatives come from autodiff, so the check does not rely on the zoo's own hand derivation.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from zoo import nn
from zoo.check.numeric.device import float64_device
from zoo.nn import heads

Stack = Float[np.ndarray, "points rows columns"]
"""The same matrix at several points. `@` and `.mT` act on each."""
Values = dict[str, Any]
"""Stacks by their names in the equations: W1, b1, A0, Z1, A1, …, Y; and m."""


def g(name: str, Z: Stack) -> Stack:
    return _entrywise(_compiled(nn.ACTIVATIONS[name].g), Z)


def g_prime(name: str, Z: Stack) -> Stack:
    return _entrywise(_compiled_gradient(nn.ACTIVATIONS[name].g), Z)


def output(name: str, Z: Stack) -> Stack:
    return _by_column(_compiled(heads.softmax), Z) if name == "softmax" else g(name, Z)


def head_dZ(output: str, loss: str, Z: Stack, Y: Stack) -> Stack:
    return _by_column(_compiled_gradient(_head(output, loss).loss), Z, Y)


def loss_dA(net: nn.Architecture, A: Stack, Y: Stack) -> Stack:
    if net.loss in heads.DISTANCES:
        return _entrywise(_compiled(heads.DISTANCES[net.loss].dA), A - Y)
    return np.asarray(-Y / A if net.output == "softmax" else -Y / A + (1 - Y) / (1 - A))


def summed_loss(net: nn.Architecture, Z: Stack, Y: Stack) -> float:
    return float(_by_column(_compiled(_head(net.output, net.loss).loss), Z, Y).sum())


def heads_for(net: nn.Architecture) -> list[tuple[str, str]]:
    """Every (output, loss) that fits the last layer: the network's own, then the nearest."""
    pairs = [
        (output, loss)
        for output in nn.OUTPUTS
        for loss in nn.LOSSES
        if loss != "cross-entropy" or output in heads.CROSS_ENTROPY
        if output != "softmax" or net.sizes[-1] > 1
    ]
    return sorted(pairs, key=lambda pair: (pair[0] != net.output, pair[1] != net.loss))


def forward(net: nn.Architecture, given: Values) -> Values:
    """`given`, with every Z and A."""
    v = dict(given)
    for l in net.layers:
        Z = v[f"Z{l}"] = v[f"W{l}"] @ v[f"A{l - 1}"] + v[f"b{l}"]
        v[f"A{l}"] = g(net.activations[l - 1], Z) if l < net.L else output(net.output, Z)
    return v


def gradients(net: nn.Architecture, v: Values, l2: float) -> dict[str, Stack]:
    grads, dZ = {}, head_dZ(net.output, net.loss, v[f"Z{net.L}"], v["Y"])
    for l in reversed(net.layers):
        grads[f"dW{l}"] = dZ @ v[f"A{l - 1}"].mT / v["m"] + l2 * v[f"W{l}"]
        grads[f"db{l}"] = dZ.mean(axis=-1, keepdims=True)
        if l > 1:
            dZ = v[f"W{l}"].mT @ dZ * g_prime(net.activations[l - 2], v[f"Z{l - 1}"])
    return grads


_head = cache(heads.head)


@cache
def _compiled(function: Callable[..., Any]) -> Any:
    return jax.jit(function)


@cache
def _compiled_gradient(function: Callable[..., Any]) -> Any:
    return jax.jit(jax.grad(lambda Z, *rest: function(Z, *rest).sum()))


def _entrywise(function: Any, Z: Stack) -> Stack:
    return _by_column(function, Z.reshape(1, 1, -1), block=8192).reshape(Z.shape)


def _by_column(function: Any, *stacks: Stack, block: int = 256) -> Stack:
    """Columns are padded to a round number, so that one compilation serves every shape."""
    points, rows, m = stacks[0].shape
    padded = np.zeros((len(stacks), rows, -(-points * m // block) * block))
    padded[..., : points * m] = [stack.swapaxes(0, 1).reshape(rows, -1) for stack in stacks]
    with jax.enable_x64(True), jax.default_device(float64_device()):
        result = np.asarray(function(*padded))
    return result[:, : points * m].reshape(rows, points, m).swapaxes(0, 1).copy()
