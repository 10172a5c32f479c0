"""Chooses parameter values at which mistakes are visible.

Initial weights of 0.01 make tanh′(A) equal to tanh′(Z), zero biases hide a term, and large weights
saturate every unit. Each parameter is therefore drawn again, at the scale that gives its product a
standard deviation of 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from zoo.check.judge.training import Training, origin
from zoo.check.numeric.measures import Tensor, rms
from zoo.check.tape.graph import MOVES, Key, Node
from zoo.check.tape.plans import Plan
from zoo.check.tape.runs import Run

GAINS = (1.0, 0.25, 0.03, 0.001, 0.0)
"""Factors on the drawn values, tried in turn. At 0 the program's own values are only perturbed."""
_CONTRACTIONS = ("matmul", "dot", "einsum", "tensordot")
_TYPICAL_ACTIVATION = 0.7
_SATURATED = 12
_MASKED = 1e4
"""An input to exp below minus this is a mask, not a saturated unit."""


@dataclass(frozen=True)
class _Spread:
    own: Tensor
    centre: float
    scale: float

    def draw(self, gain: float, random: np.random.Generator) -> Tensor:
        noise = random.normal(size=self.own.shape)
        if not gain:
            return np.asarray(self.own * (1 + noise / 10) + (self.own == 0) * noise / 1000)
        return np.asarray(self.centre + gain * self.scale * noise)


class Conditioning:
    def __init__(self, training: Training, first_run: Run):
        lengths = dict(first_run.lengths)
        lengths |= {training.loop: training.iteration + 1} if training.loop else {}
        self._plan = Plan(lengths=lengths, last_loop=training.loop)
        live = first_run.tape.descendants(training.starts, training.window(first_run).stop)
        uses: dict[Node, Node] = {}
        for node in sorted(live, key=lambda node: -node.index):
            uses |= dict.fromkeys(node.inputs, uses.get(node, node) if node.name in MOVES else node)
        self._spreads: dict[Key, _Spread] = {}
        self._tables: list[Key] = []
        tables = set()
        for node in training.starts:
            old = node.args[training.sites[node.site]] if training.loop else node
            self._spreads[node.key] = _spread(node, old, uses.get(node), live)
            if training.loop and type(old) is Node and old.name == "gather":
                table = first_run.tape.owner(origin(first_run.tape, old, node.index, {})[0])
                if table.size > old.size and table not in tables:
                    tables.add(table)
                    self._tables.append(node.key)

    def values(self, gain: float, seed: tuple[int, ...]) -> dict[Key, Tensor]:
        random = np.random.default_rng(seed)
        return {key: spread.draw(gain, random) for key, spread in self._spreads.items()}

    def plan(self, values: Mapping[Key, Tensor], gain: float) -> Plan:
        def table(key: Key, shape: tuple[int, ...]) -> Tensor:
            return np.random.default_rng(key).normal(0, gain * self._spreads[key].scale, shape)

        tables = {key: partial(table, key) for key in self._tables if gain}
        return replace(self._plan, values=values, tables=tables)


def saturation(forward: set[Node]) -> float:
    """The largest fraction of saturated inputs in any activation."""
    counts: dict[int, Tensor] = {}
    for node in forward:
        if node.name in ("exp", "tanh", "sigmoid", "expit", "softmax") and node.inputs:
            size = np.abs(z := node.inputs[0].value)
            flat = np.count_nonzero((size > _SATURATED) & ((z > -_MASKED) | (node.name != "exp")))
            counts[node.site] = counts.get(node.site, 0) + np.array([flat, node.size])
    return max((float(flat / total) for flat, total in counts.values()), default=0)


def _spread(node: Node, old: object, use: Node | None, live: set[Node]) -> _Spread:
    # A gradient of the wrong shape broadcasts its parameter, which gets its own shape back here.
    grew = type(old) is Node and old.size < node.size and bool(old.shape)
    own = np.array(
        old.value if type(old) is Node and (grew or old.shape == node.shape) else node.value
    )
    scale = min(0.5, own.size**-0.25) if own.ndim > 1 else 0.5
    others = [each for each in (use.inputs if use else ()) if not _is_view_of(each, node)]
    if use and others and use.name in (*_CONTRACTIONS, "mul"):
        other = others[0]
        size = _TYPICAL_ACTIVATION if other in live else rms(np.asarray(other.value, float)) or 1
        if use.name != "mul":
            terms = np.sqrt(np.prod([float(each.size) for each in use.inputs]) / use.size)
            return _Spread(own, 0, min(1 / (size * np.sqrt(terms)), 2))
        scale = min(scale, 1 / size)
    is_gain = own.size > 1 and bool(np.all(own == 1))
    return _Spread(own, 1, 0.3) if is_gain else _Spread(own, 0, scale)


def _is_view_of(node: Node, parameter: Node) -> bool:
    moved = node.name in MOVES and any(_is_view_of(each, parameter) for each in node.inputs)
    return node is parameter or moved
