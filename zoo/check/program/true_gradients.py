"""Tells which values of a backward pass are right.

A backward value is right if it is a multiple of the true gradient of some forward value. To test
that whatever its layout, the program is run at two nearby points: a right value's norm changes
between them by the same ratio as that gradient's.
"""

import itertools
import math
from bisect import bisect_left
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from zoo.check.measures import Tensor
from zoo.check.program.judging import Judgement
from zoo.check.program.points import Point, moved
from zoo.check.tape.arrays import as_numpy
from zoo.check.tape.graph import Node
from zoo.check.tape.runs import Runner

_NEARBY = (1e-2, 3e-4, 1e-5)
"""Relative distances to the second point. The furthest that takes the same branches is used."""
_MOST_PARTS = 16
_MATCH = 1e-10


class Summary(NamedTuple):
    shape: Any
    size: float
    checksum: float


def summary(value: Any) -> Summary:
    """Of a number, an array, or any nest of them."""
    if isinstance(value, float):
        return Summary((), abs(value), value)
    if isinstance(value, dict | tuple | list):
        items = value.values() if isinstance(value, dict) else value
        parts = list(map(summary, itertools.islice(items, _MOST_PARTS)))
        checksum = np.array([part.checksum for part in parts]) @ _weights(len(parts))
        return Summary(
            tuple(part.shape for part in parts), math.hypot(*(p.size for p in parts)), checksum
        )
    array = as_numpy(value)
    if array.dtype.kind not in "fbiu":
        return Summary(None, 0, id(value))
    flat = np.asarray(array, float).ravel()
    return Summary(array.shape, math.sqrt(flat @ flat), flat @ _weights(flat.size))


@cache
def _weights(size: int) -> Tensor:
    return np.random.default_rng(0).normal(size=size)


class TrueGradients:
    """Tells whether a value, given at the two points, is one of the cost's true gradients."""

    def __init__(self, judgement: Judgement, runner: Runner):
        self.here = here = _telling_point(judgement)
        random = np.random.default_rng(0)
        steps = {key: x * random.normal(size=x.shape) for key, x in here.plan.values.items()}
        for length in _NEARBY:
            self.there = Point(runner, judgement.training, moved(here.plan, steps, length))
            if [n.site for n in self.there.step.tape.nodes] == [
                n.site for n in here.step.tape.nodes
            ]:
                break
        mine, other = (point.adjoints(judgement.cost) for point in (here, self.there))
        self.forward = mine.forward
        totals = [(mine.of(node), other.of(self._twin(node))) for node in mine.forward]
        totals += [
            (reading.truth, twin.truth)
            for name, reading in here.readings(judgement.cost).items()
            if (twin := self.there.readings(judgement.cost).get(name))
        ]
        shares = [(x, other.shares[use]) for use, x in mine.shares.items() if use in other.shares]
        graded = [(pair, 2) for pair in totals] + [(pair, 1) for pair in shares]
        found = [
            (change, x, grade)
            for (x, y), grade in graded
            if (change := _change(_size(x), _size(y)))
        ]
        self._known = sorted(found, key=lambda each: each[0])
        self._changes = [change for change, _, _ in self._known]

    def match(self, here: Summary, there: Summary) -> int:
        """2 for a value's whole gradient, 1 for the share from one use of it, else 0.

        It is -1 for the right numbers in the wrong places.
        """
        alike = self._alike(here, there)
        same = [(x, grade) for x, grade in alike if here.shape and np.shape(x) == here.shape]
        patterns = (abs(each.checksum / each.size) for each in (summary(x) for x, _ in same))
        if same and not any(
            math.isclose(x, abs(here.checksum / here.size), rel_tol=1e-5) for x in patterns
        ):
            return -1
        return max((grade for _, grade in alike), default=0)

    def match_node(self, node: Node) -> int:
        return (
            self.match(summary(node.value), summary(self._twin(node).value)) if node.is_real else 0
        )

    def factors(self, node: Node) -> set[str]:
        """By which the node is larger than the true gradients that it matches, rounded."""
        alike = self._alike(summary(node.value), summary(self._twin(node).value))
        return {f"{_size(node.value) / _size(x):.4g}" for x, _ in alike}

    def _alike(self, here: Summary, there: Summary) -> list[tuple[Any, int]]:
        change = _change(here.size, there.size)
        first, last = (bisect_left(self._changes, change + side) for side in (-_MATCH, _MATCH))
        return [(x, grade) for _, x, grade in self._known[first:last]]

    def _twin(self, node: Node) -> Node:
        nodes = self.there.step.tape.nodes
        return nodes[min(node.index, len(nodes) - 1)]


def _telling_point(judgement: Judgement) -> Point:
    """The point with the most derivatives that are not zero."""

    def seen(point: Point) -> tuple[int, int]:
        truths = [each.truth for each in point.readings(judgement.cost).values()]
        return sum(bool(each.any()) for each in truths), sum(map(np.count_nonzero, truths))

    return max((point for point in judgement.points if point.nodes(judgement.cost)), key=seen)


def _size(x: Any) -> float:
    return abs(x) if isinstance(x, float) else math.sqrt(np.vdot(x, x))


def _change(before: float, after: float) -> float:
    """The log of the ratio of the norms, or 0 if that says nothing."""
    change = math.log(after / before) if 0 < before < np.inf and 0 < after < np.inf else 0
    return change if abs(change) > 100 * _MATCH else 0
