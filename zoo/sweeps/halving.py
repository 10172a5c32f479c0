"""Successive halving: every setting is trained briefly, and the best are trained for longer."""

import math

_STEP_FACTOR = 3

_REDUCTIONS = ((1,), (1, 3), (1, 3, 9), (1, 3, 6, 27))
"""For one to four rungs, the factor by which the number of settings is reduced at each rung.

Very short training favours high learning rates, so with four rungs the second cut is gentler.
"""


def rung_count(settings: int) -> int:
    """Returns the number of rungs, such that at least two settings reach the last one."""
    return 1 + sum(settings > reductions[-1] for reductions in _REDUCTIONS[1:])


def settings_per_rung(settings: int, rungs: int) -> list[int]:
    return [math.ceil(settings / reduction) for reduction in _REDUCTIONS[rungs - 1]]


def step_divisors(rungs: int) -> list[int]:
    """Returns what the number of steps is divided by at each rung, such as [9, 3, 1].

    Every rung trains from scratch, so the last one gives the results of a full sweep.
    """
    return [_STEP_FACTOR**k for k in reversed(range(rungs))]


def shortened(steps: int, by: int) -> int:
    return math.ceil(steps / by)
