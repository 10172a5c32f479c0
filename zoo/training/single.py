"""Trains a single network, as opposed to the ensemble."""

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
from zoo.training.encoded import EncodedData, PreparedFold
from zoo.training.identity import digest_of_structure, trial_id
from zoo.training.job import HeldOutLogits, Job, Trained
from zoo.training.pilot import with_augmentation
from zoo.training.preparation import hold_out
from zoo.training.recipes import Hyperparameters, resolve
from zoo.training.task import encoded_for, train_network

_MAX_CALIBRATION_ROWS = 100_000
_HELD_OUT_GROUP_FRACTION = 0.25
"""Larger than the usual validation fraction, since a score on few groups is noisy."""


def network_job(dataset: Dataset, target: Target, options: Config) -> Job:
    fold = PreparedFold.of(*hold_out(dataset, target, options), target, options)
    hyper = resolve(options, fold.encoded)
    return Job(hyper, fold, partial(_train, fold, options, hyper))


def _train(
    fold: PreparedFold, options: Config, hyper: Hyperparameters, tracker: Tracker, data_id: str
) -> Trained:
    hyper = with_augmentation(hyper, options, fold.encoded)
    tracker.total_steps = hyper.steps
    identity = data_id and trial_id(digest(data_id, digest_of_structure(hyper)), hyper, hyper.seed)
    outcome = train_network(fold.encoded, hyper, tracker, identity)
    if outcome.diverged:
        tracker.discard_finished()
        raise DivergedError(health.divergence_message(hyper, outcome))
    return from_outcome(fold, options, hyper, outcome)


def from_outcome(
    fold: PreparedFold, options: Config, hyper: Hyperparameters, outcome: Outcome
) -> Trained:
    encoded, params = encoded_for(hyper, fold.encoded), outcome.params()
    costs = {"train": outcome.train_cost, "validation": outcome.validation_cost}
    return Trained(
        model=_model(fold.encoded, options, hyper, params),
        settings=hyper,
        fold=replace(fold, encoded=encoded),
        history=outcome.history(),
        kept_step=outcome.kept_step,
        advise=partial(health.examine, params, hyper, encoded, outcome),
        retrain_by_group=partial(_retrain_by_group, encoded, options, hyper),
        costs={split: cost for split, cost in costs.items() if cost is not None},
    )


def _retrain_by_group(
    encoded: EncodedData, options: Config, hyper: Hyperparameters, groups: np.ndarray
) -> HeldOutLogits:
    data = replace(encoded.source, groups=groups)
    kept, held_out = sides(data, _HELD_OUT_GROUP_FRACTION, encoded.target.task == "classes")
    rest = replace(encoded, train=encoded.train.take(kept), stopping=None, source=data.take(kept))
    stopping = rest.for_early_stopping if hyper.keep_best else None
    batch_size = None if (hyper.batch_size or 0) >= (stopping or rest).m else hyper.batch_size
    outcome = train_network(rest, replace(hyper, batch_size=batch_size, keep_best=bool(stopping)))
    if outcome.diverged:
        raise DivergedError(health.divergence_message(hyper, outcome))
    model = _model(rest, options, hyper, outcome.params())
    return HeldOutLogits(np.flatnonzero(held_out), model.logits(encoded.train.x[held_out]))


def _model(
    encoded: EncodedData, options: Config, hyper: Hyperparameters, params: HostParams
) -> Predictor:
    model = Predictor(hyper.net, params, encoded.inputs, encoded.target)
    if "class_weight" not in options or options.get("recipe") == "textbook":
        return model
    rows = sample_rows(np.arange(encoded.m), _MAX_CALIBRATION_ROWS)
    (x, y, _), weights = encoded.train.take(rows), encoded.source.take(rows).weights
    return class_weights.calibrated(model, options["class_weight"], x, y, weights)
