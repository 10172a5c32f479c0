"""The head of a network: an output function, a loss, and their combined derivative dZ.

Losses are computed from the logits Z, with one term per output and example. Computed from the
probabilities, cross-entropy would reach log(0) as soon as a sigmoid rounded to 0 or 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from zoo.nn.activations import Activation, Matrix, activation

LossFunction = Callable[[Matrix, Matrix], Matrix]


@dataclass(frozen=True)
class Head:
    g: Callable[[Matrix], Matrix]
    """Z -> A"""
    loss: LossFunction
    """Z, Y -> the loss"""
    dZ: LossFunction
    """Z, Y -> the derivative of the loss with respect to Z"""
    formula: str
    """The formulas are text, in which `{Z}` and `{A}` stand for the last layer's values."""
    loss_formula: str
    dZ_formula: str


def softmax(Z: Matrix) -> Matrix:
    return jax.nn.softmax(Z, axis=0)


def sigmoid_cross_entropy(Z: Matrix, Y: Matrix) -> Matrix:
    return -Y * jax.nn.log_sigmoid(Z) - (1 - Y) * jax.nn.log_sigmoid(-Z)


def softmax_cross_entropy(Z: Matrix, Y: Matrix) -> Matrix:
    # A wrong class may have log-probability −∞, and 0·∞ is NaN.
    return -Y * jnp.where(Y == 0, 0, jax.nn.log_softmax(Z, axis=0))


# The logarithm cancels the exponential in the output function, so both have dZ = A − Y.
CROSS_ENTROPY = {
    "sigmoid": Head(
        g=jax.nn.sigmoid,
        loss=sigmoid_cross_entropy,
        dZ=lambda Z, Y: jax.nn.sigmoid(Z) - Y,
        formula="σ({Z})",
        loss_formula="−Y * log({A}) − (1 − Y) * log(1 − {A})",
        dZ_formula="{A} − Y",
    ),
    "softmax": Head(
        g=softmax,
        loss=softmax_cross_entropy,
        dZ=lambda Z, Y: softmax(Z) - Y,  # given that each column of Y sums to 1
        formula="softmax({Z})",
        loss_formula="−Y * log({A})",
        dZ_formula="{A} − Y",
    ),
}


@dataclass(frozen=True)
class Distance:
    """A loss that depends only on the error E = A − Y."""

    loss: Callable[[Matrix], Matrix]
    dA: Callable[[Matrix], Matrix]
    loss_formula: str
    dA_formula: str


def huber(delta: float) -> Distance:
    """Quadratic up to ±δ and linear beyond, so that no example's gradient exceeds δ."""
    return Distance(
        lambda E: jnp.where(jnp.abs(E) <= delta, E**2 / 2, delta * (jnp.abs(E) - delta / 2)),
        lambda E: jnp.clip(E, -delta, delta),
        f"huber({{A}} − Y, {delta:g})",
        f"clip({{A}} − Y, −{delta:g}, {delta:g})",
    )


DISTANCES = {
    "squared": Distance(lambda E: E**2 / 2, lambda E: E, "½ ({A} − Y)²", "({A} − Y)"),
    # At E = 0, autodiff gives sign(E)·E a slope of 0, but gives jnp.abs a slope of 1.
    "absolute": Distance(lambda E: jnp.sign(E) * E, jnp.sign, "|{A} − Y|", "sign({A} − Y)"),
    "huber": huber(1.0),
}

OUTPUTS = ("sigmoid", "softmax", "relu", "linear")
"""The names of the output functions."""

LOSSES = ("cross-entropy", *DISTANCES)
"""The names of the loss functions: cross-entropy, squared, absolute and huber."""


def distance(loss: str, huber_delta: float) -> Distance:
    return huber(huber_delta) if loss == "huber" else DISTANCES[loss]


def head(output: str, loss: str, slope_at_zero: int = 0, huber_delta: float = 1.0) -> Head:
    if loss == "cross-entropy":
        return CROSS_ENTROPY[output]
    if output == "softmax":
        return _softmax_head(distance(loss, huber_delta))
    return _elementwise_head(activation(output, slope_at_zero), distance(loss, huber_delta))


def _elementwise_head(unit: Activation, distance: Distance) -> Head:
    return Head(
        g=unit.g,
        loss=lambda Z, Y: distance.loss(unit.g(Z) - Y),
        dZ=lambda Z, Y: distance.dA(unit.g(Z) - Y) * unit.g_prime(Z),
        formula=unit.formula,
        loss_formula=distance.loss_formula,
        dZ_formula=f"{distance.dA_formula} * {unit.prime_formula}",
    )


def _softmax_head(distance: Distance) -> Head:
    def dZ(Z: Matrix, Y: Matrix) -> Matrix:
        # Every output depends on every logit, so the Jacobian is a full matrix: diag(a) − a·aᵀ.
        A = softmax(Z)
        dA = distance.dA(A - Y)
        return A * (dA - jnp.sum(dA * A, axis=0, keepdims=True))

    dA = distance.dA_formula
    return Head(
        g=softmax,
        loss=lambda Z, Y: distance.loss(softmax(Z) - Y),
        dZ=dZ,
        formula="softmax({Z})",
        loss_formula=distance.loss_formula,
        dZ_formula=f"{{A}} * ({dA} − sum({dA} * {{A}}, axis=0))",
    )


def default_loss(output: str) -> str:
    return "cross-entropy" if output in CROSS_ENTROPY else "squared"
