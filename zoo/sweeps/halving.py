"""Successive halving: every setting is trained briefly, and only the best continue."""

import math

_STEP_FACTOR = 3

_REDUCTIONS = ((1,), (1, 3), (1, 3, 9), (1, 3, 6, 27))
"""For one to four rungs, the factor by which the number of settings is reduced at each rung.

Very short training favours high learning rates, so with four rungs the second cut is gentler.
"""
FIRST_BRACKET, LATER_BRACKET = (12, 4, 2, 1), (4, 4, 2, 1)
"""In an adaptive search, the settings at each rung for each one that finishes.

The first bracket is chosen blindly, so most of it is poor. Later ones need longer to tell apart.
"""
_MIN_FINALISTS = 2


def rung_count(settings: int) -> int:
    """Returns the number of rungs, such that at least two settings reach the last one."""
    return 1 + sum(settings > reductions[-1] for reductions in _REDUCTIONS[1:])


def bracket_shape(earlier_settings: int) -> tuple[int, ...]:
    return LATER_BRACKET if earlier_settings else FIRST_BRACKET


def rungs_of(settings: range, count: int, is_bracket: bool) -> list[tuple[int, int]]:
    """Returns each rung's number of settings and step divisor. A rung that cuts none is skipped."""
    if is_bracket:
        shape = bracket_shape(settings.start)
        finalists = max(_MIN_FINALISTS, math.ceil(len(settings) / shape[0]))
        sizes = [min(len(settings), finalists * multiple) for multiple in shape]
    else:
        sizes = [math.ceil(len(settings) / reduction) for reduction in _REDUCTIONS[count - 1]]
    rungs = zip(sizes, [*sizes[1:], 0], step_divisors(count), strict=True)
    return [(size, divisor) for size, survivors, divisor in rungs if survivors < size]


def step_divisors(rungs: int) -> list[int]:
    """Returns what the number of steps is divided by at each rung, such as [9, 3, 1]."""
    return [_STEP_FACTOR**k for k in reversed(range(rungs))]


def shortened(steps: int, by: int) -> int:
    return math.ceil(steps / by)


def pause_step(steps: int, by: int) -> int | None:
    """Returns the step at which a trial waits for the other results of its rung."""
    return None if by == 1 else shortened(steps, by)
