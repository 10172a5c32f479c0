"""Finite differences that choose their own step, and estimate their own error.

Curvature and kinks limit long steps, and rounding limits short ones. The rounding error is
measured, since the type of a result says little about the arithmetic behind it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from zoo.check.numeric.measures import Tensor, norm

Line = Callable[[float], Any]
"""A function at t steps along some direction, where one step is about the size of its input."""
STENCIL = np.array([-1, -0.5, 0, 0.5, 1])
"""The offsets at which `slope` needs the cost, in units of h."""
_TARGET_ERROR = 1e-7
# The points are uneven to avoid aliasing with the rounding, and on one side to avoid a kink.
_NEARBY = 1 + np.sqrt([0, 2, 7, 13, 23, 37, 53, 71, 89, 113]) / 10
_PARABOLAS = np.linalg.qr(np.vander(_NEARBY, 3)).Q


class Slope(NamedTuple):
    value: Tensor
    error: Tensor


def central_difference(line: Line, h: float = 1e-6) -> Tensor:
    """The derivative from one short step, which is accurate enough for float64 code."""
    return np.asarray((np.asarray(line(h), float) - line(-h)) / (2 * h))


def slope(J: Float[np.ndarray, "5 ..."], h: float, noise: Tensor | float) -> Slope:
    """The derivative from the costs at `h * STENCIL`, each of which may be off by `noise`."""
    wide, narrow = (J[4] - J[0]) / (2 * h), (J[3] - J[1]) / h
    # Central differences see neither side of a kink. The fourth difference does, and it is
    # of order h³ where the cost is smooth.
    kink = np.abs(J[0] - 4 * J[1] + 6 * J[2] - 4 * J[3] + J[4]) / h
    return Slope((4 * narrow - wide) / 3, np.abs(narrow - wide) + kink + 3 * noise / h)


def best_slope(line: Line, J: float, noise: float, longest: float, claimed: Line) -> Slope:
    """The slope at t = 0, where the cost is J. The step grows for as long as that helps.

    A long step can pass over kinks and bends that the cost's rounding hides. The slope `claimed`
    by the gradient under test shows them if it is right, so it may widen the error.
    """
    best, h, taken = Slope(np.array(0.0), np.array(np.inf)), 1e-7, 0.0
    while h <= longest and best.error > _TARGET_ERROR * abs(best.value):
        estimate = slope(np.array([line(h * t) if t else J for t in STENCIL]), h, noise)
        # A longer step that disagrees with a shorter one has stepped over something.
        agrees = abs(estimate.value - best.value) <= estimate.error + best.error
        if not (agrees and estimate.error <= 4 * best.error):
            break
        if estimate.error < best.error:
            best, taken = estimate, h
        # While the rounding swamps the slope, there is no need to look at every step.
        h *= 16 if noise / h > 0.1 * abs(estimate.value) else 4
    if taken and best.error > _TARGET_ERROR * abs(best.value):
        slopes = np.array([claimed(taken * t) for t in STENCIL])
        bend = np.abs((slopes + slopes[::-1]) / 2 - slopes[2]).max()
        return Slope(best.value, np.fmax(best.error, bend / 3))
    return best


def rounding(line: Line, longest: float = 1e-3) -> float:
    """The norm of a function's rounding error: its scatter about a parabola, over a short way.

    float16 rounds a small step away, so the step grows until most entries change.
    """
    for step in (step for step in (1e-6, 3e-5, 1e-3, 3e-2) if step <= longest):
        values = np.array([np.ravel(line(step * t)) for t in _NEARBY], float)
        changes = np.count_nonzero(np.diff(values, axis=0))
        if changes > np.count_nonzero(values[1:]) / 2:
            break
    if not np.isfinite(values).all():
        return np.inf
    rise = values - values[0]
    scatter = norm(rise - _PARABOLAS @ (_PARABOLAS.T @ rise)) / (len(_NEARBY) - 3) ** 0.5
    is_float32 = changes and np.array_equal(values.astype(np.float32), values)
    epsilon = float(np.finfo(np.float32 if is_float32 else float).eps)
    return max(scatter, epsilon / 4 * norm(values[0]))


def noise(cost: Line) -> float:
    """A bound on the rounding error of a cost."""
    return 5 * rounding(cost, longest=3e-2)
