"""Memory limits, and aligned arrays that all CPU devices can share."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

_ALIGNMENT = 64
_DEFAULT_MEMORY_BYTES = 16 << 30


def device_bytes(device: jax.Device) -> int:
    """Returns the memory of an accelerator, or of the host for a CPU device."""
    if device.platform == "cpu":
        return host_bytes()
    return int((device.memory_stats() or {}).get("bytes_limit", _DEFAULT_MEMORY_BYTES))


def host_bytes(root: Path = Path("/")) -> int:
    """Returns the physical memory, or the limit of the container or batch job if that is lower."""
    if not hasattr(os, "sysconf"):
        return _DEFAULT_MEMORY_BYTES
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
    """Aligns an array to 64 bytes. Otherwise each CPU device would make its own copy."""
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
