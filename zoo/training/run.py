"""A finished training: its model, its scores, its history and its figures."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Int, Num

from zoo import metrics, store
from zoo.data import Dataset, Target
from zoo.data.schema import is_image_shape
from zoo.display import Displayed
from zoo.engine import Outcome, Timings
from zoo.errors import Advice, InputError, warn
from zoo.files import to_csv
from zoo.metrics import Scores, Values
from zoo.predictor import Answers, Predictor
from zoo.training.advice import health, leaks
from zoo.training.encoded import Fold
from zoo.training.recipes import Hyperparameters

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

HISTORY, LEARNING_CURVE, PREDICTIONS, MISTAKES = FILES = (
    "history.csv",
    "learning-curve.png",
    "predictions.png",
    "mistakes.png",
)
_MISTAKES_SHOWN = 18


class _Shown(NamedTuple):
    """The part of the data that the plots draw."""

    part: str
    true: Values
    predicted: Values
    worst: Int[np.ndarray, " few"]
    """The mistaken rows with the largest losses."""
    images: Num[np.ndarray, "few height width ..."] | None

    @staticmethod
    def of(part: str, data: Dataset, target: Target, answers: Answers) -> _Shown:
        true = target.values(data)
        wrong = np.flatnonzero((true != answers.predictions).reshape(len(true), -1).any(axis=1))
        worst = wrong[np.argsort(-answers.losses[wrong])][:_MISTAKES_SHOWN]
        images = np.asarray(data.x)[worst] if is_image_shape(data.x.shape[1:]) else None
        return _Shown(part, true, answers.predictions, worst, images)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Displayed):
    model: Predictor
    hyperparameters: Hyperparameters
    scores: dict[str, Scores]
    """For `train`, and for `validation` and `test` where there is such data."""
    baseline: dict[str, Scores]
    """The same for always answering the training rows' mean or commonest class."""
    rows: dict[str, int]
    history: dict[str, np.ndarray]
    """`step`, `cost` before that step's update, and `validation_cost` where it was measured."""
    kept_step: int
    advice: tuple[Advice, ...]
    """What went badly, with the cure. Empty for a healthy run."""
    warnings: tuple[Advice, ...]
    """What was left out of the data, and why its scores might not hold. Each was also raised."""
    timings: Timings
    _shown: _Shown
    _sources: tuple[Path | None, ...]

    def save(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes the model, its history and its plots. `zoo.load` opens it."""
        from zoo.plots import to_png

        history = to_csv(list(self.history), zip(*self.history.values(), strict=True))
        files = {
            HISTORY: history.encode(),
            LEARNING_CURVE: to_png(self.plot_learning_curve()),
            PREDICTIONS: to_png(self.plot_predictions()),
        }
        if self._shown.images is not None:
            files[MISTAKES] = to_png(self.plot_mistakes())
        store.save(self.model, Path(directory), overwrite, files, self._sources)

    def plot_learning_curve(self) -> Figure:
        from zoo import plots

        size = self.hyperparameters.batch_size
        epoch = -(-self.rows["train"] // size) if size else 1
        smoothing = min(epoch, max(1, self.hyperparameters.steps // 20))
        return plots.learning_curve(self.history, self.kept_step, smoothing)

    def plot_predictions(self) -> Figure:
        from zoo import plots

        part, true, predicted, _, _ = self._shown
        return plots.predictions(self.model.target, true, predicted, part)

    def plot_mistakes(self) -> Figure:
        """The images that the model gets most wrong."""
        from zoo import plots

        part, true, predicted, worst, images = self._shown
        if images is None:
            raise InputError("Only a run on images has mistakes to draw. Use plot_predictions().")
        return plots.mistakes(self.model.target, images, true[worst], predicted[worst], part)

    def to_frame(self) -> pd.DataFrame:
        """The scores, a row for each part of the data."""
        return super().to_frame().set_index("data")

    def table(self) -> tuple[list[str], list[list[Any]]]:
        headline = next(iter(self.baseline["train"]))
        rows = [
            [part, self.rows[part], *scores.values(), self.baseline[part][headline]]
            for part, scores in self.scores.items()
        ]
        return ["data", "rows", *self.scores["train"], f"baseline {headline}"], rows

    def _rows(self) -> list[dict[str, Any]]:
        header, rows = self.table()
        return [dict(zip(header, row, strict=True)) for row in rows]

    def _paragraphs(self) -> list[str]:
        return [str(self.hyperparameters), *map(str, (*self.warnings, *self.advice))]


def conclude(
    fold: Fold, test: Dataset | None, hyper: Hyperparameters, outcome: Outcome, timings: Timings
) -> Run:
    """Scores the kept parameters on each part of the data: `train`, `validation`, `test`."""
    encoded = fold.encoded
    model = Predictor(hyper.net, outcome.params(), encoded.inputs, encoded.target)
    parts = {"train": fold.train, "validation": fold.validation, "test": test}
    examples_of = {"train": encoded.train, "validation": encoded.validation}
    datasets = {part: data for part, data in parts.items() if data}
    trivial = metrics.trivial_answer(model.target, model.target.values(fold.train))
    scores, baseline = {}, {}
    for part, data in datasets.items():
        if examples := examples_of.get(part):
            answers = model.answer(examples.x, examples.y, data.name)
        else:
            answers = model.answer_rows(data, labelled=True)
        scores[part] = model.score(data, answers)
        baseline[part] = metrics.score(model.target, model.target.values(data), trivial)
        shown = _Shown.of(part, data, model.target, answers)
    # These two are the costs that training saw, with its class weights and, for one, its penalty.
    scores["train"]["cost"] = outcome.train_cost
    if outcome.validation_cost is not None:
        scores["validation"]["cost"] = outcome.validation_cost

    known = [data for data in (fold.train, fold.validation) if data]
    doubts = [
        *fold.train.advice,
        *health.doubtful_target(model.target),
        *leaks.inputs_like_target(fold.train, model.target),
        *leaks.reliance_on_time(model, encoded, fold.train),
        *([*test.advice, *leaks.repeated_rows(known, test, model.target)] if test else ()),
    ]
    warn(doubts)
    return Run(
        model=model,
        hyperparameters=hyper,
        scores=scores,
        baseline=baseline,
        rows={part: len(data) for part, data in datasets.items()},
        history=outcome.history(),
        kept_step=outcome.kept_step,
        advice=health.examine(model, hyper, encoded, outcome, scores, baseline),
        warnings=tuple(doubts),
        timings=timings,
        _shown=shown,
        _sources=tuple(data.path for data in datasets.values()),
    )
