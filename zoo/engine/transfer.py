"""Moves a chunk's arrays between host and devices in pieces, so that the host never holds them all.

Every array has the chunk's trials along its first axis, and is sharded into one lane per device.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zoo.engine import memory

_MAX_PIECE_BYTES = 32 << 20


def pieces(tree: Any) -> list[range]:
    """Divides the trials into ranges, each within one lane."""
    first = jax.tree.leaves(tree)[0]
    slots, width = first.shape[0], first.sharding.shard_shape(first.shape)[0]
    size = max(1, _MAX_PIECE_BYTES * slots // max(1, memory.nbytes(tree)))
    lanes = (range(start, start + width) for start in range(0, slots, width))
    return [lane[i : i + size] for lane in lanes for i in range(0, width, size)]


def fetch(tree: Any, slots: range) -> Any:
    """Copies one piece to the host. Random keys become key data, which `jax.random` accepts."""
    leaves, structure = jax.tree.flatten(without_keys(tree))
    width = leaves[0].sharding.shard_shape(leaves[0].shape)[0]
    piece = [leaf.addressable_data(slots.start // width) for leaf in leaves]
    if len(slots) < width:
        piece = _read(piece, slots.start % width, len(slots))
    return jax.tree.unflatten(structure, jax.device_get(piece))


def reader(tree: Any) -> Callable[[int], Any]:
    """Returns a function that gives a copy of one trial's arrays, and fetches only its piece."""
    piece_of = [slots for slots in pieces(tree) for _ in slots]
    structure = jax.tree.structure(tree)
    # The caller may have left the context that enabled float64.
    leaves_of = lru_cache(1)(
        jax.enable_x64(jax.enable_x64.value)(partial(fetch, jax.tree.leaves(tree)))
    )

    def read(slot: int) -> Any:
        slots = piece_of[slot]
        copies = [np.array(leaf[slot - slots.start]) for leaf in leaves_of(slots)]
        return jax.tree.unflatten(structure, copies)

    return read


def upload(like: Any, piece_for: Callable[[range], Any]) -> Any:
    """Builds arrays with the shapes and shardings of `like`, from each of its pieces in order."""
    shapes = jax.tree.leaves(like)
    raw = [jax.eval_shape(jax.random.key_data, a) if is_key(a) else a for a in shapes]
    devices = list(shapes[0].sharding.mesh.devices)
    width, lanes = shapes[0].shape[0] // len(devices), {}
    for slots in pieces(like):
        device, piece = devices[slots.start // width], jax.tree.leaves(piece_for(slots))
        if len(slots) == width:
            lanes[device] = jax.device_put(piece, device)
            continue
        if device not in lanes:
            lanes[device] = [jnp.zeros((width, *a.shape[1:]), a.dtype, device=device) for a in raw]
        lanes[device] = jax.block_until_ready(_write(lanes[device], piece, slots.start % width))

    def whole(shape: Any, raw: Any, *parts: jax.Array) -> jax.Array:
        array = jax.make_array_from_single_device_arrays(raw.shape, shape.sharding, list(parts))
        return jax.random.wrap_key_data(array) if is_key(shape) else array

    return jax.tree.unflatten(jax.tree.structure(like), map(whole, shapes, raw, *lanes.values()))


def without_keys(tree: Any) -> Any:
    return jax.tree.map(lambda a: jax.random.key_data(a) if is_key(a) else a, tree)


@partial(jax.jit, static_argnums=2)
def _read(lanes: Any, start: int, count: int) -> Any:
    return [jax.lax.dynamic_slice_in_dim(lane, start, count) for lane in lanes]


@partial(jax.jit, donate_argnums=0)
def _write(lanes: Any, piece: Any, start: int) -> Any:
    write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
    return jax.tree.map(write, lanes, piece)


def is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))
