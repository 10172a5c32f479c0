"""Maps the program's values to their nodes, through views, shared memory and in-place writes.

Scalars are identified by `id`, and arrays by the memory that they occupy. Tracked values are kept
alive, so that no id or address is reused.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.check.tape.arrays import ARRAYS, as_numpy, kind, numpy_index
from zoo.check.tape.graph import NO_KEY, Node, Slots, Tape

Layout = tuple[int, tuple[int, ...], tuple[int, ...]]
"""The offset, shape and strides of a view, counted in entries."""


@dataclass(eq=False, slots=True)
class _Buffer:
    base: np.ndarray
    address: int
    node: Node | None = None
    """The node whose entries the buffer holds, until the first write."""
    slots: Slots | None = None
    """The slot that each entry holds, after the first write."""
    views: dict[Layout, Node] = field(default_factory=dict)
    """Nodes whose values share this memory. Their values are copied before a write."""


class Memory:
    def __init__(self, tape: Tape):
        self._tape = tape
        self._immutable: dict[int, tuple[Any, Node]] = {}
        self._buffers: dict[int, _Buffer] = {}

    def read(self, x: Any) -> Any:
        """Returns the node of `x`, a list of nodes for a list, or `x` itself for a constant."""
        match kind(x):
            case "float":
                known = self._immutable.get(id(x))
                return known[1] if known else x
            case "sequence":
                return type(x)([self.read(item) for item in x])
            case "jax":
                if id(x) not in self._immutable:
                    self.track(x, self._tape.add(np.asarray(x)))
                return self._immutable[id(x)][1]
            case library if library in ARRAYS:
                return self._read_array(x, as_numpy(x))
        return x

    def track(self, x: Any, node: Node) -> None:
        """Associates the new value `x` with this node."""
        if kind(x) in ("float", "jax"):
            self._immutable[id(x)] = x, node
            return
        buffer = self._buffer(node.value)
        layout = _layout(buffer, node.value)
        if node.value.flags.c_contiguous and node.size == buffer.base.size:
            buffer.node = node
        else:
            self._slots(buffer, layout, writing=True)[...] = node.slots
        buffer.views[layout] = node

    def is_known(self, x: Any) -> bool:
        if kind(x) in ("float", "jax"):
            return id(x) in self._immutable
        return _address(_base_array(as_numpy(x))) in self._buffers

    def slots(self, array: np.ndarray, index: Any = ...) -> Slots:
        buffer = self._buffer(array)
        layout = _layout(buffer, array)
        if buffer.slots is not None:
            return np.array(self._slots(buffer, layout)[numpy_index(index)])
        return np.asarray(_positions(layout, numpy_index(index)) + self._content(buffer).start)

    def gather(self, value: Any, slots: Slots) -> Node:
        owners = self._tape.owners(slots)
        is_whole = len(owners) == 1 and owners[0].shape == slots.shape
        if is_whole and (slots.size == 1 or np.array_equal(slots, owners[0].slots)):
            return owners[0]
        node = self._tape.add(value, "gather", NO_KEY, owners)
        node.source_slots = slots
        return node

    def before_write(self, array: np.ndarray) -> None:
        buffer = self._buffer(array)
        if buffer.slots is None:
            self._content(buffer)
        for node in filter(None, (buffer.node, *buffer.views.values())):
            if np.may_share_memory(node.value, buffer.base):
                node.value = node.value.copy()
        buffer.views.clear()

    def write(self, array: np.ndarray, index: Any, node: Node) -> None:
        """Records that `array[index]` now holds this node's entries."""
        buffer = self._buffer(array)
        layout = _layout(buffer, array)
        self._slots(buffer, layout, writing=True)[numpy_index(index)] = node.slots
        if index is ... and node.shape == array.shape:
            buffer.views[layout] = node

    def forget(self, array: np.ndarray) -> None:
        """Stops tracking an array whose contents are about to change without being recorded."""
        buffer = self._buffers.get(_address(_base_array(array)))
        if buffer and (buffer.node or buffer.slots is not None):
            self.before_write(array)
            del self._buffers[buffer.address]

    def _read_array(self, x: Any, array: np.ndarray) -> Any:
        if array.dtype.kind not in "fbiu" or not array.size:
            return x
        if array.dtype.kind != "f" and not self.is_known(array):
            return x.copy() if type(x) is np.ndarray and x.size < 1e5 else x
        buffer = self._buffer(array)
        layout = _layout(buffer, array)
        if layout not in buffer.views:
            if buffer.slots is not None:
                node = self.gather(array, self.slots(array))
            elif self._content(buffer).shape == array.shape and array.flags.c_contiguous:
                node = self._content(buffer)
            else:
                content = self._content(buffer)
                node = self._tape.add(array, "gather", NO_KEY, (content,))
                # Computed lazily, since this may be a large view of the data.
                node.source_slots = lambda: _positions(layout) + content.start
            buffer.views[layout] = node
        return buffer.views[layout]

    def _buffer(self, array: np.ndarray) -> _Buffer:
        base = _base_array(array)
        if base.itemsize != array.itemsize:  # such as the real part of a complex array
            base = base.ravel("K").view(array.dtype)
        address = _address(base)
        known = self._buffers.get(address)
        if known is None or known.base.itemsize != array.itemsize:
            known = self._buffers[address] = _Buffer(base, address)
        return known

    def _content(self, buffer: _Buffer) -> Node:
        if buffer.node is None:
            base = buffer.base
            buffer.node = self._tape.add(base if base.flags.c_contiguous else base.ravel("K"))
        return buffer.node

    def _slots(self, buffer: _Buffer, layout: Layout, writing: bool = False) -> Slots:
        if writing and buffer.slots is None:
            buffer.slots = self._content(buffer).slots.ravel()
        assert buffer.slots is not None
        return _view(buffer.slots, layout)


def _base_array(array: np.ndarray) -> np.ndarray:
    """Returns the array that owns this array's memory."""
    base: Any = array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        elif kind(base) == "torch":
            storage: np.ndarray = base.new_empty(0).set_(base.untyped_storage()).numpy()
            return storage
        base = getattr(base, "base", None)
    return np.asarray(array)


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _layout(buffer: _Buffer, array: np.ndarray) -> Layout:
    width = array.itemsize
    offset = 0 if array is buffer.base else (_address(array) - buffer.address) // width
    return offset, array.shape, tuple([stride // width for stride in array.strides])


def _positions(layout: Layout, index: Any = ...) -> Any:
    """Returns where the indexed entries of a view are, without numbering the whole buffer."""
    offset, shape, strides = layout
    along_axes = np.indices(shape, sparse=True)
    steps = (np.broadcast_to(i, shape)[index] * s for i, s in zip(along_axes, strides, strict=True))
    return sum(steps, np.broadcast_to(offset, shape)[index])


def _view(flat: Slots, layout: Layout) -> Slots:
    offset, shape, strides = layout
    width = flat.itemsize
    return np.ndarray(shape, flat.dtype, flat, offset * width, [width * s for s in strides])
