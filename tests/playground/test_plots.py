import numpy as np
import pytest

pytest.importorskip("bokeh")
from zoo.playground.plots import BoundaryPlot, LossPlot, NetworkPlot
from zoo.playground.points import load_points
from zoo.playground.training import Snapshot


@pytest.fixture
def boundary():
    plot = BoundaryPlot()
    plot.reset(load_points("xor"))
    return plot


@pytest.fixture
def snapshot(boundary):
    """Class 1 is on the right, and only the weight from x₂ to class 0 is not zero."""
    right = boundary.grid[..., :1] > 0
    W = np.array([[0.0, 0.0], [-3.0, 0.0]])
    matrices = [{"weight": W, "manual": -W.T, "autodiff": -W.T}]
    return Snapshot(
        [(0.5, 1.0), (0.7, 1.0)], [boundary.grid, np.dstack([~right, right]) * 1.0], matrices
    )


def test_a_region_has_the_colour_of_its_class(boundary, snapshot):
    boundary.draw(snapshot, frame=1)
    left, right = boundary.regions.data["image"][0][0, [0, -1]]
    colours = dict(zip(boundary.points.data["label"], boundary.points.data["colour"], strict=True))
    for label, pixel in (("0", left), ("1", right)):
        assert "#" + pixel.tobytes()[:3].hex().upper() == colours[label]


@pytest.mark.parametrize(("shown", "start", "value"), [("weights", -1, -1), ("gradients", 1, 1)])
def test_units_and_lines_are_in_the_same_order(snapshot, shown, start, value):
    plot = NetworkPlot()
    for size in ("inner_width", "inner_height"):
        plot.figure.set_from_json(size, 400)  # as the browser does
    plot.draw(snapshot, shown)

    x2, x1 = np.split(plot.columns.data["image"][0], 2)  # an image's first row is at the bottom
    assert x1[20, 0] < 0 < x1[20, -1]
    assert x2[5, 20] < 0 < x2[-5, 20]
    edges = plot.edges.data
    widest = edges["width"].argmax()
    assert (np.sign(edges["y0"][widest]), np.sign(edges["y1"][widest])) == (start, -start)
    assert edges["value"][widest] == value


def test_a_long_run_keeps_few_points_and_its_start(snapshot):
    plot = LossPlot()
    for step in [0, 1, 2, *range(100_000, 101_000, 200)]:
        plot.draw(snapshot, step)
    assert plot.losses.data["step"] == [0, 1, 2, 100_000, 100_600]
