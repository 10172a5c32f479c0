"""A weighted sum of networks' Z[L] is one wider network, whose hidden weights are block-diagonal.

So the default is saved, described, converted and exported like any other model.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from zoo.model.predictor import HostParams


def summed(networks: Sequence[HostParams], weights: Sequence[float]) -> HostParams:
    """Each has two hidden layers."""
    from scipy.linalg import block_diag

    weighted = list(zip(weights, networks, strict=True))
    return {
        "W1": np.vstack([params["W1"] for params in networks]),
        "b1": np.vstack([params["b1"] for params in networks]),
        "W2": block_diag(*(params["W2"] for params in networks)),
        "b2": np.vstack([params["b2"] for params in networks]),
        "W3": np.hstack([weight * params["W3"] for weight, params in weighted]),
        "b3": np.sum([weight * params["b3"] for weight, params in weighted], axis=0),
    }


def with_line(
    params: HostParams, W: Float[np.ndarray, "nL n0"], b: Float[np.ndarray, "nL 1"]
) -> HostParams:
    """Adds W·X + b to a network of ReLUs, since relu(u) − relu(−u) = u."""
    nL = len(W)
    signs = np.vstack([np.eye(nL), -np.eye(nL)])
    line = {"W1": signs @ W, "b1": signs @ b, "W2": np.eye(2 * nL), "b2": np.zeros((2 * nL, 1))}
    return summed([params, line | {"W3": signs.T, "b3": np.zeros((nL, 1))}], [1, 1])
