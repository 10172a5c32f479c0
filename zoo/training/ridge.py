"""Ridge regression in closed form, with its penalty chosen by generalised cross-validation."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class LinearFit(NamedTuple):
    """Y - mean(Y) ≈ W·X + b."""

    W: Float[np.ndarray, "nL n0"]
    b: Float[np.ndarray, "nL 1"]
    unexplained: float
    """The expected fraction of the target's variance that it leaves unexplained on new rows."""


def ridge(x: Float[np.ndarray, "m n0"], y: Float[np.ndarray, "m nL"]) -> LinearFit:
    m, mean, y = len(y), x.mean(axis=0), y - y.mean(axis=0, dtype=np.float64)
    x = x - mean
    squares, axes = _principal_axes(x)
    products, total = axes.T @ (x.T @ y), np.sum(y**2)

    def expected_error(penalty: float) -> float:
        shrunk = squares + penalty
        explained = np.sum((squares + 2 * penalty) / shrunk**2 @ products**2)
        freedom = max(m - 1 - np.sum(squares / shrunk), 1e-9)
        return float(max(total - explained, 0) * (m / freedom) ** 2)

    penalty = min(np.logspace(-3, 7, 21), key=expected_error)
    W = (axes @ (products / (squares + penalty)[:, None])).T
    return LinearFit(W, -W @ mean[:, None], expected_error(penalty) / total if total else 1.0)


def _principal_axes(
    x: Float[np.ndarray, "m n0"],
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, "n0 k"]]:
    """The eigenvalues and eigenvectors of xᵀx, computed from x·xᵀ where that is smaller."""
    if x.shape[1] <= len(x):
        squares, axes = np.linalg.eigh(x.T @ x)
        return squares.clip(0), axes
    squares, vectors = np.linalg.eigh(x @ x.T)
    is_used = squares > 1e-12 * squares.max()
    return squares[is_used], x.T @ vectors[:, is_used] / np.sqrt(squares[is_used])
