"""Tells trained state from the other state that a program carries from step to step.

An update is `old ± step`, where `old` carries an earlier result of the same site. The state is
trained if the step may depend on that result. That leaves out counters, totals, running statistics
and moving averages, whose steps do not, and gated or overwritten hidden states, which are not
carried.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from zoo.check.survey.flows import Flow


@dataclass
class UpdateSite:
    bit: int
    context: Hashable
    """The loop, or the library call, in which it first ran."""
    depends: int = 0
    unchecked_in: int | None = None
    """If it trained something that was not compared, the last of the user's sites before that."""
    spans_steps: bool = False
    """Whether that state was carried from one checked training step to another."""


@dataclass
class Updates:
    sites: dict[int, UpdateSite] = field(default_factory=dict)
    sampled: int = 0
    """The sites whose first results went into a checked gradient."""

    def unchecked(self) -> dict[int, int]:
        """By site, `unchecked_in` for everything that was trained and not compared."""
        return {
            number: site.unchecked_in
            for number, site in self.sites.items()
            if site.unchecked_in is not None and not self._is_simulation(site)
        }

    def feeds(self, first: int, second: int) -> bool:
        return bool(self.sites[first].bit & self.sites[second].depends)

    def _is_simulation(self, site: UpdateSite) -> bool:
        """Training keeps its last state. A simulation's earlier states are used too, as data."""
        return not site.spans_steps and any(
            other.bit & self.sampled and other.depends & site.bit
            for other in self.sites.values()
            if other.context == site.context
        )


def has_feedback(bit: int, old: Flow, others: Sequence[Flow], decided: int) -> bool:
    """Whether the step depends on the old value, by arithmetic or through a branch."""
    return bool(old.carries & bit) and any(
        (step.depends & ~step.decays | decided) & bit for step in others
    )
