"""Successive halving: every setting is trained briefly, and only the best continue."""

import math

_STEP_FACTOR = 3

_REDUCTIONS = ((1,), (1, 3), (1, 3, 9), (1, 3, 6, 27))
"""For one to four rungs, the factor by which the number of settings is reduced at each rung.

Very short training favours high learning rates, so with four rungs the second cut is gentler.
"""
BRACKET_REDUCTIONS = (1, 2, 4)
"""The same for a bracket of an adaptive search. More continue, as all are promising."""


def rung_count(settings: int) -> int:
    """Returns the number of rungs, such that at least two settings reach the last one."""
    return 1 + sum(settings > reductions[-1] for reductions in _REDUCTIONS[1:])


def rungs_of(settings: int, count: int, is_bracket: bool) -> list[tuple[int, int]]:
    """Returns each rung's number of settings and step divisor. A single setting never pauses."""
    reductions = BRACKET_REDUCTIONS if is_bracket else _REDUCTIONS[count - 1]
    sizes = [math.ceil(settings / reduction) for reduction in reductions]
    return list(zip(sizes, step_divisors(count), strict=True)) if settings > 1 else [(1, 1)]


def step_divisors(rungs: int) -> list[int]:
    """Returns what the number of steps is divided by at each rung, such as [9, 3, 1]."""
    return [_STEP_FACTOR**k for k in reversed(range(rungs))]


def shortened(steps: int, by: int) -> int:
    return math.ceil(steps / by)


def pause_step(steps: int, by: int) -> int | None:
    """Returns the step at which a trial waits for the other results of its rung."""
    return None if by == 1 else shortened(steps, by)
