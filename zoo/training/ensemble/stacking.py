"""The candidates' weights, fitted to their out-of-fold answers (Breiman, "Stacked regressions").

    Z = trivial + Σ weight · (Z of the candidate − trivial),   with no weight below 0

The weights need not sum to 1, so the same fit calibrates: it shrinks answers that are too
confident, and on noise it leaves the trivial one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

MOST_KEPT = 4
"""The model's size, and its time to predict, grow with the square of this."""
_PRIOR = 1.5
"""Beside the log-likelihood of the rows, it draws the weights towards an even average."""

Logits = Float[np.ndarray, "m nL"]
Weights = Float[np.ndarray, " candidates"]


class OutOfFold(NamedTuple):
    """Each row's answers, from members that were not trained on it."""

    trivial: Logits
    departures: Float[np.ndarray, "m nL candidates"]
    """From the trivial answer."""
    y: Float[np.ndarray, "m nL"]
    row_weights: Float[np.ndarray, " m"]

    def take(self, rows: np.ndarray) -> "OutOfFold":
        return OutOfFold(*(part[rows] for part in self))

    def logits(self, weights: Weights) -> Logits:
        return np.asarray(self.trivial + self.departures @ weights)


def fit_weights(answers: OutOfFold, output: str, sums_to_one: bool = False) -> Weights:
    """`sums_to_one` is for answers that all err one way, as after a drift, unlike the model's."""
    count = answers.departures.shape[2]
    if not len(answers.y):
        return np.full(count, 1 / count)
    every = _fit(answers, output, sums_to_one, np.ones(count, bool))
    if np.count_nonzero(every) <= MOST_KEPT:
        return every
    return _fit(answers, output, sums_to_one, np.isin(range(count), np.argsort(-every)[:MOST_KEPT]))


def cross_fitted(
    answers: OutOfFold,
    fit: Callable[[OutOfFold], Weights],
    fold: Int[np.ndarray, " m"],
    times: Float[np.ndarray, " m"] | None,
) -> Logits:
    """Each fold's answers, with weights that the others chose; with times, only earlier ones.

    A lone fold is halved.
    """
    order = np.arange(len(fold)) if times is None else times
    part = fold if fold.any() else (order > np.median(order)).astype(int)
    Z = np.empty_like(answers.y)
    for k in np.unique(part):
        weights = fit(answers.take(part != k if times is None else part < k))
        Z[part == k] = answers.take(part == k).logits(weights)
    return Z


def _fit(answers: OutOfFold, output: str, sums_to_one: bool, allowed: np.ndarray) -> Weights:
    from scipy.optimize import LinearConstraint, minimize

    even, m = allowed / allowed.sum(), answers.y.size

    def objective(weights: Weights) -> tuple[float, Weights]:
        value, dZ = _negative_log_likelihood(answers.logits(weights), answers, output)
        gradient = np.tensordot(dZ, answers.departures, 2) + 2 * _PRIOR * (weights - even)
        return (value + _PRIOR * np.sum((weights - even) ** 2)) / m, gradient / m

    # A few extreme quantities could ask for any stretch, and it would not hold for others.
    most = 1 if sums_to_one or output == "linear" else np.inf
    limits = {
        "bounds": [(0, None if is_allowed else 0) for is_allowed in allowed],
        "constraints": LinearConstraint(np.ones(len(even)), float(sums_to_one), most),
    }
    weights = minimize(objective, even, jac=True, method="SLSQP", tol=1e-10, **limits).x
    return np.where(weights > 1e-6, weights, 0) if np.isfinite(weights).all() else even


def _negative_log_likelihood(Z: Logits, answers: OutOfFold, output: str) -> tuple[float, Logits]:
    """Of all the rows, and its derivative by Z."""
    from scipy.special import expit, log_softmax

    y, weights = answers.y, answers.row_weights[:, None]
    if output == "linear":  # normal errors, of whatever variance fits best
        variance = np.mean(weights * (Z - y) ** 2) + 1e-30
        return y.size / 2 * np.log(variance), weights * (Z - y) / variance
    if output == "softmax":
        log_A = log_softmax(Z, axis=1)
        return -np.sum(weights * y * log_A), weights * (np.exp(log_A) - y)
    return np.sum(weights * (np.logaddexp(0, Z) - y * Z)), weights * (expit(Z) - y)
