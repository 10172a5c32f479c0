"""Data augmentation: random flips and shifts of each image in a batch."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Num, PRNGKeyArray

_MAX_SHIFT = 1 / 8
"""As a fraction of the image's side."""


def settings(augment: str) -> dict[str, Any]:
    """The flip probability and the largest shift. Both are None if augmentation is off."""
    if augment == "none":
        return {"flip": None, "shift": None}
    return {"flip": 0.5 * (augment != "shift"), "shift": _MAX_SHIFT * (augment != "flip")}


def augmented(
    x: Num[Array, "m n0"], image: tuple[int, int, int], key: PRNGKeyArray, flip: float, shift: float
) -> Num[Array, "m n0"]:
    """Flips and shifts each image independently. A shift repeats the pixels at the edge."""
    height, width, _ = image
    pad = [round(_MAX_SHIFT * side) for side in (height, width)]
    draws = jax.random.uniform(key, (len(x), 3), jnp.float32)
    limit = jnp.round(shift * jnp.array([[height, width]]))
    corners = (jnp.floor(draws[:, :2] * (2 * limit + 1)) - limit + jnp.array([pad])).astype(int)

    def crop(pixels: Array, corner: Array, is_flipped: Array) -> Array:
        pixels = jnp.where(is_flipped, pixels[:, ::-1], pixels)
        padded = jnp.pad(pixels, [(pad[0],) * 2, (pad[1],) * 2, (0, 0)], mode="edge")
        return jax.lax.dynamic_slice(padded, (*corner, 0), image)

    return jax.vmap(crop)(x.reshape(len(x), *image), corners, draws[:, 2] < flip).reshape(x.shape)
