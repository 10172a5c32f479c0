"""Follows an update back through the optimizer, to the values that may be the gradient.

Scaling preserves the direction of a gradient. Momentum, clipping, weight decay and division by a
magnitude do not, so the value that enters each of them is a candidate.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zoo.check.subject import OptimizerStage, is_decay
from zoo.check.tape.graph import MOVES, SCALINGS, Node, ancestors, filled, is_root, size_of

CLIPS = ("clip", "maximum", "minimum", "largest", "least", "sign", "nan_to_num")
_MAX_PATH_LENGTH = 24
_MAX_DEPTH = 5


class _Link(NamedTuple):
    """Leads from a node to the one input that carries the gradient."""

    position: int
    factor: float = 1
    role: str = ""
    """What the operation does, such as `momentum`. It is empty for a plain scaling."""


@dataclass(frozen=True)
class Optimizer:
    live: set[Node]
    parameter: set[Node]
    previous_step: set[Node]
    """What the last step's updates were computed from."""
    is_stored: Callable[[Node], bool]

    def stages(self, update: Node, position: int) -> tuple[list[OptimizerStage], list[Node]]:
        """Returns the stages, of which the first is the step itself, and the nodes on the way."""
        gain = -1.0 if update.name.startswith("sub") else 1.0
        stages, path = [OptimizerStage(update.key, position, gain, gain)], []
        node, stored = update.args[position], False
        for node, link in self._walk(update.args[position]):
            path.append(node)
            if not stored and self.is_stored(node):
                stages[-1], stored = stages[-1]._replace(variable=node), True
            if link is None:
                break
            gain *= link.factor
            if link.role == "decay" and not self._shrinks(node, link, gain / link.factor):
                break
            if link.role:
                passed = stages[-1].passed | {link.role}
                stages.append(OptimizerStage(node.key, link.position, gain, gain, passed))
                stored = False
            elif not stored:
                stages[-1] = stages[-1]._replace(rate=gain)
        return stages, path

    def is_decay(self, x: Any) -> bool:
        return is_decay(x, self.parameter, self.live, self.previous_step)

    def _walk(
        self, node: Any, length: int = _MAX_PATH_LENGTH
    ) -> Iterator[tuple[Node, _Link | None]]:
        for left in range(length, 0, -1):
            if type(node) is not Node or node not in self.live:
                return
            link = self._link(node, left)
            yield node, link
            if link is None:
                return
            node = node.inputs[0] if node.name in MOVES else node.args[link.position]

    def _link(self, node: Node, length: int) -> _Link | None:
        if node.name in MOVES:
            same = [np.array_equal(np.ravel(x.value), np.ravel(node.value)) for x in node.inputs]
            return _Link(0) if same == [True] else None
        live = [i for i, x in enumerate(node.args) if type(x) is Node and x in self.live]
        if node.name in ("add", "sub"):
            return self._link_of_sum(node, live, length)
        carriers = [i for i in live if not self._is_magnitude(node.args[i])]
        if len(carriers) != 1 or node.args[i := carriers[0]].size != node.size:
            return None
        if node.name in CLIPS:
            return _Link(i, role="clipping")
        if node.name == "neg":
            return _Link(0, -1)
        if node.name not in SCALINGS or (node.name == "truediv" and i):
            return None
        other = node.args[1 - i]
        by = float(np.ravel(filled(other))[0])
        varies = type(other) is Node and (other.size > 1 or other in self.live)
        if varies and self._is_magnitude(other):
            return _Link(i, np.sign(by) or 1, "clipping" if other.size < node.size else "scaling")
        if size_of(other) > 1 or not by:
            return None
        return _Link(i, by if node.name == "mul" else 1 / by)

    def _link_of_sum(self, node: Node, live: list[int], length: int) -> _Link | None:
        signs = (1, -1 if node.name == "sub" else 1)
        carriers = [i for i in live if not self.is_decay(node.args[i])]
        if live and not carriers:  # a hinge loss's gradient is a constant
            carriers = [i for i, x in enumerate(node.args) if type(x) is Node and i not in live]
            return next((_Link(i, signs[i], "decay") for i in carriers), None)
        if len(carriers) == 2 and length > _MAX_PATH_LENGTH - 2 * _MAX_DEPTH:
            # Nesterov's momentum adds the gradient to a velocity that already holds it.
            first, second = ({x for x, _ in self._walk(each, _MAX_DEPTH * 2)} for each in node.args)
            later = int(node.args[1].index > node.args[0].index)
            shared = first & second and any(x.name in ("add", "sub") for x in first ^ second)
            return _Link(later, signs[later], "momentum") if shared else None
        if len(carriers) != 1 or node.args[i := carriers[0]].size != node.size:
            return None
        other = node.args[1 - i]
        if len(live) == 2:
            return _Link(i, signs[i], "decay")
        if not np.any(filled(other)):
            return _Link(i, signs[i])
        if type(other) is not Node:
            return None
        # A gradient that was never reset comes from the last step as it was, with no decay.
        decays = other.name in SCALINGS and other not in self.previous_step
        inner = [y for x in node.args[i].inputs if x.name == "sub" for y in x.inputs]
        is_subtracted = signs[1 - i] < 0 and other in self.previous_step and other.name == "add"
        averages = other in inner or is_subtracted
        return _Link(i, signs[i], "momentum") if decays or averages else None

    def _is_magnitude(self, node: Node, depth: int = _MAX_DEPTH) -> bool:
        """Whether it comes from a norm or a root, as Adam's divisor and a clipping factor do."""
        if is_root(node) or node.name in ("norm", "vector_norm", "abs"):
            return True
        inputs = [x for x in node.inputs if x in self.live]
        inputs = inputs or [x for x in node.inputs if x.size > 1]
        plain = node.name in SCALINGS | MOVES | {"add", "max", *CLIPS} and depth > 0
        return plain and bool(inputs) and all(self._is_magnitude(x, depth - 1) for x in inputs)

    def _shrinks(self, node: Node, link: _Link, gain: float) -> bool:
        term = node.args[1 - link.position]
        sign = -1 if node.name == "sub" and link.position == 0 else 1
        sources = ancestors([term], self.live.__contains__) & self.parameter
        same = [each for each in sources if each.size == term.size]
        return not same or gain * sign * np.vdot(term.value, same[0].value) <= 0
