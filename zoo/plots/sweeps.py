"""Plots of a sweep."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from zoo.plots.style import COLOURS, LINES, figure, log_scale

Curve = Float[np.ndarray, "points 2"]
"""Pairs of a step and a cost."""

_MAX_CURVES = 300
_MAX_TICKS = 16
_MAX_ANNOTATED_COLUMNS = 12
_OUTLINE: dict[str, Any] = {"color": COLOURS[1], "linewidth": 3, "clip_on": False, "zorder": 3}


def leaderboard(
    names: Sequence[str], means: Sequence[float], spreads: Sequence[float], cost: str
) -> Figure:
    """Plots the scores of the best settings, from top to bottom.

    Args:
        names: The name of each setting.
        means: The mean score of each setting over its repeats.
        spreads: The standard deviation of each score, or 0 without repeats.
        cost: The name of the score, for the axis label.

    Returns:
        The figure.

    Examples:
        >>> names = ["lr 0.1", "lr 0.01"]
        >>> fig = plots.leaderboard(names, [0.21, 0.34], [0.02, 0.01], "validation cost")
    """
    fig, ax = figure(size=(7.5, 1.4 + 0.3 * len(names)))
    ax.errorbar(means, range(len(names)), xerr=spreads, fmt="o", capsize=3 if any(spreads) else 0)
    ax.set_yticks(range(len(names)), names, fontsize=9)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.set_xlabel(f"{cost} (mean ± standard deviation)" if any(spreads) else cost)
    ax.set_title("Best settings")
    return fig


def sweep_curves(others: Sequence[Curve], leaders: dict[str, Curve], cost: str) -> Figure:
    """Plots the learning curves of the best settings in colour, and the others in grey.

    Args:
        others: The curves to draw in grey. Each is an array of `(step, cost)` rows.
        leaders: The curves to highlight, by name.
        cost: The name of the cost, for the axis label.

    Returns:
        The figure.

    Examples:
        >>> best = np.array([[10, 0.5], [20, 0.2]])
        >>> other = np.array([[10, 0.6], [20, 0.4]])
        >>> fig = plots.sweep_curves([other], {"lr 0.1": best}, "validation cost")
    """
    fig, ax = figure(size=(7.5, 5))
    # A trial that diverged at once has no points.
    shown = [curve for curve in others[:: len(others) // _MAX_CURVES + 1] if len(curve)]
    if shown:
        ax.add_collection(LineCollection(shown, colors="0.8", lw=0.6, label="other settings"))
    for rank, (name, curve) in enumerate(leaders.items()):
        line, marker = LINES[rank % len(LINES)], "." if len(curve) < 10 else ""
        ax.plot(*curve.T, line, label=name, zorder=9 - rank, marker=marker)
    costs = np.concatenate([curve[:, 1] for curve in leaders.values()])
    starts = [curve[0, 1] for curve in (*shown, *leaders.values())]
    if costs.min() > 0:
        log_scale(ax, "y")
        ax.set_ylim(costs.min() / 1.2, 1.5 * max(costs.max(), float(np.median(starts))))
    ends = [curve[-1, 0] for curve in (*shown, *leaders.values())]
    if max(ends) > 8 * np.median(ends):  # halving stops most trials early
        log_scale(ax, "x")
    ax.set(xlabel="step", ylabel=cost, title="Learning curves")
    fig.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return fig


def heat_map(
    costs: Float[np.ndarray, "rows columns"],
    rows: tuple[str, Sequence[str]],
    columns: tuple[str, Sequence[str]],
    cost: str,
    lower_is_better: bool = True,
) -> Figure:
    """Plots a score over two hyperparameters, and outlines the best setting.

    Args:
        costs: The score of each setting. NaN is drawn in grey.
        rows: The name of the hyperparameter on the vertical axis, and its values.
        columns: The same for the horizontal axis.
        cost: The name of the score, for the colour bar.
        lower_is_better: Whether the best score is the lowest.

    Returns:
        The figure.

    Examples:
        >>> costs = np.array([[0.4, 0.2], [0.3, np.nan]])
        >>> rows, columns = ("hidden", ["8", "32"]), ("lr", ["0.01", "0.1"])
        >>> fig = plots.heat_map(costs, rows, columns, "validation cost")
    """
    fig, ax = figure(size=(7.5, min(6, 2.2 + 0.35 * len(costs))))
    low, high = np.nanmin(costs), np.nanmax(costs)
    # Clip the colour range, or a few trials that nearly diverged would dominate it.
    if not lower_is_better:
        low = max(low, min(0, high - 1))
    elif low > 0:
        high = min(high, 100 * low)
    is_wide = lower_is_better and high > 3 * low > 0
    scale = LogNorm(low, high) if is_wide else Normalize(low, high)
    colours = colormaps["viridis_r" if lower_is_better else "viridis"].with_extremes(bad="0.92")
    image = ax.imshow(costs, cmap=colours, norm=scale, aspect="auto", origin="lower")
    bar = fig.colorbar(image, label=cost, extend="max" if np.nanmax(costs) > high else "neither")
    _plain_ticks(bar.ax, low, high, isinstance(scale, LogNorm))
    row, column = np.unravel_index(np.nanargmin(costs if lower_is_better else -costs), costs.shape)
    ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, **_OUTLINE))
    if costs.shape[1] <= _MAX_ANNOTATED_COLUMNS and len(costs) <= _MAX_TICKS:
        _write_costs(ax, costs, scale, lower_is_better)
    for axis, (name, values) in ((ax.yaxis, rows), (ax.xaxis, columns)):
        every = (len(values) - 1) // _MAX_TICKS + 1
        axis.set_ticks(range(0, len(values), every), values[::every], fontsize=8)
        axis.set_label_text(name)
        axis.set_visible(bool(name))
    ax.tick_params(axis="x", rotation=45)
    blanks = " (grey: diverged or not tried)" if np.isnan(costs).any() else ""
    ax.set_title(f"Best setting outlined{blanks}")
    return fig


def _write_costs(
    ax: Axes, costs: Float[np.ndarray, "rows columns"], scale: Normalize, high_is_dark: bool
) -> None:
    for row, column in np.argwhere(~np.isnan(costs)):
        cost = costs[row, column]
        colour = "white" if (scale(cost) > 0.5) == high_is_dark else "black"
        ax.text(column, row, f"{cost:.3g}", ha="center", va="center", color=colour, size=8)


def _plain_ticks(ax: Axes, low: float, high: float, log: bool) -> None:
    if log:
        ax.set_yticks(np.geomspace(low, high, 5))
    else:
        ax.yaxis.set_major_locator(MaxNLocator(5))
    ax.yaxis.set_major_formatter("{x:.3g}")
    ax.minorticks_off()
