"""Simple models that a network starts from and is compared with: a constant, and a linear fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from zoo.model.predictor import HostParams, logits_of

Targets = Float[np.ndarray, "m nL"]
SampleWeights = Float[np.ndarray, "m _"] | None


def mean_target(y: Targets, weights: SampleWeights) -> Float[np.ndarray, " nL"]:
    weights = np.broadcast_to(1.0 if weights is None else weights, y.shape)
    total = np.sum(weights, axis=0, dtype=np.float64)
    return np.asarray(np.sum(weights * y, axis=0, dtype=np.float64) / np.where(total, total, 1))


def constant_logits(y: Targets, weights: SampleWeights, output: str) -> Float[np.ndarray, "nL 1"]:
    """The Z[L] that predicts the mean of y for every row."""
    return logits_of(mean_target(y, weights), output, 0.5 / len(y))[:, None]


class LinearFit(NamedTuple):
    """Y - mean(Y) ≈ W·X + b."""

    W: Float[np.ndarray, "nL n0"]
    b: Float[np.ndarray, "nL 1"]
    unexplained: float
    """The expected fraction of the target's variance that it leaves unexplained on new rows."""


def ridge(x: Float[np.ndarray, "m n0"], y: Targets) -> LinearFit:
    """Ridge regression in closed form, with its penalty chosen by generalised cross-validation."""
    m, mean, y = len(y), x.mean(axis=0), y - y.mean(axis=0, dtype=np.float64)
    x = x - mean
    if x.shape[1] <= m:
        eigenvalues, axes = np.linalg.eigh(x.T @ x)
    else:  # x·xᵀ is smaller, and has the same nonzero eigenvalues
        eigenvalues, vectors = np.linalg.eigh(x @ x.T)
        is_nonzero = eigenvalues > 1e-12 * eigenvalues.max()
        eigenvalues = eigenvalues[is_nonzero]
        axes = x.T @ vectors[:, is_nonzero] / np.sqrt(eigenvalues)
    eigenvalues, products, total = eigenvalues.clip(0), axes.T @ (x.T @ y), np.sum(y**2)

    def expected_error(penalty: float) -> float:
        shifted = eigenvalues + penalty
        explained = np.sum((eigenvalues + 2 * penalty) / shifted**2 @ products**2)
        degrees_of_freedom = max(m - 1 - np.sum(eigenvalues / shifted), 1e-9)
        return float(max(total - explained, 0) * (m / degrees_of_freedom) ** 2)

    penalty = min(np.logspace(-3, 7, 21), key=expected_error)
    W = (axes @ (products / (eigenvalues + penalty)[:, None])).T
    return LinearFit(W, -W @ mean[:, None], expected_error(penalty) / total if total else 1.0)


def linear_network(
    W: Float[np.ndarray, "nL n0"], b: Float[np.ndarray, "nL 1"], slopes: Sequence[float]
) -> HostParams:
    """A network that computes W·X + b exactly, with two units per output in each hidden layer.

    It relies on g(u) − g(−u) = c·u, which holds for ReLU with c = 1. `slopes` has each layer's c.
    """
    params: HostParams = {}
    signs = np.vstack([np.eye(len(W)), -np.eye(len(W))])
    for l, slope in enumerate(slopes, 1):
        params |= {f"W{l}": signs @ W, f"b{l}": signs @ b}
        W, b = signs.T / slope, np.zeros_like(b)
    return params | {f"W{len(slopes) + 1}": W, f"b{len(slopes) + 1}": b}
