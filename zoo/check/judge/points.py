"""The judged step at one set of parameter values, with the true gradients of its costs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np

from zoo.check.judge.agreement import Reading
from zoo.check.judge.costs import Cost, costs
from zoo.check.judge.optimizers import Optimizer
from zoo.check.judge.steps import Candidate, Parameter, Step, finder
from zoo.check.judge.training import Training
from zoo.check.numeric.measures import Tensor
from zoo.check.tape.adjoints import Adjoints
from zoo.check.tape.graph import Key, Node, ancestors
from zoo.check.tape.plans import Plan
from zoo.check.tape.runs import Runner


class Point:
    """The judged step, at one set of parameter values."""

    def __init__(self, runner: Runner, training: Training, plan: Plan):
        self.plan, self.run = plan, runner.run(plan)
        self.step = Step(training, self.run, runner.code)
        self.costs = costs(self.step)
        self._adjoints: dict[Cost, Adjoints] = {}
        self._readings: dict[Cost, dict[Hashable, Reading]] = {}

    def nodes(self, cost: Cost) -> list[Node]:
        same = (nodes for other, nodes in self.costs.items() if _same(cost, other))
        return self.costs.get(cost) or next(same, [])

    def names(self, cost: Cost) -> str:
        """What the program calls the cost."""
        numbers = [cost.site, *self.step.stores.get(self.nodes(cost)[0], ())]
        sites = (self.step.code.sites[number] for number in numbers if number >= 0)
        return " ".join(site.label for site in sites)

    def value(self, cost: Cost, find: Callable[[Key], Node | None] | None = None) -> float:
        nodes = self.nodes(cost)
        return cost.value([n.key for n in nodes], find or {n.key: n for n in nodes}.get)

    def adjoints(self, cost: Cost) -> Adjoints:
        if cost not in self._adjoints:
            seeds = [(node, seed) for node, _, seed in cost.terms(self.nodes(cost))]
            leaves = self.step.replaced | {update.node for update in self.step.updates}
            self._adjoints[cost] = Adjoints(self.step.tape, seeds, self.step.live, leaves)
        return self._adjoints[cost]

    def readings(self, cost: Cost) -> dict[Hashable, Reading]:
        if cost not in self._readings:
            adjoints, penalised = self.adjoints(cost), self._penalised(cost)
            self._readings[cost] = {
                name: Reading(
                    self._candidates[name],
                    adjoints.at(p.slots),
                    p.value,
                    not penalised.isdisjoint(self.step.tape.owners(p.slots)),
                )
                for name, p in self.step.parameters.items()
                if self._is_parameter(p, adjoints) and name in (cost.parameters or [name])
            }
        return self._readings[cost]

    @cached_property
    def _candidates(self) -> dict[Hashable, list[Candidate]]:
        find = finder(self.run)
        return {name: each.candidates(find) for name, each in self.step.parameters.items()}

    def _is_parameter(self, parameter: Parameter, adjoints: Adjoints) -> bool:
        """A learning rate may be stepped too, but neither feeds the cost nor follows from it."""
        return any(update.path for update in parameter.updates) or bool(
            adjoints.at(parameter.slots).any()
        )

    def _penalised(self, cost: Cost) -> set[Node]:
        """The parameters that have a penalty in the cost."""
        step = self.step
        own = Optimizer(step.live, step.held, set(), bool)
        penalties = [
            node
            for node in self.adjoints(cost).forward
            if node.name in ("pow", "square", "abs", "norm")
            or len(node.inputs) > len(set(node.inputs))
            if all(own.is_decay(x) for x in node.inputs if x in step.live) and node not in step.held
        ]
        return ancestors(penalties, step.live.__contains__) & step.held


def moved(plan: Plan, directions: dict[Key, Tensor], by: float) -> Plan:
    values = {key: np.asarray(x + by * directions.get(key, 0)) for key, x in plan.values.items()}
    return replace(plan, values=values)


def _same(a: Cost, b: Cost) -> bool:
    return replace(a, family=b.family, naming=b.naming, parameters=b.parameters) == b
