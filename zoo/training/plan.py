"""The trials of a sweep of the zoo's networks, each with the data that it is trained on."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.config import Config, Reading
from zoo.data import Dataset, Source, Target, folds, read
from zoo.data.features.extremes import review_extremes
from zoo.display import Row
from zoo.engine import Outcome, Tracker
from zoo.engine.digest import digest
from zoo.engine.task import Params
from zoo.errors import Advice, InputError, warn
from zoo.sweeps import halving
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.search import Point, Space, plain
from zoo.training import network, optimizers
from zoo.training.encoded import Fold, encoding_of
from zoo.training.identity import digest_of_data, digest_of_structure, trial_id
from zoo.training.pilot import with_augmentation
from zoo.training.preparation import hold_out, split_keywords, validation_fraction
from zoo.training.recipes import NUMBERS, Hyperparameters, resolve, unused
from zoo.training.start import Given
from zoo.training.task import encoded_for, train_networks


class TrialConfig(NamedTuple):
    options: Config
    reading: Reading

    @property
    def source_key(self) -> str:
        """All that decides its rows and its target."""
        options = self.options
        names_classes = isinstance(options.get("class_weight"), Mapping)
        head = options.get("model"), network.asked_output(options), options.get("loss")
        return repr((self.reading, head, names_classes))

    @property
    def data_key(self) -> str:
        """All that decides how they are split and encoded."""
        split = self.options.get("validation", self.options.get("recipe"))
        return repr((self.source_key, split, encoding_of(self.options)))


class Preparer:
    """Reads and encodes on demand. Only the latest is held, so memory does not grow with folds."""

    def __init__(self, source: Source, space: Space) -> None:
        self.source, self.fold_count = source, space.folds
        self._latest: dict[str, tuple[object, Any]] = {}

    def dataset(self, setting: TrialConfig) -> tuple[Dataset, Target, str]:
        """With its digest."""

        def checked() -> tuple[Dataset, Target, str]:
            raw = self._cached(
                "raw", repr(setting.reading), lambda: read(self.source, **setting.reading)
            )
            target = network.read_target(raw, setting.options)
            data = review_extremes(raw, target)
            return data, target, digest_of_data(data, target)

        return self._cached("dataset", setting.source_key, checked)  # type: ignore[no-any-return]

    def fold(self, setting: TrialConfig, k: int) -> Fold:
        def prepared() -> Fold:
            (data, target, _), options = self.dataset(setting), setting.options
            if self.fold_count is None:
                return Fold.of(*hold_out(data, target, options), target, options)
            stratify, count = target.task == "classes", self.fold_count
            sides = self._cached("sides", setting.source_key, lambda: folds(data, count, stratify))
            return Fold.of(data.take(sides[k][0]), data.take(sides[k][1]), target, options)

        return self._cached("fold", (setting.data_key, k), prepared)  # type: ignore[no-any-return]

    def _cached(self, what: str, key: object, make: Any) -> Any:
        if what not in self._latest or self._latest[what][0] != key:
            self._latest.pop(what, None)  # frees the old one first
            self._latest[what] = key, make()
        return self._latest[what][1]


@dataclass(frozen=True)
class NetworkPlan:
    manifest: Manifest
    preparer: Preparer
    settings: list[TrialConfig]
    hyperparameters: list[Hyperparameters]
    """For each trial."""

    def steps(self, trial: int) -> int:
        return self.hyperparameters[trial].steps

    def train(
        self, trials: Sequence[int], shortened_by: int, tracker: Tracker, finished: Collection[int]
    ) -> Iterator[dict[int, Outcome]]:
        by_data: dict[object, dict[int, tuple[str, Hyperparameters]]] = defaultdict(dict)
        for trial in trials:
            hyper = self.hyperparameters[trial]
            hyper = replace(hyper, steps=halving.shortened(hyper.steps, shortened_by))
            setting, k = self._place(trial)
            by_data[setting.data_key, k][trial] = self.manifest.ids[trial], hyper
        for members in by_data.values():
            if any(trial not in finished for trial in members):
                encoded = self.fold(next(iter(members))).encoded
                yield from train_networks(encoded, members, tracker, finished)

    def structure(self, trial: int) -> Params:
        return dict.fromkeys(self.hyperparameters[trial].net.shapes, 0)

    def fold(self, trial: int) -> Fold:
        return self.preparer.fold(*self._place(trial))

    def _place(self, trial: int) -> tuple[TrialConfig, int]:
        row = self.manifest.trials[trial]
        return self.settings[row["setting"]], row.get("fold", 0)


def make_plan(
    preparer: Preparer, keywords: Mapping[str, Any], space: Space, points: Sequence[Point]
) -> NetworkPlan:
    settings = [TrialConfig(*split_keywords({**keywords, **space.settings(p)})) for p in points]
    # An optimizer's constant, say, is for those of the swept optimizers that have it.
    for setting in settings if {"optimizer", "loss", "recipe"} & set(space.swept) else ():
        for name in unused(setting.options):
            del setting.options[name]  # type: ignore[misc]
    by_data: dict[str, list[int]] = defaultdict(list)
    for number, setting in enumerate(settings):
        by_data[setting.data_key].append(number)

    resolved: dict[tuple[int, int], tuple[Hyperparameters, str, Row]] = {}
    tasks, data_digests, scored_rows = set(), [], set()
    fold_numbers = range(space.folds or 1)
    for numbers, k in product(by_data.values(), fold_numbers):
        first = settings[numbers[0]]
        fold, (dataset, target, data_digest) = preparer.fold(first, k), preparer.dataset(first)
        tasks.add(target.with_threshold(first.options.get("threshold")).task)
        data_digests.append(data_digest)
        scored = (fold.validation or fold.train).y
        scored_rows.add((k, digest(np.asarray(scored).tolist()) if len(by_data) > 1 else ""))
        split = (
            (space.folds, k) if space.folds else validation_fraction(first.options, len(dataset))
        )
        data = digest(data_digest, split, encoding_of(first.options), fold.encoded.inputs.names)
        found = _resolved([settings[number].options for number in numbers], fold, data)
        resolved |= {(number, k): entry for number, entry in zip(numbers, found, strict=True)}
    if len(tasks) > 1:
        raise InputError(
            "Some of these settings take the target for classes and some for a quantity, so "
            "their scores cannot be compared. Sweep each kind on its own."
        )

    if len(scored_rows) > len(fold_numbers):
        message = "These settings are scored on different rows, so luck has a part in their ranks."
        warn([Advice("rows", message)])

    rows: list[Row] = []
    ids, hyperparameters = [], []
    for (number, point), seed, k in product(enumerate(points), space.seeds, fold_numbers):
        hyper, identity, shown = resolved[number, k]
        row = {"trial": len(rows), "setting": number, **_columns(space, point, shown), "seed": seed}
        rows.append(row | {"fold": k} if space.folds else row)
        ids.append(trial_id(identity, hyper, seed))
        hyperparameters.append(replace(hyper, seed=seed))

    part = "validation" if fold.validation else "train"
    measure = _measure(space, tasks.pop())
    held_out = len(dataset) if space.folds else len(fold.validation or ())
    manifest = Manifest(
        data_sha256=data_digests[0],
        options={n: plain(v) for n, v in split_keywords(keywords)[0].items() if n != "init"},
        swept=space.swept,
        repeats=space.repeats,
        halving=space.halving,
        rungs=halving.rung_count(len(points)) if space.halving else 1,
        ranked_by=f"{part}_{measure}",
        maximize=measure != "cost",
        validation_rows=held_out if fold.validation and measure == "cost" else None,
        trials=tuple(rows),
        ids=tuple(ids),
        columns=tuple(dict.fromkeys(("train_cost", f"{part}_cost"))),
    )
    return NetworkPlan(manifest, preparer, settings, hyperparameters)


def _measure(space: Space, task: str) -> str:
    """What settings are ranked by: the cost, unless it means something else for some of them."""
    changes_cost = {"loss", "output", "class_weight", "huber_delta"}
    if task == "quantity":
        changes_cost |= {"scale", "recipe"}
    if {"one-vs-all", "age"} & set(space.values("model")):
        changes_cost.add("model")
    if changes_cost.isdisjoint(space.swept):
        return "cost"
    return "r2" if task == "quantity" else "accuracy"


def _resolved(
    settings: Sequence[Config], fold: Fold, data: str
) -> Iterator[tuple[Hyperparameters, str, Row]]:
    """Settings that differ only in their numbers share one start, which may be a large file."""
    common: dict[str, tuple[Hyperparameters, str]] = {}
    for options in settings:
        numbers: Any = {name: value for name, value in options.items() if name in NUMBERS}
        rest = {n: id(v) if n == "init" else v for n, v in options.items() if n not in numbers}
        key = repr((rest, list(numbers)))
        if key not in common:
            hyper = with_augmentation(resolve(options, fold.encoded), options, fold.encoded)
            common[key] = hyper, digest(data, digest_of_structure(hyper))
        hyper = replace(common[key][0], **numbers)
        yield hyper, common[key][1], _shown(hyper, options, encoded_for(hyper, fold.encoded).m)


def _shown(hyper: Hyperparameters, options: Mapping[str, Any], m: int) -> Row:
    """Each value as the command line takes it, so that a trial can be run alone."""
    activations, start = hyper.net.activations, hyper.start
    init = options.get("init", "")
    if isinstance(start, Given):
        init = f"{'given' if isinstance(init, Mapping) else Path(init).name} {start.digest[:12]}"
    row = {
        "hidden": ",".join(map(str, hyper.net.sizes[1:-1])),
        "activation": ",".join(activations[:1] if len(set(activations)) == 1 else activations),
        "init": init,
        "optimizer": optimizers.name_of(hyper.optimizer),
        "batch_size": hyper.batch_size or m,
        "steps": hyper.steps,
    }
    if "epochs" in options:
        row["epochs"] = options["epochs"]
    lr = None if optimizers.has_own_rate(hyper.optimizer) else hyper.lr
    return row | {"lr": lr, "l2": hyper.l2}


def _columns(space: Space, point: Point, shown: Row) -> Row:
    """The usual columns, after one for each other swept option."""
    labels = {
        name: ",".join(map(str, label)) if isinstance(label, tuple) else label
        for name, label in space.labels(point).items()
    }
    numbered = {"optimizer": labels["optimizer"]} if labels.get("optimizer") else {}
    return {name: labels[name] for name in space.swept if name not in shown} | shown | numbered
