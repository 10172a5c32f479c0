"""Each activation g beside its hand-derived derivative g′.

An entry in `ACTIVATIONS` is all that a new one needs to be trained, swept, checked and described.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Matrix = Float[Array, "n m"]


@dataclass(frozen=True)
class Activation:
    g: Callable[[Matrix], Matrix]
    g_prime: Callable[[Matrix], Matrix]
    formula: str
    """g written out, with `{Z}` for its argument."""
    prime_formula: str
    init: str = "xavier"
    """The init under which signals keep their size from layer to layer."""
    right_at_zero: "Activation | None" = None
    """For a function with a kink at 0: the same one, taking its right-hand slope there."""


def sigmoid_prime(Z: Matrix) -> Matrix:
    A = jax.nn.sigmoid(Z)
    return A * (1 - A)


def tanh_prime(Z: Matrix) -> Matrix:
    A = jnp.tanh(Z)
    return (1 - A) * (1 + A)  # 1 − A², factored to keep its digits as A nears ±1


def gelu(Z: Matrix) -> Matrix:
    """Z·Φ(Z), where Φ is the normal distribution function, and φ its density."""
    return Z * _normal_cdf(Z)


def gelu_prime(Z: Matrix) -> Matrix:
    return _normal_cdf(Z) + Z * jnp.exp(-(Z**2) / 2) / math.sqrt(2 * math.pi)


def _normal_cdf(Z: Matrix) -> Matrix:
    return jax.lax.erfc(-Z / math.sqrt(2)) / 2


def rectifier(leak: float, *, left_at_zero: bool = True) -> Activation:
    """Slope 1 to the right of 0 and `leak` to the left. At 0 it is a matter of convention."""
    # Asking "is it on the left?" lets NaN through, where "is it on the right?" would hide it.
    on_left = jnp.less_equal if left_at_zero else jnp.less
    return Activation(
        g=lambda Z: jnp.where(on_left(Z, 0), leak * Z if leak else 0, Z),
        g_prime=lambda Z: jnp.where(on_left(Z, 0), leak, jnp.ones_like(Z)),
        formula=f"max({leak}·{{Z}}, {{Z}})" if leak else "max(0, {Z})",
        prime_formula=f"(1 if {{Z}} {'>' if left_at_zero else '≥'} 0 else {leak})",
        init="he",
        right_at_zero=rectifier(leak, left_at_zero=False) if left_at_zero else None,
    )


ACTIVATIONS = {
    "relu": rectifier(leak=0),
    "leaky-relu": rectifier(leak=0.01),
    "tanh": Activation(jnp.tanh, tanh_prime, "tanh({Z})", "(1 − tanh({Z})²)"),
    "sigmoid": Activation(jax.nn.sigmoid, sigmoid_prime, "σ({Z})", "σ({Z}) * (1 − σ({Z}))"),
    "gelu": Activation(gelu, gelu_prime, "{Z} * Φ({Z})", "(Φ({Z}) + {Z} * φ({Z}))", "he"),
    "softplus": Activation(jax.nn.softplus, jax.nn.sigmoid, "log(1 + exp({Z}))", "σ({Z})", "he"),
    "linear": Activation(lambda Z: Z, jnp.ones_like, "{Z}", "1"),
}


def activation(name: str, slope_at_zero: int = 0) -> Activation:
    """The named activation. `slope_at_zero=1` takes the right-hand slope at a kink."""
    found = ACTIVATIONS[name]
    return found.right_at_zero if slope_at_zero and found.right_at_zero else found
