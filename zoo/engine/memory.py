"""How much memory there is, and one copy of the data for all CPU devices."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

_ALIGNMENT = 64
_GUESS = 16 << 30


def device_bytes(device: jax.Device) -> int:
    """An accelerator's own memory. CPU devices share the host's."""
    if device.platform == "cpu":
        return host_bytes()
    return int((device.memory_stats() or {}).get("bytes_limit", _GUESS))


def host_bytes(root: Path = Path("/")) -> int:
    """The machine's, or the limit of a container or a batch job if that is lower."""
    if not hasattr(os, "sysconf"):
        return _GUESS
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents) if name else ():
            file = root / "sys/fs/cgroup" / controller / folder / str(name)
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def aligned(values: Any) -> np.ndarray:
    """CPU devices share a buffer that is aligned to 64 bytes, and each copy any other."""
    array = np.asarray(values)
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.ctypes.data % _ALIGNMENT == 0 and array.flags.c_contiguous and array.dtype == dtype:
        return array
    size = array.size * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    copy: np.ndarray = raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(array.shape)
    copy[...] = array
    return copy


def nbytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def is_exhausted(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
