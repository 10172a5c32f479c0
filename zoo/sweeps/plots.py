"""Plots of a sweep, for the `plot_…` methods of `Sweep`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from zoo.errors import InputError
from zoo.plots.style import COLOURS, LINES, figure, log_scale
from zoo.support.display import Row, format_value

if TYPE_CHECKING:
    from zoo.sweeps.result import Sweep

_MAX_CURVES = 300
_MAX_CELLS = 64
_RANDOM_SEARCH_BINS = 8
_MAX_TICKS = 16
_MAX_ANNOTATED_COLUMNS = 12
_OUTLINE: dict[str, Any] = {"color": COLOURS[1], "linewidth": 3, "clip_on": False, "zorder": 3}


def leaderboard(sweep: Sweep) -> Figure:
    rows, metric = _leaders(sweep), sweep.chosen_by.replace("_", " ")
    means, spreads = [row[sweep.chosen_by] for row in rows], [row["spread"] or 0 for row in rows]
    fig, ax = figure(size=(7.5, 1.4 + 0.3 * len(rows)))
    ax.errorbar(means, range(len(rows)), xerr=spreads, fmt="o", capsize=3 if any(spreads) else 0)
    ax.set_yticks(range(len(rows)), [_setting_label(sweep, row) for row in rows], fontsize=9)
    ax.grid(axis="y", color="0.92")
    xlabel = f"{metric} (mean ± standard deviation)" if any(spreads) else metric
    ax.set(xlabel=xlabel, ylim=(len(rows) - 0.5, -0.5), title="Best settings")
    return fig


def curves(sweep: Sweep) -> Figure:
    highlighted = _leaders(sweep)[: len(LINES)]
    leaders = [sweep.curve(row) for row in highlighted]
    settings = {row["setting"] for row in highlighted}
    rest = [row for row in sweep.leaderboard if row["setting"] not in settings]
    sample = map(sweep.curve, rest[:: len(rest) // _MAX_CURVES + 1])
    others = [curve for curve in sample if len(curve)]  # a trial may diverge on its first step

    fig, ax = figure(size=(7.5, 5))
    if others:
        ax.add_collection(LineCollection(others, colors="0.8", lw=0.6, label="other settings"))
    for rank, (row, curve) in enumerate(zip(highlighted, leaders, strict=True)):
        label, marker = _setting_label(sweep, row), "." if len(curve) < 10 else ""
        ax.plot(*curve.T, LINES[rank], label=label, zorder=9 - rank, marker=marker)
    costs = np.concatenate(leaders)[:, 1]
    if costs.min() > 0:
        typical_start = float(np.median([curve[0, 1] for curve in others + leaders]))
        log_scale(ax, "y")
        ax.set_ylim(costs.min() / 1.2, 1.5 * max(costs.max(), typical_start))
    ends = [curve[-1, 0] for curve in others + leaders]
    if max(ends) > 8 * np.median(ends):  # halving stops most trials early
        log_scale(ax, "x")
    split = sweep.chosen_by.partition("_")[0]
    ax.set(xlabel="step", ylabel=f"{split} cost", title="Learning curves")
    fig.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return fig


def heat_map(sweep: Sweep) -> Figure:
    _leaders(sweep)  # raises if there is nothing to draw
    rows = sorted(sweep.leaderboard, key=lambda row: row["setting"])
    by_size = sorted(sweep.manifest.swept, key=lambda name: len({row[name] for row in rows}))
    names = ["", "", *by_size][-2:]  # an axis without a name has a single cell
    cells, labels = zip(*(_cells(rows, name, is_2d=all(names)) for name in names), strict=True)
    scores = np.full([len(axis) for axis in labels], np.nan)
    best = np.fmax if sweep.manifest.maximize else np.fmin
    best.at(scores, cells, np.array([row[sweep.chosen_by] for row in rows], float))

    metric = sweep.chosen_by.replace("_", " ")
    if sweep.manifest.rungs > 1:
        metric += "\n(pruned settings had fewer steps)"
    fig, ax = figure(size=(7.5, min(6, 2.2 + 0.35 * len(scores))))
    _draw_scores(fig, ax, scores, metric, sweep.manifest.maximize)
    for axis, name, values in zip((ax.yaxis, ax.xaxis), names, labels, strict=True):
        every = (len(values) - 1) // _MAX_TICKS + 1
        axis.set_ticks(range(0, len(values), every), values[::every], fontsize=8)
        axis.set_label_text(name)
        axis.set_visible(bool(name))
    ax.tick_params(axis="x", rotation=45)
    blanks = " (grey: diverged or not tried)" if np.isnan(scores).any() else ""
    ax.set_title(f"Best setting outlined{blanks}")
    return fig


def _draw_scores(
    fig: Figure, ax: Axes, scores: Float[np.ndarray, "rows columns"], metric: str, maximize: bool
) -> None:
    low, high = np.nanmin(scores), np.nanmax(scores)
    # Clip the colour range, or a few trials that nearly diverged would dominate it.
    if maximize:
        low = max(low, min(0, high - 1))
    elif low > 0:
        high = min(high, 100 * low)
    is_log = not maximize and high > 3 * low > 0
    scale = LogNorm(low, high) if is_log else Normalize(low, high)
    colours = colormaps["viridis" if maximize else "viridis_r"].with_extremes(bad="0.92")
    image = ax.imshow(scores, cmap=colours, norm=scale, aspect="auto", origin="lower")
    ticks = np.geomspace(low, high, 5) if is_log else MaxNLocator(5)
    extend = "max" if np.nanmax(scores) > high else "neither"
    fig.colorbar(image, label=metric, extend=extend, ticks=ticks, format="%.3g").minorticks_off()

    row, column = np.unravel_index(np.nanargmax(scores if maximize else -scores), scores.shape)
    ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, **_OUTLINE))
    if scores.shape[1] <= _MAX_ANNOTATED_COLUMNS and len(scores) <= _MAX_TICKS:
        for y, x in np.argwhere(~np.isnan(scores)):
            colour = "black" if (scale(scores[y, x]) > 0.5) == maximize else "white"
            ax.text(x, y, f"{scores[y, x]:.3g}", ha="center", va="center", color=colour, size=8)


def _cells(rows: list[Row], name: str, is_2d: bool) -> tuple[list[int], list[str]]:
    """Returns each row's cell along one axis, and each cell's label. Many numbers are binned."""
    values: list[Any] = [row.get(name, "") for row in rows]
    distinct = list(dict.fromkeys(values))
    is_numeric = all(isinstance(value, int | float) for value in distinct)
    if is_numeric:
        distinct.sort()
    drawn_at_random = is_2d and len(distinct) == len(values) > _RANDOM_SEARCH_BINS
    if is_numeric and (drawn_at_random or len(distinct) > _MAX_CELLS):
        bins = np.array_split(distinct, _RANDOM_SEARCH_BINS if drawn_at_random else _MAX_CELLS)
        cell_of = {value: index for index, members in enumerate(bins) for value in members.tolist()}
        return [cell_of[value] for value in values], [f"≥ {members[0]:.2g}" for members in bins]
    cell_of = {value: index for index, value in enumerate(distinct)}
    return [cell_of[value] for value in values], [_value_label(value) for value in distinct]


def _leaders(sweep: Sweep) -> list[Row]:
    """Returns the best settings, without any that were pruned if others were not."""
    top = [row for row in sweep.leaders if row[sweep.chosen_by] is not None]
    if not top:
        raise InputError("There is nothing to draw: no setting has a score.")
    return [row for row in top if row["status"] == top[0]["status"]]


def _setting_label(sweep: Sweep, row: Row) -> str:
    values = [f"{name} {_value_label(row[name])}" for name in sweep.manifest.swept]
    return ", ".join(values) or "the only setting"


def _value_label(value: object) -> str:
    return format_value(value) or "none"
