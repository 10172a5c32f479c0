"""Runs one model's training from well-conditioned values, and sets its steps against its cost."""

import ast
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from zoo.check.measures import Tensor, norm
from zoo.check.program.agreement import Agreement, Demands, Reading, agreement
from zoo.check.program.conditioning import GAINS, Conditioning, saturation
from zoo.check.program.costs import ABSOLUTE, GIVEN, Cost, costs, families_reported
from zoo.check.program.optimizers import Optimizer
from zoo.check.program.steps import Parameter, Step, finder
from zoo.check.program.training import Training
from zoo.check.tape.adjoints import Adjoints
from zoo.check.tape.graph import Key, Node, ancestors, filled, size_of
from zoo.check.tape.recorder import Plan
from zoo.check.tape.runs import Run, Runner

_MOST_POINTS = 6
_MOST_SATURATION = 0.01
_STEP = 1e-6


class Undecided(Exception):
    """The message says why no verdict can be given."""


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
    def _candidates(self) -> dict[Hashable, list]:
        find = finder(self.run)
        return {name: each.candidates(find) for name, each in self.step.parameters.items()}

    def _is_parameter(self, parameter: Parameter, adjoints: Adjoints) -> bool:
        """A learning rate may be stepped too, but neither feeds the cost nor follows from it."""
        return any(update.path for update in parameter.updates) or bool(
            adjoints.at(parameter.slots).any()
        )

    def _penalised(self, cost: Cost) -> set[Node]:
        """The parameters whose own size is part of the cost."""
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


@dataclass(frozen=True)
class Judgement:
    training: Training
    points: list[Point]
    cost: Cost
    other_costs: list[Cost]
    """The other costs that a repair may aim at, if the program computes none."""
    demands: Demands
    agreement: Agreement
    is_own_cost: bool

    @property
    def is_grounded(self) -> bool:
        """Whether there is evidence that this is gradient descent on this cost."""
        return self.is_own_cost or bool(self.agreement.right)


class Judge:
    def __init__(self, runner: Runner, training: Training, first_run: Run, seed: int):
        self._runner, self._training, self._seed = runner, training, seed
        self._conditioning = Conditioning(training, first_run)
        self._families = families_reported(first_run.tape.nodes, runner.code)
        self._unclipped: frozenset[int] = frozenset()

    def judge(self) -> list[Judgement]:
        """More than one if parameters descend different costs, as those of a GAN do."""
        found = self._judge()
        if not found.agreement.passes and (clips := _clips(found)):
            self._unclipped = clips
            found = self._judge()
        return _split(found) if found.is_own_cost and not found.agreement.passes else [found]

    def _judge(self) -> Judgement:
        draws = self._points()
        points = [next(draws)]
        if not points[0].costs:
            raise Undecided(
                "It computes no cost that could be found, and nothing in it compares an output "
                "with a target. Compute the cost in the training loop."
            )
        points.append(next(draws, points[0]))
        own = _own_costs(points[0])
        pool = own or [
            c for c in points[0].costs if not c.usual or c.family in (self._families or {c.family})
        ]
        pool = pool or list(points[0].costs)
        results = {}
        for cost in pool:
            results[cost] = _agreement(points, cost)
            if results[cost][1].passes:
                break
        cost = max(
            results, key=lambda c: (results[c][1].merit, c.attached, _closeness(results[c][1]))
        )
        # A unit that is off, or a margin that is met, passes no gradient at one point.
        while len(points) < _MOST_POINTS and _is_thin(points, cost) and (more := next(draws, None)):
            points.append(more)
        demands, found = _agreement(points, cost)
        other_costs = [each for each in results if each != cost and each.usual]
        return Judgement(self._training, points, cost, other_costs, demands, found, bool(own))

    def _points(self) -> Iterator[Point]:
        """Points at the largest gain at which the network is finite and not saturated."""
        tried = []
        for gain in GAINS:
            point = self._point(gain, 0)
            tried.append((_unfitness(point), -gain, point))
            if tried[-1][0] <= _MOST_SATURATION:
                break
        unfitness, gain, point = min(tried, key=lambda each: each[:2])
        if unfitness > 1:
            raise Undecided(_why_unfit(point))
        yield point
        others = (self._point(-gain, draw) for draw in range(1, 2 * _MOST_POINTS))
        yield from (point for point in others if _unfitness(point) <= 1)

    def _point(self, gain: float, draw: int) -> Point:
        values = self._conditioning.values(gain, (self._seed, draw))
        plan = replace(self._conditioning.plan(values, gain), unclipped=self._unclipped)
        return Point(self._runner, self._training, plan)


def _split(whole: Judgement) -> list[Judgement]:
    points, costs = whole.points, _own_costs(whole.points[0])
    results = {cost: _agreement(points, cost)[1] for cost in costs}

    def error(name: Hashable, cost: Cost) -> float:
        fit = results[cost].fits.get(name)
        # A generator's gradient may be parallel to that of the other cost, but not a multiple.
        return np.inf if fit is None else round(fit.error, 4) + (fit.rate < 0)

    best = {
        name: min([whole.cost, *costs], key=partial(error, name))
        for name in whole.agreement.statuses
    }
    earned = {cost for name, cost in best.items() if error(name, cost) == 0}
    if len(earned) < 2:
        return [whole]
    found = []
    for cost in (each for each in costs if each in earned):
        names = frozenset(
            n for n, c in best.items() if c == cost or (c not in earned and cost == whole.cost)
        )
        part = replace(cost, parameters=names)
        demands, result = _agreement(points, part)
        found.append(replace(whole, cost=part, demands=demands, agreement=result))
    return found


def _own_costs(point: Point) -> list[Cost]:
    if given := [c for c in point.costs if c.naming == GIVEN]:
        return given
    found = [c for c in point.costs if c.attached and not c.usual and c.family != ABSOLUTE]
    return [cost for cost in found if cost.naming == max(each.naming for each in found)]


def _agreement(points: list[Point], cost: Cost) -> tuple[Demands, Agreement]:
    usable = [point for point in points if point.nodes(cost)]
    demands = _demands(usable[0], cost)
    return demands, agreement([point.readings(cost) for point in usable], demands)


def quick_plan(judgement: Judgement, point: Point, extra: list[Cost] = []) -> Plan:
    """The point's plan, recording only what is needed to read its cost and its gradients."""
    sites = {stage.key[0] for update in point.step.updates for stage in update.stages}
    sites |= {cost.site for cost in (judgement.cost, *extra)}
    plan = point.plan
    sites |= {key[0] for key in (*plan.values, *(plan.lengths or ()))}
    return replace(
        plan,
        watched=frozenset(sites | point.run.guards | plan.unclipped),
        widens=point.run.has_widened,
    )


def is_confirmed(judgement: Judgement, runner: Runner) -> bool:
    """Whether the program's cost really changes as the tape says, where the two gradients differ.

    A value that passed through something unrecorded would make the tape's gradient the wrong one.
    """
    cost, found = judgement.cost, judgement.agreement
    for point in judgement.points:
        readings, adjoints = point.readings(cost), point.adjoints(cost)
        gaps = np.zeros(point.step.tape.slots)
        for name in set(found.wrong) & readings.keys():
            truth, theirs = readings[name].truth, readings[name].candidates[-1:]
            gap = truth + sum(np.nan_to_num(each.step) / (found.rate or 1) for each in theirs)
            gaps[point.step.parameters[name].slots] = gap / (np.abs(gap).max() or 1)
        directions = {node.key: gaps[node.slots] for node in point.run.replaced}
        if not any(each.any() for each in directions.values()):
            directions = {node.key: np.ones(node.shape) for node in point.run.replaced}
        slopes = [adjoints.of(node) * directions[node.key] for node in point.run.replaced]
        plan = quick_plan(judgement, point)
        before, after = (
            point.value(cost, finder(runner.run(moved(plan, directions, side))))
            for side in (-_STEP, _STEP)
        )
        expected, size = sum(map(np.sum, slopes)), sum(np.sum(np.abs(each)) for each in slopes)
        if abs((after - before) / (2 * _STEP) - expected) <= 1e-3 * size + 1e-8 * abs(after):
            return True
    return False


def moved(plan: Plan, directions: dict[Key, Tensor], by: float) -> Plan:
    values = {key: np.asarray(x + by * directions.get(key, 0)) for key, x in plan.values.items()}
    return replace(plan, values=values)


def _same(a: Cost, b: Cost) -> bool:
    return (a.site, a.attached, a.usual, a.position) == (b.site, b.attached, b.usual, b.position)


def _closeness(found: Agreement) -> float:
    return -min((fit.error for fit in found.fits.values()), default=1)


def _demands(point: Point, cost: Cost) -> Demands:
    forward = point.adjoints(cost).forward
    widths = {n for node in point.step.held for n in node.shape}
    counts = {n for node in forward for n in node.shape} - widths
    counts |= {len(node.inputs) for node in forward if node.name == "total"}
    is_likelihood = cost.family is not None and not cost.usual and point.value(cost) < 0
    if is_likelihood and cost.naming == 2:
        site = point.step.code.sites[cost.site]
        is_likelihood = not any(
            word in ast.unparse(site.statement.node).lower() for word in ("loss", "cost")
        )
    exact = point.step.code.sites[cost.site].source.generated
    return Demands(-1 if is_likelihood and not exact else 1, frozenset(counts - {1, 2}), exact)


def _is_thin(points: list[Point], cost: Cost) -> bool:
    """Whether too few of some parameter's derivatives have been seen to tell a factor by."""
    seen: dict[Hashable, int] = {}
    for point in points:
        readings = point.readings(cost) if point.nodes(cost) else {}
        for name, reading in readings.items():
            seen[name] = seen.get(name, 0) + np.count_nonzero(reading.truth)
    return min(seen.values(), default=0) < 3


def _unfitness(point: Point) -> float:
    """0 at best, up to 1 if it is saturated, and more if it cannot be used."""
    if not point.step.parameters:
        return 3
    values = [point.value(cost) for cost in point.costs]
    if values and not np.isfinite(values[0]):
        return 2
    return saturation(point.step.behind_updates)


def _why_unfit(point: Point) -> str:
    if point.step.parameters:
        return "Its cost is not finite at any of the parameter values that were tried."
    reason = point.run.stopped or "".join(map(repr, point.run.failures[-1:]))
    return f"It took no second step from other parameter values. {reason}".rstrip()


def _clips(judgement: Judgement) -> frozenset[int]:
    """The sites in the backward pass that clipped a value to a range about zero."""
    found = set()
    for point in judgement.points:
        for node in point.step.behind_updates - point.adjoints(judgement.cost).forward:
            bounds = [*node.args[1:], *(node.kwargs or {}).values()]
            if node.name == "clip" and len(bounds) == 2 and all(size_of(x) == 1 for x in bounds):
                low, high = filled(bounds)
                is_active = norm(node.value - node.inputs[0].value) > 0
                if is_active and low is not None and high is not None and low == -high:
                    found.add(node.site)
    return frozenset(found)
