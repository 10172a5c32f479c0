"""The tape of a run: one node per value, in the order in which the values were computed.

Every entry of every value has a unique number, called its slot. Views, copies and indexing only
rearrange slots, so an entry can be traced through them to the arithmetic that produced it.
"""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Int

from zoo.check.tape.arrays import as_numpy, kind

Slots = Int[np.ndarray, "..."]
Key = tuple[int, int]
"""A site and the number of times it had run before. This identifies a value across runs."""
NO_KEY = (-1, -1)

SUMS = frozenset({"add", "sub", "add.at", "sub.at"})
SCALINGS = frozenset({"mul", "truediv", "neg"})
INEQUALITIES = frozenset({"lt", "le", "gt", "ge"})
CONTRACTIONS = frozenset({"matmul", "dot", "einsum", "tensordot", "inner", "outer", "sum", "mean"})
MOVES = frozenset(
    """
    gather copy deepcopy clone detach contiguous array asarray asanyarray ascontiguousarray
    asmatrix matrix tensor as_tensor astype to double float float64 item numpy cpu reshape ravel
    flatten squeeze unsqueeze expand_dims atleast_1d atleast_2d transpose swapaxes moveaxis permute
    T mT getitem take take_along_axis index_select concatenate concat cat stack hstack vstack
    dstack column_stack block append insert delete split array_split hsplit vsplit pad repeat tile
    repeat_interleave broadcast_to roll flip fliplr flipud rot90 diag diagflat diagonal tril triu
    """.split()  # noqa: SIM905
)
"""Operations that copy or rearrange entries without doing arithmetic on them."""


@dataclass(eq=False, slots=True, repr=False)
class Node:
    index: int
    start: int
    """The slot of its first entry."""
    size: int
    value: Any
    """A float or a NumPy array."""
    name: str = "source"
    key: Key = NO_KEY
    inputs: tuple["Node", ...] = ()
    function: Any = None
    args: tuple[Any, ...] = ()
    """The call's arguments, with nodes in place of the values that have one."""
    kwargs: dict[str, Any] | None = None
    library: str = "numpy"
    source_slots: Any = None
    """For a gather, the slots that it read, or a function that computes them."""

    @property
    def site(self) -> int:
        return self.key[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.value, "shape", ())

    @property
    def slots(self) -> Slots:
        return np.arange(self.start, self.start + self.size).reshape(self.shape)

    @property
    def is_real(self) -> bool:
        """False for masks and indices, which have no derivative."""
        return isinstance(self.value, float) or self.value.dtype.kind == "f"


@dataclass
class Tape:
    nodes: list[Node] = field(default_factory=list)
    slots: int = 0
    _starts: list[int] = field(default_factory=list)

    def add(self, value: Any, *details: Any) -> Node:
        """Appends a node. `details` are its fields, starting from `name`."""
        node = Node(len(self.nodes), self.slots, getattr(value, "size", 1), value, *details)
        self.nodes.append(node)
        self._starts.append(self.slots)
        self.slots += node.size
        return node

    def owner(self, slot: int) -> Node:
        return self.nodes[bisect_right(self._starts, slot) - 1]

    def owners(self, slots: Slots) -> tuple[Node, ...]:
        """Returns the nodes to which these slots belong, in tape order."""
        if not slots.size:
            return ()
        first, last = self.owner(int(slots.min())), self.owner(int(slots.max()))
        if first is last:
            return (first,)
        ordered, owners, position = np.sort(slots, axis=None).tolist(), [], 0
        while position < len(ordered):
            owners.append(node := self.owner(ordered[position]))
            position = bisect_right(ordered, node.start + node.size - 1, position)
        return tuple(owners)

    def parts(self, slots: Slots) -> Iterator[tuple[Node, Any, Slots]]:
        """Yields each owner, where its slots are in `slots.ravel()`, and which entries they are."""
        flat, owners = slots.ravel(), self.owners(slots)
        if len(owners) == 1:
            yield owners[0], ..., flat - owners[0].start
            return
        order = np.argsort(flat)
        bounds = np.searchsorted(flat[order], [*(node.start for node in owners), self.slots])
        for node, low, high in zip(owners, bounds, bounds[1:], strict=False):
            yield node, order[low:high], flat[order[low:high]] - node.start

    def values(self, slots: Slots, of: Callable[[Node], Any] = lambda x: x.value) -> np.ndarray:
        values = np.zeros(slots.size)
        for node, positions, entries in self.parts(slots):
            values[positions] = np.ravel(of(node))[entries]
        return values.reshape(slots.shape)

    def descendants(
        self, roots: Iterable[Node], end: int | None = None, stops: Container[Node] = ()
    ) -> set[Node]:
        reached = set(roots)
        first = min((node.index for node in reached), default=len(self.nodes))
        for node in self.nodes[first:end]:
            if not reached.isdisjoint(node.inputs) and node not in stops:
                reached.add(node)
        return reached


def ancestors(nodes: Iterable[Node], within: Callable[[Node], bool]) -> set[Node]:
    """Returns these nodes and all that they depend on, visiting only nodes that pass `within`."""
    reached = set(nodes)
    stack = list(reached)
    while stack:
        for node in stack.pop().inputs:
            if node not in reached and within(node):
                reached.add(node)
                stack.append(node)
    return reached


def in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.index)


def depends(node: Node, on: Node) -> bool:
    return on in ancestors([node], lambda other: other.index >= on.index)


def nodes_in(template: Any) -> Iterator[Node]:
    if type(template) is Node:
        yield template
    elif type(template) in (list, tuple):
        for item in template:
            yield from nodes_in(item)


def filled(template: Any, value: Callable[[Node], Any] | None = None) -> Any:
    """The arguments, with `value(node)` in place of each node. By default, all are in NumPy."""
    if type(template) is Node:
        return value(template) if value else template.value
    if value is None and kind(template) == "torch":  # a constant, such as integer labels
        return as_numpy(template)
    if type(template) in (list, tuple):
        return type(template)([filled(item, value) for item in template])
    if type(template) is dict:
        return {name: filled(item, value) for name, item in template.items()}
    return template


def is_root(node: Node) -> bool:
    """Whether the node is a square root or its reciprocal."""
    is_power = node.name == "pow" and size_of(node.args[1]) == 1
    return node.name in ("sqrt", "rsqrt") or (is_power and bool(abs(filled(node.args[1])) == 0.5))


def size_of(operand: Any) -> int:
    return operand.size if type(operand) is Node else int(np.size(filled(operand)))
