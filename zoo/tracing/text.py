"""Equations with their numbers filled in: each symbol of a formula becomes its matrix."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from zoo import nn
from zoo.nn.description import backward_equations, forward_equations, notation
from zoo.nn.layers.batch_norm import EPSILON
from zoo.tracing.step import Step

Block = list[str]
"""A rectangle of text: lines of equal width."""

MAX_FULL_SIZE, TRUNCATED_SIZE = 4, 3
"""An axis longer than the first size is truncated to the second."""
_LINE_WIDTH = 100
_SYMBOL = re.compile(r"([A-Za-zλεα][A-Za-z0-9_]*ᵀ?)")
_PENALTY = re.compile(r" \+ λ · \w+| \+ λ/2 · .*")


def sections(net: nn.Architecture, step: Step, l2: float) -> dict[str, str]:
    m = step.values["X"].shape[1]
    known = {**step.params, **step.values, **step.manual}
    known |= {n: np.array(v) for n, v in {"m": m, "λ": l2, "α": step.lr, "ε": EPSILON}.items()}
    known |= {"M": net.wiring.edges} if net.wiring else {}

    def written(name: str, formula: str, result: np.ndarray, *beside: Block) -> str:
        formula = formula if l2 else _PENALTY.sub("", formula)
        pieces = [*_filled_in(formula, known), _joined([[" = "], matrix(name, result)]), *beside]
        return "\n".join([f"{name} = {formula}", *_wrapped(pieces)])

    forward = [written(n, formula, known[n]) for n, formula in forward_equations(net).items()]
    backward = [
        written(n, formula, known[n], _joined([["   jax.grad: "], matrix(n, step.autodiff[n])]))
        for n, formula in backward_equations(net).items()
    ]
    update = [
        written(name, f"{name} − α · d{name}", new).replace(" =", " ←", 1)
        for name, new in step.updated.items()
    ]
    return {
        f"Forward ({notation(net)})": "\n\n".join(forward),
        "Backward, by hand and by jax.grad": "\n\n".join(backward),
        f"Update, with α = {step.lr:g}": "\n\n".join(update),
    }


def format_number(value: float) -> str:
    return f"{value + 0.0:.3g}"  # adding 0.0 turns −0.0 into 0.0


def matrix(name: str, value: np.ndarray) -> Block:
    """Formats an array. For images and kernels, only the first 2-D slice is shown."""
    if value.ndim == 4:
        if value.shape[:3] == (1, 1, 1):  # one number per channel
            value = value[0, 0]
        elif name.lstrip("d").startswith("K"):
            value = value[:, :, 0, 0]
        else:
            value = value[0, :, :, 0]
    if value.ndim == 0:
        return [format_number(float(value))]
    rows, columns = (side if side <= MAX_FULL_SIZE else TRUNCATED_SIZE for side in value.shape)
    cells = [[format_number(float(number)) for number in row[:columns]] for row in value[:rows]]
    if rows < len(value):
        cells.append(["⋮"] * columns)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    more = " …" if columns < value.shape[1] else ""
    return [f"[{' '.join(map(str.rjust, row, widths))}{more}]" for row in cells]


def _filled_in(formula: str, known: Mapping[str, np.ndarray]) -> Iterator[Block]:
    for piece in filter(None, _SYMBOL.split(formula)):
        name = piece.removesuffix("ᵀ")
        if name not in known:
            yield [piece]
        else:
            yield matrix(name, known[name] if name == piece else known[name].T)


def _joined(blocks: Sequence[Block]) -> Block:
    """Places the blocks side by side, centred vertically."""
    height = max(map(len, blocks))
    columns = []
    for block in blocks:
        above, blank = (height - 1) // 2 - (len(block) - 1) // 2, " " * len(block[0])
        columns.append(([blank] * above + block + [blank] * height)[:height])
    return ["".join(parts) for parts in zip(*columns, strict=True)]


def _wrapped(blocks: Sequence[Block]) -> Iterator[str]:
    lines: list[list[Block]] = [[["    "]]]
    for block in blocks:
        if sum(len(other[0]) for other in lines[-1]) + len(block[0]) > _LINE_WIDTH:
            lines.append([["      "]])
        lines[-1].append(block)
    for number, line in enumerate(lines):
        if number > 0:
            yield ""
        yield from (text.rstrip() for text in _joined(line))
