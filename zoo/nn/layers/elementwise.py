"""An activation as a layer: A = g(Z), and so dZ = dA * g′(Z)."""

from zoo.nn.activations import Activation
from zoo.nn.layers.base import Layer


def layer(Z: str, A: str, activation: Activation) -> Layer:
    return Layer(
        "activation",
        Z,
        A,
        forward=lambda Z: (activation.g(Z), Z),
        backward=lambda dA, Z: (dA * activation.g_prime(Z),),
        equations={A: activation.formula.format(Z=Z)},
        derivatives={f"d{Z}": f"d{A} * {activation.prime_formula.format(Z=Z)}"},
    )
