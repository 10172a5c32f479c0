"""The group lasso: a penalty on the length of each group of weights, and not on its square.

Its pull is as strong near 0 as far from it, so it takes whole groups to 0. With a group for each
input, the network learns to ignore those that say nothing.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from zoo.nn.propagation import Scalar

_SMOOTHING = 1e-8
"""Under the root, so that a length has a slope at 0."""


def group_lasso(W1: Float[Array, "n1 n0"], group: Int[Array, " n0"] | None = None) -> Scalar:
    """Σ over groups of ‖W1[:, the group's inputs]‖. With no `group`, each input is its own."""
    return jnp.sum(_lengths(W1, group))


def group_lasso_gradient(
    W1: Float[Array, "n1 n0"], group: Int[Array, " n0"] | None = None
) -> Float[Array, "n1 n0"]:
    """The derivative of ‖w‖ is w / ‖w‖."""
    lengths = _lengths(W1, group)
    return W1 / (lengths if group is None else lengths[group])[None]


def _lengths(W1: Float[Array, "n1 n0"], group: Int[Array, " n0"] | None) -> Float[Array, " n0"]:
    squares = jnp.sum(W1**2, axis=0)
    if group is not None:
        squares = jax.ops.segment_sum(squares, group, len(group))
    return jnp.sqrt(squares + _SMOOTHING)
