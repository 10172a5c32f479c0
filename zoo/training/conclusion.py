"""The last stage of a training: score the model, fit its intervals, and collect the warnings."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from zoo.config import Config
from zoo.data import Dataset
from zoo.data.dataset import sample_rows
from zoo.engine import Timings
from zoo.errors import Advice, DivergedError, InputError, warn
from zoo.metrics import Answers, Scores, headline
from zoo.model.intervals import Residuals, fit_residuals
from zoo.model.predictor import Predictor
from zoo.training.advice import health, leaks, subjects
from zoo.training.encoded import Examples
from zoo.training.importance import HeldOut, has_columns, importance
from zoo.training.job import Trained
from zoo.training.run import PlotData, Run

_MAX_SCORED_TRAINING_ROWS = 100_000


def conclude(trained: Trained, test: Dataset | None, timings: Timings, options: Config) -> Run:
    fold, model = trained.fold, trained.model.with_threshold(options.get("threshold"))
    encoded = fold.encoded

    def answers_to(examples: Examples) -> Answers:
        return model.answer(examples.x, examples.y, fold.train.name)

    rows = sample_rows(np.arange(encoded.m), _MAX_SCORED_TRAINING_ROWS)
    splits = {"train": (encoded.source.take(rows), answers_to(encoded.train.take(rows)))}
    if fold.validation and encoded.validation:
        splits["validation"] = fold.validation, answers_to(encoded.validation)
    elif trained.out_of_fold and "validation" not in options:
        rows, logits = trained.out_of_fold
        answers = model.from_logits(logits, encoded.train.y[rows])
        splits["validation"] = fold.train.take(rows), answers
    if test:
        splits["test"] = test, model.answer_rows(test, labelled=True)

    scores = {name: model.score(data, answers) for name, (data, answers) in splits.items()}
    for name, cost in trained.costs.items():
        _set_cost(scores[name], cost, has_weights=encoded.train.weights is not None)
    group_warnings = []
    if by_group := _score_on_new_groups(trained, model, scores.get("validation")):
        scores["new_groups"], group_warnings = by_group[0], [by_group[1]]
        if test:  # the summary shows the last scores
            scores["test"] = scores.pop("test")

    held_out = [HeldOut(model, encoded.validation)] if encoded.validation else trained.fold_models

    def importances() -> dict[str, float]:
        """Uses the validation set if there is one, then the test set, then the training set."""
        if not has_columns(model):
            return {}
        name = next(name for name in ("validation", "test", "train") if name in splits)
        data, baseline_loss = splits[name][0], scores[name].baseline["mean_loss"]
        if held_out:
            return importance(held_out, baseline_loss)
        examples = Examples(model.inputs.encode(data, model.dtype), model.target.encode(data), None)
        return importance([HeldOut(model, examples)], baseline_loss)

    seen = [data for data in (fold.train, fold.validation) if data]
    warnings = (
        *fold.train.advice,
        *health.ambiguous_target(model.target),
        *leaks.inputs_like_target(fold.train, model.target),
        *group_warnings,
        *leaks.reliance_on_time(held_out, fold.train),
        *([*test.advice, *leaks.repeated_rows(seen, test, model.target)] if test else ()),
    )
    warn(warnings)
    last = list(splits)[-1]
    return Run(
        model=replace(model, residuals=_residuals(trained, model)),
        hyperparameters=trained.settings,
        scores=scores,
        rows={name: scores[name].rows for name in scores} | {"train": len(fold.train)},
        history=trained.history,
        kept_step=trained.kept_step,
        advice=trained.advise(scores),
        warnings=warnings,
        timings=timings,
        _importance=cache(importances),
        _plot_data=PlotData.of(last, *splits[last], model),
        _sources=tuple(data.path for data in (fold.train, test) if data),
    )


def _set_cost(scores: Scores, cost: float, has_weights: bool) -> None:
    """The penalty shifts the confidence interval of the loss, and class weights scale it."""
    low, high = np.subtract(scores.intervals["mean_loss"], scores["mean_loss"])
    scale = cost / scores["mean_loss"] if has_weights and scores["mean_loss"] else 1
    scores["cost"], scores.intervals["cost"] = cost, (cost + scale * low, cost + scale * high)


def _score_on_new_groups(
    trained: Trained, model: Predictor, validation: Scores | None
) -> tuple[Scores, Advice] | None:
    """Returns scores and a warning if the model does far worse on unseen values of some column."""
    encoded = trained.fold.encoded
    if not validation or encoded.source.times is not None:
        return None
    error, metric = subjects.relative_error(validation), headline(model.target, validation)
    metric = metric if np.isfinite(validation[metric]) else "mean_loss"
    for column, groups, _ in subjects.likeliest_subjects(encoded, error):
        held_out = None
        with suppress(InputError, DivergedError):  # as when each class is one group
            held_out = trained.retrain_by_group(groups)
        is_repeated = np.bincount(groups)[groups] > 1
        if not held_out or not (kept := is_repeated[held_out.rows]).any():
            continue
        rows, logits = held_out.rows[kept], held_out.logits[kept]
        data = replace(encoded.source, groups=groups).take(rows)
        new = model.score(data, model.from_logits(logits, encoded.train.y[rows]))
        if subjects.is_large_rise(subjects.relative_error(new) - error, error):
            return new, subjects.warning(data, column, metric, validation[metric], new[metric])
    return None


def _residuals(trained: Trained, model: Predictor) -> tuple[Residuals, ...]:
    """Fits the prediction intervals to the held-out rows. The test set is never used."""
    encoded = trained.fold.encoded
    if model.target.task != "quantity":
        return ()
    if trained.out_of_fold:
        (x, y, _), Z = encoded.train.take(trained.out_of_fold.rows), trained.out_of_fold.logits
    elif encoded.validation:
        splits = [split for split in (encoded.validation, encoded.stopping) if split]
        x, y = np.vstack([split.x for split in splits]), np.vstack([split.y for split in splits])
        Z = model.logits(x)
    else:
        return ()
    true, predicted = model.target.decode(y), model.from_logits(Z, y).predictions
    kinds = {column.name: column.kind for column in model.inputs.columns}
    names = model.inputs.encoded_names if has_columns(model) else ()
    is_category = {j: kinds.get(name) == "category" for j, name in enumerate(names)}
    by_target = zip(true.reshape(len(y), -1).T, predicted.reshape(len(y), -1).T, strict=True)
    return tuple(fit_residuals(x, *pair, is_category) for pair in by_target)
