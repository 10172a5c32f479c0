"""Finds, in a program's first run, each model that it trains and the step at which to judge it.

The second step is judged, after the results of the first are replaced by well-conditioned values.
It then does not matter how the parameters were made, and a gradient that is never reset is noticed.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import numpy as np

from zoo.check.tape.graph import (
    INEQUALITIES,
    MOVES,
    SUMS,
    Key,
    Node,
    Tape,
    ancestors,
    depends,
    in_order,
    is_root,
)
from zoo.check.tape.loops import Loop, carried, has_rate, operand_orders, origin, previous_value
from zoo.check.tape.recording import Recording
from zoo.check.tape.sources import Code

_MAX_INITIAL_NODES = 12
"""The most operations, apart from literals, in an initializer. A forward pass has more."""


@dataclass(frozen=True)
class FoundTraining:
    sites: Mapping[int, int]
    """The sums that update parameters, each with the position of the old value in it."""
    starts: tuple[Node, ...]
    """The nodes of the first run that hold the parameters as the judged step begins."""
    loop: Key | None = None
    """None if the program takes a single step."""
    iteration: int = 0
    other_loops: frozenset[Key] = frozenset()
    """The epochs around the loop, and the loops that continue or exactly repeat this training."""
    is_variant: bool = False
    """Whether an earlier training runs the same code with other shapes or settings."""
    epoch_loops: frozenset[Key] = frozenset()
    """Those of the other loops that are around this one."""

    def window(self, run: Recording) -> range:
        """The indices of the step's nodes."""
        if self.loop is None:
            return range(len(run.tape.nodes))
        starts = next((loop.starts for loop in run.loops if loop.key == self.loop), [])
        return range(*starts[self.iteration :][:2]) if starts[self.iteration + 1 :] else range(0)


def find_trainings(run: Recording, code: Code) -> list[FoundTraining]:
    """Returns a training for each model that the program trains, with each of its settings."""
    trainings: list[FoundTraining] = []
    seen: list[tuple[set[int], set[object]]] = []
    for loop in filter(lambda loop: _is_training(loop, run.loops), run.loops):
        iteration = min(loop.feedback.values())
        step = run.tape.nodes[loop.starts[iteration] : loop.starts[iteration + 1]]
        executed = {node.site for node in step}
        settings = {_setting(node, loop) for node in step}
        keys = {x.key for x in loop.outwards() if not x.feedback.keys().isdisjoint(loop.feedback)}
        alike = [i for i, (sites, _) in enumerate(seen) if executed <= sites]
        for i in alike:
            if settings <= seen[i][1] or keys & trainings[i].other_loops:
                trainings[i] = replace(trainings[i], other_loops=trainings[i].other_loops | keys)
                break
        else:
            sites = _parameter_sites(loop, step)
            sites |= _sites_without_feedback(run.tape, step, sites, code)
            before = run.tape.nodes[loop.starts[0] : loop.starts[iteration]]
            sites |= dict.fromkeys(_skipped_updates(before, step, code), 0)
            if branches := {x for site in sites for x in code.alternatives(site)} - sites.keys():
                # Other parameter values take other branches, so judge the first step that can be.
                sites |= dict.fromkeys(branches, 0)
                first = next((x.index for x in before if x.site in sites), step[0].index - 1)
                iteration = bisect_right(loop.starts, first)
                before = run.tape.nodes[loop.starts[0] : loop.starts[iteration]]
            starts = tuple(node for node in before if node.site in sites and node.name in SUMS)
            if starts:
                seen.append((executed, settings))
                others = frozenset(keys - {loop.key})
                trainings.append(
                    FoundTraining(sites, starts, loop.key, iteration, others, bool(alike), others)
                )
    return sorted(trainings, key=lambda training: training.is_variant)


def _setting(node: Node, loop: Loop) -> object:
    """A penalty of 0, or a layer of one unit, can hide a mistake that another setting shows."""
    numbers = [x for x in node.args if isinstance(x, int | float)]
    numbers += [
        np.ravel(x.value)[0] for x in node.inputs if x.size == 1 and x.index < loop.starts[0]
    ]
    return node.site, node.shape, *numbers


def find_single_step(run: Recording) -> list[FoundTraining]:
    """Finds the updates of a worked example, which takes one step without a loop."""
    sites: dict[int, int] = {}
    starts: dict[Node, None] = {}
    for node in run.tape.nodes:
        old, step = (node.args[0], node.args[-1]) if node.name in SUMS else (None, None)
        if type(old) is Node and type(step) is Node and has_rate(step, depth=1):
            owners = run.tape.owners(origin(run.tape, old, len(run.tape.nodes), {}))
            if all(map(is_initial, owners)) and depends(step, owners[0]):
                sites[node.site] = 0
                starts |= dict.fromkeys(owners)
    return [FoundTraining(sites, tuple(starts))] if sites else []


def single_updates(run: Recording, code: Code) -> set[int]:
    """Returns the sites outside training loops that update a newly initialized weight."""
    sites = set()
    for node in run.tape.nodes:
        if node.name not in SUMS or node.site < 0 or not _writes_back(node, code):
            continue
        old, step = node.args[0], node.args[-1]
        is_in_loop = any(loop.starts[0] <= node.index < loop.starts[-1] for loop in run.loops)
        if is_in_loop or node.key[1] or type(old) is not Node or type(step) is not Node:
            continue
        if any(map(has_rate, (step, *step.inputs))) and is_initial(old):
            uses = run.tape.descendants([old], node.index)
            if any(
                x.name in ("matmul", "dot") for x in ancestors([step], uses.__contains__) & uses
            ):
                sites.add(node.site)
    return sites


def updates_without_feedback(run: Recording, code: Code) -> set[int]:
    """Returns the sites that keep updating the weights of a product, whatever their values are."""
    factors = {x for node in run.tape.nodes if node.name in ("matmul", "dot") for x in node.inputs}
    return {
        node.site
        for node in run.tape.nodes
        if node.name in SUMS and node.key[1] == 1 and node.site >= 0 and _writes_back(node, code)
        if type(old := node.args[0]) is Node and old in factors and old.site == node.site
        if type(step := node.args[-1]) is Node and has_rate(step) and not depends(step, old)
    }


def _is_training(loop: Loop, loops: list[Loop]) -> bool:
    """Excludes an epoch loop around a batch loop, and a recurrence inside a forward pass."""
    for other in loops:
        shares = not loop.feedback.keys().isdisjoint(other.feedback)
        if other is not loop and loop in other.outwards() and shares:
            return False
        if other is not loop and other in loop.outwards() and not shares:
            return False
    return bool(loop.feedback)


def _parameter_sites(loop: Loop, step: list[Node]) -> dict[int, int]:
    """Separates the updates of parameters from those of optimizer state, such as momentum."""
    updates: dict[int, tuple[int, Node, Node, Node]] = {}
    for node in step:
        if node.site in loop.feedback and node.name in SUMS and node.site not in updates:
            for position, (old, change) in enumerate(operand_orders(node)):
                previous = previous_value(old, node)
                if previous and type(change) is Node and depends(change, previous):
                    updates[node.site] = position, node, previous, change
                    break
    sites = {}
    for site, (position, node, previous, change) in updates.items():
        others = [each for other, (*_, each) in updates.items() if other != site]
        # `m += 0.1 * (g - m)` feeds itself and no more. Nesterov's velocity feeds the forward
        # pass, but is itself another update's change.
        is_average = previous in [y for x in (change, *change.inputs) for y in x.inputs]
        is_velocity = any(_is_multiple(each, node, previous) for each in others if each.size > 1)
        fed = others if is_average and others else [change]
        if not is_velocity and _feeds(previous, fed, node, loop):
            sites[site] = position
    return sites


def _is_multiple(change: Node, node: Node, previous: Node) -> bool:
    factors = (each for each in change.inputs if each is not node)
    is_scaled = node in carried(change) and not any(depends(each, previous) for each in factors)
    return change is node or is_scaled


def _feeds(previous: Node, changes: list[Node], update: Node, loop: Loop) -> bool:
    """Whether the changes depend on `previous` through a forward pass, not only an optimizer."""
    since = loop.starts[min(loop.feedback.values())]
    waiting, seen = list(changes), {update, *changes}
    while waiting:
        node = waiting.pop()
        is_old_update = node.site in loop.feedback and node.name in SUMS and node.index < since
        is_open = node is not update and not is_root(node)
        for each in carried(node) if is_old_update else node.inputs if is_open else ():
            if each.index >= previous.index and each not in seen:
                seen.add(each)
                waiting.append(each)
    return previous in seen


def _sites_without_feedback(
    tape: Tape, step: list[Node], sites: dict[int, int], code: Code
) -> dict[int, int]:
    """Finds updates of what the forward pass reads, though their feedback was not seen.

    The gradient may be zero, the last step may have left these rows alone, or an inner loop may
    make the update, as it does for one factor of a matrix.
    """
    if not sites:
        return {}
    since = step[0].index
    updates = [x for x in step if x.site in sites or (x.name in INEQUALITIES and x.size == 1)]

    @cache
    def used_without(site: int | None) -> set[Node]:
        return ancestors(updates, lambda node: node.index >= since and node.site != site)

    @cache
    def first_reads(site: int | None) -> dict[Node, int]:
        readers = (x for x in reversed(in_order(used_without(site))) if x.name not in MOVES)
        return {source: x.index for x in readers for source in _through_moves(x.inputs)}

    new_sites: dict[int, int] = {}
    for node in step:
        is_new = node.name in SUMS and node.site not in sites | new_sites
        if is_new and type(old := node.args[0]) is Node and _writes_back(node, code):
            slots = origin(tape, old, len(tape.nodes), {})
            owners = [owner for owner in tape.owners(slots) if owner.index < since]
            # An optimizer's state leads to the other updates only through its own.
            is_used = node in used_without(None)
            reads = first_reads(node.site if is_used and owners else None)
            if any(x in reads and (reads[x] < node.index or not is_used) for x in owners):
                new_sites[node.site] = 0
    return new_sites


def _skipped_updates(before: list[Node], step: list[Node], code: Code) -> Iterator[int]:
    """Finds the updates in a branch that this step skipped, of values that it went on to read."""
    executed, read = {node.site for node in step}, {x for node in step for x in node.inputs}
    for node in before:
        is_skipped = node.name in SUMS and node.site >= 0 and node.site not in executed
        if is_skipped and node in read and _writes_back(node, code):
            yield node.site


def _through_moves(nodes: tuple[Node, ...]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if node.name in MOVES:
            yield from _through_moves(node.inputs)


def _writes_back(node: Node, code: Code) -> bool:
    return code.sites[node.site].writes_back or node.name.endswith(".at")


def is_initial(node: Node) -> bool:
    seen = count(1)  # the search ends once the history is too long
    history = ancestors([node], lambda x: x.name != "literal" and next(seen) <= _MAX_INITIAL_NODES)
    mixes = any(sum(x.size > 1 for x in each.inputs) > 1 for each in history)
    return node.key[1] >= 0 and len(history) <= _MAX_INITIAL_NODES and not mixes
