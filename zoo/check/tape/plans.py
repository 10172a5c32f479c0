"""How a run differs from the program as it stands, and how it is ended early."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from zoo.check.tape.graph import Key

OUT_OF_TIME = "The time limit was reached."


class Stop(BaseException):
    """Ends the program. It is no Exception, so that the program does not catch it."""


@dataclass(frozen=True)
class Plan:
    """How a run differs from the program as it stands. The empty plan is the first run."""

    values: Mapping[Key, np.ndarray] = field(default_factory=dict)
    """Put in place of the results at these keys."""
    tables: Mapping[Key, Callable[[tuple[int, ...]], np.ndarray]] = field(default_factory=dict)
    """For updates of part of an array, a value for the whole of it, given its shape."""
    lengths: Mapping[Key, int] | None = None
    """The iterations after which loops end. The first run finds them."""
    whole: frozenset[int] = frozenset()
    """The sites of loops that are known not to train."""
    patience: float = 2
    """The seconds to wait, after one model's training, for that of another."""
    last_loop: Key | None = None
    """The program ends when this loop does."""
    unclipped: frozenset[int] = frozenset()
    watched: frozenset[int] | None = None
    """Only these sites are recorded, if any are given."""
    widens: bool = True
    """Whether other calls have to be intercepted too, to keep their results in float64."""
