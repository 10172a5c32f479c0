"""Reverse-mode differentiation of a tape: the true gradient of every value on it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from zoo.check.numeric.measures import Tensor
from zoo.check.tape.derivatives import pull_back, taken_slots
from zoo.check.tape.graph import MOVES, Node, Slots, Tape, ancestors


class Adjoints:
    """`seeds` are the first gradients. They flow through `live` nodes as far as `leaves`."""

    def __init__(
        self, tape: Tape, seeds: Iterable[tuple[Node, Any]], live: set[Node], leaves: set[Node]
    ):
        seeds = list(seeds)
        inner = ancestors([node for node, _ in seeds], (live - leaves).__contains__)
        self.forward = inner | {x for node in inner for x in node.inputs if x in leaves}
        """The values from which the cost is computed."""
        self.shares: dict[tuple[int, int, bool], Any] = {}
        """By the indices of a node and of an input: what that use adds to the input's gradient, and
        the sum so far."""
        self._flat = np.zeros(tape.slots + 1)  # the last takes what goes to constants
        for node, seed in seeds:
            self._add(node, seed)

        def wanted(node: Node) -> bool:
            return node in live and node.is_real

        for node in sorted(self.forward - leaves, key=lambda node: -node.index):
            up = self.of(node)
            if not (up.any() if node.shape else up):
                continue
            if node.name in MOVES and not (node.name == "gather" and node.taken is None):
                np.add.at(self._flat, taken_slots(node), up)
                continue
            for source, share in pull_back(node, up, wanted):
                is_first = not self.of(source).any()
                self._add(source, share)
                self.shares[node.index, source.index, False] = share
                if not is_first:
                    self.shares[node.index, source.index, True] = self.of(source).copy()

    def of(self, node: Node) -> Any:
        if not node.shape:
            return self._flat[node.start]
        return self._flat[node.start : node.start + node.size].reshape(node.shape)

    def at(self, slots: Slots) -> Tensor:
        return np.asarray(self._flat[slots])

    def _add(self, node: Node, share: Any) -> None:
        if isinstance(share, float) and node.size == 1:
            self._flat[node.start] += share
        else:
            self._flat[node.start : node.start + node.size] += np.ravel(share)
