"""Draws the dense layers twice: with the forward values, and with the derivatives."""

from __future__ import annotations

import string
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from zoo import plots
from zoo.support.display import format_value
from zoo.tracing.text import MAX_FULL_SIZE, TRUNCATED_SIZE

if TYPE_CHECKING:
    from zoo.tracing.step import Trace

_MAX_LAYERS = 5
_BOX_WIDTH, _LINE_HEIGHT = 0.36, 0.2
"""In data coordinates, so that the arrows can meet the boxes. Layers and units are 1 apart."""


def draw(step: Trace) -> Figure:
    net, layers = step.net, step.net.layers[-_MAX_LAYERS:]
    sizes = [step.params[f"W{layers[0]}"].shape[1], *(net.sizes[l] for l in layers)]
    tallest = min(max(sizes), MAX_FULL_SIZE)
    fig, axes = plots.figure(2, 1, (2.6 + 3.1 * len(layers), 1.2 + 2.5 * tallest))
    _draw_pass(axes[0], step, layers, sizes, is_forward=True)
    _draw_pass(axes[1], step, layers, sizes, is_forward=False)
    m, J = step.values["X"].shape[1], format_value(float(step.values["J"]))
    first = f" for the first of {m} examples" if m > 1 else ""
    axes[0].set_title(f"Forward: weights on edges, values{first} in nodes. J = {J}", size=11)
    axes[1].set_title(f"Backward: dW on edges, derivatives{first} in nodes", size=11)
    is_truncated = max(sizes) > MAX_FULL_SIZE or len(layers) < net.L or net.conv
    note = " (only part of the dense layers is shown)" if is_truncated else ""
    fig.suptitle(f"One step of {net.name}{note}")
    return fig


def _draw_pass(ax: Axes, step: Trace, layers: range, sizes: list[int], is_forward: bool) -> None:
    net = step.net
    colour, d = (plots.COLOURS[0], "") if is_forward else (plots.COLOURS[1], "d")
    numbers = {**step.params, **step.values, **step.manual}
    shown = [size if size <= MAX_FULL_SIZE else TRUNCATED_SIZE for size in sizes]
    places = [min(size, MAX_FULL_SIZE) for size in sizes]
    heights = [(count - 1) / 2 - np.arange(count) for count in places]

    def write(x: float, y: float, text: str, **style: Any) -> None:
        ax.text(x, y, text, ha="center", va="center", zorder=4, **style)

    def unit(column: int, row: int, names: Sequence[str], title: str = "") -> None:
        known = [name for name in names if name in numbers]
        lines = [f"{_symbol(name, row)} = {format_value(numbers[name][row, 0])}" for name in known]
        lines = [title, *lines] if title else lines or [_symbol(names[0].removeprefix("d"), row)]
        y, height = heights[column][row], _LINE_HEIGHT * len(lines) + 0.1
        corner, edge = (column - _BOX_WIDTH / 2, y - height / 2), colour if known else "0.6"
        ax.add_patch(Rectangle(corner, _BOX_WIDTH, height, fc="white", ec=edge))
        write(column, y, "\n".join(lines), size=9)

    below = f"A{layers[0] - 1}" if layers[0] > 1 or net.conv else "X"
    for row in range(shown[0]):
        is_named = below == "X" and step.inputs
        unit(0, row, [d + below], plots.plain(step.inputs[row], 16) if is_named else "")
    for column, l in enumerate(layers, 1):
        for row in range(shown[column]):
            names = [f"b{l}", f"Z{l}", f"A{l}"]
            if l == net.L:
                names.append("Y")
            unit(column, row, [d + name for name in (names if is_forward else names[::-1])])
        for row, source in product(range(shown[column]), range(shown[column - 1])):
            if l == 1 and net.wiring and not net.wiring.edges[row, source]:
                continue
            # Each end moves a little towards the other, so that the arrowheads do not overlap.
            y0, y1 = heights[column - 1][source], heights[column][row]
            start = np.array([column - 1 + _BOX_WIDTH / 2, y0 + 0.04 * (y1 - y0)])
            end = np.array([column - _BOX_WIDTH / 2, y1 - 0.04 * (y1 - y0)])
            head = "->" if is_forward else "<-"
            arrow = {"arrowstyle": head, "color": colour, "alpha": 0.7, "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", tuple(end), tuple(start), arrowprops=arrow)
            # Edges cross near their midpoints, so the labels go near the ends.
            along = 0.5 if min(shown[column - 1 : column + 1]) == 1 else 0.17 + 0.66 * (row % 2)
            x, y = start + along * (end - start)
            label = format_value(numbers[f"{d}W{l}"][row, source])
            write(x, y, label, size=8, bbox={"color": "white", "pad": 0.6})
    for column, (size, count) in enumerate(zip(sizes, shown, strict=True)):
        if size > count:
            write(column, heights[column][-1], f"⋮\n{size - count:,} more")
    ax.set(xlim=(-0.3, len(layers) + 0.3), ylim=(-max(places) / 2, max(places) / 2))
    ax.set_axis_off()


def _symbol(name: str, row: int) -> str:
    """Names one unit's entry of a matrix, with the layer above and the unit below: a₂⁽¹⁾."""
    letters = name.rstrip(string.digits)
    layer = name.removeprefix(letters)
    return f"${letters.lower()}_{row + 1}" + (f"^{{[{layer}]}}$" if layer else "$")
