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

from zoo.check.judge.judging import Judgement
from zoo.check.judge.points import Point, moved
from zoo.check.numeric.measures import Tensor, norm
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
    entries: int = 0
    """Of an array."""


class Truth(NamedTuple):
    change: float
    """The log of the ratio of its norms at the two points."""
    value: Any
    of: Node | None
    """The forward value whose whole gradient it is. None for the share from one use of a value."""


def summary(value: Any) -> Summary:
    """Of a number, an array, or any nest of them."""
    if isinstance(value, float):
        return Summary((), abs(value), value)
    if isinstance(value, slice):
        return Summary(None, 0, hash((value.start, value.stop, value.step)) % 2**30)
    if isinstance(value, dict | tuple | list):
        items = value.values() if isinstance(value, dict) else value
        parts = list(map(summary, itertools.islice(items, _MOST_PARTS)))
        checksum = np.array([part.checksum for part in parts]) @ _weights(len(parts))
        size = math.hypot(*(part.size for part in parts))
        return Summary(tuple(part.shape for part in parts), size, checksum)
    array = as_numpy(value)
    if array.dtype.kind not in "fbiu":
        return Summary(None, 0, id(value))
    flat = array.astype(float, copy=False).ravel()
    return Summary(array.shape, math.sqrt(flat.dot(flat)), flat.dot(_weights(flat.size)), flat.size)


@cache
def _weights(size: int) -> Tensor:
    return np.random.default_rng(0).normal(size=size)


class TrueGradients:
    def __init__(self, judgement: Judgement, runner: Runner):
        cost, random = judgement.cost, np.random.default_rng(0)
        self.here = here = _densest_point(judgement)
        steps = {key: x * random.normal(size=x.shape) for key, x in here.plan.values.items()}
        for length in _NEARBY:
            self.there = there = Point(runner, judgement.training, moved(here.plan, steps, length))
            if [n.site for n in there.run.tape.nodes] == [n.site for n in here.run.tape.nodes]:
                break
        mine, other = here.adjoints(cost), there.adjoints(cost)
        self.forward = mine.forward
        pairs: list[tuple[Any, Any, Node | None]] = [
            (mine.of(node), other.of(self._twin(node)), node) for node in mine.forward
        ]
        pairs += [
            (reading.truth, twin.truth, here.step.parameters[name].updates[0].node)
            for name, reading in here.readings(cost).items()
            if (twin := there.readings(cost).get(name))
        ]
        pairs += [
            (x, other.contributions[use], None)
            for use, x in mine.contributions.items()
            if use in other.contributions
        ]
        found = (Truth(_change(norm(x), norm(y)), x, of) for x, y, of in pairs)
        self._truths = sorted((each for each in found if each.change), key=lambda each: each.change)
        self._changes = [each.change for each in self._truths]

    def match(self, here: Summary, there: Summary) -> list[Truth]:
        """The true gradients of which a value, given at the two points, is a multiple."""
        change = _change(here.size, there.size)
        first, last = (bisect_left(self._changes, change + side) for side in (-_MATCH, _MATCH))
        found = self._truths[first:last]
        if here.entries:
            found = [x for x in found if np.size(x.value) == here.entries]
        # Where the shapes are the same, the right numbers also have to be in the right places.
        alike = [summary(x.value) for x in found if here.shape and np.shape(x.value) == here.shape]
        gaps = (abs(x.checksum / x.size) - abs(here.checksum / here.size) for x in alike)
        return found if min(map(abs, gaps), default=0) < 1e-6 else []

    def match_node(self, node: Node) -> list[Truth]:
        if not node.is_real:
            return []
        found = self.match(summary(node.value), summary(self._twin(node).value))
        # Spreading a gradient evenly, or routing it to one entry, scales its norm alike.
        return [x for x in found if math.isclose(_peak(x.value), _peak(node.value), rel_tol=1e-6)]

    def _twin(self, node: Node) -> Node:
        nodes = self.there.run.tape.nodes
        return nodes[min(node.index, len(nodes) - 1)]


def factor(value: Any, truth: Truth) -> str:
    """By which a value exceeds the true gradient that it matches, rounded."""
    if np.shape(value) == np.shape(truth.value):
        sign = np.vdot(value, truth.value)
    else:
        sign = np.sum(np.power(value, 3)) * np.sum(np.power(truth.value, 3))
    return f"{math.copysign(norm(value) / norm(truth.value), sign):.4g}"


def _densest_point(judgement: Judgement) -> Point:
    """The point with the most derivatives that are not zero."""

    def seen(point: Point) -> tuple[int, int]:
        truths = [each.truth for each in point.readings(judgement.cost).values()]
        return sum(bool(each.any()) for each in truths), sum(map(np.count_nonzero, truths))

    return max((point for point in judgement.points if point.nodes(judgement.cost)), key=seen)


def _peak(x: Any) -> float:
    return float(np.max(np.abs(x))) / norm(x)


def _change(before: float, after: float) -> float:
    """The log of the ratio of the norms, or 0 if that says nothing."""
    change = math.log(after / before) if 0 < before < np.inf and 0 < after < np.inf else 0
    return change if abs(change) > 100 * _MATCH else 0
