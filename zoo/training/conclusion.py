"""From a training to its `Run`: scores on each part of the data, intervals, and doubts."""

from dataclasses import replace
from functools import cache

import numpy as np

from zoo.data import Dataset
from zoo.data.dataset import sample_rows
from zoo.engine import Timings
from zoo.errors import Advice, warn
from zoo.metrics import Answers, Scores, headline
from zoo.model.intervals import Residuals, fit_residuals
from zoo.model.predictor import Predictor
from zoo.training.advice import health, leaks, subjects
from zoo.training.encoded import Examples
from zoo.training.importance import HeldOut, has_columns, importance
from zoo.training.job import Trained
from zoo.training.run import Run, Shown

MOST_TRAINING_ROWS_SCORED = 100_000
NEW_GROUPS = "new_groups"


def conclude(
    trained: Trained, test: Dataset | None, timings: Timings, threshold: float | None
) -> Run:
    fold, folds = trained.fold, trained.cross_validated
    encoded, model = fold.encoded, trained.model.with_threshold(threshold)

    def answers_to(examples: Examples) -> Answers:
        return model.answer(examples.x, examples.y, fold.train.name)

    rows = sample_rows(np.arange(encoded.m), MOST_TRAINING_ROWS_SCORED)
    parts = {"train": (encoded.source.take(rows), answers_to(encoded.train.take(rows)))}
    if fold.validation and encoded.validation:
        parts["validation"] = fold.validation, answers_to(encoded.validation)
    elif folds and folds.is_reported:
        answers = model.from_logits(folds.logits, encoded.train.y[folds.rows])
        parts["validation"] = fold.train.take(folds.rows), answers
    if test:
        parts["test"] = test, model.answer_rows(test, labelled=True)

    scores = {part: model.score(data, answers) for part, (data, answers) in parts.items()}
    for part, cost in trained.costs.items():
        # The penalty is a constant, and class weights scale the interval with the cost.
        found, has_weights = scores[part], encoded.train.weights is not None
        low, high = np.subtract(found.intervals["mean_loss"], found["mean_loss"])
        scale = cost / found["mean_loss"] if has_weights and found["mean_loss"] else 1
        found["cost"], found.intervals["cost"] = cost, (cost + scale * low, cost + scale * high)

    recognised = []
    if by_group := _score_on_new_groups(trained, model, scores.get("validation")):
        # The test scores stay last, since the summary and the plots are of the last part.
        tested = {"test": scores.pop("test")} if test else {}
        scores |= {NEW_GROUPS: by_group[0], **tested}
        recognised = [by_group[1]]

    @cache
    def held_out() -> list[HeldOut]:
        if folds and not encoded.validation:
            return [HeldOut(other, encoded.train.take(rows)) for other, rows in folds.models()]
        return [HeldOut(model, encoded.validation)] if encoded.validation else []

    def importances() -> dict[str, float]:
        """With no validation rows, on the test rows, or else on the training rows."""
        if not has_columns(model):
            return {}
        part = next(part for part in ("validation", "test", "train") if part in parts)
        data = parts[part][0]
        judged = held_out() or [
            HeldOut(
                model,
                Examples(model.inputs.encode(data, model.dtype), model.target.encode(data), None),
            )
        ]
        return importance(judged, scores[part].baseline["mean_loss"])

    known = [data for data in (fold.train, fold.validation) if data]
    doubts = [
        *fold.train.advice,
        *health.doubtful_target(model.target),
        *leaks.inputs_like_target(fold.train, model.target),
        *recognised,
        *leaks.reliance_on_time(held_out(), fold.train),
        *([*test.advice, *leaks.repeated_rows(known, test, model.target)] if test else ()),
    ]
    warn(doubts)
    last = list(parts)[-1]
    return Run(
        model=replace(model, residuals=_residuals(trained, model)),
        hyperparameters=trained.settings,
        scores=scores,
        rows={part: found.rows for part, found in scores.items()} | {"train": len(fold.train)},
        history=trained.history,
        kept_step=trained.kept_step,
        advice=trained.advise(scores),
        warnings=tuple(doubts),
        timings=timings,
        _importance=cache(importances),
        _shown=Shown.of(last, *parts[last], model),
        _sources=tuple(data.path for data in (fold.train, test) if data),
    )


def _score_on_new_groups(
    trained: Trained, model: Predictor, validation: Scores | None
) -> tuple[Scores, Advice] | None:
    """Where the model recognises rows by a column's values, and scores far worse on new ones."""
    encoded = trained.fold.encoded
    if not validation or encoded.source.groups is not None or encoded.source.times is not None:
        return None
    error = subjects.relative_error(validation)
    for column, groups, _ in subjects.likeliest_subjects(encoded, error):
        if not (held_out := trained.retrain_by_group(groups)):
            continue
        data = replace(encoded.source, groups=groups).take(held_out.rows)
        answers = model.from_logits(held_out.logits, encoded.train.y[held_out.rows])
        scores, metric = model.score(data, answers), headline(model.target, validation)
        if subjects.is_large_rise(subjects.relative_error(scores) - error, error):
            return scores, subjects.warning(
                data, column, metric, validation[metric], scores[metric]
            )
    return None


def _residuals(trained: Trained, model: Predictor) -> tuple[Residuals, ...]:
    """From every row that was not trained on, but never from the test rows."""
    encoded = trained.fold.encoded
    if model.target.task != "quantity":
        return ()
    if folds := trained.cross_validated:
        (x, y, _), Z = encoded.train.take(folds.rows), folds.logits
    elif encoded.validation:
        parts = [part for part in (encoded.validation, encoded.stopping) if part]
        x, y = np.vstack([part.x for part in parts]), np.vstack([part.y for part in parts])
        Z = model.logits(x)
    else:
        return ()
    true, predicted = model.target.decode(y), model.from_logits(Z, y).predictions
    kinds = {column.name: column.kind for column in model.inputs.columns}
    names = model.inputs.encoded_names if has_columns(model) else ()
    is_category = {j: kinds.get(name) == "category" for j, name in enumerate(names)}
    by_target = zip(true.reshape(len(y), -1).T, predicted.reshape(len(y), -1).T, strict=True)
    return tuple(fit_residuals(x, *pair, is_category) for pair in by_target)
