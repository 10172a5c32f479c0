"""Short digests, by which stored work is recognised as belonging to a job."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def digest(*values: object) -> str:
    """For values whose `repr` says all about them."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


def digest_of_arrays(tree: Any) -> str:
    found = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        array = np.ascontiguousarray(leaf)
        found.update(f"{jax.tree_util.keystr(path)} {array.dtype} {array.shape}".encode())
        found.update(array.reshape(-1).view(np.uint8).data)
    return found.hexdigest()


def digest_of_code(function: Callable[..., Any], *arguments: Any) -> str:
    """Of what the function computes, with the constants that it closes over."""
    lowered = (
        jax.jit(function, keep_unused=True).trace(*arguments).lower(lowering_platforms=("cpu",))
    )
    return digest(lowered.as_text())
