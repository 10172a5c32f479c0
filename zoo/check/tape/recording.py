"""The plan for one run of a program, and what that run recorded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from zoo.check.tape.graph import Key, Node, Tape
from zoo.check.tape.loops import Loop

IMPORTED_LATE = "PyTorch or JAX was imported too late to be set to float64."
OUT_OF_TIME = "The time limit was reached."


class Stop(BaseException):
    """Ends the program. It derives from BaseException so that `except Exception` misses it."""


def table_key(update: Key) -> Key:
    """Returns the key of the whole array, for an update of some of its rows."""
    return -10 - update[0], update[1]


@dataclass(frozen=True)
class RunPlan:
    """How a run differs from the unmodified program. The first run uses the default plan."""

    values: Mapping[Key, np.ndarray] = field(default_factory=dict)
    """Values that replace the results at these keys."""
    lengths: Mapping[Key, int] | None = None
    """The number of iterations after which each loop is ended. The first run determines these."""
    is_complete: bool = False
    """Whether even long loops that do not train are recorded."""
    whole: frozenset[int] = frozenset()
    """The sites of loops that are known not to train, and so run to completion."""
    shortened: frozenset[int] = frozenset()
    """The sites of loops over examples, of which only the first few iterations are run."""
    may_shorten: bool = True
    """Whether a first run stops at a loop that ought to be among those."""
    may_skip: bool = True
    """Whether a first run ends the long loops that follow training."""
    patience: float = 2
    """How many seconds to wait for another model's training after one has finished."""
    last_loop: Key | None = None
    """The program ends when this loop does."""
    jumps: frozenset[Key] = frozenset()
    """The loops that are recorded at their last items, and not at their first."""
    steps_before: int = 0
    """How many of the earlier steps are run first, unrecorded. The rest are left out."""
    steps_after: int = 0
    """How many items at the end of those loops are left out."""
    unclipped: frozenset[int] = frozenset()
    """The sites of gradient clipping, which is skipped."""
    watched: frozenset[int] | None = None
    """If given, only these sites are recorded."""
    widens: bool = True
    """Whether unrecorded calls are intercepted too, to keep their results in float64."""


@dataclass
class Recording:
    plan: RunPlan
    tape: Tape = field(default_factory=Tape)
    loops: list[Loop] = field(default_factory=list)
    """The training loops, in the order in which they ended."""
    lengths: dict[Key, int] = field(default_factory=dict)
    """The number of iterations after which each loop was ended early."""
    skipped: dict[int, int] = field(default_factory=dict)
    """The sites of long loops that were ended early because training was over, each with the
    length of the tape at that moment."""
    too_long: int | None = None
    """The site of a loop within a step, if its length ended the run."""
    replaced: list[Node] = field(default_factory=list)
    """The nodes that were given the plan's values."""
    stores: dict[Node, list[int]] = field(default_factory=dict)
    """The statements that assigned or returned each value, even if only as a view."""
    guards: set[int] = field(default_factory=set)
    """The sites of sums such as `p + 1e-8`, whose epsilon was replaced by a negligible one."""
    declared: dict[str, tuple[Node, Node]] = field(default_factory=dict)
    """Each parameter that was declared by name, with its gradient."""
    variables: dict[str, Any] = field(default_factory=dict)
    """The program's variables at the end of the checked step."""
    modules: list[ModuleType] = field(default_factory=list)
    """The program's main module, and then its own modules that it imported."""
    has_widened: bool = False
    """Whether any value had to be converted to float64."""
    failures: list[BaseException] = field(default_factory=list)
    stopped: str = ""
    """Why the run was cut short, if it was."""

    def replay(self) -> RunPlan:
        """Returns the plan that ends every loop where this run ended it."""
        return RunPlan(lengths=self.lengths, shortened=self.plan.shortened)

    def finder(self) -> Callable[[Key], Node | None]:
        return {node.key: node for node in self.tape.nodes}.get
