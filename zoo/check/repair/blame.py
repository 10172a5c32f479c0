"""Walks the backward pass in order, and finds the first value that is not a true gradient."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from zoo.check.judge.judging import Judgement
from zoo.check.repair.true_gradients import TrueGradients, factor
from zoo.check.tape.graph import CONTRACTIONS, MOVES, SCALINGS, SUMS, Node, ancestors
from zoo.check.tape.sources import Site

_LINEAR = SUMS | MOVES | CONTRACTIONS | {"total"}


@dataclass(frozen=True)
class Suspect:
    """Where one mistake seems to enter."""

    statements: list[Site]
    """The likeliest first."""
    parameters: list[Hashable]
    last_right: list[str]
    early_update: Site | None
    """An update that comes before a use of the old value, in the first statement."""
    helper: Site | None
    """The `return` of a derivative that the first statement uses, and that is right nowhere."""


class Blame:
    def __init__(self, judgement: Judgement, truths: TrueGradients):
        self._agreement, self._forward = judgement.agreement, truths.forward
        self._step = step = truths.here.step
        self._readings = truths.here.readings(judgement.cost)
        self._updates = {update.node for update in step.updates}
        self._backward = step.behind_updates - self._forward - step.held - step.replaced
        # The residual may be both the last value of the forward pass and the first gradient.
        shared = self._forward & step.behind_updates - step.held
        last = shared - {x for node in shared for x in node.inputs}
        self._residuals = {node for node in last if node.name in SUMS}
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in _in_order(self._backward):
            for each in node.inputs:
                self._users[each].append(node)

        values = set(filter(self._may_be_a_gradient, self._backward))
        self.matches = {
            n: found for n in values | self._residuals if (found := truths.match_node(n))
        }
        self._cleared = self._right_given(self._gradients_of(self._agreement.right))
        # A line that gives a true gradient once is meant to give one every time.
        sites = {node.site for node in self.matches} - {-1}
        meant = {*self.matches, *(node for node in values if node.site in sites)}
        self._gradients = step.tape.descendants(meant, step.window.stop)
        """All that is computed from a gradient, unlike a mask or an activation's derivative."""
        self._wrong = self._backward - self._cleared - self._sound()

    def suspects(self) -> list[Suspect]:
        found: list[tuple[list[Node], list[Hashable]]] = []
        wrong = {n: self._behind([n]) for n in self._agreement.wrong if n in self._step.parameters}
        firsts = [(self._first_wrong(name, wrong), name) for name in wrong]
        for nodes, name in sorted(firsts, key=lambda pair: pair[0][0].index):
            causes, line = ancestors(nodes[:1], self._backward.__contains__), self._lines(nodes[0])
            earlier = [
                x
                for x in found
                if x[0][0] in causes
                or self._lines(x[0][0])[:1] == line[:1]
                or nodes[0] not in self._gradients
            ]
            if earlier:
                earlier[0][0].extend(nodes)
                earlier[0][1].append(name)
            else:
                found.append((nodes, [name]))
        return [self._suspect(nodes, names) for nodes, names in found]

    def everything(self) -> list[Site]:
        """Every statement behind a wrong gradient."""
        return self.statements([*_in_order(self._behind(self._agreement.wrong)), *self._residuals])

    def rescaled(self) -> list[Site]:
        """If the gradients differ only by factors, the others may be the ones that are wrong."""
        found, parameters = self._agreement, self._step.parameters
        if any(found.statuses[name] not in ("scale", "sign") for name in found.wrong):
            return []
        updates = [parameters[name].updates[0] for name in found.right if name in parameters]
        return self.statements(x for each in updates[-1:] for x in (each.gradient, each.node) if x)

    def gradient_statements(self) -> set[Site]:
        found = self.statements([*self._gradients & self._backward, *self._updates])
        return {site for site in found if not _is_alias(site)}

    def forward_statements(self) -> set[Site]:
        """Those that only the forward pass runs. A change to one would change the cost."""
        backward = self.statements([*self._backward, *self._residuals])
        computed = (node for node in self._forward - self._step.replaced if node.site >= 0)
        return {self._step.code.sites[node.site].statement for node in computed} - set(backward)

    def never_reset(self) -> list[Site]:
        """Sums in the backward pass that begin from what the last step's updates used."""
        step = self._step

        def is_stale(old: object) -> bool:
            if type(old) is not Node or old in step.live or not np.any(old.value):
                return False
            origin = old.inputs[0] if old.name in MOVES and old.inputs else old
            return any(x.inputs and x in step.previous for x in (old, origin))

        sums = (node for node in _in_order(self._backward) if node.name in SUMS)
        return self.statements(node for node in sums if is_stale(node.args[0]))

    def statements(self, nodes: Iterable[Node]) -> list[Site]:
        return list(dict.fromkeys(site for node in nodes for site in self._lines(node)))

    def _lines(self, node: Node) -> list[Site]:
        """The statements that compute a value or give it a name. A view may have neither."""
        found = self._lines_of(node)
        if node.name == "gather":  # it may be of an array that was written in parts
            parts = [each for each in node.inputs[::-1] if each.size == 1 or each.value.any()]
            writes = [x for each in parts for x in self._lines_of(each) if _is_write(x)]
            found = found + writes[:1] if found and len(node.inputs) == 1 else writes[:1] + found
        return found or next(map(self._lines, self._users[node]), [])

    def _lines_of(self, node: Node) -> list[Site]:
        numbers = [site for site in (node.site, *self._step.stores.get(node, ())) if site >= 0]
        return [self._step.code.sites[site].statement for site in numbers]

    def _gradients_of(self, names: Iterable[Hashable]) -> set[Node]:
        found = set()
        for name in self._readings.keys() & names:
            for update in self._step.parameters[name].updates:
                found.add(update.gradient)
                if self._readings[name].is_penalised:  # its term is then no part of the optimizer
                    found |= {
                        x
                        for x in update.path
                        if x.key == update.stages[-1].key and "decay" in update.stages[-1].passed
                    }
        return self._backward & found

    def _behind(self, names: Iterable[Hashable]) -> set[Node]:
        return ancestors(self._gradients_of(names), (self._backward - self._updates).__contains__)

    def _right_given(self, right: set[Node]) -> set[Node]:
        """These and what they come from. A bias's sum is right even if its terms are misplaced."""
        summed = (node.inputs[0] for node in right if node.name in ("sum", "mean") and node.inputs)
        unproven = {node for node in summed if self._is_stored(node) and node not in self.matches}
        return ancestors(right, (self._backward - self._updates - unproven).__contains__)

    def _sound(self) -> set[Node]:
        """The true gradients with no stray factor, what they come from, and their partial sums."""
        factors = {n: {factor(n.value, x) for x in found} for n, found in self.matches.items()}
        trusted = [*_in_order(self.matches)[:1], *filter(self._is_stored, self._cleared)]
        usual = {"1"}.union(*(factors.get(node, ()) for node in trusted))
        exact = {node for node in self.matches if factors[node] & usual}
        sound = self._right_given(exact)
        for node in _in_order(self._backward - sound):
            is_step = node in self.matches and not self._is_stored(node)  # its factor may follow
            terms = [x for x in node.inputs if x in self._gradients and x not in sound]
            is_partial = node.name in SUMS | {"gather"} and not terms and self._is_added_to(node)
            if is_step or is_partial or self._is_of_parameters(node) or not np.any(node.value):
                sound.add(node)
        return sound

    def _first_wrong(self, name: Hashable, wrong: dict[Hashable, set[Node]]) -> list[Node]:
        """The values at which this parameter's gradient may go wrong, the likeliest first."""
        behind, statuses = wrong[name], self._agreement.statuses
        update = self._step.parameters[name].updates[0].node
        candidates = _in_order(behind & self._wrong)
        if found := [node for node in candidates if node in self._gradients]:
            # A right value may have no counterpart on the tape, and a wrong sign may match one.
            before = ancestors(found[:1], (behind & self._gradients - self._cleared).__contains__)
            near = sorted({*found, *before}, key=lambda x: (abs(x.index - found[0].index), x.index))
            return [*self._unfinished(found[0]), *near, update]
        if candidates and behind.isdisjoint(self._gradients):  # the very first one is wrong
            candidates.sort(key=lambda node: -sum(node in each for each in wrong.values()))
            return [*filter(self._uses_the_target, candidates), *candidates, update]
        # Every value is some true gradient: there is a usual factor too many, or a term too few.
        own = _in_order(filter(self._is_stored, behind & self._gradients - self._cleared))
        own = own if statuses[name] == "sign" else own[::-1]
        alike = [each for other, each in wrong.items() if statuses[other] == statuses[name]]
        return [*sorted(own, key=lambda node: -sum(node in each for each in alike)), update]

    def _unfinished(self, first: Node) -> list[Node]:
        """Its inputs that are true gradients, but not of the value that they are taken for.

        One may be a share that lacks its other terms, or lack an activation's derivative.
        """
        if first.name in SUMS:  # a term that is itself a sum, such as a recurrence's carry
            others = [x for x in first.inputs if x in self._gradients and x not in self.matches]
            return [x for x in others if self._lines(x)[0].target != self._lines(first)[0].target]
        found = []
        for node in first.inputs:
            while not self._is_stored(node) and node.name in MOVES | SCALINGS:
                inner = [x for x in node.inputs if x in self.matches]
                if not inner or any(x.size > 1 for x in node.inputs if x is not inner[0]):
                    break
                node = inner[0]
            uses = ancestors([first], lambda x: not self._is_stored(x))
            if node in self.matches and not any(
                x in self.matches for x in {*self._users[node]} - uses
            ):
                of = [truth.of for truth in self.matches[node] if truth.of]
                is_too_early = first.name in CONTRACTIONS and all(x.name not in _LINEAR for x in of)
                if node not in self._cleared and (is_too_early or not of):
                    found.append(node)
        return found

    def _uses_the_target(self, node: Node) -> bool:
        """An activation's derivative does not, and the loss's does."""
        inputs = {x for each in ancestors([node], self._backward.__contains__) for x in each.inputs}
        is_data = any(x not in self._step.live and x.name != "literal" for x in inputs)
        return is_data or any(x.name == "sub" for x in inputs & self._residuals)

    def _may_be_a_gradient(self, node: Node) -> bool:
        """Not the 1 − a in a derivative, though it equals the residual where the target is 1."""
        syntax = self._step.code.sites[node.site].node if node.name == "sub" else None
        is_complement = isinstance(getattr(syntax, "left", None), ast.Constant)
        return not (self._is_of_parameters(node) or (is_complement and not self._is_stored(node)))

    def _is_of_parameters(self, node: Node) -> bool:
        return all(x in self._step.held for x in node.inputs if x in self._step.live)

    def _is_added_to(self, node: Node) -> bool:
        users = self._users[node]
        return bool(users) and all(
            x.name in SUMS or (x.name in MOVES and x.inputs[1:]) for x in users
        )

    def _is_stored(self, node: Node) -> bool:
        return node in self._step.stores or (
            node.site >= 0 and self._step.code.sites[node.site].is_stored
        )

    def _suspect(self, nodes: list[Node], names: list[Hashable]) -> Suspect:
        statements = self.statements(nodes)
        if nodes[0] in self.matches and nodes[0] not in self._wrong:
            # A statement that only renames a true gradient is the likeliest to lack something.
            aliases = [x for x in self._lines(nodes[0]) if _is_alias(x)]
            statements = list(dict.fromkeys([*aliases[-1:], *statements]))
        first = [node for node in nodes if statements[0] in self._lines(node)][:8]
        inputs = ancestors(first, lambda n: n.name in MOVES | SCALINGS or n in self._updates)
        early = self.statements(_in_order((inputs - set(first)) & self._updates))
        history = ancestors(first, lambda node: node in self._backward or node in self._residuals)
        right = _in_order(
            n for n in history - self._wrong if n in self.matches and self._is_stored(n)
        )
        targets = [
            site.target
            for site in self.statements(right[::-1])
            if site not in statements and isinstance(site.node, ast.Assign)
            if not site.source.generated
        ]
        factors = {x for node in first for x in node.inputs} & self._wrong - self._gradients
        helpers = [
            x for x in self.statements(_in_order(factors))[:1] if isinstance(x.node, ast.Return)
        ]
        helpers = [x for x in helpers if x not in self.statements(self._backward - self._wrong)]
        return Suspect(
            statements, names, targets[:1], next(iter(early), None), next(iter(helpers), None)
        )


def _is_alias(site: Site) -> bool:
    return isinstance(site.node, ast.Assign) and isinstance(site.node.value, ast.Name)


def _is_write(site: Site) -> bool:
    return any(isinstance(target, ast.Subscript) for target in site.targets)


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.index)
