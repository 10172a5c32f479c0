"""Reverse-mode differentiation of a tape: the true gradient of every value on it."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from zoo.check.numeric.measures import Tensor
from zoo.check.tape.derivatives import pull_back, taken_slots
from zoo.check.tape.graph import MOVES, Node, Slots, Tape, ancestors

_ZERO = np.float64(0)


class Adjoints:
    """The gradient of a cost with respect to every value that it is computed from.

    Args:
        tape: The recorded computation.
        seeds: The nodes at which backpropagation starts, each with its gradient.
        live: The nodes that gradients may flow through.
        leaves: The nodes at which backpropagation stops.
        identities: The nodes that pass a gradient on unchanged, whatever their derivative is.
    """

    def __init__(
        self,
        tape: Tape,
        seeds: Iterable[tuple[Node, Any]],
        live: set[Node],
        leaves: set[Node],
        identities: Container[Node] = (),
    ):
        seeds = list(seeds)
        inner = ancestors([node for node, _ in seeds], (live - leaves).__contains__)
        self.forward = inner | {x for node in inner for x in node.inputs if x in leaves}
        """The values from which the cost is computed."""
        self.contributions: dict[tuple[int, int, bool], Any] = {}
        """What each use of a value adds to its gradient. The key is the index of the node that
        uses the value, the index of the value, and whether this entry is the running total."""
        self._tape = tape
        self._gradients: dict[Node, Any] = {}
        for node, seed in seeds:
            self._add(node, seed)

        def needs_gradient(node: Node) -> bool:
            return node in live and node.is_real

        for node in sorted(self.forward - leaves, key=lambda node: -node.index):
            upstream = self._gradients.get(node, 0.0)
            if not (upstream.any() if type(upstream) is np.ndarray else upstream):
                continue
            if node in identities:
                self._add(node.inputs[0], upstream)
            elif node.name in MOVES and not (node.name == "gather" and node.source_slots is None):
                slots, flat = taken_slots(node).ravel(), np.ravel(upstream)
                slots, flat = slots[slots >= 0], flat[slots >= 0]  # the others are constants
                for source, positions, entries in tape.parts(slots):
                    if source in self.forward:
                        self._add(source, np.bincount(entries, flat[positions], source.size))
            else:
                for source, contribution in pull_back(node, upstream, needs_gradient):
                    self.contributions[node.index, source.index, False] = contribution
                    is_first = source not in self._gradients
                    self._add(source, contribution)
                    if not is_first:
                        self.contributions[node.index, source.index, True] = self.of(source)

    def of(self, node: Node) -> Any:
        return self._gradients[node] if node in self._gradients else np.zeros(node.shape)

    def at(self, slots: Slots) -> Tensor:
        return self._tape.values(slots, self.of)

    def _add(self, node: Node, contribution: Any) -> None:
        if not isinstance(contribution, float):
            contribution = np.asarray(contribution, float).reshape(node.shape)
        elif node.shape:
            contribution = np.full(node.shape, contribution)
        self._gradients[node] = self._gradients.get(node, _ZERO) + contribution
