"""Phrases that the findings of both checks share."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np

from zoo.check.measures import Tensor, norm, relative_error

Kind = Literal[
    "scale",
    "sign",
    "activation-derivative",
    "loss-derivative",
    "operand",
    "reduction",
    "penalty",
    "shape",
    "non-finite",
    "missing",
    "accumulation",
    "order",
    "unknown",
]


def listed(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def number(x: float) -> str:
    """2, 1/3 or 1.001: enough digits to tell it from 1, and no more."""
    if 1e-3 < abs(x) < 0.5 and not np.isclose(x, float(f"{x:.2g}"), 1e-5, 0):
        below = round(1 / abs(x))
        if np.isclose(abs(x) * below, 1, 1e-5, 0):
            return f"{'-' if x < 0 else ''}1/{below}"
    return f"{x:.7g}" if 1e-6 < abs(abs(x) - 1) < 1e-3 else f"{x:.4g}"


def what_is_known(
    theirs: Tensor, right: Tensor, tolerance: float, places: Mapping[str, Tensor] = {}
) -> str:
    """The look of an error that has no name. The first axis counts points.

    `places` are masks, by their descriptions, to which the error may be confined.
    """
    facts = [f"It is off by {100 * relative_error(theirs, right):.3g}%."]
    off = np.abs(theirs - right) > 10 * tolerance * np.abs(right).max()
    wrong = off.any(axis=0)
    if within := [place for place, mask in places.items() if off.any() and mask[off].all()]:
        facts.append(f"It is wrong only where {within[0]}.")
    elif 0 < wrong.mean() <= 0.8:
        zero = "" if theirs[:, wrong].any() else ", and they are 0"
        facts.append(
            f"Only some entries are wrong, {wrong.sum():,} of {wrong.size:,} "
            f"({_where(wrong)}){zero}."
        )
    if is_clipped(theirs, right, tolerance):
        facts.append(f"It is clipped at ±{number(np.abs(theirs).max())}.")
    elif len(theirs) > 1 and wrong.size > 1 and _parallel(theirs, right, tolerance):
        facts.append("Its direction is right, but its length is off by a factor that varies.")
    return " ".join(facts)


def is_clipped(theirs: Tensor, right: Tensor, tolerance: float) -> bool:
    largest = np.abs(theirs).max()
    reaches = 0 < largest < 0.99 * np.abs(right).max()
    return bool(reaches and relative_error(theirs, right.clip(-largest, largest)) <= tolerance)


def _where(wrong: Tensor) -> str:
    if wrong.ndim == 2:
        for axis, noun in ((1, "row"), (0, "column")):
            whole = np.flatnonzero(wrong.all(axis=axis))
            if len(whole) <= 5 and len(whole) * wrong.shape[axis] == wrong.sum():
                return f"{noun}{'s' * (len(whole) > 1)} {listed(whole)}, counting from 0"
    return f"the first is at {np.argwhere(wrong)[0].tolist()}"


def _parallel(theirs: Tensor, right: Tensor, tolerance: float) -> bool:
    pairs = zip(theirs, right, strict=True)
    return all(relative_error(a * norm(b), b * norm(a)) <= tolerance for a, b in pairs)
