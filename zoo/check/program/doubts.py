"""Reasons for which a disagreement may be the check's own fault."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from zoo.check.measures import norm
from zoo.check.program.judging import Judgement, quick_plan
from zoo.check.program.points import moved
from zoo.check.program.steps import finder
from zoo.check.tape.graph import Node, ancestors
from zoo.check.tape.runs import Runner

_STEP = 1e-6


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
        # Another model's update, made before this cost, is a constant to it.
        fixed = {
            u.node.key: np.asarray(u.node.value)
            for u in point.step.updates
            if u.node in adjoints.forward
        }
        plan = quick_plan(judgement, point)
        plan = replace(plan, values={**plan.values, **fixed})
        before, after = (
            point.value(cost, finder(runner.run(moved(plan, directions, side))))
            for side in (-_STEP, _STEP)
        )
        expected, size = sum(map(np.sum, slopes)), sum(np.sum(np.abs(each)) for each in slopes)
        if abs((after - before) / (2 * _STEP) - expected) <= 1e-3 * size + 1e-8 * abs(after):
            return True
    return False


def has_an_unknown_optimizer(judgement: Judgement) -> bool:
    """Whether each wrong step is made, entry by entry, from the right gradient and older state."""
    point = next(point for point in judgement.points if point.nodes(judgement.cost))
    step, readings = point.step, point.readings(judgement.cost)

    def is_so(name: Hashable) -> bool:
        update, truth = step.parameters[name].updates[0], readings[name].truth
        if not update.path or truth.size < 3 or judgement.agreement.statuses[name] != "wrong":
            return False
        alike = ancestors(
            update.path[:1], lambda n: n.size == truth.size and n.index in step.window
        )
        state = {x for n in alike for x in n.inputs if x in step.previous and x.size == truth.size}
        state = {x for x in state if x.inputs and x not in step.live}
        is_stale = any(
            n.name == "add" and n.args[0] in state
            for n in alike
            if type(n.args[:1] and n.args[0]) is Node
        )
        cosines = (
            abs(np.ravel(n.value) @ truth) / (norm(n.value * 1.0) * norm(truth) or 1) for n in alike
        )
        return bool(state) and not is_stale and max(cosines) > 1 - 1e-9

    return all(name in readings and is_so(name) for name in judgement.agreement.wrong)
