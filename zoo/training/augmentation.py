"""Each image of a batch, flipped and shifted at random."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Num, PRNGKeyArray

_MOST_SHIFT = 1 / 8
"""Of the image's side."""


def settings(augment: str) -> dict[str, Any]:
    """The chance of a flip, and the longest shift. None for both spares the step all of it."""
    if augment == "none":
        return {"flip": None, "shift": None}
    return {"flip": 0.5 * (augment != "shift"), "shift": _MOST_SHIFT * (augment != "flip")}


def augmented(
    x: Num[Array, "m n0"], image: tuple[int, int, int], key: PRNGKeyArray, flip: float, shift: float
) -> Num[Array, "m n0"]:
    """A shift repeats the pixels at the edge."""
    height, width, _ = image
    most = [round(_MOST_SHIFT * side) for side in (height, width)]
    draws = jax.random.uniform(key, (len(x), 3), jnp.float32)
    reach = jnp.round(shift * jnp.array([[height, width]]))
    corners = (jnp.floor(draws[:, :2] * (2 * reach + 1)) - reach + jnp.array([most])).astype(int)

    def one(pixels: Array, corner: Array, is_flipped: Array) -> Array:
        pixels = jnp.where(is_flipped, pixels[:, ::-1], pixels)
        padded = jnp.pad(pixels, [(most[0],) * 2, (most[1],) * 2, (0, 0)], mode="edge")
        return jax.lax.dynamic_slice(padded, (*corner, 0), image)

    return jax.vmap(one)(x.reshape(len(x), *image), corners, draws[:, 2] < flip).reshape(x.shape)
