"""The mistakes that can be named without knowing what the function is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.check.findings import Kind, number
from zoo.check.function.evidence import Evidence
from zoo.check.numeric.measures import Tensor, least_squares, norm, relative_error


class Mistake(NamedTuple):
    kind: Kind
    says: str
    factor: float | None = None


def name_mistake(i: int, here: Evidence, elsewhere: Evidence | None) -> Mistake:
    """What is wrong with leaf i. A name must also hold at a second, fresh point."""
    gradient, x = here.gradient[i], here.point[i]
    if gradient is None:
        return Mistake("missing", "is missing. Return a pytree with the structure of params.")
    if gradient.shape != x.shape and not gradient.size == x.size == 1:
        hint = " It is transposed." if gradient.shape == x.shape[::-1] else ""
        return Mistake("shape", f"has shape {gradient.shape}, and should have {x.shape}.{hint}")
    if bad := np.count_nonzero(~np.isfinite(gradient)):
        says = f"is NaN or infinite in {bad:,} of {x.size:,} entries, though the cost is finite."
        return Mistake("non-finite", says)

    gradient, reference = gradient.reshape(x.shape), here.reference(i)
    theirs = reference.components(gradient)

    def agrees(at: Evidence, mended: Tensor) -> bool:
        rounding, reference = (
            at.rounding(i) / (norm(np.asarray(at.gradient[i])) or 1),
            at.reference(i),
        )
        is_near = relative_error(reference.components(mended), reference.value) < 4 * rounding
        return is_near or reference.verdict(mended, rounding * norm(mended)) == "correct"

    def holds(mend: Callable[[Tensor, Tensor], Tensor]) -> bool:
        """Whether this, done to the gradient and the leaf, gives the true gradient."""
        return elsewhere is not None and all(
            at.well_formed(i) and agrees(at, mend(np.asarray(at.gradient[i]), at.point[i]))
            for at in (here, elsewhere)
        )

    if not here.repeatable(i):
        return Mistake("unknown", "changes from call to call: the code is random, or keeps state.")
    if not gradient.any():
        return Mistake("missing", "is 0, though the cost depends on it.")
    if holds(lambda g, _: -g):
        return Mistake("sign", "has the wrong sign.", -1.0)
    if x.ndim == 2 and len(x) == len(x.T) and holds(lambda g, _: g.T):
        return Mistake("operand", "is transposed.")
    factor = 1 / least_squares(reference.value, [theirs])[0][0]
    if holds(lambda g, _: g / factor):
        digits = -np.log10(max(here.rounding(i) / norm(gradient), 1e-6))
        factor = float(f"{factor:.{max(int(digits), 2)}g}")
        return Mistake("scale", f"is {number(factor)} times what it should be.", factor)
    (strength,), _ = least_squares(reference.value - theirs, [reference.components(x)])
    if holds(lambda g, x: g + strength * x):
        amiss = "lacks" if strength > 0 else "has an extra"
        says = f"{amiss} {number(abs(strength))} times the leaf itself, as from an L2 penalty."
        return Mistake("penalty", says)
    error = 100 * relative_error(theirs, reference.value)
    return Mistake("unknown", f"is off by about {error:.2g}%. {_worst_entry(i, here, gradient)}")


def _worst_entry(i: int, here: Evidence, gradient: Tensor) -> str:
    """It is found by bisection, since a large leaf has no reference for each entry."""

    def gap(entries: Tensor) -> float:
        direction = np.zeros_like(gradient)
        direction.flat[entries] = np.linspace(
            1, 2, len(entries)
        )  # unequal, so errors do not cancel
        true = here.along(i, direction)
        return float(np.abs(np.sum(gradient * direction) - true.value) - 4 * true.error)

    reference, suspects = here.reference(i), np.arange(gradient.size)
    if len(reference.value) == gradient.size:
        worst = int(np.argmax(reference.excess(gradient)))
        true = reference.value[worst]
    else:
        while len(suspects) > 1:
            suspects = max(np.array_split(suspects, 2), key=gap)
        worst = suspects[0]
        true = here.along(i, np.eye(1, gradient.size, worst).reshape(gradient.shape)).value
    where = [int(k) for k in np.unravel_index(worst, gradient.shape)]
    subject = f"Entry {where}" if gradient.size > 1 else "It"
    return f"{subject} is {gradient.flat[worst]:.6g}, and should be {true:.6g}."
