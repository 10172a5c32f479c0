"""Finds the statement at which each wrong gradient first goes wrong."""

import ast
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from zoo.check.repair.backward import BackwardPass
from zoo.check.tape.graph import CONTRACTIONS, MOVES, SCALINGS, SUMS, Node, ancestors, in_order
from zoo.check.tape.sources import Site

_LINEAR = SUMS | MOVES | CONTRACTIONS | {"total"}


@dataclass(frozen=True)
class Suspect:
    """Where one mistake seems to enter."""

    statements: list[Site]
    """The likeliest first."""
    parameters: list[Hashable]
    last_right: Site | None
    early_update: Site | None
    """An update that comes before a use of the old value, in the first statement."""
    helper: Site | None
    """The `return` of a derivative that the first statement uses, and that is right nowhere."""


def suspects(back: BackwardPass) -> list[Suspect]:
    """One for each first wrong value that does not follow from another."""
    wrong = {n: back.behind([n]) for n in back.agreement.wrong if n in back.step.parameters}
    firsts = {name: _first_wrong(back, name, wrong) for name in wrong}

    def follows(node: Node, earlier: Node) -> bool:
        is_the_same = back.statements([node])[:1] == back.statements([earlier])[:1]
        is_caused = earlier in ancestors([node], back.nodes.__contains__)
        return is_the_same or is_caused or node not in back.gradients

    groups: dict[Node, list[Hashable]] = {}
    for name in sorted(wrong, key=lambda name: firsts[name][0].index):
        node = firsts[name][0]
        groups.setdefault(next((x for x in groups if follows(node, x)), node), []).append(name)
    return [
        _suspect(back, [x for n in names for x in firsts[n]], names) for names in groups.values()
    ]


def never_reset(back: BackwardPass) -> list[Site]:
    """Sums that begin from what the last step's updates used."""

    def is_stale(old: object) -> bool:
        if type(old) is not Node or old in back.step.live or not np.any(old.value):
            return False
        origin = old.inputs[0] if old.name in MOVES and old.inputs else old
        return any(x.inputs and x in back.step.previous for x in (old, origin))

    sums = (node for node in in_order(back.nodes) if node.name in SUMS)
    return back.statements(node for node in sums if is_stale(node.args[0]))


def rescaled(back: BackwardPass) -> list[Site]:
    """If the gradients differ only by factors, the others may be the ones that are wrong."""
    found, parameters = back.agreement, back.step.parameters
    if any(found.statuses[name] not in ("scale", "sign") for name in found.wrong):
        return []
    updates = [parameters[name].updates[0] for name in found.right if name in parameters]
    return back.statements(x for each in updates[-1:] for x in (each.gradient, each.node) if x)


def _first_wrong(
    back: BackwardPass, name: Hashable, wrong: dict[Hashable, set[Node]]
) -> list[Node]:
    """The values at which this parameter's gradient may go wrong, the likeliest first."""
    behind, statuses = wrong[name], back.agreement.statuses
    update, own = back.step.parameters[name].updates[0].node, behind & back.gradients - back.cleared
    if found := in_order(own & back.wrong):
        # A right value may have no counterpart on the tape, and a wrong sign may match one.
        near = in_order({*found, *ancestors(found[:1], own.__contains__)})
        near.sort(key=lambda node: abs(node.index - found[0].index))
        return [*_unfinished(back, found[0]), *near, update]
    if behind.isdisjoint(back.gradients):  # the very first one is wrong
        found = in_order(behind & back.wrong)
        found.sort(key=lambda node: -sum(node in each for each in wrong.values()))
        return [*(node for node in found if _uses_the_target(back, node)), *found, update]
    # Every value is some true gradient: there is a usual factor too many, or a term too few.
    found = in_order(filter(back.is_stored, own))[:: 1 if statuses[name] == "sign" else -1]
    parameters = back.step.parameters
    rates = [parameters[n].rate for n in back.agreement.right if n in parameters]
    has_own_rate = rates and not np.isclose(rates, parameters[name].rate).any()
    if has_own_rate and statuses[name] in ("scale", "sign"):
        return [update, *found]  # it is the update that differs from the others
    alike = [each for other, each in wrong.items() if statuses[other] == statuses[name]]
    return [*sorted(found, key=lambda node: -sum(node in each for each in alike)), update]


def _unfinished(back: BackwardPass, first: Node) -> list[Node]:
    """Its inputs that seem right, but are not the gradient of the value that they are taken for.

    One may be a share that lacks its other terms, or lack an activation's derivative.
    """
    if first.name in SUMS:  # a term that is itself a sum, such as a recurrence's carry
        own = {site.target for site in back.statements([first])}
        terms = [x for x in first.inputs if x in back.gradients and x not in back.matches]
        return [x for x in terms if own.isdisjoint(site.target for site in back.statements([x]))]
    expression = ancestors([first], lambda node: not back.is_stored(node))
    inputs = {x for node in expression for x in node.inputs if x in back.matches} - expression
    found = []
    for node in in_order(inputs - back.cleared):
        of = [truth.of for truth in back.matches[node] if truth.of]
        lacks_slope = first.name in CONTRACTIONS and all(x.name not in _LINEAR for x in of)
        has_a_right_use = any(x in back.matches for x in {*back.users[node]} - expression)
        if (lacks_slope or not of) and not has_a_right_use:
            found.append(node)
    return found


def _uses_the_target(back: BackwardPass, node: Node) -> bool:
    """An activation's derivative does not, and the loss's does."""
    inputs = {x for each in ancestors([node], back.nodes.__contains__) for x in each.inputs}
    is_data = any(x not in back.step.live and x.name != "literal" for x in inputs)
    return is_data or any(x.name == "sub" for x in inputs & back.residuals)


def _suspect(back: BackwardPass, nodes: list[Node], names: list[Hashable]) -> Suspect:
    statements = back.statements(nodes)
    if nodes[0] in back.matches and nodes[0] not in back.wrong:
        # A statement that only renames a true gradient is the likeliest to lack something.
        aliases = [site for site in back.statements(nodes[:1]) if site.is_alias]
        statements = list(dict.fromkeys([*aliases[-1:], *statements]))
    first = [node for node in nodes if statements[0] in back.statements([node])][:8]

    history = ancestors(first, (back.nodes | back.residuals).__contains__) - back.wrong
    stored = in_order(filter(back.is_stored, history & back.matches.keys()))
    right = (x for x in back.statements(stored[::-1]) if x not in statements and x.targets)

    inputs = ancestors(first, lambda node: node.name in MOVES | SCALINGS or node in back.updates)
    early = back.statements(in_order((inputs - set(first)) & back.updates))

    slopes = {x for node in first for x in node.inputs} & back.wrong - back.gradients
    helpers = {x for x in back.statements(in_order(slopes))[:1] if isinstance(x.node, ast.Return)}
    helpers -= set(back.statements(back.nodes - back.wrong))
    last_right, early_update, helper = (next(iter(x), None) for x in (right, early, helpers))
    return Suspect(statements, names, last_right, early_update, helper)
