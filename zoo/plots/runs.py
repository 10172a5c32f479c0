"""Plots of one training run."""

import math
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from jaxtyping import Float, Num
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zoo.data import Target
from zoo.metrics import Values, by_class
from zoo.metrics.intervals import proportion_interval
from zoo.plots.style import COLOURS, figure, log_scale, plain

_MAX_CURVE_POINTS = 2500
_MAX_SCATTER_POINTS = 5000
_MAX_CLASSES = 30
_IMAGES_PER_ROW = 6
_MAX_BINS, _ROWS_PER_BIN = 10, 25
_MAX_COLUMNS = 25


def learning_curve(
    history: Mapping[str, np.ndarray], kept_step: int, smoothing: int, title: str = "Learning curve"
) -> Figure:
    """Plots the training and validation loss against the step.

    If the history has no `training_loss`, the training curve is the cost, including any penalty.

    Args:
        history: The columns of a run's history, as in `Run.history`.
        kept_step: The step whose parameters were kept. It is marked unless it is the last.
        smoothing: The number of steps over which the cost is averaged.
        title: The title of the plot.

    Returns:
        The figure.

    Examples:
        >>> history = {"step": np.arange(100), "cost": np.geomspace(1, 0.1, 100)}
        >>> fig = plots.learning_curve(history, kept_step=80, smoothing=5)
    """
    fig, ax = figure()
    steps, is_loss = history["step"], "training_loss" in history
    measured = ~np.isnan(history.get("validation_cost", np.nan * steps))
    if is_loss:
        training, ylabel = history["training_loss"][measured], "loss (excluding any penalty)"
        ax.plot(steps[measured] + 1, training, marker=".", ms=3, label="training")
    else:
        smoothing = max(smoothing, math.ceil(len(steps) / _MAX_CURVE_POINTS))
        starts = steps[::smoothing]
        counts = np.diff(starts, append=len(steps))
        training = np.add.reduceat(history["cost"], starts) / counts
        ylabel = "cost (including any penalty)"
        label = "training" if smoothing == 1 else f"training (mean of {smoothing} steps)"
        marker = "." if len(training) < 20 else ""
        ax.plot(starts + (counts - 1) / 2, training, label=label, marker=marker)
    if measured.any():
        validation = history["validation_cost"][measured]
        ax.plot(steps[measured] + 1, validation, "--", marker=".", ms=3, label="validation")
    if kept_step < len(steps):
        ax.axvline(kept_step, color=COLOURS[-1], linewidth=1, label=f"step {kept_step:,} (kept)")
    if training.min() > 0 and training.max() > 20 * training.min():
        log_scale(ax, "y")
    ax.set(xlabel="step", ylabel=ylabel, title=title)
    ax.legend(edgecolor="white")
    return fig


def predictions(target: Target, true: Values, predicted: Values, rows: str) -> Figure:
    """Plots a confusion matrix or, for regression, predicted against true values.

    Args:
        target: The model's `target`.
        true: The true labels or values.
        predicted: The predicted labels or values.
        rows: The name of the split, such as `"test"`, for the title.

    Returns:
        The figure.

    Examples:
        >>> iris = zoo.read("iris")
        >>> model = zoo.train(iris, model="softmax", steps=100).model
        >>> fig = plots.predictions(model.target, iris.y, model.predict(iris), "training")
    """
    fig, ax = figure(size=(6.4, 5.6))
    if target.task == "quantity":
        _draw_regression(ax, target, true, predicted)
    elif target.task == "labels":
        _draw_multilabel(ax, target, true, predicted)
    else:
        _draw_confusion_matrix(ax, target, true, predicted)
    ax.set_title(f"Predictions on the {len(true):,} {rows} rows")
    return fig


def mistakes(
    target: Target, images: Num[np.ndarray, "k h w ..."], true: Values, predicted: Values, rows: str
) -> Figure:
    """Draws images, each captioned with its true and predicted target.

    Args:
        target: The model's `target`.
        images: The images, in the order in which to draw them.
        true: The true target of each image.
        predicted: The predicted target of each image.
        rows: The name of the split, such as `"test"`, for the title.

    Returns:
        The figure.

    Examples:
        >>> digits = zoo.read("digits")
        >>> model = zoo.train(digits, model="softmax", steps=10).model
        >>> wrong = digits.take(model.predict(digits) != digits.y).take(slice(6))
        >>> images, predicted = wrong.x.reshape(-1, 8, 8), model.predict(wrong)
        >>> fig = plots.mistakes(model.target, images, wrong.y, predicted, "training")
    """

    def caption(value: Any) -> str:
        if target.task == "labels":
            return plain(", ".join(map(str, compress(target.classes, value))) or "none", 14)
        if target.task == "quantity":
            return plain(", ".join(f"{number:.4g}" for number in np.atleast_1d(value)), 14)
        return plain(value, 14)

    lines = max(1, math.ceil(len(images) / _IMAGES_PER_ROW))
    fig, axes = figure(lines, _IMAGES_PER_ROW, (10, 0.5 + 2 * lines), squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    for ax, image, label, prediction in zip(axes.flat, images, true, predicted, strict=False):
        shades = (image - float(images.min())) / (float(images.max()) - float(images.min()) or 1)
        ax.imshow(shades.reshape(*image.shape[:2], -1), cmap="gray", vmin=0, vmax=1)
        ax.set_title(f"true: {caption(label)}\npredicted: {caption(prediction)}", size=9)
    fig.suptitle(f"{'The worst' if len(images) else 'No'} mistakes on the {rows} rows")
    return fig


def calibration(
    target: Target, true: Values, outputs: Float[np.ndarray, "m nL"], rows: str
) -> Figure:
    """Plots a reliability diagram: observed frequency against predicted probability.

    For two classes it shows the second class, and for more it shows each row's most likely class.
    For a multi-label target, all labels are pooled.

    Args:
        target: The model's `target`.
        true: The true labels.
        outputs: The predicted probabilities, with one row per example.
        rows: The name of the split, such as `"test"`, for the title.

    Returns:
        The figure.

    Examples:
        >>> iris = zoo.read("iris")
        >>> model = zoo.train(iris, model="softmax", steps=100).model
        >>> fig = plots.calibration(model.target, iris.y, model.probabilities(iris), "training")
    """
    p, classes = by_class(target, outputs), np.array(target.classes, object)
    if target.task == "labels":
        event, confidence, is_true = "a label", p.ravel(), true.ravel() == 1
    elif len(classes) == 2:
        event, confidence, is_true = plain(classes[1], 24), p[:, 1], true == classes[1]
    else:
        event, confidence = "the most likely class", p.max(axis=1)
        is_true = true == classes[p.argmax(axis=1)]
    count = int(np.clip(len(confidence) // _ROWS_PER_BIN, min(2, len(confidence)), _MAX_BINS))
    bins = np.array_split(np.argsort(confidence, kind="stable"), count)
    predicted, observed = (
        np.array([values[b].mean() for b in bins]) for values in (confidence, is_true)
    )
    intervals = [proportion_interval(s, 0, len(b)) for s, b in zip(observed, bins, strict=True)]
    low, high = np.transpose(intervals)

    fig, ax = figure(size=(5.6, 5.2))
    label = f"bins of about {len(bins[-1]):,} rows, with 95% intervals"
    ax.errorbar(
        predicted, observed, [observed - low, high - observed], marker="o", capsize=3, label=label
    )
    ax.axline((0, 0), slope=1, color=COLOURS[-1], linewidth=1, label="perfectly calibrated")
    top = 1.03 * max(predicted.max(), high.max())
    ax.set(xlim=(-top / 50, top), ylim=(-top / 50, top), ylabel="observed frequency")
    ax.set_xlabel(f"predicted probability of {event}")
    ax.set_title(f"Calibration on the {len(true):,} {rows} rows")
    ax.legend(frameon=False, loc="upper left")
    return fig


def importance(importances: Mapping[str, float], rows: str) -> Figure:
    """Plots the permutation importance of the most important columns.

    Args:
        importances: The importance of each column, largest first, as in `Run.importance`.
        rows: The name of the split, such as `"test"`, for the title.

    Returns:
        The figure.

    Examples:
        >>> fig = plots.importance({"size": 0.6, "bedrooms": 0.1}, "test")
    """
    names = list(importances)[:_MAX_COLUMNS]
    fig, ax = figure(size=(6.4, 1.5 + 0.24 * len(names)))
    ax.barh(range(len(names)), [importances[name] for name in names])
    ax.set_yticks(range(len(names)), [plain(name, 28) for name in names])
    ax.axvline(0, color=COLOURS[-1], linewidth=1)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.set_xlabel("increase in loss when shuffled / baseline loss")
    note = f" (top {len(names)} of {len(importances):,})" if len(importances) > len(names) else ""
    fig.suptitle(f"Permutation importance on the {rows} rows{note}")
    return fig


def _draw_regression(ax: Axes, target: Target, true: Values, predicted: Values) -> None:
    shown = slice(None, None, math.ceil(len(true) / _MAX_SCATTER_POINTS))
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


def _draw_confusion_matrix(ax: Axes, target: Target, true: Values, predicted: Values) -> None:
    index_of = {label: index for index, label in enumerate(target.classes)}
    rows, columns = (np.array([index_of[label] for label in a.tolist()]) for a in (true, predicted))
    names = [plain(label, 20) for label in target.classes]
    if len(names) > _MAX_CLASSES:
        common = np.sort(np.argsort(-np.bincount(rows, minlength=len(names)))[: _MAX_CLASSES - 1])
        merged = np.full(len(names), len(common))
        merged[common] = np.arange(len(common))
        rows, columns = merged[rows], merged[columns]
        names = [*(names[i] for i in common), "others"]
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (rows, columns), 1)
    _draw_counts(ax, counts, names, names)
    ax.set(xlabel="predicted", ylabel="true")


def _draw_multilabel(ax: Axes, target: Target, true: Values, predicted: Values) -> None:
    cases = {
        "true positive": (1, 1),
        "false negative": (1, 0),
        "false positive": (0, 1),
        "true negative": (0, 0),
    }
    counts = np.stack([((true == t) & (predicted == p)).sum(axis=0) for t, p in cases.values()], 1)
    names = [plain(label, 20) for label in target.classes[:_MAX_CLASSES]]
    _draw_counts(ax, counts[:_MAX_CLASSES], names, list(cases))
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
