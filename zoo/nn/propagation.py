"""Forward propagation through dense layers, and the parts of the cost.

Examples are columns: X has shape (n[0], m).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from zoo.nn.activations import Matrix
from zoo.nn.architecture import Architecture, Params
from zoo.nn.shapes import checked_inputs, checked_labels, checked_weights

Scalar = Float[Array, ""]


class Cache(NamedTuple):
    """What the backward pass needs from the forward pass, by layer. A[0] is X."""

    Z: dict[int, Matrix]
    A: dict[int, Matrix]


def propagate(W: dict[int, Matrix], b: dict[int, Matrix], net: Architecture, X: Matrix) -> Cache:
    Z, A = {}, {0: X}
    for l in net.layers:
        g = net.head.g if l == net.L else net.activation(l).g
        Z[l] = W[l] @ A[l - 1] + b[l]
        A[l] = g(Z[l])
    return Cache(Z, A)


def forward(params: Params, net: Architecture, X: Float[ArrayLike, "n0 m"]) -> Cache:
    X = checked_inputs(params, net, X)
    return propagate(*by_layer(params, net), net, X)


def mean_loss(
    net: Architecture,
    ZL: Matrix,
    Y: Float[ArrayLike, "nL m"],
    weights: Float[ArrayLike, "..."] | None = None,
) -> Scalar:
    m = ZL.shape[1]
    losses = net.head.loss(ZL, checked_labels(Y, ZL))
    return jnp.sum(checked_weights(weights, net, ZL) / m * losses)


def penalty(params: Params, net: Architecture, l2: Scalar | float) -> Scalar:
    weights = params | {"W1": only_wired(params["W1"], net)}
    return jnp.asarray(l2 / 2 * sum(jnp.sum(weights[name] ** 2) for name in net.weights))


def by_layer(params: Params, net: Architecture) -> tuple[dict[int, Matrix], dict[int, Matrix]]:
    """W and b by layer. An absent edge counts as 0, whatever an optimizer has put there."""
    W = {l: params[f"W{l}"] for l in net.layers}
    b = {l: params[f"b{l}"] for l in net.layers}
    return W | {1: only_wired(W[1], net)}, b


def only_wired(W1: Float[Array, "n1 n0"], net: Architecture) -> Float[Array, "n1 n0"]:
    return jnp.where(net.wiring.edges, W1, 0) if net.wiring else W1
