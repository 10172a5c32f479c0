"""The result of a training: its model, its scores, its history and its plots."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import zoo
from zoo import metrics
from zoo.data import Dataset
from zoo.data.dataset import sample_rows
from zoo.data.schema import is_image_shape
from zoo.engine import Timings
from zoo.errors import Advice, InputError
from zoo.metrics import Predictions, Scores, Values
from zoo.model import store
from zoo.model.predictor import Predictor
from zoo.support.display import Displayed, Row
from zoo.support.files import to_csv
from zoo.training.job import TrainingSettings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

HISTORY = "history.csv"
_PLOTS = ("learning-curve", "predictions", "mistakes", "calibration", "importance", "boundary")
FILES = (HISTORY, *(f"{name}.png" for name in _PLOTS))
_MAX_PLOTTED_MISTAKES, _MAX_PLOTTED_POINTS = 18, 2000


class PlotData(NamedTuple):
    """What the plots need from one split of the data."""

    split: str
    true: Values
    predicted: Predictions
    worst: np.ndarray
    """The indices of the misclassified rows with the largest losses."""
    images: np.ndarray | None
    """The images in those rows."""
    points: Dataset | None
    """A sample of the rows, for a classifier with two numeric inputs."""

    @staticmethod
    def of(split: str, data: Dataset, predicted: Predictions, model: Predictor) -> PlotData:
        true, shape = model.target.values(data), data.x.shape[1:]
        wrong = np.flatnonzero((true != predicted.predictions).reshape(len(true), -1).any(axis=1))
        worst = wrong[np.argsort(-predicted.losses[wrong])][:_MAX_PLOTTED_MISTAKES]
        images = np.asarray(data.x)[worst] if is_image_shape(shape) else None
        rows = sample_rows(np.arange(len(data)), _MAX_PLOTTED_POINTS)
        points = data.take(rows) if model.has_boundary else None
        return PlotData(split, true, predicted, worst, images, points)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Displayed):
    """A finished training, as `zoo.train` returns it.

    The plots of predictions use the test set if there is one, then the validation set, and
    otherwise the training set.

    Attributes:
        model: The trained model.
        hyperparameters: Every setting that was used, including the defaults.
        scores: The metrics for `"train"`, and for `"validation"` and `"test"` if those exist.
        rows: The number of rows in each of those splits.
        history: The columns of `history.csv`: each `step`, the `cost` before its update, and the
            training and validation losses at the steps where they were measured.
        kept_step: The number of updates that the model's parameters have had.
        advice: Problems with the training, each with a fix. Empty for a healthy run.
        warnings: What was left out of the data, and why the scores might not hold on new data.
            Each was also issued as a `ZooWarning`.
        timings: The time spent on preparing, compiling and training.
        importance_rows: The name of the split that `importance` is measured on.

    Examples:
        >>> import zoo
        >>> run = zoo.train("iris", hidden=8, steps=200)
        >>> run.to_frame().index.tolist()
        ['train', 'validation']
        >>> run.scores["train"]["accuracy"] > run.baseline["train"]["accuracy"]
        True
        >>> run.plot_learning_curve().axes[0].has_data()
        True
    """

    model: Predictor
    hyperparameters: TrainingSettings
    scores: dict[str, Scores]
    rows: dict[str, int]
    history: dict[str, np.ndarray]
    kept_step: int
    advice: tuple[Advice, ...]
    warnings: tuple[Advice, ...]
    timings: Timings
    importance_rows: str
    _importance: Callable[[], dict[str, float]]
    _plot_data: PlotData
    _sources: tuple[Path | None, ...]

    def __getstate__(self) -> dict[str, Any]:
        # Pickle the computed importances, rather than the data that they are computed from.
        return vars(self) | {"_importance": partial(dict, self.importance)}

    @property
    def baseline(self) -> dict[str, dict[str, float]]:
        """The scores of always predicting the training set's mean or most frequent class."""
        return {split: scores.baseline for split, scores in self.scores.items()}

    @property
    def importance(self) -> dict[str, float]:
        """The increase in the loss when each column is shuffled, divided by the baseline loss."""
        return self._importance()

    @property
    def headline(self) -> str:
        """The name of the main metric for this task."""
        return metrics.headline(self.model.target, self.scores["train"])

    def save(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Saves the model, its history and its plots. `zoo.load` opens the model again.

        Args:
            directory: The output directory. It is created if necessary.
            overwrite: Whether to replace a model that is already there.

        Raises:
            InputError: If the directory cannot be written to, or already holds a model.
        """
        history = to_csv(list(self.history), zip(*self.history.values(), strict=True))
        plots = {
            "learning-curve": self.plot_learning_curve,
            "predictions": self.plot_predictions,
            "mistakes": self._plot_data.images is not None and self.plot_mistakes,
            "calibration": self.model.target.task != "quantity" and self.plot_calibration,
            "importance": bool(self.importance) and self.plot_importance,
            "boundary": self.model.has_boundary and self.plot_boundary,
        }
        files = {f"{name}.png": zoo.plots.to_png(plot()) for name, plot in plots.items() if plot}
        files[HISTORY], folder = history.encode(), Path(directory)
        stale = set(FILES) - set(files) if store.holds_model(folder) else set()
        store.save(self.model, folder, overwrite, files, self._sources)
        for name in stale:  # these plots show the model that has just been replaced
            (folder / name).unlink(missing_ok=True)

    def plot_learning_curve(self) -> Figure:
        """Plots the training and validation losses against the step.

        Returns:
            A Matplotlib figure.
        """
        settings = self.hyperparameters
        epoch_steps = math.ceil(self.rows["train"] / (settings.batch_size or self.rows["train"]))
        smoothing = min(epoch_steps, max(1, len(self.history["step"]) // 20))
        title = "Learning curve"
        if settings.is_ensemble:
            title += " of the leading candidate, averaged over its folds"
        return zoo.plots.learning_curve(self.history, self.kept_step, smoothing, title)

    def plot_predictions(self) -> Figure:
        """Plots the predictions against the true values.

        Returns:
            A Matplotlib figure.
        """
        split, true, predicted, *_ = self._plot_data
        return zoo.plots.predictions(self.model.target, true, predicted.predictions, split)

    def plot_mistakes(self) -> Figure:
        """Shows the misclassified images with the largest losses.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: If the inputs are not images.
        """
        split, true, predicted, worst, images, _ = self._plot_data
        if images is None:
            raise InputError("Mistakes can be plotted only for images. Use plot_predictions().")
        labels = true[worst], predicted.predictions[worst]
        return zoo.plots.mistakes(self.model.target, images, *labels, split)

    def plot_calibration(self) -> Figure:
        """Plots the observed frequency of a class against its predicted probability.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: If the model is a regression model.
        """
        if self.model.target.task == "quantity":
            raise InputError("A regression model has no probabilities. Use plot_predictions().")
        split, true, predicted, *_ = self._plot_data
        return zoo.plots.calibration(self.model.target, true, predicted.outputs, split)

    def plot_importance(self) -> Figure:
        """Plots the permutation importance of the columns.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: If the inputs are images, or have more than 2,048 columns.
        """
        if not self.importance:
            raise InputError("Importance needs a table or a 2-D array of at most 2,048 columns.")
        return zoo.plots.importance(self.importance, self.importance_rows)

    def plot_boundary(self) -> Figure:
        """Plots the decision boundary, with a sample of the data on top.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: Unless the model is a classifier with two numeric inputs.
        """
        if not self._plot_data.points:
            raise InputError("A decision boundary needs a classifier with two numeric inputs.")
        figure, ax = zoo.plots.figure(size=(6.4, 5.6))
        zoo.plots.decision_boundary(ax, self.model, self._plot_data.points)
        ax.set_title(f"Decision boundary and {self._plot_data.split} data")
        ax.legend(markerscale=2, edgecolor="white")
        return figure

    def to_frame(self) -> pd.DataFrame:
        """Collects the scores in a table.

        Returns:
            A DataFrame with one row per split and one column per metric.
        """
        import pandas as pd

        first = next(iter(self.baseline["train"]))
        rows = [
            {"rows": self.rows[split], **scores, f"baseline {first}": scores.baseline[first]}
            for split, scores in self.scores.items()
        ]
        return pd.DataFrame(rows, pd.Index(list(self.scores), name="data"))

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """Formats the scores as `zoo train` prints them.

        Returns:
            The header, and one row per metric.
        """
        return metrics.table(self.scores, self.rows, self.headline)

    def _rows(self) -> list[Row]:
        header, rows = self.table()
        return [dict(zip(header, row, strict=True)) for row in rows]

    def _paragraphs(self) -> list[str]:
        return [str(self.hyperparameters), *map(str, (*self.warnings, *self.advice))]
