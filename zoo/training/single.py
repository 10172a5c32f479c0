"""One training: read, split, encode, train, score."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from zoo import store
from zoo.config import Config, Keywords, Reading
from zoo.data import Dataset, Source, Target, read, read_like, split
from zoo.data.features.outliers import without_outliers
from zoo.engine import Tracker
from zoo.engine.digest import digest
from zoo.engine.tracking import Progress
from zoo.errors import DivergedError
from zoo.keywords import checked, part
from zoo.training import network, run
from zoo.training.advice import health
from zoo.training.encoded import Fold, encoding_of, scales
from zoo.training.recipes import resolve, validation_share
from zoo.training.task import identity_of, train_networks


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
    fold = Fold.of(*hold_out(dataset, target, options), target, options)
    hyper = resolve(options, fold.encoded)
    tested = None if test is None else read_like(test, fold.encoded.inputs, target, **reading)

    tracker, identity = Tracker(None if out is None else Path(out), progress, hyper.steps), ""
    if out is not None:
        rows = digest_of_data(dataset, target), validation_share(options, len(dataset))
        numbers = hyper.lr, hyper.l2, hyper.seed
        identity = digest(rows, encoding_of(options), identity_of(hyper), numbers)
    for outcomes in train_networks(fold.encoded, {0: (identity, hyper)}, tracker):
        if outcomes[0].diverged:
            raise DivergedError(health.divergence(hyper, outcomes[0]))
        result = run.conclude(fold, tested, hyper, outcomes[0], tracker.timings)
        if out is not None:
            result.save(out, overwrite)
    return result


def split_keywords(keywords: Mapping[str, Any]) -> tuple[Config, Reading]:
    given = checked(keywords, Keywords)
    network.require_known_names(part(given, Config))
    return part(given, Config), part(given, Reading)


def read_training_data(source: Source, reading: Reading, options: Config) -> tuple[Dataset, Target]:
    dataset = read(source, **reading)
    target = network.read_target(dataset, options)
    return cleaned(dataset, target, options), target


def cleaned(dataset: Dataset, target: Target, options: Config) -> Dataset:
    # A loss that the user chose says how much an extreme target is to count.
    is_quantity, drops_rows = target.task == "quantity", "loss" not in options
    return without_outliers(dataset, is_quantity, drops_rows) if scales(options) else dataset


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
    return found.hexdigest()


def _bytes(values: np.ndarray) -> bytes | memoryview:
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values).data
    return json.dumps(list(map(str, values.tolist()))).encode()
