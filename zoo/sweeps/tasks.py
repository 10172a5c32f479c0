"""`sweep_task`: a sweep of the user's own model, loss and optimizer."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any

import jax
import numpy as np

from zoo.config import MAX_STEPS, STOPPING_SHARE, Training
from zoo.display import Row
from zoo.engine import Compiler, Data, Outcome, Task, Tracker, Trial, batches, train_all
from zoo.engine.digest import digest, digest_of_arrays
from zoo.engine.identity import TaskDigests
from zoo.engine.program import program_for
from zoo.engine.task import Batch, Params, Settings
from zoo.engine.tracking import Progress
from zoo.errors import InputError
from zoo.keywords import checked, checked_value
from zoo.sweeps import halving as rungs
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.result import Sweep
from zoo.sweeps.runner import Callback, run_sweep, write_plots
from zoo.sweeps.search import Point, Space, space_of

_ENGINE_OPTIONS = ("steps", "epochs", "batch_size")
"""They may be swept like a task's own settings."""
_COLUMNS = ("trial", "setting", "status", "spread", "steps_run", "train_cost", "validation_cost")


def sweep_task(
    task: Task,
    data: Batch,
    over: Mapping[str, Iterable[Any]] | None = None,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    validation: float | Batch | None = None,
    keep: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    random: int | None = None,
    adaptive: int | None = None,
    study: Any = None,
    halving: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    callback: Callback | None = None,
) -> Sweep:
    """Trains `task` on `data` with every combination of the values in `over`, or some of them.

    `data` is a pytree of arrays with examples along the first axis. `validation` is a share of
    it to hold out, or other data like it. The other keywords are those of `zoo.sweep`.
    """
    over = dict(over or {})
    given = {"steps": steps, "epochs": epochs, "batch_size": batch_size, "keep": keep}
    options = checked(given, Training)
    if both := [name for name in over if name in options]:
        raise InputError(f"{both[0]} is both swept and fixed. Give it once.")
    if taken := [name for name in over if name in _COLUMNS]:
        raise InputError(f"{taken[0]!r} names a column of the results. Rename that setting.")
    space = space_of(over, seed, seeds=seeds, random=random, adaptive=adaptive, halving=halving)
    parts = _split(_examples(data, "data"), validation)
    if keep == "best" and parts.validation is not None:
        train, stopping = _held_out(parts.train, STOPPING_SHARE, seed=1)
        parts = parts._replace(train=train, stopping=stopping)

    plan_for = _Planner(task, parts, options, space, is_stored=out is not None).plan
    with run_sweep(plan_for, space, out, progress, callback, study) as (result, folder):
        if folder and result.best:
            write_plots(result, folder)
    return result


@dataclass(frozen=True)
class _TaskPlan:
    manifest: Manifest
    task: Task
    data: Data
    trials: list[Trial]
    compiler: Compiler

    def steps(self, trial: int) -> int:
        return self.trials[trial].steps

    def train(
        self, trials: Sequence[int], shortened_by: int, tracker: Tracker, finished: Collection[int]
    ) -> Iterator[dict[int, Outcome]]:
        shorter = {t: _shortened(self.trials[t], shortened_by) for t in trials}
        return train_all(self.task, self.data, shorter, tracker, finished, self.compiler)

    def structure(self, trial: int) -> Params:
        return program_for(self.task, self.data, self.trials[trial])[1]


def _shortened(trial: Trial, by: int) -> Trial:
    """A schedule that takes its length from `h["steps"]` is shortened too."""
    steps = rungs.shortened(trial.steps, by)
    settings = trial.settings | {"steps": steps} if "steps" in trial.settings else trial.settings
    return replace(trial, steps=steps, settings=settings)


class _Planner:
    """An adaptive search plans again after each batch, so trials and compilations are kept."""

    def __init__(
        self, task: Task, data: Data, options: dict[str, Any], space: Space, is_stored: bool
    ) -> None:
        self._task, self._data, self._options, self._space = task, data, options, space
        self._digests = TaskDigests(task, data) if is_stored else None
        self._data_digest = digest_of_arrays(data) if is_stored else ""
        self._compiler = Compiler()
        self._trials: list[Trial] = []
        self._rows: list[Row] = []

    def plan(self, points: Sequence[Point]) -> _TaskPlan:
        """`points` begins with those of the call before."""
        space, trials, rows = self._space, self._trials, self._rows
        for number, seed in product(range(len(rows) // space.repeats, len(points)), space.seeds):
            trial = _trial(space.settings(points[number]), self._options, seed, self._data)
            code = self._digests.of(trial) if self._digests else points[number]
            how = seed, trial.steps, trial.batch_size, trial.keep_best
            trials.append(replace(trial, id=digest(self._data_digest, code, *how)))
            labels = space.labels(points[number])
            rows.append({"trial": len(rows), "setting": number, **labels, "seed": seed})
        manifest = Manifest(
            data_sha256=self._data_digest,
            options=self._options,
            swept=space.swept,
            repeats=space.repeats,
            halving=space.halving,
            rungs=rungs.rung_count(len(points)) if space.halving else 1,
            ranked_by="train_cost" if self._data.validation is None else "validation_cost",
            trials=tuple(rows),
            ids=tuple(trial.id for trial in trials),
            columns=("train_cost", "validation_cost"),
        )
        return _TaskPlan(manifest, self._task, self._data, list(trials), self._compiler)


def _trial(h: Settings, fixed: dict[str, Any], seed: int, data: Data) -> Trial:
    options = checked(fixed | {name: h[name] for name in _ENGINE_OPTIONS if name in h}, Training)
    m = batches.count(data.train)
    size = min(options.get("batch_size", m), m)
    steps = options.get("steps") or options.get("epochs", 0) * math.ceil(m / size)
    if not 0 < steps <= MAX_STEPS:
        raise InputError(f"Say how long to train, up to {MAX_STEPS:,} steps: --steps or --epochs.")
    if options.get("keep") == "best" and data.validation is None:
        raise InputError("Keeping the best epoch needs validation data. Add --validation 0.2.")
    return Trial("", h, seed, steps, size if size < m else None, options.get("keep") == "best")


def _examples(data: Batch, name: str) -> Batch:
    is_frame = hasattr(data, "columns") and hasattr(data, "items")
    arrays = jax.tree.map(np.asarray, dict(data.items()) if is_frame else data)
    leaves = jax.tree.leaves(arrays)
    if len({leaf.shape[:1] for leaf in leaves}) != 1 or leaves[0].shape[:1] in ((), (0,)):
        raise InputError(
            f"`{name}` is a pytree of arrays with the same number of examples along the first "
            f"axis. Its shapes are {[leaf.shape for leaf in leaves[:8]]}."
        )
    if wrong := [leaf.dtype for leaf in leaves if leaf.dtype.kind in "OSUMm"]:
        raise InputError(f"`{name}` holds an array of {wrong[0]}. Encode it as numbers.")
    return arrays


def _split(data: Batch, validation: float | Batch | None) -> Data:
    """The split ignores the seed, so that every trial is judged on the same rows."""
    if validation is None or (isinstance(validation, Real) and validation == 0):
        return Data(data)
    if not isinstance(validation, Real):
        held_out = _examples(validation, "validation")
        if len({jax.tree.structure(held_out), jax.tree.structure(data)}) > 1:
            raise InputError("`validation` is a share such as 0.2, or a pytree like `data`.")
        return Data(data, held_out)
    return Data(*_held_out(data, checked_value("validation", validation), seed=0))


def _held_out(data: Batch, share: float, seed: int) -> tuple[Batch, Batch]:
    m = batches.count(data)
    if not 0 < round(share * m) < m:
        raise InputError(f"Holding out {share} of {m:,} examples leaves one side empty.")
    is_held_out = np.random.default_rng(seed).permutation(m) < round(share * m)
    return jax.tree.map(lambda a: a[~is_held_out], data), jax.tree.map(
        lambda a: a[is_held_out], data
    )
