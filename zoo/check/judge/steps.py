"""One step of training, as recorded: its parameters, and what it did to each."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zoo.check.judge.optimizers import Optimizer, Stage
from zoo.check.judge.training import Training, origin
from zoo.check.numeric.measures import Tensor
from zoo.check.tape.arrays import as_numpy
from zoo.check.tape.graph import SUMS, Key, Node, Slots, ancestors, depends, filled
from zoo.check.tape.runs import Run
from zoo.check.tape.sources import Code

_DECAY = frozenset({"decay"})


@dataclass(frozen=True)
class Update:
    node: Node
    change: Node | None
    slots: Slots
    stages: list[Stage]
    path: list[Node]
    """From the change back through the optimizer."""
    is_decay: bool

    @property
    def gradient(self) -> Node | None:
        """The gradient before the optimizer transformed it."""
        stage = self.stages[-1]
        if stage.variable and self.slots.size > 1:
            return stage.variable
        consumer = next(node for node in (self.node, *self.path) if node.key == stage.key)
        return operand if type(operand := consumer.args[stage.position]) is Node else None


class Candidate(NamedTuple):
    """A value that may be a parameter's gradient, scaled to the step that it would make."""

    step: Tensor
    rate: float
    passed: frozenset[str]


@dataclass(frozen=True)
class Parameter:
    """An array, or all the numbers and pieces that one line updates."""

    slots: Slots
    value: Tensor
    updates: list[Update]

    @property
    def rate(self) -> float:
        return self.updates[0].stages[-1].rate

    def candidates(self, find: Callable[[Key], Node | None]) -> list[Candidate]:
        """Empty if the shapes do not fit. `find` gives nodes, of this run or one like it."""
        after = self.value.copy()
        for update in self.updates:
            node = find(update.node.key)
            if node is None or node.size != update.slots.size:
                return []
            after[np.searchsorted(self.slots, update.slots)] = np.ravel(node.value)
        moving = [each for each in self.updates if each.path and not each.is_decay]
        first = moving[0].stages if moving else self.updates[0].stages
        candidates = [Candidate(after - self.value, first[0].rate, frozenset())]
        for k in range(min((len(each.stages) for each in moving), default=0)):
            if (step := self._assembled(k, moving, find)) is not None:
                # The step differs from the whole change only by a decay of the parameter.
                candidates.append(Candidate(step, first[k].rate, first[k].passed if k else _DECAY))
        return candidates

    def _assembled(
        self, k: int, updates: list[Update], find: Callable[[Key], Node | None]
    ) -> Tensor | None:
        step = np.zeros_like(self.value)
        for update in updates:
            stage = update.stages[k]
            node = find(stage.key)
            if node is None or update.node.name.endswith(".at"):
                return None
            value = as_numpy(filled(node.args[stage.position]))
            if value.size != update.slots.size:
                return None
            step[np.searchsorted(self.slots, update.slots)] += stage.gain * value.ravel()
        return step


class Step:
    def __init__(self, training: Training, run: Run, code: Code):
        self.tape, self.code, self.window = run.tape, code, training.window(run)
        self.replaced, self.stores = set(run.replaced), run.stores
        nodes = [
            node
            for node in run.tape.nodes[self.window.start : self.window.stop]
            if node.site in training.sites and node.name in SUMS
            if type(node.args[training.sites[node.site]]) is Node
        ]
        since = self.window.start if training.loop else self.window.stop
        olds = {node: node.args[training.sites[node.site]] for node in nodes}
        origins = {
            n: origin(run.tape, olds[n], since, training.sites, self.replaced) for n in nodes
        }
        owners = {node: set(run.tape.owners(slots)) for node, slots in origins.items()}
        if not training.loop:  # a later call of the same update is a later step
            nodes = [node for node in nodes if owners[node] <= self.replaced]
        elif (count := _first_step(nodes, origins, training)) < len(nodes):
            nodes, self.window = nodes[:count], range(self.window.start, nodes[count - 1].index + 1)
        self.held = set().union(*(owners[node] for node in nodes))
        """The nodes that hold the parameters."""
        settled = max((node.index for node in self.replaced), default=0) if training.loop else 0
        roots = self.held | self.replaced
        descendants = run.tape.descendants(roots, self.window.stop)
        self.live = roots | {node for node in descendants if node.index >= settled}
        """The nodes that depend on the parameters."""
        self.previous = ancestors(self.replaced, lambda node: True) if training.loop else set()
        """The nodes that the previous step's updates were computed from."""

        groups: dict[Hashable, list[Update]] = defaultdict(list)
        group_of: dict[int, Hashable] = {}
        for node in nodes:
            optimizer = Optimizer(self.live, owners[node], self.previous, self._is_stored)
            position = 0 if training.sites[node.site] else len(node.args) - 1
            change = node.args[position] if type(node.args[position]) is Node else None
            stages, path = optimizer.stages(node, position)
            slots = origins[node]
            is_whole = slots.size > 1 and sum(each.size for each in owners[node]) == slots.size
            name = group_of.setdefault(int(slots[0]), node.key if is_whole else node.site)
            is_decay = optimizer.is_decay(change)
            groups[name].append(Update(node, change, slots, stages, path, is_decay))
        self.parameters = {name: self._parameter(updates) for name, updates in groups.items()}
        self.updates = [update for updates in groups.values() for update in updates]
        self.behind_updates = ancestors(
            [update.change for update in self.updates if update.change in self.live],
            self.live.__contains__,
        )

    def name(self, parameter: Parameter) -> str:
        """The name that the program gives to the parameter's gradient."""
        update = parameter.updates[0]
        variable = update.stages[-1].variable
        while variable and variable.site < 0 and variable.inputs:
            variable = variable.inputs[-1]
        sites = [self.code.sites[x.site] for x in (variable, update.node) if x and x.site >= 0]
        if len(sites) == 2 and self.has_variable(parameter):
            return sites[0].target
        return "a gradient" if sites[-1].source.generated else f"the gradient of {sites[-1].target}"

    def has_variable(self, parameter: Parameter) -> bool:
        """Whether the gradient exists apart from the learning rate."""
        update, sites = parameter.updates[0], self.code.sites
        variable, last = update.stages[-1].variable, update.path[-1:]
        if variable is None or variable.site < 0:
            return variable is not None and bool(last)
        is_inline = sites[variable.site].statement is sites[update.node.site].statement
        # To a single number, an input is a constant factor just as the learning rate is.
        is_delta = variable.size == len(update.stages) == 1 and update.path.index(variable) > 1
        return not (is_inline or is_delta) and variable.size == update.slots.size

    def _parameter(self, updates: list[Update]) -> Parameter:
        slots = np.unique(np.concatenate([update.slots for update in updates]))
        return Parameter(slots, self.tape.values(slots), updates)

    def _is_stored(self, node: Node) -> bool:
        return node.site < 0 or self.code.sites[node.site].is_stored


def _first_step(nodes: list[Node], origins: dict[Node, Slots], training: Training) -> int:
    """How many of the updates come before any second step that the same iteration takes."""
    earlier: dict[tuple[int, int], Node] = {}
    for count, node in enumerate(nodes):
        first = earlier.setdefault((node.site, int(origins[node][0])), node)
        change = node.args[0 if training.sites[node.site] else -1]
        if first is not node and type(change) is Node and depends(change, first):
            return count
    return len(nodes)


def finder(run: Run) -> Callable[[Key], Node | None]:
    return {node.key: node for node in run.tape.nodes}.get
