"""Looks up a network's activations, with its choice of slope at a kink."""

from jaxtyping import Array, Float

from zoo.layers.activations import ACTIVATIONS, Activation

__all__ = ["ACTIVATIONS", "Activation", "Matrix", "activation"]

Matrix = Float[Array, "n m"]


def activation(name: str, slope_at_zero: int = 0) -> Activation:
    """Looks up an activation. `slope_at_zero=1` selects the right-hand slope at a kink."""
    default = ACTIVATIONS[name]
    return default.right_at_zero if slope_at_zero and default.right_at_zero else default
