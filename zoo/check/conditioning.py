"""Chooses parameter values at which mistakes are visible.

Initial weights of 0.01 make tanh′(A) equal to tanh′(Z), zero biases hide a term, and large weights
saturate every unit. Each parameter is therefore drawn again, at the scale that gives its product a
standard deviation of 1.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zoo.check.numeric.measures import Tensor, rms
from zoo.check.tape.graph import MOVES, Key, Node, Tape

GAINS = (1.0, 0.25, 0.03, 0.001, 0.0)
"""Factors on the drawn values, tried in turn. At 0 the program's own values are only perturbed."""
_CONTRACTIONS = ("matmul", "dot", "einsum", "tensordot", "inner")
_TYPICAL_ACTIVATION = 0.7
_SATURATED = 12
_MASKED = 1e4
"""An input to exp below minus this is a mask, not a saturated unit."""


class Distribution(NamedTuple):
    """The normal distribution from which a parameter is drawn, and its value in the program."""

    own: Tensor
    mean: float
    scale: float

    def draw(self, gain: float, random: np.random.Generator) -> Tensor:
        noise = random.normal(size=self.own.shape)
        if not gain:
            return np.asarray(self.own * (1 + noise / 10) + (self.own == 0) * noise / 1000)
        return np.asarray(self.mean + gain * self.scale * noise)


def distributions(tape: Tape, values: Mapping[Node, Tensor], end: int) -> dict[Key, Distribution]:
    """Chooses each parameter's distribution from its first use, among the nodes before `end`."""
    live = tape.descendants(values, end)
    uses: dict[Node, Node] = {}
    for node in sorted(live, key=lambda node: -node.index):
        uses |= dict.fromkeys(node.inputs, uses.get(node, node) if node.name in MOVES else node)
    return {x.key: _distribution(x, np.array(own), uses.get(x), live) for x, own in values.items()}


def saturation(forward: set[Node]) -> float:
    """The largest fraction of saturated inputs in any activation."""
    counts: dict[int, Tensor] = {}
    for node in forward:
        if node.name in ("exp", "tanh", "sigmoid", "expit", "softmax") and node.inputs:
            size = np.abs(z := node.inputs[0].value)
            flat = np.count_nonzero((size > _SATURATED) & ((z > -_MASKED) | (node.name != "exp")))
            counts[node.site] = counts.get(node.site, 0) + np.array([flat, node.size])
    return max((float(flat / total) for flat, total in counts.values()), default=0)


def _distribution(node: Node, own: Tensor, use: Node | None, live: set[Node]) -> Distribution:
    scale = min(0.5, own.size**-0.25) if own.ndim > 1 else 0.5
    others = [each for each in (use.inputs if use else ()) if not _is_view_of(each, node)]
    if use and others and use.name in (*_CONTRACTIONS, "mul"):
        other = others[0]
        size = _TYPICAL_ACTIVATION if other in live else rms(np.asarray(other.value, float)) or 1
        if use.name != "mul":
            terms = np.sqrt(np.prod([float(each.size) for each in use.inputs]) / use.size)
            return Distribution(own, 0, min(1 / (size * np.sqrt(terms)), 2))
        scale = min(scale, 1 / size)
    is_gain = own.size > 1 and bool(np.all(own == 1))
    return Distribution(own, 1, 0.3) if is_gain else Distribution(own, 0, scale)


def _is_view_of(node: Node, parameter: Node) -> bool:
    moved = node.name in MOVES and any(_is_view_of(each, parameter) for each in node.inputs)
    return node is parameter or moved
