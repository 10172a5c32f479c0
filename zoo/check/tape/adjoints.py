"""Reverse-mode differentiation of a tape: the true gradient of every value on it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from zoo.check.numeric.measures import Tensor
from zoo.check.tape.derivatives import pull_back, taken_slots
from zoo.check.tape.graph import MOVES, Node, Slots, Tape, ancestors


class Adjoints:
    """The gradient of a cost with respect to every value that it is computed from.

    Args:
        tape: The recorded computation.
        seeds: The nodes at which backpropagation starts, each with its gradient.
        live: The nodes that gradients may flow through.
        leaves: The nodes at which backpropagation stops.
    """

    def __init__(
        self, tape: Tape, seeds: Iterable[tuple[Node, Any]], live: set[Node], leaves: set[Node]
    ):
        seeds = list(seeds)
        inner = ancestors([node for node, _ in seeds], (live - leaves).__contains__)
        self.forward = inner | {x for node in inner for x in node.inputs if x in leaves}
        """The values from which the cost is computed."""
        self.contributions: dict[tuple[int, int, bool], Any] = {}
        """What each use of a value adds to its gradient. The key is the index of the node that
        uses the value, the index of the value, and whether this entry is the running total."""
        self._flat = np.zeros(tape.slots + 1)  # the extra entry absorbs gradients of constants
        for node, seed in seeds:
            self._add(node, seed)

        def needs_gradient(node: Node) -> bool:
            return node in live and node.is_real

        for node in sorted(self.forward - leaves, key=lambda node: -node.index):
            upstream = self.of(node)
            if not (upstream.any() if node.shape else upstream):
                continue
            if node.name in MOVES and not (node.name == "gather" and node.source_slots is None):
                np.add.at(self._flat, taken_slots(node), upstream)
                continue
            for source, contribution in pull_back(node, upstream, needs_gradient):
                is_first = not self.of(source).any()
                self._add(source, contribution)
                self.contributions[node.index, source.index, False] = contribution
                if not is_first:
                    self.contributions[node.index, source.index, True] = self.of(source).copy()

    def of(self, node: Node) -> Any:
        if not node.shape:
            return self._flat[node.start]
        return self._flat[node.start : node.start + node.size].reshape(node.shape)

    def at(self, slots: Slots) -> Tensor:
        return np.asarray(self._flat[slots])

    def _add(self, node: Node, contribution: Any) -> None:
        if isinstance(contribution, float) and node.size == 1:
            self._flat[node.start] += contribution
        else:
            self._flat[node.start : node.start + node.size] += np.ravel(contribution)
