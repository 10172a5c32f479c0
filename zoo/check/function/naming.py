"""The mistakes that can be named without knowing what the function is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.check.function.evidence import TOLERANCE, Evidence
from zoo.check.measures import Tensor, norm, relative_error
from zoo.check.wording import Kind, number

_SAMPLED = 16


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
        rounding = at.rounding(i) * norm(mended) / (norm(np.asarray(at.gradient[i])) or 1)
        reference = at.reference(i)
        is_near = relative_error(reference.components(mended), reference.value) < 4 * rounding / (
            norm(mended) or 1
        )
        return is_near or reference.verdict(mended, rounding) == "correct"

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
    factor = 1 / _multiple(reference.value, of=theirs)
    if holds(lambda g, _: g / factor):
        digits = -np.log10(max(here.rounding(i) / norm(gradient), 1e-6))
        factor = np.float64(f"{factor:.{max(int(digits), 2)}g}")
        return Mistake(
            "scale", f"is {number(factor)} times what it should be.", float(f"{factor:.6g}")
        )
    strength = _multiple(reference.value - theirs, of=reference.components(x))
    if holds(lambda g, x: g + strength * x):
        amiss = "lacks" if strength > 0 else "has an extra"
        says = f"{amiss} {number(abs(strength))} times the leaf itself, as from an L2 penalty."
        return Mistake("penalty", says)
    error = 100 * relative_error(theirs, reference.value)
    return Mistake("unknown", f"is off by about {error:.2g}%. {_entries(i, here, gradient)}")


def _multiple(array: Tensor, of: Tensor) -> np.float64:
    unit = of / norm(of)
    return np.float64(array @ unit) / norm(of)


def _entries(i: int, here: Evidence, gradient: Tensor) -> str:
    """How many entries are wrong, and one of them."""
    reference, size = here.reference(i), gradient.size
    least = TOLERANCE * norm(gradient) / np.sqrt(size)
    if len(reference.value) == size:
        excess = reference.excess(gradient)
        amiss = (excess > least) | reference.far_off(gradient)
        wrong, looked_at, worst = int(np.sum(amiss)), size, int(np.argmax(excess))
        true = reference.value[worst]
    else:
        sample = np.linspace(0, size - 1, _SAMPLED).astype(int)
        wrong = sum(_gap(i, here, gradient, sample[[k]]) > least for k in range(_SAMPLED))
        looked_at, suspects = _SAMPLED, np.arange(size)
        while len(suspects) > 1:
            halves = np.array_split(suspects, 2)
            suspects = max(halves, key=lambda half: _gap(i, here, gradient, half))
        worst = suspects[0]
        true = here.along(i, _moving(gradient, suspects)).value

    where = [int(k) for k in np.unravel_index(worst, gradient.shape)]
    example = f"is {gradient.flat[worst]:.6g}, and should be {true:.6g}."
    if size == 1:
        return f"It {example}"
    sampled = " sampled" * (looked_at < size)
    some = f"Only some entries are wrong: {wrong:,} of {looked_at:,}{sampled}. "
    return f"{some * bool(0 < wrong < looked_at)}Entry {where} {example}"


def _gap(i: int, here: Evidence, gradient: Tensor, entries: Tensor) -> float:
    direction = _moving(gradient, entries)
    true = here.along(i, direction)
    return float(np.abs(np.sum(gradient * direction) - true.value) - 4 * true.error)


def _moving(like: Tensor, entries: Tensor) -> Tensor:
    """A direction in which only these entries move, unequally, so that errors do not cancel."""
    direction = np.zeros_like(like)
    direction.flat[entries] = np.linspace(1, 2, len(entries))
    return direction
