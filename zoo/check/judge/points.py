"""The judged step at one set of parameter values, with the true gradients of its costs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from zoo.check.judge.agreement import Comparand
from zoo.check.numeric.measures import Tensor
from zoo.check.subject import Candidate, Cost, RecordedParameter, Subject, is_decay
from zoo.check.tape.adjoints import Adjoints
from zoo.check.tape.graph import Key, Node, ancestors, filled
from zoo.check.tape.recording import RunPlan

_LARGE_STEP, _LARGE_TAPE = 20_000, 100_000_000
ROUNDINGS = ("round", "around", "rint", "floor", "ceil", "sign")


class Point:
    """The judged step, at one set of parameter values."""

    def __init__(self, subject: Subject, plan: RunPlan):
        self.plan, self.run = plan, subject.runner.run(plan)
        self.step = subject.step(self.run)
        self.costs = subject.costs(self.step)
        self._adjoints: dict[Cost, Adjoints] = {}
        self._readings: dict[Cost, dict[Hashable, Comparand]] = {}

    @property
    def is_large(self) -> bool:
        """Whether the step is so large that recording it again is not worth the time or memory."""
        return len(self.step.window) > _LARGE_STEP or self.run.tape.slots > _LARGE_TAPE

    def nodes(self, cost: Cost) -> list[Node]:
        same = (nodes for other, nodes in self.costs.items() if _same(cost, other))
        return self.costs.get(cost) or next(same, [])

    def value(self, cost: Cost, find: Callable[[Key], Node | None] | None = None) -> float:
        """Returns the cost in this run, or in the replay whose nodes `find` looks up."""
        pairs = ((own, find(own.key) if find else own) for own in self.nodes(cost))
        return sum(cost.term(self.step, own, node)[1] if node else np.nan for own, node in pairs)

    def adjoints(self, cost: Cost) -> Adjoints:
        if cost not in self._adjoints:
            step, terms = self.step, (cost.term(self.step, x, x) for x in self.nodes(cost))
            seeds = [(node, seed) for node, _, seed in terms]
            leaves = step.replaced | {update.node for update in step.updates}
            live = step.live if cost.held is None else {x for x in step.live if x.site != cost.held}
            rounded = {x for x in live if x.name in ROUNDINGS} if cost.is_straight_through else ()
            self._adjoints[cost] = Adjoints(step.tape, seeds, live, leaves, rounded)
        return self._adjoints[cost]

    def readings(self, cost: Cost) -> dict[Hashable, Comparand]:
        if cost not in self._readings:
            adjoints, penalised = self.adjoints(cost), self._penalised(cost)
            self._readings[cost] = {
                name: Comparand(
                    self._candidates[name],
                    adjoints.at(p.slots),
                    p.value,
                    cost.is_exact or not penalised.isdisjoint(self.step.tape.owners(p.slots)),
                )
                for name, p in self.step.parameters.items()
                if self._is_parameter(p, adjoints) and name in (cost.parameters or [name])
            }
        return self._readings[cost]

    def plan_across(self, comparison: Node) -> RunPlan:
        """Moves the parameters along a margin's gradient, to just past its threshold."""
        step, position = self.step, self.step.margins[comparison]
        margin, threshold = comparison.args[position], filled(comparison.args[1 - position])
        adjoints = Adjoints(step.tape, [(margin, 1.0)], step.live, step.replaced)
        gradient = {node.key: adjoints.of(node) for node in step.replaced}
        steepness = sum(np.sum(each**2) for each in gradient.values()) or np.inf
        return moved(self.plan, gradient, 1.01 * np.sum(threshold - margin.value) / steepness)

    @cached_property
    def _candidates(self) -> dict[Hashable, list[Candidate]]:
        find = self.run.finder()
        return {name: each.candidates(find) for name, each in self.step.parameters.items()}

    def _is_parameter(self, parameter: RecordedParameter, adjoints: Adjoints) -> bool:
        """Excludes a learning rate that is updated on a schedule."""
        is_read = not adjoints.forward.isdisjoint(self.step.tape.owners(parameter.slots))
        return is_read or any(update.path for update in parameter.updates)

    def _penalised(self, cost: Cost) -> set[Node]:
        """The parameters that have a penalty in the cost."""
        step = self.step
        penalties = [
            node
            for node in self.adjoints(cost).forward
            if node.name in ("pow", "square", "abs", "norm")
            or len(node.inputs) > len(set(node.inputs))
            if node not in step.held
            if all(is_decay(x, step.held, step.live, set()) for x in node.inputs if x in step.live)
        ]
        return ancestors(penalties, step.live.__contains__) & step.held


def moved(plan: RunPlan, directions: dict[Key, Tensor], by: float) -> RunPlan:
    values = {key: np.asarray(x + by * directions.get(key, 0)) for key, x in plan.values.items()}
    return replace(plan, values=values)


def _same(a: Cost, b: Cost) -> bool:
    """Whether they are computed from the same nodes."""
    fields = attrgetter("site", "attached", "standard", "position", "is_a_sum", "is_weighted")
    return bool(fields(a) == fields(b))
