"""Inverted dropout: each value is zeroed with probability p, and the rest are divided by 1 − p.

The expected output then equals the input, so the layer does nothing at prediction time.
"""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from zoo.nn.layers.base import Layer

Cache = tuple[Bool[Array, "n m"], float]


def forward(
    H: Float[Array, "n m"], key: PRNGKeyArray, p: float
) -> tuple[Float[Array, "n m"], Cache]:
    D = jax.random.bernoulli(key, np.float32(1 - p), H.shape)  # the same mask in either precision
    return D * H / (1 - p), (D, p)


def backward(dA: Float[Array, "n m"], cache: Cache) -> tuple[Float[Array, "n m"]]:
    D, p = cache
    return (D * dA / (1 - p),)  # reuses the mask of the forward pass


def layer(H: str, A: str, l: int, p: float) -> Layer:
    D, kept = f"D{l}", f"{1 - p:g}"
    return Layer(
        "dropout",
        H,
        A,
        partial(forward, p=p),
        backward,
        equations={D: f"1 with probability {kept}, else 0", A: f"{D} * {H} / {kept}"},
        derivatives={f"d{H}": f"{D} * d{A} / {kept}"},
        intermediates=lambda cache: cache[:1],
        is_random=True,
        inference=lambda H: H,
    )
