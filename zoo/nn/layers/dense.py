"""Z = W·A + b: three of the four equations of `backprop.py`, as a layer."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from zoo.nn.layers.base import Layer, Parameter

Cache = tuple[Float[Array, "k m"], Float[Array, "n k"], bool]


def forward(
    A: Float[Array, "k m"], W: Float[Array, "n k"], b: Float[Array, "n 1"] | None = None
) -> tuple[Float[Array, "n m"], Cache]:
    return W @ A if b is None else W @ A + b, (A, W, b is not None)


def backward(dZ: Float[Array, "n m"], cache: Cache) -> tuple[Array, ...]:
    A, W, has_bias = cache
    dA = (dZ.T @ W).T  # Wᵀ·dZ, without a copy of the large W
    dW, db = dZ @ A.T, jnp.sum(dZ, axis=1, keepdims=True)
    return (dA, dW, db) if has_bias else (dA, dW)


def layer(A: str, Z: str, l: int, k: int, n: int, has_bias: bool, is_wired: bool) -> Layer:
    """Maps k inputs to n units. If `is_wired`, the caller multiplies W by the mask M."""
    W, b = f"W{l}", f"b{l}"
    product, dW = f"{W} · {A}", f"1/m · d{Z} · {A}ᵀ + λ · {W}"
    if is_wired:
        product, dW = f"(M * {W}) · {A}", f"M * ({dW})"
    db = {f"d{b}": f"1/m · sum(d{Z}, axis=1)"} if has_bias else {}
    return Layer(
        "dense",
        A,
        Z,
        forward,
        backward,
        equations={Z: f"{product} + {b}" if has_bias else product},
        derivatives={f"d{W}": dW, **db, f"d{A}": f"{W}ᵀ · d{Z}"},
        parameters={W: Parameter((n, k), fan_in=k)} | ({b: Parameter((n, 1))} if has_bias else {}),
    )
