"""Batch normalisation: each unit gets mean 0 and variance 1 over the batch, then γ and β.

A channel of an image is one unit, with its statistics taken over every pixel too. Prediction uses
running averages of the statistics, so that no example's answer depends on another.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from zoo.nn.layers.base import Layer, Parameter, Shape

EPSILON = 1e-5
MOMENTUM = 0.9
"""The share of a running average that is left after each batch."""

Values = Float[Array, "..."]
ByUnit = Float[Array, "..."]
"""(n, 1) for dense values, and (1, 1, 1, channels) for images."""


class Cache(NamedTuple):
    mean: ByUnit
    variance: ByUnit
    N: Values
    """The normalised input."""
    gamma: ByUnit


def forward(U: Values, gamma: ByUnit, beta: ByUnit) -> tuple[Values, Cache]:
    mean = _mean(U)
    variance = _mean((U - mean) ** 2)
    N = (U - mean) / jnp.sqrt(variance + EPSILON)
    return gamma * N + beta, Cache(mean, variance, N, gamma)


def backward(dZ: Values, cache: Cache) -> tuple[Values, ByUnit, ByUnit]:
    """An input reaches the cost three ways: directly, by the mean, and by the variance."""
    _, variance, N, gamma = cache
    dgamma, dbeta, count = _sum(dZ * N), _sum(dZ), dZ.size // gamma.size
    dU = gamma / jnp.sqrt(variance + EPSILON) * (dZ - dbeta / count - N * dgamma / count)
    return dU, dgamma, dbeta


def inference(U: Values, gamma: ByUnit, beta: ByUnit, mean: ByUnit, variance: ByUnit) -> Values:
    return gamma * (U - mean) / jnp.sqrt(variance + EPSILON) + beta


def _sum(values: Values) -> ByUnit:
    return jnp.sum(values, axis=1 if values.ndim == 2 else (0, 1, 2), keepdims=True)


def _mean(values: Values) -> ByUnit:
    total = _sum(values)
    return total / (values.size // total.size)


def layer(U: str, Z: str, number: str, shape: Shape) -> Layer:
    names = ("gamma", "beta", "mean", "variance", "N")
    gamma, beta, mean, variance, N = (f"{name}{number}" for name in names)
    root = f"√({variance} + ε)"
    return Layer(
        "batch norm",
        U,
        Z,
        forward,
        backward,
        equations={
            mean: f"mean({U})",
            variance: f"mean(({U} − {mean})²)",
            N: f"({U} − {mean}) / {root}",
            Z: f"{gamma} * {N} + {beta}",
        },
        derivatives={
            f"d{gamma}": f"1/m · sum(d{Z} * {N})",
            f"d{beta}": f"1/m · sum(d{Z})",
            f"d{U}": f"{gamma} / {root} * (d{Z} − mean(d{Z}) − {N} * mean(d{Z} * {N}))",
        },
        parameters={gamma: Parameter(shape, start=1), beta: Parameter(shape)},
        intermediates=lambda cache: cache[:3],
        running={
            f"running_{mean}": Parameter(shape),
            f"running_{variance}": Parameter(shape, start=1),
        },
        inference=inference,
    )
