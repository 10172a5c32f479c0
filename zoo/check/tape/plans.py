"""The settings of one run of a program, and the exception that ends a run early."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from zoo.check.tape.graph import Key

OUT_OF_TIME = "The time limit was reached."


class Stop(BaseException):
    """Ends the program. It derives from BaseException so that `except Exception` misses it."""


@dataclass(frozen=True)
class Plan:
    """How a run differs from the unmodified program. The first run uses the default plan."""

    values: Mapping[Key, np.ndarray] = field(default_factory=dict)
    """Values that replace the results at these keys."""
    tables: Mapping[Key, Callable[[tuple[int, ...]], np.ndarray]] = field(default_factory=dict)
    """For updates of part of an array, a function from the array's shape to its new contents."""
    lengths: Mapping[Key, int] | None = None
    """The number of iterations after which each loop is ended. The first run determines these."""
    whole: frozenset[int] = frozenset()
    """The sites of loops that are known not to train, and so run to completion."""
    patience: float = 2
    """How many seconds to wait for another model's training after one has finished."""
    last_loop: Key | None = None
    """The program ends when this loop does."""
    unclipped: frozenset[int] = frozenset()
    """The sites of gradient clipping, which is skipped."""
    watched: frozenset[int] | None = None
    """If given, only these sites are recorded."""
    widens: bool = True
    """Whether unrecorded calls are intercepted too, to keep their results in float64."""
