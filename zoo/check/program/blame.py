"""Finds the statements where a wrong gradient first goes wrong.

A backward value is right if it is a multiple of the true gradient of some forward value. To test
that whatever its layout, the program is run at two nearby points: a right value's norm changes
between them by the same ratio as that gradient's.
"""

import ast
import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from zoo.check.measures import Tensor
from zoo.check.program.judging import Judgement, Point, moved
from zoo.check.tape.arrays import as_numpy
from zoo.check.tape.graph import MOVES, SCALINGS, SUMS, Node, ancestors
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Site

_NEARBY = (1e-2, 3e-4, 1e-5)
"""Relative distances to the second point. The furthest that takes the same branches is used."""
_MATCH = 1e-10
_LINEAR = SUMS | MOVES | {"total", "sum", "mean"}


class Summary(NamedTuple):
    shape: Any
    size: float
    checksum: float


def summary(value: Any) -> Summary:
    """Of a number, an array, or any nest of them."""
    if isinstance(value, float):
        return Summary((), abs(value), value)
    if isinstance(value, dict | tuple | list):
        parts = list(map(summary, value.values() if isinstance(value, dict) else value))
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


@dataclass(frozen=True)
class Suspect:
    """Where one mistake seems to enter."""

    statements: list[Site]
    """The likeliest first."""
    parameters: list[Hashable]
    last_right: list[str]
    early_update: Site | None
    """An update that comes before a use of the old value, in the first statement."""


class Blame:
    def __init__(self, judgement: Judgement, truths: TrueGradients):
        self._judgement, self._truths, self._step = judgement, truths, truths.here.step
        step, self._forward = self._step, truths.forward
        self._updates = {update.node for update in step.updates}
        gradients = [update.gradient for update in step.updates if update.gradient in step.live]
        behind = ancestors(gradients, step.live.__contains__)
        self._backward = behind - self._forward - step.held - step.replaced
        # The residual may be both the last value of the forward pass and the first gradient.
        used = {x for node in self._forward & step.behind_updates for x in node.inputs}
        self._residuals = (self._forward & step.behind_updates) - used - step.held
        self._residuals = {n for n in self._residuals if n.name in SUMS}
        decays = {
            n for n in self._backward if all(x in step.held for x in n.inputs if x in step.live)
        }
        self._grades = {n: truths.match_node(n) for n in self._backward - decays | self._residuals}
        self._misplaced = {node for node, grade in self._grades.items() if grade < 0}
        self._grades = {node: grade for node, grade in self._grades.items() if grade > 0}
        matched = set(self._grades)
        self._carriers = step.tape.descendants(matched, step.window.stop)
        self._sound = ancestors(matched, self._backward.__contains__)
        for node in _in_order(self._backward & self._carriers - self._sound):
            inputs = [x for x in node.inputs if x in step.live]
            is_linear = node.name in _LINEAR or (
                node.name in SCALINGS
                and len(inputs) == 1
                and all(x.size == 1 for x in node.inputs if x not in step.live)
            )
            is_linear &= node not in self._misplaced
            if is_linear and all(
                x in self._sound or x in decays or not np.any(x.value) for x in inputs
            ):
                self._sound.add(node)  # part of a sum that is still being built

    def suspects(self) -> list[Suspect]:
        found = self._judgement.agreement
        wrong = {n: self._behind(n) for n in found.wrong if n in self._step.parameters}
        cleared = set().union(*(self._behind(n) for n in found.right if n in self._step.parameters))
        firsts: dict[Site, tuple[list[Node], list[Hashable]]] = {}
        for name, behind in wrong.items():
            nodes = self._first_wrong(name, behind, cleared, wrong)
            nodes += [update.node for update in self._step.parameters[name].updates[:1]]
            firsts.setdefault(self.statements(nodes)[0], (nodes, []))[1].append(name)
        ordered = sorted(firsts.values(), key=lambda pair: pair[0][0].index)
        independent: list[tuple[list[Node], list[Hashable]]] = []
        for nodes, names in ordered:
            causes = ancestors(nodes[:1], self._backward.__contains__)
            has_evidence = nodes[0] not in self._sound or found.statuses[names[0]] in (
                "scale",
                "sign",
                "shape",
                "missing",
            )
            earlier = [pair for pair in independent if pair[0][0] in causes or not has_evidence]
            if earlier:
                earlier[0][0].extend(nodes)
                earlier[0][1].extend(names)
            else:
                independent.append((nodes, names))
        return [self._suspect(nodes, names) for nodes, names in independent]

    def everything(self) -> list[Site]:
        """Every statement behind a wrong gradient."""
        names = [n for n in self._judgement.agreement.wrong if n in self._step.parameters]
        behind = set().union(*map(self._behind, names))
        updates = [update.node for name in names for update in self._step.parameters[name].updates]
        return self.statements([*_in_order(behind), *self._residuals, *updates])

    def exactly_right(self) -> set[Site]:
        """The statements all of whose values are true gradients, with no stray factor or sign."""
        matched = _in_order(self._grades)
        usual = {"1"}.union(*map(self._truths.factors, matched[:1]))
        stored = [node for node in self._backward if self._is_stored(node) and np.any(node.value)]
        other = [
            n for n in stored if n not in self._grades or usual.isdisjoint(self._truths.factors(n))
        ]
        return set(self.statements(stored)) - set(self.statements(other))

    def never_reset(self) -> list[Site]:
        """Sums in the backward pass that begin from what the last step's updates used."""
        step = self._step
        sums = [n for n in self._backward if n.name in SUMS and type(n.args[0]) is Node]
        stale = [n for n in sums if n.args[0] not in step.live and np.any(n.args[0].value)]
        stale = [
            n
            for n in stale
            if any(
                x.inputs and x in step.previous
                for x in (n.args[0], *n.args[0].inputs[: n.args[0].name in MOVES])
            )
        ]
        return self.statements(_in_order(stale))

    def forward_statements(self) -> set[Site]:
        """Those that only the forward pass runs. A change to one would change the cost."""
        backward = self.statements([*self._backward, *self._residuals])
        return set(self.statements(n for n in self._forward - self._step.replaced)) - set(backward)

    def statements(self, nodes: Iterable[Node]) -> list[Site]:
        sites = self._step.code.sites
        numbers = dict.fromkeys(node.site for node in nodes if node.site >= 0)
        return list(dict.fromkeys(sites[number].statement for number in numbers))

    def _behind(self, name: Hashable) -> set[Node]:
        changes = [
            u.gradient for u in self._step.parameters[name].updates if u.gradient in self._backward
        ]
        return ancestors(changes, lambda node: node in self._backward and node not in self._updates)

    def _first_wrong(
        self,
        name: Hashable,
        behind: set[Node],
        cleared: set[Node],
        wrong: dict[Hashable, set[Node]],
    ) -> list[Node]:
        unsound = _in_order(behind - self._sound - cleared)
        if self._judgement.agreement.statuses[name] not in ("scale", "sign"):
            if carriers := [node for node in unsound if node in self._carriers]:
                first = carriers[0]
                is_assembled = first in self._misplaced and first.name == "gather"
                return [
                    *(first.inputs[::-1] if is_assembled else self._unfinished(first, cleared)),
                    *carriers,
                ]
            if unsound and not behind & self._carriers:
                common = [node for node in unsound if all(node in each for each in wrong.values())]
                return [*filter(self._is_in_the_step_itself, common), *common, *unsound]
        # Every value has the right form, so the fault is a factor, a layout or a missing term.
        own = _in_order(behind - cleared)
        own = [node for node in own if node in self._carriers] or own
        statuses = self._judgement.agreement.statuses
        alike = [each for other, each in wrong.items() if statuses[other] == statuses[name]]
        shared = [node for node in own if sum(node in each for each in alike) > 1]
        if statuses[name] == "sign":
            return [*shared, *own]
        if statuses[name] != "scale":
            return [*shared[::-1], *own[::-1]]
        before = _in_order(n for n in (behind & cleared) | self._residuals if self._grades.get(n))
        usual = {"1"}.union(*map(self._truths.factors, before[-1:]))
        stored = [n for n in own if self._grades.get(n) and self._is_stored(n)]
        first = next((n for n in stored if usual.isdisjoint(self._truths.factors(n))), None)
        earlier = [node for node in own[::-1] if first is None or node.index <= first.index]
        return [*(node for node in earlier if node in shared or not shared), *earlier, *own]

    def _unfinished(self, first: Node, cleared: set[Node]) -> list[Node]:
        """Inputs that are true gradients, but perhaps not of the value that they are taken for.

        One may be a share that lacks its other terms, or lack an activation's derivative.
        """
        inputs = {x.inputs[0] if x.name == "gather" else x for x in first.inputs}
        is_a_layer = (
            first.name in ("matmul", "dot", "outer", "sum", "mean") or inputs & self._step.held
        )
        return [
            x
            for x in _in_order(inputs - cleared)
            if self._is_stored(x) and x in self._sound and x in self._carriers
            if self._grades.get(x, 1) == 1 or is_a_layer
        ]

    def _is_in_the_step_itself(self, node: Node) -> bool:
        """Not in a helper that gives only an activation's slope, which needs no target."""
        history = ancestors([node], self._backward.__contains__)
        inputs = {x for each in history for x in each.inputs}
        is_target = any(x not in self._step.live and x.name != "literal" for x in inputs)
        return is_target or not inputs.isdisjoint(
            self._residuals - {x for x in inputs if x.name != "sub"}
        )

    def _is_stored(self, node: Node) -> bool:
        return node.site >= 0 and self._step.code.sites[node.site].is_stored

    def _suspect(self, nodes: list[Node], names: list[Hashable]) -> Suspect:
        statements = self.statements(nodes)
        sites = self._step.code.sites
        first = [n for n in nodes if n.site >= 0 and sites[n.site].statement is statements[0]]
        inputs = ancestors(first[:8], lambda n: n.name in MOVES | SCALINGS or n in self._updates)
        early = self.statements(_in_order((inputs - set(first)) & self._updates))
        history = ancestors(
            first[:8], lambda node: node in self._backward or node in self._residuals
        )
        before = _in_order(n for n in history if n in self._grades and self._is_stored(n))
        right = [site for site in self.statements(before[::-1]) if site not in statements]
        targets = [
            s.target for s in right if isinstance(s.node, ast.Assign) and not s.source.generated
        ]
        return Suspect(statements, names, targets[:1], next(iter(early), None))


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


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.index)
