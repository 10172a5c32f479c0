"""Finds the statements where a wrong gradient first goes wrong."""

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from zoo.check.program.judging import Judgement
from zoo.check.program.true_gradients import TrueGradients
from zoo.check.tape.graph import MOVES, SCALINGS, SUMS, Node, ancestors
from zoo.check.tape.sources import Site

_LINEAR = SUMS | MOVES | {"total", "sum", "mean"}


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
                is_assembled = first.name == "gather" and (
                    first in self._misplaced or len(first.inputs) > 1
                )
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
        off = [node.index for node in stored if usual.isdisjoint(self._truths.factors(node))]
        earlier = [node for node in own[::-1] if not off or node.index <= off[0]]
        return [*(node for node in earlier if node in shared or not shared), *earlier, *own]

    def _unfinished(self, first: Node, cleared: set[Node]) -> list[Node]:
        """Inputs that are true gradients, but perhaps not of the value that they are taken for.

        One may be a share that lacks its other terms, or lack an activation's derivative.
        """
        # A view stands for its array, and an assembled array for what was last written into it.
        inputs = {x.inputs[-1] if x.name == "gather" else x for x in first.inputs}
        assembled = [
            x for x in first.inputs if x.name == "gather" and x.inputs[1:] and x not in self._grades
        ]
        if written := [x.inputs[-1] for x in assembled if x in self._carriers and x not in cleared]:
            return written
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


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.index)
