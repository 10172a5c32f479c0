"""Prediction intervals, from a model's errors on held-out rows. Part of the saved format.

It is split conformal prediction. Each error is first divided by the usual size of the errors near
that prediction, so that a dear house gets a wider interval than a cheap one.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from zoo.errors import InputError

_ROWS_A_KNOT, _MOST_KNOTS = 100, 10
_MOST_KEPT = 1999

Column = Float[np.ndarray, " m"]


@dataclass(frozen=True)
class Residuals:
    """Of one quantity."""

    knots: tuple[float, ...]
    spreads: tuple[float, ...]
    """The mean absolute error of the predictions near each knot."""
    scaled: tuple[float, ...]
    """The errors over their spreads, sorted. Of many, evenly spaced quantiles are kept."""

    @staticmethod
    def of(true: Column, predicted: Column) -> "Residuals":
        errors, count = true - predicted, np.clip(len(true) // _ROWS_A_KNOT, 1, _MOST_KNOTS)
        groups = np.array_split(np.argsort(predicted, kind="stable"), count)
        knots = [float(np.median(predicted[rows])) for rows in groups]
        least = float(np.abs(errors).mean()) / 100 or 1.0
        spreads = [max(float(np.abs(errors[rows]).mean()), least) for rows in groups]
        scaled = np.sort(errors / np.interp(predicted, knots, spreads))
        if len(scaled) > _MOST_KEPT:
            scaled = np.quantile(scaled, np.arange(1, _MOST_KEPT + 1) / (_MOST_KEPT + 1))
        return Residuals(tuple(knots), tuple(spreads), tuple(scaled.tolist()))

    def interval(self, predicted: Column, level: float) -> tuple[Column, Column]:
        """A new error is as likely to fall in any of the n + 1 gaps that n old ones leave."""
        n = len(self.scaled)
        beyond = round((n + 1) * (1 - level) / 2, 9)  # gaps, on each side
        if beyond < 1:
            needed = math.ceil(round(2 / (1 - level), 6)) - 1
            cure = ", or train on more rows" * (needed <= _MOST_KEPT)
            raise InputError(
                f"An interval of {level:g} needs {needed:,} held-out errors, and this model has "
                f"{n:,}. Ask for a lower level{cure}."
            )
        low, high = np.interp([beyond, n + 1 - beyond], np.arange(1, n + 1), self.scaled)
        spread = np.interp(predicted, self.knots, self.spreads)
        return predicted + low * spread, predicted + high * spread
