"""A finished training: its model, its scores, its history and its figures."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zoo import metrics
from zoo.data import Dataset
from zoo.data.dataset import sample_rows
from zoo.data.schema import is_image_shape
from zoo.display import Displayed, Row
from zoo.engine import Timings
from zoo.errors import Advice, InputError
from zoo.files import to_csv
from zoo.metrics import Answers, Scores, Values
from zoo.model import store
from zoo.model.predictor import Predictor
from zoo.training.job import TrainingSettings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

HISTORY = "history.csv"
_PLOTS = ("learning-curve", "predictions", "mistakes", "calibration", "importance", "boundary")
FILES = (HISTORY, *(f"{name}.png" for name in _PLOTS))
_MISTAKES_SHOWN, _POINTS_SHOWN = 18, 2000


class Shown(NamedTuple):
    """The part of the data that the plots draw."""

    part: str
    true: Values
    answers: Answers
    worst: np.ndarray
    """The mistaken rows with the largest losses."""
    images: np.ndarray | None
    """Of those."""
    points: Dataset | None
    """Some of the rows, for a classifier of two numbers."""

    @staticmethod
    def of(part: str, data: Dataset, answers: Answers, model: Predictor) -> Shown:
        true, shape = model.target.values(data), data.x.shape[1:]
        wrong = np.flatnonzero((true != answers.predictions).reshape(len(true), -1).any(axis=1))
        worst = wrong[np.argsort(-answers.losses[wrong])][:_MISTAKES_SHOWN]
        images = np.asarray(data.x)[worst] if is_image_shape(shape) else None
        rows = sample_rows(np.arange(len(data)), _POINTS_SHOWN)
        points = data.take(rows) if model.has_boundary else None
        return Shown(part, true, answers, worst, images, points)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Displayed):
    model: Predictor
    hyperparameters: TrainingSettings
    scores: dict[str, Scores]
    """For `train`, and for `validation` and `test` where there is such data."""
    rows: dict[str, int]
    history: dict[str, np.ndarray]
    """`step`, `cost` before that step's update, and the two losses where they were measured."""
    kept_step: int
    advice: tuple[Advice, ...]
    """What went badly, with the cure. Empty for a healthy run."""
    warnings: tuple[Advice, ...]
    """What was left out of the data, and why its scores might not hold. Each was also raised."""
    timings: Timings
    _importance: Callable[[], dict[str, float]]
    _shown: Shown
    _sources: tuple[Path | None, ...]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_importance": partial(dict, self.importance)}  # and not the data

    @property
    def baseline(self) -> dict[str, dict[str, float]]:
        """The scores of always answering the training rows' mean or commonest class."""
        return {part: scores.baseline for part, scores in self.scores.items()}

    @property
    def importance(self) -> dict[str, float]:
        """For each column, the rise in the loss when it is shuffled, over the baseline's loss."""
        return self._importance()

    @property
    def importance_rows(self) -> str:
        """The part of the data that `importance` is measured on."""
        has_validation = self.hyperparameters.is_ensemble or "validation" in self.scores
        return "validation" if has_validation else self._shown.part

    @property
    def headline(self) -> str:
        """The metric to read first."""
        return metrics.headline(self.model.target, self.scores["train"])

    def save(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes the model, its history and its plots. `zoo.load` opens it."""
        from zoo import plots

        history = to_csv(list(self.history), zip(*self.history.values(), strict=True))
        figures = {
            "learning-curve": self.plot_learning_curve,
            "predictions": self.plot_predictions,
            "mistakes": self._shown.images is not None and self.plot_mistakes,
            "calibration": self.model.target.task != "quantity" and self.plot_calibration,
            "importance": bool(self.importance) and self.plot_importance,
            "boundary": self.model.has_boundary and self.plot_boundary,
        }
        files = {f"{name}.png": plots.to_png(draw()) for name, draw in figures.items() if draw}
        folder = Path(directory)
        stale = set(FILES) - {HISTORY, *files} if store.holds_model(folder) else set()
        store.save(
            self.model, folder, overwrite, files | {HISTORY: history.encode()}, self._sources
        )
        for name in stale:  # they show the model that has just been replaced
            (folder / name).unlink(missing_ok=True)

    def plot_learning_curve(self) -> Figure:
        from zoo import plots

        settings = self.hyperparameters
        epoch = -(-self.rows["train"] // settings.batch_size) if settings.batch_size else 1
        smoothing = min(epoch, max(1, len(self.history["step"]) // 20))
        title = "Learning curve"
        if settings.is_ensemble:
            title += " of the leading candidate, averaged over its folds"
        return plots.learning_curve(self.history, self.kept_step, smoothing, title)

    def plot_predictions(self) -> Figure:
        from zoo import plots

        shown = self._shown
        return plots.predictions(
            self.model.target, shown.true, shown.answers.predictions, shown.part
        )

    def plot_mistakes(self) -> Figure:
        """The images that the model gets most wrong."""
        from zoo import plots

        part, true, answers, worst, images, _ = self._shown
        if images is None:
            raise InputError("Only a run on images has mistakes to draw. Use plot_predictions().")
        predicted = answers.predictions[worst]
        return plots.mistakes(self.model.target, images, true[worst], predicted, part)

    def plot_calibration(self) -> Figure:
        """How often a class is the true one, against the probability that it was given."""
        from zoo import plots

        if self.model.target.task == "quantity":
            raise InputError("A quantity has no probabilities to draw. Use plot_predictions().")
        shown = self._shown
        return plots.calibration(self.model.target, shown.true, shown.answers.outputs, shown.part)

    def plot_importance(self) -> Figure:
        from zoo import plots

        if not self.importance:
            raise InputError("Importance is for up to 2,048 columns of a table or a flat array.")
        return plots.importance(self.importance, self.importance_rows)

    def plot_boundary(self) -> Figure:
        """For a classifier of two numbers: the class of each point of the plane."""
        from zoo import plots

        if not self._shown.points:
            raise InputError("A decision boundary needs a classifier whose inputs are two numbers.")
        made, ax = plots.figure(size=(6.4, 5.6))
        plots.decision_boundary(ax, self.model, self._shown.points)
        ax.set_title(f"Decision boundary, under the {self._shown.part} rows")
        ax.legend(markerscale=2, edgecolor="white")
        return made

    def to_frame(self) -> pd.DataFrame:
        """The scores, a row for each part of the data."""
        import pandas as pd

        first = next(iter(self.baseline["train"]))
        rows = [
            {"rows": self.rows[part], **scores, f"baseline {first}": scores.baseline[first]}
            for part, scores in self.scores.items()
        ]
        return pd.DataFrame(rows, pd.Index(list(self.scores), name="data"))

    def table(self) -> tuple[list[str], list[list[Any]]]:
        return metrics.table(self.scores, self.rows, self.headline)

    def _rows(self) -> list[Row]:
        header, rows = self.table()
        return [dict(zip(header, row, strict=True)) for row in rows]

    def _paragraphs(self) -> list[str]:
        return [str(self.hyperparameters), *map(str, (*self.warnings, *self.advice))]
