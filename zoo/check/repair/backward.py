"""Sorts the values of a recorded backward pass into right and wrong, and finds their statements."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from zoo.check.judge.judging import Judgement
from zoo.check.repair.true_gradients import TrueGradients, factor
from zoo.check.tape.graph import MOVES, SUMS, Node, ancestors, in_order
from zoo.check.tape.sources import Site


class BackwardPass:
    def __init__(self, judgement: Judgement, truths: TrueGradients):
        self.agreement, self.step = judgement.agreement, truths.here.step
        step, self._readings = self.step, truths.here.readings(judgement.cost)
        self.updates = {update.node for update in step.updates}
        self.nodes = step.behind_updates - truths.forward - step.held - step.replaced
        shared = truths.forward & step.behind_updates - step.held
        last = shared - {x for node in shared for x in node.inputs}
        self.residuals = {node for node in last if node.name in SUMS}
        """They are both the last values of the forward pass and the first gradients."""
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in in_order(self.nodes):
            for each in node.inputs:
                self.users[each].append(node)

        values = set(filter(self._may_be_a_gradient, self.nodes)) | self.residuals
        self.matches = {node: found for node in values if (found := truths.match_node(node))}
        # A line that gives a true gradient once is meant to give one every time.
        sites = {node.site for node in self.matches} - {-1}
        meant = {*self.matches, *(node for node in values if node.site in sites)}
        self.gradients = step.tape.descendants(meant, step.window.stop)
        """All that is computed from a gradient, unlike a mask or an activation's derivative."""
        self.cleared = self._right_given(self._final(self.agreement.right))
        """All that the right parameters' gradients come from."""
        self.wrong = self.nodes - self.cleared - self._right()
        computed = (node for node in truths.forward - step.replaced if node.site >= 0)
        self.forward_statements = {step.code.sites[node.site].statement for node in computed}
        """Those that only the forward pass runs. A change to one would change the cost."""
        self.forward_statements -= set(self.statements([*self.nodes, *self.residuals]))

    def behind(self, names: Iterable[Hashable]) -> set[Node]:
        """All that these parameters' gradients come from."""
        return ancestors(self._final(names), (self.nodes - self.updates).__contains__)

    def statements(self, nodes: Iterable[Node]) -> list[Site]:
        return list(dict.fromkeys(site for node in nodes for site in self._statements(node)))

    def is_stored(self, node: Node) -> bool:
        sites = self.step.code.sites
        return node in self.step.stores or (node.site >= 0 and sites[node.site].is_stored)

    def _statements(self, node: Node) -> list[Site]:
        """Those that compute a value or give it a name, or else those that use it."""

        def own(x: Node) -> list[Site]:
            numbers = [site for site in (x.site, *self.step.stores.get(x, ())) if site >= 0]
            return [self.step.code.sites[site].statement for site in numbers]

        found = own(node)
        if node.name == "gather":  # it may be of an array that was written in parts
            parts = [x for x in node.inputs[::-1] if x.size == 1 or x.value.any()]
            last = [site for part in parts for site in own(part) if site.writes_an_item][:1]
            found = found + last if len(node.inputs) == 1 else last + found
        return found or next(map(self._statements, self.users[node]), [])

    def _final(self, names: Iterable[Hashable]) -> set[Node]:
        """The gradients as the optimizer gets them. A penalty in the cost is part of them."""
        found: set[Node | None] = set()
        for name in self._readings.keys() & names:
            for update in self.step.parameters[name].updates:
                found.add(update.gradient)
                if self._readings[name].is_penalised and "decay" in update.stages[-1].passed:
                    found |= {node for node in update.path if node.key == update.stages[-1].key}
        return self.nodes & found

    def _right(self) -> set[Node]:
        """The true gradients with no stray factor, what they come from, and their partial sums."""
        factors = {n: {factor(n.value, x) for x in found} for n, found in self.matches.items()}
        trusted = [*in_order(self.matches)[:1], *filter(self.is_stored, self.cleared)]
        usual = {"1"}.union(*(factors.get(node, ()) for node in trusted))
        right = self._right_given({node for node in self.matches if factors[node] & usual})
        for node in in_order(self.nodes - right):
            awaits_factor = node in self.matches and not self.is_stored(node)
            has_right_terms = all(x in right for x in node.inputs if x in self.gradients)
            is_partial = (
                node.name in SUMS | {"gather"} and has_right_terms and self._is_a_term(node)
            )
            if (
                awaits_factor
                or is_partial
                or self._is_of_parameters(node)
                or not np.any(node.value)
            ):
                right.add(node)
        return right

    def _right_given(self, right: set[Node]) -> set[Node]:
        """These and what they come from. A bias's sum is right even if its terms are misplaced."""
        summed = (x for node in right if node.name in ("sum", "mean") for x in node.inputs)
        unproven = {node for node in summed if self.is_stored(node) and node not in self.matches}
        return ancestors(right, (self.nodes - self.updates - unproven).__contains__)

    def _may_be_a_gradient(self, node: Node) -> bool:
        """Not the 1 − a in a derivative, though it equals the residual where the target is 1."""
        syntax = self.step.code.sites[node.site].node if node.name == "sub" else None
        is_complement = isinstance(getattr(syntax, "left", None), ast.Constant)
        return not (self._is_of_parameters(node) or (is_complement and not self.is_stored(node)))

    def _is_of_parameters(self, node: Node) -> bool:
        return all(x in self.step.held for x in node.inputs if x in self.step.live)

    def _is_a_term(self, node: Node) -> bool:
        """Whether it is only added to, or put together with other parts."""
        joins = [x.name in SUMS or (x.name in MOVES and x.inputs[1:]) for x in self.users[node]]
        return bool(joins) and all(joins)
