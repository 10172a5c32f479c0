"""2×2 max pooling. The derivative flows back only to the largest pixel of each window.

Ties go to the first pixel in row-major order. An odd last row or column is ignored.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from zoo.nn.layers.base import Images, Layer, Shape

Cache = tuple[Bool[Array, "m rows columns channels"], Bool[Array, "..."], Shape]


def forward(R: Images) -> tuple[Images, Cache]:
    m, height, width, channels = R.shape
    rows, columns = height // 2, width // 2
    windows = R[:, : 2 * rows, : 2 * columns].reshape(m, rows, 2, columns, 2, channels)
    in_row, is_right = _larger(windows[:, :, :, :, 0], windows[:, :, :, :, 1])
    P, is_lower = _larger(in_row[:, :, 0], in_row[:, :, 1])
    return P, (is_lower, is_right, R.shape)


def backward(dP: Images, cache: Cache) -> tuple[Images]:
    is_lower, is_right, (m, height, width, channels) = cache
    in_row = _routed(dP, is_lower, axis=2)
    dR = _routed(in_row, is_right, axis=4).reshape(m, height // 2 * 2, width // 2 * 2, channels)
    return (jnp.pad(dR, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)]),)


def _larger(first: Array, second: Array) -> tuple[Array, Bool[Array, "..."]]:
    is_second = (second > first) | jnp.isnan(second)
    return jnp.where(is_second, second, first), is_second


def _routed(upstream: Array, is_second: Bool[Array, "..."], axis: int) -> Array:
    """The backward pass of `_larger`: the selected input gets the derivative, and the other 0."""
    first_and_second = jnp.array([False, True]).reshape(
        [1] * axis + [2] + [1] * (upstream.ndim - axis)
    )
    was_taken = jnp.expand_dims(is_second, axis) == first_and_second
    return jnp.where(was_taken, jnp.expand_dims(upstream, axis), 0)


def layer(R: str, P: str) -> Layer:
    equations = {P: f"the maximum of each 2×2 window of {R}"}
    derivatives = {f"d{R}": f"d{P} at each window's first maximum, else 0"}
    return Layer("max pooling", R, P, forward, backward, equations, derivatives)
