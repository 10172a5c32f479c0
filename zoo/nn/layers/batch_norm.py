"""Batch normalisation: each unit is standardised over the batch, then scaled by γ and shifted by β.

Each channel of an image is one unit, whose statistics are also taken over the pixels. Prediction
uses running averages of the statistics, so that no example's prediction depends on another example.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from zoo.nn.layers.base import Layer, Parameter, Shape

EPSILON = 1e-5
MOMENTUM = 0.9
"""The decay of the running averages per batch."""

Values = Float[Array, "..."]
PerUnit = Float[Array, "..."]
"""(n, 1) for dense values, and (1, 1, 1, channels) for images."""


class BatchNormCache(NamedTuple):
    mean: PerUnit
    variance: PerUnit
    N: Values
    """The normalised input."""
    gamma: PerUnit


def forward(U: Values, gamma: PerUnit, beta: PerUnit) -> tuple[Values, BatchNormCache]:
    mean = _mean(U)
    variance = _mean((U - mean) ** 2)
    N = (U - mean) / jnp.sqrt(variance + EPSILON)
    return gamma * N + beta, BatchNormCache(mean, variance, N, gamma)


def backward(dZ: Values, cache: BatchNormCache) -> tuple[Values, PerUnit, PerUnit]:
    """An input affects the cost directly, through the mean, and through the variance."""
    _, variance, N, gamma = cache
    dgamma, dbeta, count = _sum(dZ * N), _sum(dZ), dZ.size // gamma.size
    dU = gamma / jnp.sqrt(variance + EPSILON) * (dZ - dbeta / count - N * dgamma / count)
    return dU, dgamma, dbeta


def inference(U: Values, gamma: PerUnit, beta: PerUnit, mean: PerUnit, variance: PerUnit) -> Values:
    return gamma * (U - mean) / jnp.sqrt(variance + EPSILON) + beta


def _sum(values: Values) -> PerUnit:
    return jnp.sum(values, axis=1 if values.ndim == 2 else (0, 1, 2), keepdims=True)


def _mean(values: Values) -> PerUnit:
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
