"""Plots of a trained model. Each function draws on the axes that it is given."""

import math
from typing import Any

import numpy as np
from jaxtyping import Num
from matplotlib.axes import Axes

from zoo.data import Dataset
from zoo.errors import InputError
from zoo.model.predictor import Predictor
from zoo.plots.style import COLOURS, MARKERS, plain

_GRID_SIZE = 160


def decision_boundary(ax: Axes, model: Predictor, data: Dataset) -> None:
    """Shades the plane by predicted class, and draws the examples on top.

    Args:
        ax: The axes to draw on.
        model: A classifier with two numeric inputs.
        data: The labelled examples to draw.

    Raises:
        InputError: If the model is not a classifier with two numeric inputs.

    Examples:
        >>> model = zoo.train("flower", model="logistic", steps=10).model
        >>> fig, ax = plots.figure()
        >>> plots.decision_boundary(ax, model, zoo.read("flower"))
    """
    if not model.has_boundary:
        raise InputError("A decision boundary needs a classifier whose inputs are two numbers.")
    names = list(dict.fromkeys(model.inputs.encoded_names))
    raw: Any = data.x if isinstance(data.x, np.ndarray) else data.x[names]
    x, y = np.asarray(raw, float), model.target.values(data)
    low, high = np.nan_to_num([np.fmin.reduce(x), np.fmax.reduce(x)])
    margin = np.where(high > low, 0.08 * (high - low), 1)
    grid_x, grid_y = np.meshgrid(*np.linspace(low - margin, high + margin, _GRID_SIZE).T)
    plane = np.column_stack([grid_x.ravel(), grid_y.ravel()])
    points = Dataset(type(raw)(plane, columns=names) if model.inputs.columns else plane)
    predicted = model.predict_dataset(points).predictions.reshape(grid_x.shape)
    for index, label in enumerate(model.target.classes):
        colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]
        ax.contourf(grid_x, grid_y, predicted == label, [0.5, 1.5], colors=[colour], alpha=0.2)
        ax.plot(*x[y == label].T, marker, ms=3, mew=0, color=colour, label=plain(label))
    ax.set(xlabel=plain(names[0]), ylabel=plain(names[1]))


def network(ax: Axes, model: Predictor) -> None:
    """Draws the units and connections of a small network.

    Inputs with the same name, such as the one-hot columns of a category, share a node.

    Args:
        ax: The axes to draw on.
        model: A trained model.

    Examples:
        >>> model = zoo.train("flower", model="logistic", steps=10).model
        >>> fig, ax = plots.figure()
        >>> plots.network(ax, model)
    """
    net, inputs = model.net, model.inputs.names
    wired = [name for _, sources in net.wiring.units for name in sources] if net.wiring else []
    names = list(dict.fromkeys([*wired, *inputs]))  # wired inputs first, so that few edges cross
    sizes = (len(names), *net.sizes[1:])
    heights = [1 - (np.arange(n) + 0.5) / n for n in sizes]
    for l in net.layers:
        edges = np.ones((sizes[l], sizes[l - 1]), bool)
        if l == 1 and net.wiring:
            edges = net.wiring.edges[:, [inputs.index(name) for name in names]]
        for unit, source in np.argwhere(edges):
            ax.plot([l - 1, l], [heights[l - 1][source], heights[l][unit]], color="0.55", lw=1.2)
    for l, height in enumerate(heights):
        ax.scatter([l] * len(height), height, s=200, color=COLOURS[0 if l else -1], zorder=3)

    def label(text: str, l: int, height: float, offset: tuple[int, int], align: str) -> None:
        note = ax.annotate(plain(text, 24), (l, height), offset, textcoords="offset points")
        note.set(ha=align, va="center", bbox={"color": "white", "alpha": 0.85, "pad": 0.5})

    for name, height in zip(names, heights[0], strict=True):
        label(name, 0, height, (-11, 0), "right")
    for (name, _), height in zip(net.wiring.units if net.wiring else (), heights[1], strict=False):
        label(name, 1, height, (0, 16), "center")
    label(", ".join(model.target.names), net.L, 0.5, (0, 16), "center")
    ax.set(xlim=(-0.15, net.L + 0.3), ylim=(0, 1))
    ax.set_axis_off()


def pictures(
    ax: Axes, images: Num[np.ndarray, "k height width ..."], columns: int = 8, signed: bool = False
) -> None:
    """Draws a grid of images, each scaled to its own range of values.

    Args:
        ax: The axes to draw on.
        images: Greyscale or RGB images, stacked along the first axis.
        columns: The number of images per row.
        signed: Whether to draw 0 as mid-grey and positive values lighter, which suits weights.

    Examples:
        >>> fig, ax = plots.figure()
        >>> plots.pictures(ax, zoo.read("digits").x[:16].reshape(16, 8, 8))
    """
    ax.set_axis_off()
    if not len(images):
        return
    images = np.asarray(images, float).reshape(*np.shape(images)[:3], -1)
    count, height, width, _ = images.shape
    gap, columns = max(1, width // 14), min(columns, count)
    rows = math.ceil(count / columns)
    canvas = np.ones((rows * (height + gap) - gap, columns * (width + gap) - gap, 3))
    for index, image in enumerate(images):
        high = np.quantile(np.abs(image), 0.995) if signed else image.max()
        low = -high if signed else image.min()
        shades = (image - low) / (high - low) if high > low else np.full_like(image, 0.5)
        top, left = index // columns * (height + gap), index % columns * (width + gap)
        canvas[top : top + height, left : left + width] = shades.clip(0, 1)
    ax.imshow(canvas, interpolation="nearest")
