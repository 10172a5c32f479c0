"""The training of one network."""

from dataclasses import replace
from functools import partial

import numpy as np

from zoo.config import Config
from zoo.data import Dataset, Target
from zoo.data.dataset import sample_rows
from zoo.data.features.splitting import sides
from zoo.engine import Outcome, Tracker
from zoo.engine.digest import digest
from zoo.errors import DivergedError
from zoo.model.predictor import HostParams, Predictor
from zoo.training import class_weights
from zoo.training.advice import health
from zoo.training.encoded import EncodedData, Fold
from zoo.training.identity import digest_of_structure, trial_id
from zoo.training.job import HeldOutLogits, Job, Trained
from zoo.training.pilot import with_augmentation
from zoo.training.preparation import hold_out
from zoo.training.recipes import Hyperparameters, resolve
from zoo.training.task import encoded_for, train_networks

_MOST_CALIBRATED = 100_000
_GROUPS_HELD_OUT = 0.25
"""More than the usual fraction, since a score on few groups is noisy."""


def network_job(dataset: Dataset, target: Target, options: Config) -> Job:
    fold = Fold.of(*hold_out(dataset, target, options), target, options)
    hyper = resolve(options, fold.encoded)
    return Job(hyper, fold, partial(_train, fold, options, hyper))


def _train(
    fold: Fold, options: Config, hyper: Hyperparameters, tracker: Tracker, data_id: str
) -> Trained:
    hyper = with_augmentation(hyper, options, fold.encoded)
    tracker.total_steps = hyper.steps
    identity = data_id and trial_id(digest(data_id, digest_of_structure(hyper)), hyper, hyper.seed)
    (outcomes,) = train_networks(fold.encoded, {0: (identity, hyper)}, tracker)
    if outcomes[0].diverged:
        tracker.discard_finished()
        raise DivergedError(health.divergence(hyper, outcomes[0]))
    return from_outcome(fold, options, hyper, outcomes[0])


def from_outcome(fold: Fold, options: Config, hyper: Hyperparameters, outcome: Outcome) -> Trained:
    encoded, params = encoded_for(hyper, fold.encoded), outcome.params()
    model = _model(fold.encoded, options, hyper, params)
    costs = {"train": outcome.train_cost}
    costs |= {} if outcome.validation_cost is None else {"validation": outcome.validation_cost}
    advise = partial(health.examine, params, hyper, encoded, outcome)
    return Trained(
        model,
        hyper,
        replace(fold, encoded=encoded),
        outcome.history(),
        outcome.kept_step,
        advise,
        partial(_retrain_by_group, encoded, options, hyper),
        costs,
    )


def _retrain_by_group(
    encoded: EncodedData, options: Config, hyper: Hyperparameters, groups: np.ndarray
) -> HeldOutLogits | None:
    data = replace(encoded.source, groups=groups)
    kept, held_out = sides(data, _GROUPS_HELD_OUT, stratify=encoded.target.task == "classes")
    train = encoded.train.take(kept)
    rest = replace(encoded, train=train, stopping=None, source=data.take(kept))
    stopping = rest.for_early_stopping if hyper.keep_best else None
    is_full = (hyper.batch_size or 0) >= (stopping or rest).m
    hyper = replace(hyper, batch_size=None if is_full else hyper.batch_size)
    (outcomes,) = train_networks(
        rest, {0: ("", replace(hyper, keep_best=bool(stopping)))}, Tracker()
    )
    if outcomes[0].diverged:
        return None
    model = _model(rest, options, hyper, outcomes[0].params())
    return HeldOutLogits(np.flatnonzero(held_out), model.logits(encoded.train.x[held_out]))


def _model(
    encoded: EncodedData, options: Config, hyper: Hyperparameters, params: HostParams
) -> Predictor:
    model = Predictor(hyper.net, params, encoded.inputs, encoded.target)
    if "class_weight" not in options or options.get("recipe") == "textbook":
        return model
    rows = sample_rows(np.arange(encoded.m), _MOST_CALIBRATED)
    (x, y, _), weights = encoded.train.take(rows), encoded.source.take(rows).weights
    return class_weights.calibrated(model, options["class_weight"], x, y, weights)
