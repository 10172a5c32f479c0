"""Figures of what a model's answers are worth: its calibration, and the columns that it uses."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from zoo.data import Target
from zoo.metrics import Values, by_class
from zoo.metrics.intervals import of_share
from zoo.plots.style import COLOURS, figure, plain

_MOST_BINS, _ROWS_A_BIN = 10, 25
_MOST_COLUMNS = 25


def calibration(
    target: Target, true: Values, outputs: Float[np.ndarray, "m nL"], rows: str
) -> Figure:
    """Of two classes, the second; of more, each row's likeliest; of labels, all together."""
    p, classes = by_class(target, outputs), np.array(target.classes, object)
    if target.task == "labels":
        what, given, is_true = "a label", p.ravel(), true.ravel() == 1
    elif len(classes) == 2:
        what, given, is_true = plain(classes[1], 24), p[:, 1], true == classes[1]
    else:
        what, given, is_true = (
            "the likeliest class",
            p.max(axis=1),
            true == classes[p.argmax(axis=1)],
        )
    count = int(np.clip(len(given) // _ROWS_A_BIN, min(2, len(given)), _MOST_BINS))
    bins = np.array_split(np.argsort(given, kind="stable"), count)
    said, seen = (np.array([values[b].mean() for b in bins]) for values in (given, is_true))
    low, high = np.transpose([of_share(s, 0, len(b)) for s, b in zip(seen, bins, strict=True)])

    made, ax = figure(size=(5.6, 5.2))
    label = f"bins of about {len(bins[-1]):,}, with 95% intervals"
    ax.errorbar(said, seen, [seen - low, high - seen], marker="o", capsize=3, label=label)
    ax.axline((0, 0), slope=1, color=COLOURS[-1], linewidth=1, label="calibrated")
    top = 1.03 * max(said.max(), high.max())
    ax.set(xlim=(-top / 50, top), ylim=(-top / 50, top), ylabel="how often it was true")
    ax.set(
        xlabel=f"probability given to {what}", title=f"Calibration on the {len(true):,} {rows} rows"
    )
    ax.legend(frameon=False, loc="upper left")
    return made


def importance(rises: Mapping[str, float], rows: str) -> Figure:
    """`rises` has the largest first."""
    names = list(rises)[:_MOST_COLUMNS]
    made, ax = figure(size=(6.4, 1.5 + 0.24 * len(names)))
    ax.barh(range(len(names)), [rises[name] for name in names])
    ax.set_yticks(range(len(names)), [plain(name, 28) for name in names])
    ax.axvline(0, color=COLOURS[-1], linewidth=1)
    first = f" (the first {len(names)} of {len(rises):,})" * (len(rises) > len(names))
    ax.set(
        ylim=(len(names) - 0.4, -0.6),
        xlabel="rise in the loss when shuffled, over the baseline's loss",
    )
    made.suptitle(f"Which columns matter, on the {rows} rows{first}")
    return made
