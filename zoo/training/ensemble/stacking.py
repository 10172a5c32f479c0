"""Fits the candidates' weights to their out-of-fold predictions (Breiman, "Stacked regressions").

    Z = constant + Σ weight · (Z of the candidate − constant),   with every weight ≥ 0

The weights need not sum to 1, so the same fit also calibrates: it shrinks overconfident
predictions, and on pure noise it leaves only the constant.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_MAX_CANDIDATES_KEPT = 4
"""The model's size and its prediction time grow with the square of this."""
_PRIOR = 1.5
"""The strength of a penalty that pulls the weights towards a uniform average."""

Logits = Float[np.ndarray, "m nL"]
Weights = Float[np.ndarray, " candidates"]


class OutOfFold(NamedTuple):
    """Each row's predictions, from members that were not trained on it."""

    constant: Logits
    offsets: Float[np.ndarray, "m nL candidates"]
    """Each candidate's logits minus the constant."""
    y: Float[np.ndarray, "m nL"]
    row_weights: Float[np.ndarray, " m"]

    def take(self, rows: np.ndarray) -> "OutOfFold":
        return OutOfFold(*(part[rows] for part in self))

    def logits(self, weights: Weights) -> Logits:
        return np.asarray(self.constant + self.offsets @ weights)


def fit_weights(predictions: OutOfFold, output: str, sums_to_one: bool = False) -> Weights:
    """`sums_to_one` is for predictions with a common bias, such as drift, that the model lacks."""
    count = predictions.offsets.shape[2]
    if not len(predictions.y):
        return np.full(count, 1 / count)
    weights = _fit(predictions, output, sums_to_one, np.ones(count, bool))
    if np.count_nonzero(weights) <= _MAX_CANDIDATES_KEPT:
        return weights
    largest = np.argsort(-weights)[:_MAX_CANDIDATES_KEPT]
    return _fit(predictions, output, sums_to_one, np.isin(range(count), largest))


def cross_fitted(
    predictions: OutOfFold,
    fit: Callable[[OutOfFold], Weights],
    fold: Int[np.ndarray, " m"],
    times: Float[np.ndarray, " m"] | None,
) -> Logits:
    """Stacks each fold with weights fitted on the other folds, or with `times` on earlier ones.

    A single fold is split into two halves.
    """
    order = np.arange(len(fold)) if times is None else times
    part = fold if fold.any() else (order > np.median(order)).astype(int)
    Z = np.empty_like(predictions.y)
    for k in np.unique(part):
        weights = fit(predictions.take(part != k if times is None else part < k))
        Z[part == k] = predictions.take(part == k).logits(weights)
    return Z


def _fit(predictions: OutOfFold, output: str, sums_to_one: bool, allowed: np.ndarray) -> Weights:
    from scipy.optimize import LinearConstraint, minimize

    uniform, m = allowed / allowed.sum(), predictions.y.size

    def objective(weights: Weights) -> tuple[float, Weights]:
        value, dZ = _negative_log_likelihood(predictions.logits(weights), predictions, output)
        gradient = np.tensordot(dZ, predictions.offsets, 2) + 2 * _PRIOR * (weights - uniform)
        return (value + _PRIOR * np.sum((weights - uniform) ** 2)) / m, gradient / m

    # In regression, a few extreme targets could drive the total weight arbitrarily high.
    max_total = 1 if sums_to_one or output == "linear" else np.inf
    limits = {
        "bounds": [(0, None if is_allowed else 0) for is_allowed in allowed],
        "constraints": LinearConstraint(np.ones(len(uniform)), float(sums_to_one), max_total),
    }
    weights = minimize(objective, uniform, jac=True, method="SLSQP", tol=1e-10, **limits).x
    return np.where(weights > 1e-6, weights, 0) if np.isfinite(weights).all() else uniform


def _negative_log_likelihood(
    Z: Logits, predictions: OutOfFold, output: str
) -> tuple[float, Logits]:
    """Returns the sum over all rows, and its derivative with respect to Z."""
    from scipy.special import expit, log_softmax

    y, weights = predictions.y, predictions.row_weights[:, None]
    if output == "linear":  # normal errors, of whatever variance fits best
        variance = np.mean(weights * (Z - y) ** 2) + 1e-30
        return y.size / 2 * np.log(variance), weights * (Z - y) / variance
    if output == "softmax":
        log_A = log_softmax(Z, axis=1)
        return -np.sum(weights * y * log_A), weights * (np.exp(log_A) - y)
    return np.sum(weights * (np.logaddexp(0, Z) - y * Z)), weights * (expit(Z) - y)
