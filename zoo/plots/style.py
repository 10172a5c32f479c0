"""The style that all figures share."""

import io
import warnings
from typing import Any, Literal

from matplotlib.axes import Axes as Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""

LINES = ("-", "--", "-.", ":")
"""Line styles, for telling curves apart without colour."""

MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")
"""Marker styles, one per colour."""

_MAX_LABEL_LENGTH = 48


class _NotebookFigure(Figure):
    """Displays itself in a notebook, which a plain `Figure` does only after importing pyplot."""

    def _repr_png_(self) -> bytes:
        return to_png(self)


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 4.2), **subplots: Any
) -> tuple[Figure, Any]:
    """Creates a figure and its axes, like `plt.subplots` but without pyplot's global state.

    Args:
        rows: The number of rows of axes.
        columns: The number of columns of axes.
        size: The width and height in inches.
        **subplots: Passed to `Figure.subplots`.

    Returns:
        The figure, and either one `Axes` or an array of them.

    Examples:
        >>> fig, (left, right) = plots.figure(1, 2, size=(8, 3), sharey=True)
    """
    fig = _NotebookFigure(figsize=size, dpi=110, layout="constrained")
    axes = fig.subplots(rows, columns, **subplots)
    for ax in fig.axes:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
    return fig, axes


def log_scale(ax: Axes, *which: Literal["x", "y"]) -> None:
    """Makes axes logarithmic, with plain tick labels such as 0.2, 0.5 and 1.

    An axis with a narrow range is also labelled between the powers of ten.

    Args:
        ax: The axes to change.
        *which: `"x"`, `"y"` or both.

    Examples:
        >>> fig, ax = plots.figure()
        >>> plots.log_scale(ax, "x", "y")
        >>> ax.get_xscale()
        'log'
    """
    for name in which:
        ax.set(**{f"{name}scale": "log"})
        axis = ax.xaxis if name == "x" else ax.yaxis
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(_MinorTickFormatter())


class _MinorTickFormatter(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        assert self.axis
        low, high = sorted(self.axis.get_view_interval())
        shown = high < 5 * low or (high < 200 * low and f"{x:e}"[0] in "25")
        return f"{x:g}" if shown else ""


def plain(label: object, longest: int = _MAX_LABEL_LENGTH) -> str:
    """Makes a label safe to draw: one line, of limited length, with dollar signs escaped.

    Args:
        label: Any value, such as a class or a column name.
        longest: The maximum number of characters.

    Returns:
        Text that matplotlib will not interpret as mathematics.

    Examples:
        >>> plots.plain("sepal length (cm)", longest=13)
        'sepal length…'
    """
    text = " ".join(str(label).split())
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def to_png(fig: Figure) -> bytes:
    """Renders a figure as a PNG image.

    Args:
        fig: The figure.

    Returns:
        The contents of the PNG file.

    Examples:
        >>> fig, ax = plots.figure()
        >>> plots.to_png(fig)[1:4]
        b'PNG'
    """
    png = io.BytesIO()
    with warnings.catch_warnings():
        # Characters that the font lacks are drawn as boxes, so a warning would add nothing.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        fig.savefig(png, format="png")
    return png.getvalue()
