"""The metrics of each kind of target. The figures are scikit-learn's, which is slow to import."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from zoo.data import Dataset, Target
from zoo.display import Row
from zoo.metrics import intervals
from zoo.metrics.intervals import Influence, Interval

Values = Shaped[np.ndarray, "m ..."]
Outputs = Float[np.ndarray, "m nL"]

_RARE = 0.4
"""A class is rare if it has less than this much of an even share."""


class Answers(NamedTuple):
    """A row for each example."""

    predictions: Values
    outputs: Outputs
    """The last layer's activations."""
    losses: Float[np.ndarray, " m"]
    """Meaningful only for labelled data."""


class Scores(dict[str, float]):
    """Each metric by name. With several target columns, each is the mean over them."""

    rows: int
    intervals: dict[str, Interval]
    """For each metric, at 95%."""
    baseline: dict[str, float]
    """The same metrics for always answering the training rows' mean, or commonest class."""
    classes: list[Row]
    """For each class: its rows, precision, recall, F1, and AUC against the rest."""

    def as_json(self) -> dict[str, Any]:
        found = {"rows": self.rows, "intervals": self.intervals, "baseline": self.baseline}
        return {**self, **found} | ({"by_class": self.classes} if self.classes else {})


def score(target: Target, data: Dataset, answers: Answers, trivial: Answers) -> Scores:
    """`mean_loss` has no penalty or class weights."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # a metric that these rows leave undefined is NaN
        found = list(_metrics(target, data, answers))
        scores = Scores((name, value) for name, value, _ in found)
        scores.rows, scores.intervals = len(data), {name: bounds for name, _, bounds in found}
        scores.baseline = {name: value for name, value, _ in _metrics(target, data, trivial)}
        scores.classes = [] if target.task == "quantity" else _by_class(target, data, answers)
    return scores


def headline(target: Target, scores: Scores) -> str:
    """The metric to lead with. Where a class is rare, ignoring it would be accurate."""
    if target.task == "quantity":
        return "r2"
    shares = np.array([row["rows"] for row in scores.classes]) / scores.rows
    even = 1 / len(shares) if target.task == "classes" else 0.5
    if shares.min() >= _RARE * even:
        return "accuracy"
    return "auc" if "auc" in scores else "balanced_accuracy"


def by_class(target: Target, outputs: Outputs) -> Float[np.ndarray, "m classes"]:
    """Two classes may share one output."""
    return np.hstack([1 - outputs, outputs]) if len(target.classes) > target.width else outputs


_Metric = tuple[str, float, Interval]


def _metrics(target: Target, data: Dataset, answers: Answers) -> Iterator[_Metric]:
    if target.task == "quantity":
        yield from _of_quantities(target.values(data), answers.predictions, data)
    else:
        yield from _of_classes(target, data, answers)
    yield _size("mean_loss", answers.losses.mean(dtype=np.float64), answers.losses, data)


def _of_quantities(true: Values, predicted: Values, data: Dataset) -> Iterator[_Metric]:
    from sklearn import metrics

    true, predicted = (values.reshape(len(true), -1) for values in (true, predicted))
    squares, spread = (predicted - true) ** 2, (true - true.mean(axis=0)) ** 2
    mse, variance = squares.mean(axis=0), spread.mean(axis=0)
    r2 = metrics.r2_score(true, predicted) if variance.all() else math.nan
    influence = np.mean((squares - mse / variance * spread) / variance, axis=1)
    _, _, (low, high) = _size("unexplained", 1 - r2, influence, data)
    yield "r2", float(r2), (1 - high, 1 - low)
    rmse, influence = metrics.root_mean_squared_error(true, predicted), squares / np.sqrt(4 * mse)
    yield _size("rmse", rmse, influence.mean(axis=1), data)
    mae, influence = metrics.mean_absolute_error(true, predicted), np.sqrt(squares)
    yield _size("mae", mae, influence.mean(axis=1), data)


def _of_classes(target: Target, data: Dataset, answers: Answers) -> Iterator[_Metric]:
    from sklearn import metrics

    has, p = by_class(target, target.encode(data)), by_class(target, answers.outputs)
    true, predicted = _places(target, target.values(data)), _places(target, answers.predictions)
    right, counts = (true == predicted).astype(float), has.sum(axis=0)
    rarest = int(min(counts[counts > 0], default=0))

    def share(name: str, value: float, influence: Influence, rows: int = len(data)) -> _Metric:
        error = intervals.standard_error(influence, data.groups)
        return name, float(value), intervals.of_share(value, error, rows)

    yield share("accuracy", metrics.accuracy_score(true.ravel(), predicted.ravel()), right.mean(1))
    if target.task == "labels":
        yield share("exact_match", right.min(axis=1).mean(), right.min(axis=1))
    elif len(target.classes) == 2 and not counts.all():
        yield "auc", math.nan, (math.nan, math.nan)
    elif len(target.classes) == 2:
        influence = intervals.influence_on_auc(has[:, 1] > 0, p[:, 1])
        yield share("auc", metrics.roc_auc_score(has[:, 1], p[:, 1]), influence, rarest)
    balanced = np.mean(list(map(metrics.balanced_accuracy_score, true.T, predicted.T)))
    influence = np.mean(list(map(intervals.influence_on_class_mean, true.T, right.T)), axis=0)
    yield share("balanced_accuracy", float(balanced), influence, 2 * rarest)
    brier = metrics.mean_squared_error(has, p) * has.shape[1]  # summed over the classes
    yield _size("brier", brier, np.sum((p - has) ** 2, axis=1), data)


def _by_class(target: Target, data: Dataset, answers: Answers) -> list[Row]:
    from sklearn import metrics

    has, p = by_class(target, target.encode(data)), by_class(target, answers.outputs)
    true, predicted = _places(target, target.values(data)), _places(target, answers.predictions)
    figures = metrics.precision_recall_fscore_support(
        true, predicted, labels=range(len(target.classes)), zero_division=np.nan
    )
    return [
        {
            "class": label,
            "rows": int(rows),
            "precision": float(precision),
            "recall": float(recall),
            "f1": float(f1),
            "auc": float(metrics.roc_auc_score(y, chance)) if 0 < rows < len(y) else math.nan,
        }
        for label, y, chance, precision, recall, f1, rows in zip(
            target.classes, has.T, p.T, *figures, strict=True
        )
    ]


def _places(target: Target, values: Values) -> Int[np.ndarray, "m columns"]:
    """Each row's class by its number, or its 0 or 1 for each label."""
    if target.task == "labels":
        return values
    place = {label: number for number, label in enumerate(target.classes)}
    return np.array([place[label] for label in values.tolist()])[:, None]


def _size(name: str, value: float, influence: Influence, data: Dataset) -> _Metric:
    error = intervals.standard_error(influence.astype(np.float64), data.groups)
    return name, float(value), intervals.of_size(float(value), error)
