"""Successive halving: many settings get a short training, and the best of them a longer one."""

import math
from dataclasses import dataclass

FACTOR = 3

_ONE_IN = ((1,), (1, 3), (1, 3, 9), (1, 3, 6, 27))
"""By the number of cuts: one setting in so many reaches each rung.

A very short training favours high rates, so with three cuts the second is a gentle one.
"""


@dataclass(frozen=True)
class Rung:
    settings: int
    """How many reach it."""
    shortened_by: int
    """Each is a whole training of its own, so the last rung's trials are those of a plain sweep."""


def rung_count(settings: int) -> int:
    """At least two settings reach the last."""
    return 1 + sum(settings > shares[-1] for shares in _ONE_IN[1:])


def rungs(settings: int, count: int) -> list[Rung]:
    return [
        Rung(math.ceil(settings / one_in), FACTOR ** (count - 1 - k))
        for k, one_in in enumerate(_ONE_IN[count - 1])
    ]


def shortened(steps: int, by: int) -> int:
    return math.ceil(steps / by)
