"""Stands in for an autodiff engine's values, when its rules are called without the engine."""

from typing import Any

import numpy as np

from zoo.check.libraries.names import CONTENTS
from zoo.check.tape.arrays import attributes, is_value, kind


class _Box(np.ndarray):
    """An array that also has itself as its `value` or `data`."""

    data = value = val = array = property(np.asarray)


def boxed(x: Any) -> Any:
    if type(x) is tuple:
        return tuple(map(boxed, x))
    return np.asarray(x).view(_Box) if kind(x) in ("numpy", "float") else x


def unboxed(x: Any) -> Any:
    """The numbers in a box or in one of the engine's own values."""
    if type(x) is _Box:
        return np.asarray(x)
    held = attributes(x) if kind(x) == "other" else {}
    return next((held[name] for name in CONTENTS if is_value(held.get(name))), x)
