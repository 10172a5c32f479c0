"""Figures of runs, sweeps and models, made without pyplot's global state."""

from matplotlib.axes import Axes

from zoo.plots.models import decision_boundary, network, pictures
from zoo.plots.runs import learning_curve, mistakes, predictions
from zoo.plots.scores import calibration, importance
from zoo.plots.style import COLOURS, LINES, MARKERS, figure, log_scale, plain, to_png
from zoo.plots.sweeps import heat_map, leaderboard, sweep_curves

__all__ = [
    "COLOURS",
    "LINES",
    "MARKERS",
    "Axes",
    "calibration",
    "decision_boundary",
    "figure",
    "heat_map",
    "importance",
    "leaderboard",
    "learning_curve",
    "log_scale",
    "mistakes",
    "network",
    "pictures",
    "plain",
    "predictions",
    "sweep_curves",
    "to_png",
]
