"""Dense layers and activations."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from zoo.errors import unknown
from zoo.layers.activations import ACTIVATIONS, Activation
from zoo.layers.base import Key, Layer, Params, Tensor, no_params


def dense(inputs: int, outputs: int, *, std: float | None = None) -> Layer:
    """y = x·W + b. `W` is (inputs, outputs), with standard deviation `std` or 1/√inputs."""

    def init(key: PRNGKeyArray) -> Params:
        W = jax.random.normal(key, (inputs, outputs)) * (
            1 / math.sqrt(inputs) if std is None else std
        )
        return {"W": W, "b": jnp.zeros(outputs)}

    def forward(params: Params, x: Tensor, key: Key) -> tuple[Tensor, Tensor]:
        y = x @ params["W"]
        return y + jnp.broadcast_to(params["b"], y.shape), x

    def backward(params: Params, x: Tensor, dy: Tensor) -> tuple[Params, Tensor]:
        rows, drows = x.reshape(-1, inputs), dy.reshape(-1, outputs)
        return {"W": rows.T @ drows, "b": drows.sum(axis=0)}, dy @ params["W"].T

    return Layer(init, forward, backward, "dense")


def activation(name: str | Activation) -> Layer:
    """y = g(x), and so dx = dy * g′(x)."""
    if isinstance(name, str) and name not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    unit = ACTIVATIONS[name] if isinstance(name, str) else name
    return Layer(
        no_params,
        forward=lambda params, x, key: (unit.g(x), x),
        backward=lambda params, x, dy: ({}, dy * unit.g_prime(x)),
        name=name if isinstance(name, str) else "activation",
    )
