"""Finds a layer object's parameters by what its two passes do to it, whatever they are called."""

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from zoo.check.calls import as_tensor
from zoo.check.numeric.measures import Tensor
from zoo.check.tape.arrays import values_by_path

_NOT_PAIRED = (
    "Its gradient was not found. Store the gradient of `self.W` in `self.dW`, "
    "and check each sublayer separately."
)
_UPDATED = "The backward pass changes it. Store its gradient, and update it elsewhere."


class Held(NamedTuple):
    array: Any
    contents: Tensor


Snapshot = dict[str, Held]


def snapshot(layer: object) -> Snapshot:
    """Every float and array of floats in the object, and in whatever it holds."""
    return {
        path: Held(x, as_tensor(x, path))
        for path, x in values_by_path(layer, "self")
        if type(x) is float or (hasattr(x, "__array__") and "float" in str(getattr(x, "dtype", "")))
    }


def unpaired_parameters(
    start: Snapshot, after_forward: Snapshot, end: Snapshot, paired: Container[str]
) -> dict[str, str]:
    """The parameters that were not paired with a gradient, each with the reason.

    A parameter is an array that the forward pass leaves alone, and for which the backward pass
    writes an array of the same shape: its gradient, or its own next value.
    """
    written = [path for path in end if path not in paired and differs(after_forward, end, path)]
    shapes = {end[path].contents.squeeze().shape for path in written}
    reasons = {}
    for path, held in start.items():
        is_kept = path not in paired and not differs(start, after_forward, path)
        if not (is_kept and held.contents.squeeze().shape in shapes):
            continue
        if path not in written:
            reasons[path] = _NOT_PAIRED
        elif held.contents.any():  # zeros are a gradient that is yet to be added up
            reasons[path] = _UPDATED
    return reasons


def differs(before: Snapshot, after: Snapshot, path: str) -> bool:
    if path not in before or path not in after or before[path].array is not after[path].array:
        return True
    return not np.array_equal(before[path].contents, after[path].contents, equal_nan=True)
