"""One training: read, split, encode, train, score."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from zoo.config import Config, Keywords, Reading
from zoo.data import Dataset, Source, Target, read, read_like, split
from zoo.data.dataset import sample_rows
from zoo.data.features.extremes import review_extremes
from zoo.data.features.splitting import sides
from zoo.engine import Outcome, Tracker
from zoo.engine.digest import digest
from zoo.engine.tracking import Progress
from zoo.errors import DivergedError
from zoo.keywords import checked, part
from zoo.model import store
from zoo.model.predictor import HostParams, Predictor
from zoo.training import class_weights, ensemble, network, run
from zoo.training.advice import health
from zoo.training.conclusion import conclude
from zoo.training.encoded import EncodedData, Fold, encoding_of
from zoo.training.pilot import with_augmentation
from zoo.training.recipes import Hyperparameters, resolve, validation_share
from zoo.training.task import encoded_for, identity_of, train_networks
from zoo.training.trained import HeldOutLogits, Trained

_MOST_CALIBRATED = 100_000
_GROUPS_HELD_OUT = 0.25
"""More than the usual fraction, since a score on few groups is noisy."""


def train(
    data: Source,
    *,
    test: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Unpack[Keywords],
) -> run.Run:
    """Trains one model, or raises `DivergedError`. The keywords are `zoo train`'s options.

    With `out` the run is saved there, and an interrupted one goes on from its checkpoint.
    """
    options, reading = split_keywords(keywords)
    if out is not None:
        paths = [Path(source) for source in (data, test) if isinstance(source, str | os.PathLike)]
        store.require_room(Path(out), overwrite, run.FILES, paths)
    dataset, target = read_training_data(data, reading, options)
    threshold = options.get("threshold")
    target.with_threshold(threshold)  # to fail now, if at all
    fold, numbers = prepared(dataset, target, options)
    tested = None if test is None else read_like(test, fold.encoded.inputs, target, **reading)

    tracker, identity = Tracker(None if out is None else Path(out), progress, finished=[]), ""
    if out is not None:
        identity = digest(digest_of_data(dataset, target), len(fold.train), encoding_of(options))
    if numbers is None:
        trained = _train_network(fold, options, tracker, identity)
    else:
        trained = ensemble.train_ensemble(fold, numbers, options, tracker, identity)
    result = conclude(trained, tested, tracker.timings, threshold)
    if out is not None:
        result.save(out, overwrite)
    tracker.discard_finished()
    return result


def prepared(dataset: Dataset, target: Target, options: Config) -> tuple[Fold, np.ndarray | None]:
    """For the ensemble, also each training row's fold. For one network, None."""
    if ensemble.is_default(options, dataset):
        own: Any = {name: value for name, value in options.items() if name != "class_weight"}
        known, held_out = hold_out(dataset, target, Config(validation=0) | own)
        if (numbers := ensemble.folds_of(known, target)) is not None:
            return Fold.of(known, held_out, target, own), numbers
    return Fold.of(*hold_out(dataset, target, options), target, options), None


def _train_network(fold: Fold, options: Config, tracker: Tracker, identity: str) -> Trained:
    hyper = resolve(with_augmentation(options, fold.encoded), fold.encoded)
    tracker.total_steps = hyper.steps
    identity = identity and digest(identity, identity_of(hyper), hyper.numbers, hyper.seed)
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


def split_keywords(keywords: Mapping[str, Any]) -> tuple[Config, Reading]:
    given = checked(keywords, Keywords)
    network.require_known_names(part(given, Config))
    return part(given, Config), part(given, Reading)


def read_training_data(source: Source, reading: Reading, options: Config) -> tuple[Dataset, Target]:
    dataset = read(source, **reading)
    target = network.read_target(dataset, options)
    return review_extremes(dataset, target), target


def hold_out(data: Dataset, target: Target, options: Config) -> tuple[Dataset, Dataset | None]:
    """The split ignores the seed, so that every trial of a sweep is judged on the same rows."""
    share = validation_share(options, len(data))
    return split(data, share, stratify=target.task == "classes") if share else (data, None)


def digest_of_data(data: Dataset, target: Target) -> str:
    """It does not depend on where the data lies."""
    found = hashlib.sha256(f"{target.task} {target.width}".encode())
    if isinstance(data.x, np.ndarray):
        columns = [data.x]
    else:
        found.update(json.dumps(list(map(str, data.x.columns))).encode())
        columns = [data.x[name].to_numpy() for name in data.x.columns]
    for values in (*columns, data.y, data.groups, data.weights, data.times):
        found.update(b"" if values is None else _bytes(values))
    for name, limits in data.input_limits.items():
        found.update(json.dumps([name, limits.low, limits.high]).encode())
    return found.hexdigest()


def _bytes(values: np.ndarray) -> bytes | memoryview:
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values).data
    return json.dumps(list(map(str, values.tolist()))).encode()
