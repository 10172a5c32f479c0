"""The four plots. Each is built once and then given new data. `theme.yaml` styles them."""

from typing import Any

import numpy as np
from bokeh import models
from bokeh.palettes import interp_palette
from bokeh.plotting import figure
from bokeh.transform import dodge, linear_cmap
from numpy.linalg import norm

from zoo.playground.points import Points
from zoo.playground.training import Snapshot

CLASS_COLOURS = np.array(["#0072B2", "#E68200", "#009E73", "#CC79A7", "#56B4E9", "#333333"])
_CLASS_RGB = np.array([list(bytes.fromhex(colour[1:])) for colour in CLASS_COLOURS])
_SIGNED_COLOURS = interp_palette(("#762A83", "#FFFFFF", "#1B7837"), 255)
_GRID_SIZE, _UNIT_STRIDE = 160, 4
_TILE_GAPS = (0, 0), (2, 2), (0, 0)  # a tenth of a unit's 40 rows
_ROUNDING = 1e-10  # gradients below this size may be nothing but rounding error
_AXIS_PIXELS = 56  # the same margin keeps the bars under their layers


def _figure(name: str, **options: Any) -> Any:
    return figure(name=name, tools="", **options)


def _source(name: str, columns: str) -> Any:
    return models.ColumnDataSource({column: [] for column in columns.split()}, name=name)


def _scaled(values: Any, axis: Any = None) -> Any:
    """Scales to between -1 and 1, keeping 0 at 0."""
    return np.nan_to_num(values / abs(values).max(axis, keepdims=True).clip(1e-30))


class BoundaryPlot:
    def __init__(self) -> None:
        self.figure = _figure("boundary", x_range=(0, 1), y_range=(0, 1))
        self.regions = _source("regions", "image frame")
        self.points = _source("points", "x y colour fill label")
        self.image = self.figure.image_rgba("image", 0, 0, 1, 1, source=self.regions).glyph
        colours = {"line_color": "colour", "fill_color": "fill"}
        self.figure.scatter(source=self.points, size=6, legend_field="label", **colours)
        self.figure.add_layout(self.figure.legend[0], "above")

    def reset(self, points: Points) -> None:
        """Draws the points, and lays `grid` over them."""
        x, y = map(np.concatenate, zip(points.train, points.test, strict=True))
        corners = np.array([x.min(axis=0) - 0.2, x.max(axis=0) + 0.2])
        centres = np.linspace(corners[0], corners[1], 2 * _GRID_SIZE + 1, dtype=np.float32)[1::2]
        self.grid = np.stack(np.meshgrid(*centres.T), axis=-1)
        (left, bottom), (right, top) = corners * points.std + points.mean
        self.figure.x_range.update(start=left, end=right)
        self.figure.y_range.update(start=bottom, end=top)
        self.image.update(x=left, y=bottom, dw=right - left, dh=top - bottom)
        for axis, name in zip(self.figure.axis, points.axes, strict=True):
            axis.axis_label = models.PlainText(text=name)  # or $$x$$ would be read as TeX
        self.points.data = dict(
            zip("xy", (x * points.std + points.mean).T, strict=True),
            colour=CLASS_COLOURS[y],
            fill=np.where(np.arange(len(y)) < len(points.train[1]), CLASS_COLOURS[y], "white"),
            label=np.array(points.classes)[y],
        )

    def draw(self, snapshot: Snapshot, frame: int) -> None:
        """The likeliest class gives the colour, and its lead over the next gives the opacity."""
        probabilities = np.nan_to_num(snapshot.responses[-1])
        lead = np.diff(np.sort(probabilities)[..., -2:])
        rgba = np.dstack([_CLASS_RGB[probabilities.argmax(axis=-1)], 110 * lead]).astype(np.uint8)
        self.regions.data = {"image": [rgba.view(np.uint32)[..., 0]], "frame": [frame]}


class LossPlot:
    def __init__(self) -> None:
        self.figure = _figure("loss", y_range=models.DataRange1d(start=0))
        self.losses = _source("losses", "step train test")
        self.figure.line("step", "train", source=self.losses, color="#1F2937", line_width=2)
        self.figure.line("step", "test", source=self.losses, color="#C2410C", line_width=2)

    def draw(self, snapshot: Snapshot, step: int) -> None:
        (train, _), (test, _) = snapshot.scores
        row = {"step": [step], "train": [float(train)], "test": [float(test)]}
        if step == 0:
            self.losses.data = row
        elif step > 1.005 * self.losses.data["step"][-1]:  # so that a long run has few points
            self.losses.stream(row)


class NetworkPlot:
    """Layer l is a column of units at x = l."""

    def __init__(self) -> None:
        self.figure = _figure("network", x_range=(0, 1), y_range=(-0.5, 0.5))
        self.figure.axis.visible, self.figure.min_border_left = False, _AXIS_PIXELS
        self.edges = _source("edges", "x0 y0 x1 y1 width value")
        self.columns = _source("columns", "image x dw dh")
        self.units = _source("units", "x y width height")
        sign = linear_cmap("value", _SIGNED_COLOURS[::254], -1, 1)
        edges = self.figure.segment(source=self.edges, line_width="width", color=sign, alpha=0.6)
        tooltips = [(name, f"@{name}") for name in ("weight", "manual", "autodiff")]
        self.figure.add_tools(models.HoverTool(renderers=[edges], tooltips=tooltips))
        colours = models.LinearColorMapper(palette=_SIGNED_COLOURS, low=-1, high=1)
        self.figure.image(y=0, source=self.columns, anchor="center", color_mapper=colours)
        self.figure.rect(source=self.units, fill_alpha=0, color="#64748B")

    def draw(self, snapshot: Snapshot, shown: str) -> None:
        *layers, outputs = (each[::_UNIT_STRIDE, ::_UNIT_STRIDE].T for each in snapshot.responses)
        tiles = [*(_scaled(layer, axis=(1, 2)) for layer in layers), outputs]
        sizes = list(map(len, tiles))
        self.figure.x_range.update(start=-0.3, end=len(sizes) - 0.7)
        aspect = (len(sizes) - 0.4) * self.figure.inner_height / max(self.figure.inner_width, 1)
        spacing = 1 / max(*sizes, 4, aspect / 0.55)
        height = spacing / 1.1
        width = height * aspect  # so that a unit is square
        heights = [spacing * ((size - 1) / 2 - np.arange(size)) for size in sizes]
        self.columns.data = {
            # One image per layer is much quicker to send and draw than one per unit.
            "image": [np.concatenate(np.pad(each[::-1].mT, _TILE_GAPS)) for each in tiles],
            "x": [*range(len(sizes))],
            "dw": [width] * len(sizes),
            "dh": [spacing * size for size in sizes],
        }
        x, y = np.repeat(np.arange(len(sizes)), sizes), np.concatenate(heights)
        self.units.data = {"x": x, "y": y, "width": [width] * len(x), "height": [height] * len(x)}
        bundles = []
        for l, matrices in enumerate(snapshot.matrices):
            ends = np.meshgrid(*heights[l : l + 2], l + width / 2, l + 1 - width / 2, indexing="ij")
            bundles.append(matrices | dict(zip(("y0", "y1", "x0", "x1"), ends, strict=True)))
        edges = {key: np.concatenate([each[key] for each in bundles], None) for key in bundles[0]}
        value = _scaled(edges["weight" if shown == "weights" else "manual"])
        self.edges.data = edges | {"value": value, "width": 0.15 + 5 * abs(value)}


class GradientPlot:
    """A pair of bars under each layer's weights, with their values written above them."""

    def __init__(self, x_range: Any) -> None:
        self.figure = _figure("gradients", x_range=x_range, y_range=(-7, 4.5))
        self.figure.xaxis.visible, self.figure.min_border_left = False, _AXIS_PIXELS
        powers = {-6: "10⁻⁶", -4: "10⁻⁴", -2: "10⁻²", 0: "1"}
        self.figure.yaxis.update(ticker=list(powers), major_label_overrides=powers)
        self.bars = _source("bars", "x manual autodiff manual_text autodiff_text gap gap_colour")
        for i, (name, colour) in enumerate([("manual", "#0072B2"), ("autodiff", "#64748B")]):
            x = dodge("x", 0.22 * i - 0.11)
            self.figure.vbar(x, 0.2, top=name, bottom=-7, color=colour, source=self.bars)
            self.figure.text("x", 3.8 - 1.2 * i, f"{name}_text", color=colour, source=self.bars)
        self.figure.text("x", 1.4, "gap", color="gap_colour", source=self.bars)

    def draw(self, snapshot: Snapshot) -> None:
        pairs = [(each["manual"], each["autodiff"]) for each in snapshot.matrices]
        manual, autodiff, errors = np.array([(norm(a), norm(b), norm(a - b)) for a, b in pairs]).T
        gaps = errors / np.maximum(manual, autodiff).clip(_ROUNDING)
        data: Any = {"x": np.arange(len(gaps)) + 0.5}
        for name, norms in (("manual", manual), ("autodiff", autodiff)):
            data[name] = np.log10(norms.clip(1e-7, 5))
            data[f"{name}_text"] = [f"{size:#.2g}" for size in norms]
        data["gap"] = [f"{gap:.0%} off" for gap in gaps]
        data["gap_colour"] = ["#15803D" if gap < 0.005 else "#DC2626" for gap in gaps]
        self.bars.data = data
