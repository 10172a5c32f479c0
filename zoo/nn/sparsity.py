"""The group lasso: a penalty on the norm of each group of weights, rather than on its square.

Its gradient does not shrink near 0, so it drives whole groups to 0. With one group per input, the
network learns to ignore uninformative inputs.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from zoo.nn.propagation import Scalar

_SMOOTHING = 1e-8
"""Added inside the square root, so that the norm is differentiable at 0."""


def group_lasso(W1: Float[Array, "n1 n0"], group: Int[Array, " n0"] | None = None) -> Scalar:
    """Σ over groups of ‖W1[:, the group's inputs]‖. By default, each input is its own group."""
    return jnp.sum(_norms(W1, group))


def group_lasso_gradient(
    W1: Float[Array, "n1 n0"], group: Int[Array, " n0"] | None = None
) -> Float[Array, "n1 n0"]:
    """The derivative of ‖w‖ is w / ‖w‖."""
    norms = _norms(W1, group)
    return W1 / (norms if group is None else norms[group])[None]


def _norms(W1: Float[Array, "n1 n0"], group: Int[Array, " n0"] | None) -> Float[Array, " n0"]:
    squares = jnp.sum(W1**2, axis=0)
    if group is not None:
        squares = jax.ops.segment_sum(squares, group, len(group))
    return jnp.sqrt(squares + _SMOOTHING)
