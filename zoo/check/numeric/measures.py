"""How far apart two gradients are, and whether one is a multiple of the other."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Tensor = Float[np.ndarray, "..."]

TOLERANCE = 1e-5
"""The smallest relative error that counts."""
RESOLUTION = 2e-3
"""The largest relative error that may hide behind the verdict `correct`."""


def norm(x: Tensor | float) -> float:
    """The 2-norm, scaled first if the squares would overflow or vanish."""
    if 1e-200 < (squares := float(np.vdot(x, x))) < 1e200:
        return math.sqrt(squares)
    largest = float(np.max(np.abs(x), initial=0))
    return largest * float(np.linalg.norm(x / largest)) if 0 < largest < np.inf else largest


def rms(x: Tensor) -> float:
    return norm(x) / math.sqrt(max(np.size(x), 1))


def relative_error(a: Tensor, b: Tensor) -> float:
    """‖a − b‖ / max(‖a‖, ‖b‖). It is NaN, which is below no tolerance, unless both are finite."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return float("nan")
    gap = norm(a - b)
    return gap and gap / max(norm(a), norm(b))


def least_squares(target: Tensor, terms: Sequence[Tensor]) -> tuple[Tensor, float]:
    """The weights of the terms whose sum is nearest the target, and the norm of the residual."""
    sizes = np.array([norm(term) or 1 for term in terms])
    if not (np.isfinite(sizes).all() and np.isfinite(norm(target))):
        return np.zeros(len(terms)), np.inf
    units = np.reshape(terms, (len(terms), -1)) / sizes[:, None]
    weights = np.linalg.lstsq(units @ units.T, units @ target.ravel())[0]
    return weights / sizes, norm(target.ravel() - weights @ units)


class Fit(NamedTuple):
    """gradient ≈ factor · truth + strength · penalty"""

    factor: float
    strength: float
    residual: float
    """The norm of what is left over."""
    error: float
    """The residual, relative to the part of the gradient that is not the penalty."""


def fit(gradient: Tensor, truth: Tensor, penalty: Tensor | None = None) -> Fit:
    """Finds the sign, the scale and the penalty that bring the truth closest to a gradient."""
    weights, residual = least_squares(gradient, [truth] if penalty is None else [truth, penalty])
    size = float(np.hypot(residual, weights[0] * norm(truth)))
    error = residual / size if 0 < size < np.inf else 1.0
    return Fit(float(weights[0]), float(weights[1:].sum()), residual, error)


def is_round(x: Tensor, bits: int = 11) -> bool:
    """Whether every entry fits in a mantissa of `bits` bits, as 0, 1, 0.5 and any float16 do."""
    return not (np.frexp(x)[0] % 2.0**-bits).any()
