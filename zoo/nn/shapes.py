"""Shape checks, which run once while JAX traces.

Broadcasting would turn a wrong shape into a wrong result: (1, m) − (m, 1) is an m×m matrix.
"""

from typing import cast

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float

from zoo.errors import InputError
from zoo.nn.activations import Matrix
from zoo.nn.architecture import Architecture, Params
from zoo.nn.lookup import SparseInputs

Inputs = Float[ArrayLike, "n0 m"]
Labels = Float[ArrayLike, "nL m"]
Weights = Float[ArrayLike, "..."] | None


def checked_inputs(params: Params, net: Architecture, X: Inputs) -> Matrix:
    for name, shape in net.shapes.items():
        if params[name].shape != shape:
            raise InputError(f"{name} has shape {params[name].shape}, but should have {shape}.")
    X = cast(Matrix, X) if isinstance(X, SparseInputs) else jnp.asarray(X)
    if X.ndim != 2 or X.shape[0] != net.sizes[0]:
        raise InputError(
            f"X has shape {X.shape}, but should have ({net.sizes[0]}, m): examples are columns."
        )
    return X


def checked_labels(Y: Labels, ZL: Matrix) -> Matrix:
    """Returns Y in the shape of ZL. With one output, (m,) and (m, 1) are also accepted."""
    Y = jnp.asarray(Y, ZL.dtype)
    nL, m = ZL.shape
    if Y.shape == (nL, m) or (nL == 1 and Y.shape in ((m,), (m, 1))):
        return Y.reshape(nL, m)
    raise InputError(
        f"Y has shape {Y.shape}, but should have {(nL, m)}: a row for each output "
        "(one-hot for classes) and a column for each example."
    )


def checked_weights(weights: Weights, net: Architecture, ZL: Matrix) -> Matrix | float:
    if weights is None:
        return 1.0
    weights = jnp.asarray(weights, ZL.dtype)
    m = ZL.shape[1]
    if weights.shape in ((m,), (m, 1), (1, m)):
        return weights.reshape(1, m)
    if weights.shape == ZL.shape and net.output != "softmax":
        return weights
    raise InputError(
        f"The weights have shape {weights.shape}. Give one for each example, ({m},), or, "
        f"unless the output is a softmax, one for each output of each example, {ZL.shape}."
    )
