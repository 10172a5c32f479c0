"""The functions for any network. A plain one goes to the four equations, any other to its stack."""

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from zoo.errors import InputError
from zoo.nn import backprop, propagation, stack
from zoo.nn.activations import Matrix
from zoo.nn.architecture import Architecture, Params
from zoo.nn.backprop import Derivatives
from zoo.nn.propagation import Cache, Scalar, mean_loss, penalty
from zoo.nn.shapes import checked_labels, checked_weights

Inputs = Float[ArrayLike, "n0 m"]
Labels = Float[ArrayLike, "nL m"]
Weights = Float[ArrayLike, "..."] | None


def forward(params: Params, net: Architecture, X: Inputs) -> Cache:
    """Z and A of each dense layer, as in prediction."""
    if net.is_plain:
        return propagation.forward(params, net, X)
    values = stack.inference(params, net, X)
    Z = {l: values[f"Z{l}"] for l in net.layers}
    A = {l: values.get(f"A{l}", values["X"]) for l in range(net.L)}
    return Cache(Z, A | {net.L: net.head.g(Z[net.L])})


def predict(params: Params, net: Architecture, X: Inputs) -> Matrix:
    """The last layer's activations, Ŷ."""
    return forward(params, net, X).A[net.L]


def cost(
    params: Params,
    net: Architecture,
    X: Inputs,
    Y: Labels,
    l2: Scalar | float = 0.0,
    weights: Weights = None,
    key: PRNGKeyArray | None = None,
) -> Scalar:
    """J as in training: the mean loss of the examples, summed over outputs, plus l2/2 · Σ‖W‖².

    `weights` multiplies the loss of each example, or of each output of each example. Dropout
    needs a `key`.
    """
    if net.is_plain:
        ZL = propagation.forward(params, net, X).Z[net.L]
    else:
        ZL = stack.forward(params, net, X, key).values[f"Z{net.L}"]
    return mean_loss(net, ZL, Y, weights) + penalty(params, net, l2)


def backward(
    params: Params,
    net: Architecture,
    cache: Cache,
    Y: Labels,
    l2: Scalar | float = 0.0,
    weights: Weights = None,
) -> Derivatives:
    """Every dZ, dW, db and dA of a plain network."""
    if not net.is_plain:
        raise InputError(
            "Convolution, batch norm and dropout need more than Z and A for their backward pass. "
            "Use nn.cost_and_gradients, or nn.stack.forward and nn.stack.backward."
        )
    return backprop.backward(params, net, cache, Y, l2, weights)


def cost_and_gradients(
    params: Params,
    net: Architecture,
    X: Inputs,
    Y: Labels,
    l2: Scalar | float = 0.0,
    weights: Weights = None,
    key: PRNGKeyArray | None = None,
) -> tuple[Scalar, Params]:
    """What `jax.value_and_grad(cost)` returns, by hand."""
    if net.is_plain:
        return backprop.cost_and_gradients(params, net, X, Y, l2, weights)
    values, caches = stack.forward(params, net, X, key)
    ZL = values[f"Z{net.L}"]
    dZL = checked_weights(weights, net, ZL) * net.head.dZ(ZL, checked_labels(Y, ZL))
    d = stack.backward(params, net, caches, dZL, l2)
    gradients = {name: d.get(f"d{name}", jnp.zeros_like(params[name])) for name in net.shapes}
    return mean_loss(net, ZL, Y, weights) + penalty(params, net, l2), gradients
