"""Plots for evaluating a model: calibration and feature importance."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from zoo.data import Target
from zoo.metrics import Values, by_class
from zoo.metrics.intervals import proportion_interval
from zoo.plots.style import COLOURS, figure, plain

_MAX_BINS, _ROWS_PER_BIN = 10, 25
_MAX_COLUMNS = 25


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
    label = f"bins of about {len(bins[-1]):,}, with 95% intervals"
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


def importance(rises: Mapping[str, float], rows: str) -> Figure:
    """Plots the permutation importance of the most important columns.

    Args:
        rises: The importance of each column, largest first, as in `Run.importance`.
        rows: The name of the split, such as `"test"`, for the title.

    Returns:
        The figure.

    Examples:
        >>> fig = plots.importance({"size": 0.6, "bedrooms": 0.1}, "test")
    """
    names = list(rises)[:_MAX_COLUMNS]
    fig, ax = figure(size=(6.4, 1.5 + 0.24 * len(names)))
    ax.barh(range(len(names)), [rises[name] for name in names])
    ax.set_yticks(range(len(names)), [plain(name, 28) for name in names])
    ax.axvline(0, color=COLOURS[-1], linewidth=1)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.set_xlabel("increase in loss when shuffled / baseline loss")
    note = f" (top {len(names)} of {len(rises):,})" if len(rises) > len(names) else ""
    fig.suptitle(f"Permutation importance on the {rows} rows{note}")
    return fig
