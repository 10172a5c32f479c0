"""Formats a trace as text, in which each symbol of an equation is replaced by its matrix."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from zoo.check.numeric.measures import relative_error
from zoo.errors import counted
from zoo.layers.normalization import EPSILON
from zoo.nn.description import backward_equations, forward_equations, notation
from zoo.support.display import format_value

if TYPE_CHECKING:
    from zoo.tracing.step import Trace

Block = list[str]
"""A rectangle of text: lines of equal width."""

MAX_FULL_SIZE, TRUNCATED_SIZE = 4, 3
"""An axis with more than `MAX_FULL_SIZE` entries shows only its first `TRUNCATED_SIZE`."""
_LINE_WIDTH = 100
_SYMBOL = re.compile(r"([A-Za-zλεα][A-Za-z0-9_]*ᵀ?)")
_PENALTY = re.compile(r" \+ λ · \w+| \+ λ/2 · .*")


def introduction(step: Trace) -> str:
    net, m = step.net, step.values["X"].shape[1]
    text = f"One step of {net.name} on {counted(m, 'example')}, with the {net.loss} loss."
    if max(*net.sizes, m) > MAX_FULL_SIZE:
        text += " Only the top left corner of a large matrix is shown."
    if net.conv:
        text += " Only the first channel of images and kernels is shown."
    return text


def conclusion(step: Trace) -> str:
    error = max(relative_error(step.manual[name], step.autodiff[name]) for name in step.manual)
    return (
        f"The cost goes from {float(step.values['J']):.6g} to {step.cost_after:.6g}. "
        f"The largest relative error between manual and autodiff derivatives is {error:.1g}."
    )


def sections(step: Trace) -> dict[str, str]:
    """Returns the text of the forward pass, the backward pass and the update, by title."""
    net, l2, m = step.net, step.l2, step.values["X"].shape[1]
    known = {**step.params, **step.values, **step.manual}
    known |= {n: np.array(v) for n, v in {"m": m, "λ": l2, "α": step.lr, "ε": EPSILON}.items()}
    known |= {"M": net.wiring.edges} if net.wiring else {}

    def equation(name: str, formula: str, result: np.ndarray, *beside: Block) -> str:
        formula = formula if l2 else _PENALTY.sub("", formula)
        pieces = [
            *_substitute(formula, known),
            _side_by_side([[" = "], _matrix(name, result)]),
            *beside,
        ]
        return "\n".join([f"{name} = {formula}", *_wrap(pieces)])

    forward = [equation(n, formula, known[n]) for n, formula in forward_equations(net).items()]
    backward = [
        equation(
            n, formula, known[n], _side_by_side([["   jax.grad: "], _matrix(n, step.autodiff[n])])
        )
        for n, formula in backward_equations(net).items()
    ]
    update = [
        equation(name, f"{name} − α · d{name}", new).replace(" =", " ←", 1)
        for name, new in step.updated.items()
    ]
    return {
        f"Forward ({notation(net)})": "\n\n".join(forward),
        "Backward (manual derivatives, and jax.grad for comparison)": "\n\n".join(backward),
        f"Update, with α = {step.lr:g}": "\n\n".join(update),
    }


def _matrix(name: str, value: np.ndarray) -> Block:
    """Formats an array. For images and kernels, only the first 2-D slice is shown."""
    if value.ndim == 4:
        if value.shape[:3] == (1, 1, 1):  # one number per channel
            value = value[0, 0]
        elif name.lstrip("d").startswith("K"):
            value = value[:, :, 0, 0]
        else:
            value = value[0, :, :, 0]
    if value.ndim == 0:
        return [format_value(float(value))]
    rows, columns = (side if side <= MAX_FULL_SIZE else TRUNCATED_SIZE for side in value.shape)
    cells = [[format_value(float(number)) for number in row[:columns]] for row in value[:rows]]
    if rows < len(value):
        cells.append(["⋮"] * columns)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    more = " …" if columns < value.shape[1] else ""
    return [f"[{' '.join(map(str.rjust, row, widths))}{more}]" for row in cells]


def _substitute(formula: str, known: Mapping[str, np.ndarray]) -> Iterator[Block]:
    for piece in filter(None, _SYMBOL.split(formula)):
        name = piece.removesuffix("ᵀ")
        if name not in known:
            yield [piece]
        else:
            yield _matrix(name, known[name] if name == piece else known[name].T)


def _side_by_side(blocks: Sequence[Block]) -> Block:
    """Places the blocks side by side, centred vertically."""
    height = max(map(len, blocks))
    columns = []
    for block in blocks:
        above, blank = (height - 1) // 2 - (len(block) - 1) // 2, " " * len(block[0])
        columns.append(([blank] * above + block + [blank] * height)[:height])
    return ["".join(parts) for parts in zip(*columns, strict=True)]


def _wrap(blocks: Sequence[Block]) -> Iterator[str]:
    lines: list[list[Block]] = [[["    "]]]
    for block in blocks:
        if sum(len(other[0]) for other in lines[-1]) + len(block[0]) > _LINE_WIDTH:
            lines.append([["      "]])
        lines[-1].append(block)
    for number, line in enumerate(lines):
        if number > 0:
            yield ""
        yield from (text.rstrip() for text in _side_by_side(line))
