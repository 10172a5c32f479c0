"""Successive halving: every setting is trained briefly, and the best are trained for longer."""

import math
from dataclasses import dataclass

FACTOR = 3

_REDUCTIONS = ((1,), (1, 3), (1, 3, 9), (1, 3, 6, 27))
"""For one to four rungs, the factor by which the number of settings is reduced at each rung.

Very short training favours high learning rates, so with four rungs the second cut is gentler.
"""


@dataclass(frozen=True)
class Rung:
    settings: int
    """The number of settings that reach this rung."""
    shortened_by: int
    """Divides the number of steps. Rungs train from scratch, so the last matches a full sweep."""


def rung_count(settings: int) -> int:
    """Returns the number of rungs, such that at least two settings reach the last one."""
    return 1 + sum(settings > reductions[-1] for reductions in _REDUCTIONS[1:])


def rungs(settings: int, count: int) -> list[Rung]:
    return [
        Rung(math.ceil(settings / reduction), FACTOR ** (count - 1 - k))
        for k, reduction in enumerate(_REDUCTIONS[count - 1])
    ]


def shortened(steps: int, by: int) -> int:
    return math.ceil(steps / by)
