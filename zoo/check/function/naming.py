"""Classifies the mistake in a gradient without any knowledge of the function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.check.function.evidence import Evidence
from zoo.check.numeric.measures import Tensor, fit, norm, relative_error
from zoo.check.results import Kind, number


class LeafMistake(NamedTuple):
    kind: Kind
    description: str
    factor: float | None = None


def name_mistake(i: int, here: Evidence, elsewhere: Evidence | None) -> LeafMistake:
    """What is wrong with leaf i. A name must also hold at a second, fresh point."""
    gradient, x = here.gradient[i], here.point[i]
    if gradient is None:
        return LeafMistake("missing", "is missing. Return a pytree with the structure of params.")
    if gradient.shape != x.shape and not gradient.size == x.size == 1:
        hint = " It is transposed." if gradient.shape == x.shape[::-1] else ""
        return LeafMistake("shape", f"has shape {gradient.shape}, and should have {x.shape}.{hint}")
    if bad := np.count_nonzero(~np.isfinite(gradient)):
        description = (
            f"is NaN or infinite in {bad:,} of {x.size:,} entries, but the cost is finite."
        )
        return LeafMistake("non-finite", description)

    gradient, reference = gradient.reshape(x.shape), here.reference(i)
    claimed = reference.components(gradient)

    def agrees(at: Evidence, corrected: Tensor) -> bool:
        rounding, reference = (
            at.rounding(i) / (norm(np.asarray(at.gradient[i])) or 1),
            at.reference(i),
        )
        is_near = relative_error(reference.components(corrected), reference.value) < 4 * rounding
        return is_near or reference.verdict(corrected, rounding * norm(corrected)) == "correct"

    def holds(correction: Callable[[Tensor, Tensor], Tensor]) -> bool:
        """Whether `correction(gradient, leaf)` is the true gradient at both points."""
        return elsewhere is not None and all(
            at.well_formed(i) and agrees(at, correction(np.asarray(at.gradient[i]), at.point[i]))
            for at in (here, elsewhere)
        )

    if not here.repeatable(i):
        return LeafMistake("unknown", "changes from call to call: the code is random or stateful.")
    if not gradient.any():
        return LeafMistake("missing", "is 0, although the cost depends on it.")
    if holds(lambda g, _: -g):
        return LeafMistake("sign", "has the wrong sign.", -1.0)
    if x.ndim == 2 and len(x) == len(x.T) and holds(lambda g, _: g.T):
        return LeafMistake("operand", "is transposed.")
    factor = fit(claimed, reference.value).factor or np.nan
    if holds(lambda g, _: g / factor):
        digits = -np.log10(max(here.rounding(i) / norm(gradient), 1e-6))
        factor = float(f"{factor:.{max(int(digits), 2)}g}")
        return LeafMistake("scale", f"is {number(factor)} times what it should be.", factor)
    strength = fit(reference.value - claimed, reference.components(x)).factor
    if holds(lambda g, x: g + strength * x):
        verb = "lacks" if strength > 0 else "has an extra"
        description = (
            f"{verb} {number(abs(strength))} times the leaf itself, as from an L2 penalty."
        )
        return LeafMistake("penalty", description)
    error = 100 * relative_error(claimed, reference.value)
    return LeafMistake(
        "unknown", f"is off by about {error:.3g}%. {_worst_entry(i, here, gradient)}"
    )


def _worst_entry(i: int, here: Evidence, gradient: Tensor) -> str:
    """Describes the worst entry. A large leaf has no reference per entry, so it is bisected."""

    def gap(entries: Tensor) -> float:
        direction = np.zeros_like(gradient)
        # The weights are unequal, so that errors do not cancel.
        direction.flat[entries] = np.linspace(1, 2, len(entries))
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
