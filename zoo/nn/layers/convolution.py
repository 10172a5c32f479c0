"""A convolution with "same" padding: each output pixel is a dense layer on the window around it.

    C[e, y, x, o] = Σ over i, j, n of P[e, y + i − 1, x + j − 1, n] · K[i, j, n, o] + c[o]

P is 0 outside the image. dP and dK are sums of the same form, so `slide` computes all three.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from zoo.nn.layers.base import Images, Layer, Parameter

SIDE = 3

Kernels = Float[Array, "side side inputs outputs"]
Cache = tuple[Images, Kernels, bool]


def slide(P: Images, K: Kernels, padding: int) -> Images:
    """Computes the sum above, by applying K to each window of the padded P."""
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(P, K, (1, 1), [(padding, padding)] * 2, None, None, layout)


def forward(
    P: Images, K: Kernels, c: Float[Array, "1 1 1 outputs"] | None = None
) -> tuple[Images, Cache]:
    C = slide(P.astype(K.dtype), K, len(K) // 2)
    return C if c is None else C + c, (P, K, c is not None)


def backward(dC: Images, cache: Cache) -> tuple[Array, ...]:
    P, K, has_bias = cache
    # A pixel is in the windows of its neighbours, at the opposite offset: so K is rotated by 180°.
    dP = slide(dC, K[::-1, ::-1].swapaxes(2, 3), len(K) // 2)
    # A weight is used at every pixel of every example: so dC slides over P, and the examples take
    # the place of the channels that are summed.
    by_channel = P.astype(K.dtype).swapaxes(0, 3)
    dK = slide(by_channel, jnp.moveaxis(dC, 0, 2), len(K) // 2)
    dK, dc = jnp.moveaxis(dK, 0, 2), jnp.sum(dC, axis=(0, 1, 2), keepdims=True)
    return (dP, dK, dc) if has_bias else (dP, dK)


def layer(P: str, C: str, l: int, inputs: int, outputs: int, has_bias: bool) -> Layer:
    K, c = f"K{l}", f"c{l}"
    kernels = Parameter((SIDE, SIDE, inputs, outputs), fan_in=SIDE * SIDE * inputs)
    dc = {f"d{c}": f"1/m · sum(d{C})"} if has_bias else {}
    return Layer(
        "convolution",
        P,
        C,
        forward,
        backward,
        equations={C: f"{P} ⋆ {K} + {c}" if has_bias else f"{P} ⋆ {K}"},
        derivatives={f"d{K}": f"1/m · {P} ⋆ d{C} + λ · {K}", **dc, f"d{P}": f"d{C} ⋆ rot180({K})"},
        parameters={K: kernels} | ({c: Parameter((1, 1, 1, outputs))} if has_bias else {}),
    )
