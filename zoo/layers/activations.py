"""Activation functions, each next to its hand-derived derivative.

To add an activation, add an entry to `ACTIVATIONS`. It can then be trained, swept, checked and
described.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from zoo.layers.base import Tensor


@dataclass(frozen=True)
class Activation:
    """An element-wise activation function and its derivative.

    Args:
        g: The function.
        g_prime: Its derivative.
        formula: The function as text, with `{Z}` for its argument.
        prime_formula: The derivative as text.
        init: The initialisation scheme that preserves the variance from layer to layer.
        right_at_zero: For a function with a kink at 0, the variant whose derivative at 0 is the
            right-hand slope.

    Examples:
        >>> square = nn.Activation(lambda Z: Z**2, lambda Z: 2 * Z, "{Z}²", "2 · {Z}")
        >>> square.g(3.0), square.g_prime(3.0)
        (9.0, 6.0)
    """

    g: Callable[[Tensor], Tensor]
    g_prime: Callable[[Tensor], Tensor]
    formula: str
    prime_formula: str
    init: str = "xavier"
    right_at_zero: "Activation | None" = None


def sigmoid_prime(Z: Tensor) -> Tensor:
    A = jax.nn.sigmoid(Z)
    return A * (1 - A)


def tanh_prime(Z: Tensor) -> Tensor:
    A = jnp.tanh(Z)
    return (1 - A) * (1 + A)  # 1 − A², factored to stay accurate as A approaches ±1


def gelu(Z: Tensor) -> Tensor:
    """Z·Φ(Z), where Φ is the standard normal CDF and φ is its density."""
    return Z * _normal_cdf(Z)


def gelu_prime(Z: Tensor) -> Tensor:
    return _normal_cdf(Z) + Z * jnp.exp(-(Z**2) / 2) / math.sqrt(2 * math.pi)


def _normal_cdf(Z: Tensor) -> Tensor:
    return jax.lax.erfc(-Z / math.sqrt(2)) / 2


def rectifier(leak: float, *, left_at_zero: bool = True) -> Activation:
    """A ReLU with slope `leak` for negative inputs. The slope at exactly 0 is a convention."""
    # Testing for negative inputs propagates NaN. Testing for positive ones would turn it into 0.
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
"""The activation functions, by name."""
