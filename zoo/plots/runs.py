"""Figures of one training."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Num
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zoo.data import Target
from zoo.metrics import Values
from zoo.plots.style import COLOURS, figure, log_scale, plain

_MOST_CURVE_POINTS = 2500
_MOST_DOTS = 5000
_MOST_CLASSES = 30
_IMAGES_A_LINE = 6


def learning_curve(
    history: Mapping[str, np.ndarray], kept_step: int, smoothing: int, title: str = "Learning curve"
) -> Figure:
    """The same loss on training and validation rows, or else the cost over `smoothing` steps."""
    made, ax = figure()
    steps, is_loss = history["step"], "training_loss" in history
    measured = ~np.isnan(history.get("validation_cost", np.nan * steps))
    if is_loss:
        training, ylabel = history["training_loss"][measured], "loss (no penalty in either)"
        ax.plot(steps[measured] + 1, training, marker=".", ms=3, label="training")
    else:
        smoothing = max(smoothing, math.ceil(len(steps) / _MOST_CURVE_POINTS))
        starts = steps[::smoothing]
        counts = np.diff(starts, append=len(steps))
        training, ylabel = (
            np.add.reduceat(history["cost"], starts) / counts,
            "cost, with any penalty",
        )
        label = "training" if smoothing == 1 else f"training (mean of {smoothing} steps)"
        marker = "." if len(training) < 20 else ""
        ax.plot(starts + (counts - 1) / 2, training, label=label, marker=marker)
    if measured.any():
        validation = history["validation_cost"][measured]
        ax.plot(steps[measured] + 1, validation, "--", marker=".", ms=3, label="validation")
    if kept_step < len(steps):
        ax.axvline(kept_step, color=COLOURS[-1], linewidth=1, label=f"kept: step {kept_step:,}")
    if training.min() > 0 and training.max() > 20 * training.min():
        log_scale(ax, "y")
    ax.set(xlabel="step", ylabel=ylabel, title=title)
    ax.legend(edgecolor="white")
    return made


def predictions(target: Target, true: Values, predicted: Values, rows: str) -> Figure:
    """A confusion matrix, or predicted against true. `rows` says which data this is."""
    made, ax = figure(size=(6.4, 5.6))
    if target.task == "quantity":
        _against_true(ax, target, true, predicted)
    elif target.task == "labels":
        _by_label(ax, target, true, predicted)
    else:
        _confusion(ax, target, true, predicted)
    ax.set_title(f"Predictions on the {len(true):,} {rows} rows")
    return made


def mistakes(
    target: Target, images: Num[np.ndarray, "k h w ..."], true: Values, predicted: Values, rows: str
) -> Figure:
    """The images in the order given, each with its true and its predicted target."""

    def caption(value: Any) -> str:
        if target.task == "labels":
            return plain(
                ", ".join(str(c) for c, on in zip(target.classes, value, strict=True) if on)
                or "none",
                14,
            )
        if target.task == "quantity":
            return plain(", ".join(f"{number:.4g}" for number in np.atleast_1d(value)), 14)
        return plain(value, 14)

    lines = max(1, math.ceil(len(images) / _IMAGES_A_LINE))
    made, axes = figure(lines, _IMAGES_A_LINE, (10, 0.5 + 2 * lines), squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    for ax, image, label, answer in zip(axes.flat, images, true, predicted, strict=False):
        shades = (image - float(images.min())) / (float(images.max()) - float(images.min()) or 1)
        ax.imshow(shades.reshape(*image.shape[:2], -1), cmap="gray", vmin=0, vmax=1)
        ax.set_title(f"true: {caption(label)}\npredicted: {caption(answer)}", size=9)
    made.suptitle(f"{'The worst' if len(images) else 'No'} mistakes on the {rows} rows")
    return made


def _against_true(ax: Axes, target: Target, true: Values, predicted: Values) -> None:
    shown = slice(None, None, math.ceil(len(true) / _MOST_DOTS))
    true, predicted = (a.reshape(len(a), -1)[shown] for a in (true, predicted))
    dots = [
        ax.scatter(t, p, s=10, alpha=0.5, lw=0) for t, p in zip(true.T, predicted.T, strict=True)
    ]
    middle = float(true.mean())
    exact = ax.axline((middle, middle), slope=1, color=COLOURS[-1], linewidth=1)
    name = plain(", ".join(target.names))
    ax.set(xlabel=f"true {name}", ylabel=f"predicted {name}")
    named = len(dots) if 1 < len(dots) <= len(COLOURS) else 0
    labels = [*map(plain, target.names[:named]), "predicted = true"]
    ax.legend([*dots[:named], exact], labels, frameon=False, loc="upper left")


def _confusion(ax: Axes, target: Target, true: Values, predicted: Values) -> None:
    place = {label: index for index, label in enumerate(target.classes)}
    rows, columns = (np.array([place[label] for label in a.tolist()]) for a in (true, predicted))
    names = [plain(label, 20) for label in target.classes]
    if len(names) > _MOST_CLASSES:
        common = np.sort(np.argsort(-np.bincount(rows, minlength=len(names)))[: _MOST_CLASSES - 1])
        merged = np.full(len(names), len(common))
        merged[common] = np.arange(len(common))
        rows, columns, names = (
            merged[rows],
            merged[columns],
            [*(names[i] for i in common), "others"],
        )
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (rows, columns), 1)
    _draw_counts(ax, counts, names, names)
    ax.set(xlabel="predicted", ylabel="true")


def _by_label(ax: Axes, target: Target, true: Values, predicted: Values) -> None:
    cases = {"found": (1, 1), "missed": (1, 0), "false alarm": (0, 1), "rightly absent": (0, 0)}
    counts = np.stack([((true == t) & (predicted == p)).sum(axis=0) for t, p in cases.values()], 1)
    names = [plain(label, 20) for label in target.classes[:_MOST_CLASSES]]
    _draw_counts(ax, counts[:_MOST_CLASSES], names, list(cases))
    ax.set(xlabel="outcome", ylabel="label")


def _draw_counts(ax: Axes, counts: np.ndarray, rows: list[str], columns: list[str]) -> None:
    ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    size = 10 if len(rows) <= 12 else 6
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, columns)) > 45 else {}
    ax.set_xticks(range(len(columns)), columns, fontsize=size, **slant)
    ax.set_yticks(range(len(rows)), rows, fontsize=size)
    for (row, column), count in np.ndenumerate(counts):
        if count or len(rows) <= 5:
            colour = "white" if count > counts.max() / 2 else "black"
            ax.text(column, row, str(count), ha="center", va="center", color=colour, size=size)
