"""How far apart two gradients are, and how far a finite difference can be trusted."""

import math
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

Tensor = Float[np.ndarray, "..."]
Verdict = Literal["correct", "wrong", "inconclusive"]

RESOLUTION = 2e-3
"""The largest relative error that may hide behind the verdict `correct`."""
STENCIL = np.array([-1, -0.5, 0, 0.5, 1])
"""Where `slope` wants the cost, in steps of h."""


def norm(x: Tensor) -> float:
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


def is_round(x: Tensor, bits: int = 11) -> bool:
    """Whether so few bits hold every entry, as they do 0, 1, 0.5 and any float16."""
    return not (np.frexp(x)[0] % 2.0**-bits).any()


class Slope(NamedTuple):
    value: Tensor
    error: Tensor


def slope(J: Float[np.ndarray, "5 ..."], h: float, noise: Tensor | float) -> Slope:
    """The derivative from the costs at `h * STENCIL`, each of which may be off by `noise`."""
    wide, narrow = (J[4] - J[0]) / (2 * h), (J[3] - J[1]) / h
    # Central differences see neither side of a kink. The fourth difference does, and it is
    # of order h³ where the cost is smooth.
    kink = np.abs(J[0] - 4 * J[1] + 6 * J[2] - 4 * J[3] + J[4]) / h
    return Slope((4 * narrow - wide) / 3, np.abs(narrow - wide) + kink + 3 * noise / h)


SMALL_STEP = 1e-5
"""A relative change of input that is large for float32's rounding and small for any curve."""


def rounding(before: Tensor, at: Tensor, after: Tensor) -> float:
    """The size of a function's rounding error, from three inputs that are a `SMALL_STEP` apart.

    Over so short a way a smooth function is a straight line, and what is not straight is noise.
    """
    return norm(before - 2 * at + after) / 2
