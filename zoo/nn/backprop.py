"""Backpropagation by hand: four equations, from the last layer down. No autodiff is used here.

dZ and dA are derivatives of each example's loss, with one column per example. dW and db are
derivatives of the cost J, which is the mean loss, so only they have a factor of 1/m.
"""

from typing import NamedTuple

import jax.numpy as jnp

from zoo.errors import InputError
from zoo.nn.activations import Matrix
from zoo.nn.architecture import Architecture, Params
from zoo.nn.propagation import Cache, Scalar, by_layer, only_wired
from zoo.nn.shapes import Labels, Weights, checked_labels, checked_weights


class Derivatives(NamedTuple):
    """The derivatives, by layer number. There is no dA[L], because dZ[L] is computed directly."""

    dZ: dict[int, Matrix]
    dW: dict[int, Matrix]
    db: dict[int, Matrix]
    dA: dict[int, Matrix]


def backward(
    params: Params,
    net: Architecture,
    cache: Cache,
    Y: Labels,
    l2: Scalar | float = 0.0,
    weights: Weights = None,
) -> Derivatives:
    """Runs the hand-derived backward pass of a network that has only dense layers.

    Args:
        params: The parameters.
        net: The architecture.
        cache: The result of [`forward`][zoo.nn.forward].
        Y: The targets, with one column per example.
        l2: The strength of the L2 penalty.
        weights: Sample weights, as in [`cost`][zoo.nn.cost].

    Returns:
        The derivatives `dZ`, `dW`, `db` and `dA`, each a dict indexed by layer number.

    Raises:
        InputError: If the network has convolutions, batch norm or dropout.

    Examples:
        >>> net = nn.logistic(inputs=2)
        >>> params = nn.init(net, 0, "zeros")
        >>> cache = nn.forward(params, net, np.ones((2, 3)))
        >>> nn.backward(params, net, cache, np.ones((1, 3))).dZ[1].tolist()  # A − Y
        [[-0.5, -0.5, -0.5]]
    """
    if not net.is_plain:
        raise InputError(
            "nn.backward supports only dense layers, without convolution, batch norm or dropout. "
            "Use nn.cost_and_gradients, or nn.stack.forward and nn.stack.backward."
        )

    (W, _), (Z, A), L = by_layer(params, net), cache, net.L
    m = A[0].shape[1]
    dZ, dW, db, dA = Derivatives({}, {}, {}, {})

    dZ[L] = checked_weights(weights, net, Z[L]) * net.head.dZ(Z[L], checked_labels(Y, Z[L]))
    for l in reversed(net.layers):
        if l < L:
            dZ[l] = dA[l] * net.activation(l).g_prime(Z[l])
        dW[l] = dZ[l] @ A[l - 1].T / m + l2 * W[l]
        db[l] = jnp.sum(dZ[l], axis=1, keepdims=True) / m
        dA[l - 1] = W[l].T @ dZ[l]

    dW[1] = only_wired(dW[1], net)
    return Derivatives(dZ, dW, db, dA)
