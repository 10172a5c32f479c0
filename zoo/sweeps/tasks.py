"""`sweep_task`: a sweep of the user's own model, loss and optimizer."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, Self

import jax
import numpy as np

from zoo.config import EARLY_STOPPING_FRACTION, MAX_STEPS, Training
from zoo.engine import Compiler, Data, Outcome, Task, Tracker, Trial, batches, train_all
from zoo.engine.digest import TaskDigests, digest, digest_of_arrays
from zoo.engine.program import program_for
from zoo.engine.task import EVALUATION_COST, Batch, Params, Settings
from zoo.engine.tracking import Progress
from zoo.errors import InputError, unknown
from zoo.support.keywords import checked, checked_value
from zoo.sweeps.halving import rung_count, shortened
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.result import Sweep
from zoo.sweeps.runner import Callback, run_sweep, write_plots
from zoo.sweeps.search import Point, Space, space_of

_ENGINE_OPTIONS = ("steps", "epochs", "batch_size")
"""Engine options that can be swept like a task's own settings."""
_COLUMNS = ("trial", "setting", "status", "spread", "steps_run", "train_cost", "validation_cost")
"""The columns of the results, whose names a setting cannot have."""


def sweep_task(
    task: Task,
    data: Batch | None,
    over: Mapping[str, Iterable[Any]] | None = None,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    validation: float | Batch | None = None,
    keep: str | None = None,
    rank_by: str = "cost",
    maximize: bool = False,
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
    """Trains `task` with each combination of the values in `over`, or a sample of them.

    Trials that differ only in their seeds and float settings share one compilation and train
    together.

    Args:
        task: The model, its loss and its optimizer.
        data: A pytree of arrays with examples along the first axis. If None, `batch` is None.
        over: The values to try for each name in `h`, as lists or `zoo.log_range`s. It may also
            hold `steps`, `epochs`, `batch_size` and `seed`.
        steps: The number of updates. Either this or `epochs` is required.
        epochs: The number of passes over the training data.
        batch_size: The batch size. By default, every step uses all of the training data.
        validation: A fraction of `data` to hold out, or separate data with the same structure.
        keep: `"last"` (default) keeps the final parameters. `"best"` keeps those with the lowest
            cost on a held-out 10% of the training data, and requires `validation`.
        rank_by: The entry of `task.evaluate` that ranks the settings. It is measured on the
            validation data if there is any, and otherwise on `data`. If there is no entry named
            `cost`, the default ranks by the loss.
        maximize: Whether higher values of `rank_by` are better.
        seed: The first seed. The default is 0.
        seeds: The number of consecutive seeds over which to average each setting.
        random: The number of settings to sample, instead of trying the full grid.
        adaptive: The number of settings for Optuna to choose, instead of trying the full grid.
        study: An Optuna study that minimises, to use for the adaptive search.
        halving: Whether to stop poor settings early by successive halving.
        out: The output directory. Repeating the call with the same directory resumes the sweep.
        progress: Called with the fraction completed, from 0 to 1.
        callback: Called with each trial's row as soon as it is stored.

    Returns:
        A `zoo.Sweep` with the trials, the leaderboard and each trial's parameters.

    Examples:
        >>> import jax.numpy as jnp, optax, zoo
        >>> task = zoo.Task(
        ...     init=lambda key, h: jnp.zeros(()),
        ...     loss=lambda mean, batch, key, h: jnp.mean((batch - mean) ** 2),
        ...     optimizer=lambda h: optax.sgd(h["lr"]),
        ... )
        >>> result = zoo.sweep_task(task, jnp.arange(5.0), {"lr": [0.001, 0.5]}, steps=10)
        >>> result.best["lr"], float(result.params(result.best))
        (0.5, 2.0)
    """
    over = dict(over or {})
    given = {"steps": steps, "epochs": epochs, "batch_size": batch_size, "keep": keep}
    options = checked(given, Training)
    if both := [name for name in over if name in options]:
        raise InputError(f"{both[0]} is both swept and fixed. Give it once.")
    if taken := [name for name in over if name in _COLUMNS]:
        raise InputError(f"{taken[0]!r} is the name of a results column. Rename that setting.")
    space = space_of(over, seed, seeds=seeds, random=random, adaptive=adaptive, halving=halving)
    if data is None and (batch_size is not None or validation is not None):
        raise InputError("`batch_size` and `validation` need `data`, which is None.")
    parts = Data(None) if data is None else _split(_as_arrays(data, "data"), validation)
    if keep == "best" and (maximize or rank_by != "cost"):
        raise InputError(
            'keep="best" always keeps the step with the lowest `cost`. '
            "Return your metric as the `cost` of `evaluate`, negated if higher is better, and "
            "leave out `rank_by` and `maximize`."
        )
    if keep == "best":
        if parts.validation is None:
            raise InputError("Keeping the best epoch needs validation data. Add --validation 0.2.")
        train, stopping = _hold_out(parts.train, EARLY_STOPPING_FRACTION, seed=1)
        parts = parts._replace(train=train, stopping=stopping)

    plan = _TaskPlan(task, parts, options, space, rank_by, maximize, is_stored=out is not None)
    with run_sweep(plan.extend, space, out, progress, callback, study) as (result, folder):
        if folder and result.best and result.best[result.chosen_by] is not None:
            write_plots(result, folder)
    return result


class _TaskPlan:
    """The trials of a task's sweep. An adaptive search adds to them after each batch."""

    def __init__(
        self,
        task: Task,
        data: Data,
        options: dict[str, Any],
        space: Space,
        rank_by: str,
        maximize: bool,
        is_stored: bool,
    ) -> None:
        first = _trial(space.settings(space.points()[0]), options, 0, data)
        column, needs_evaluation_cost = _ranking(task, data, first, rank_by)
        tasks = [task, _with_evaluation_cost(task)] if needs_evaluation_cost else [task]
        self._task, self._data, self._space = tasks[-1], data, space
        self._digests = [TaskDigests(version, data) for version in tasks] if is_stored else []
        self._compiler = Compiler()
        self._trials: list[Trial] = []
        self.manifest = Manifest(
            data_sha256=digest_of_arrays(data) if is_stored else "",
            options=options,
            swept=space.swept,
            repeats=space.repeats,
            halving=space.halving,
            rungs=rung_count(space.count) if space.halving else 1,
            ranked_by=column,
            maximize=maximize,
            trials=(),
            ids=(),
            columns=tuple(dict.fromkeys(("train_cost", "validation_cost", column))),
        )

    def extend(self, points: Sequence[Point]) -> Self:
        """Adds the trials of the new points. `points` must begin with the earlier ones."""
        space, manifest, rows = self._space, self.manifest, list(self.manifest.trials)
        for number, seed in product(range(len(manifest.settings), len(points)), space.seeds):
            trial = _trial(space.settings(points[number]), manifest.options, seed, self._data)
            codes: list[Any] = [digests.of(trial) for digests in self._digests] or [points[number]]
            schedule = seed, trial.steps, trial.batch_size, trial.keep_best
            identity = "+".join(digest(manifest.data_sha256, code, *schedule) for code in codes)
            self._trials.append(replace(trial, id=identity))
            labels = space.labels(points[number])
            rows.append({"trial": len(rows), "setting": number, **labels, "seed": seed})
        self.manifest = replace(manifest, trials=tuple(rows), ids=tuple(t.id for t in self._trials))
        return self

    def steps(self, trial: int) -> int:
        return self._trials[trial].steps

    def train(
        self, trials: Sequence[int], shortened_by: int, tracker: Tracker, finished: Collection[int]
    ) -> Iterator[dict[int, Outcome]]:
        shorter = {t: _shortened_trial(self._trials[t], shortened_by) for t in trials}
        return train_all(self._task, self._data, shorter, tracker, finished, self._compiler)

    def structure(self, trial: int) -> Params:
        return program_for(self._task, self._data, self._trials[trial])[1]


def _ranking(task: Task, data: Data, trial: Trial, rank_by: str) -> tuple[str, bool]:
    """Returns the column to rank by, and whether `evaluate`'s cost needs a training column.

    Without validation data it does, because `train_cost` holds the loss.
    """
    is_scalar = dict(program_for(task, data, trial)[0].metrics) if task.evaluate else {}
    choices = dict.fromkeys(["cost", *(name for name in is_scalar if name != "penalty")])
    if rank_by not in choices:
        raise unknown("metric", rank_by, choices)
    if not is_scalar.get(rank_by, True):
        raise InputError(f"`evaluate` must return {rank_by!r} as a scalar array to rank by it.")
    if data.validation is not None:
        return f"validation_{rank_by}", False
    has_cost = is_scalar.get("cost", False)
    return f"train_{EVALUATION_COST if has_cost and rank_by == 'cost' else rank_by}", has_cost


def _with_evaluation_cost(task: Task) -> Task:
    def evaluate(params: Params, batch: Batch, h: Settings) -> dict[str, Any]:
        assert task.evaluate
        metrics = task.evaluate(params, batch, h)
        return {**metrics, EVALUATION_COST: metrics["cost"]}

    return replace(task, evaluate=evaluate)


def _shortened_trial(trial: Trial, by: int) -> Trial:
    """Also shortens `h["steps"]`, from which a learning rate schedule may take its length."""
    steps = shortened(trial.steps, by)
    settings = trial.settings | {"steps": steps} if "steps" in trial.settings else trial.settings
    return replace(trial, steps=steps, settings=settings)


def _trial(h: Settings, fixed: dict[str, Any], seed: int, data: Data) -> Trial:
    options = checked(fixed | {name: h[name] for name in _ENGINE_OPTIONS if name in h}, Training)
    m = batches.count(data.train)
    size = min(options.get("batch_size", m), m)
    steps = options.get("steps") or options.get("epochs", 0) * math.ceil(m / size)
    if not 0 < steps <= MAX_STEPS:
        raise InputError(f"Give --steps or --epochs, for at most {MAX_STEPS:,} steps in total.")
    return Trial("", h, seed, steps, size if size < m else None, options.get("keep") == "best")


def _as_arrays(data: Batch, name: str) -> Batch:
    is_frame = hasattr(data, "columns") and hasattr(data, "items")
    arrays = jax.tree.map(np.asarray, dict(data.items()) if is_frame else data)
    leaves = jax.tree.leaves(arrays)
    if len({leaf.shape[:1] for leaf in leaves}) != 1 or leaves[0].shape[:1] in ((), (0,)):
        raise InputError(
            f"`{name}` must be a pytree of arrays with the same number of examples along the "
            f"first axis. Its shapes are {[leaf.shape for leaf in leaves[:8]]}."
        )
    if wrong := [leaf.dtype for leaf in leaves if leaf.dtype.kind in "OSUMm"]:
        raise InputError(f"`{name}` holds an array of {wrong[0]}. Encode it as numbers.")
    return arrays


def _split(data: Batch, validation: float | Batch | None) -> Data:
    """The split ignores the seed, so that every trial is scored on the same rows."""
    if validation is None or (isinstance(validation, Real) and validation == 0):
        return Data(data)
    if not isinstance(validation, Real):
        held_out = _as_arrays(validation, "validation")
        if len({jax.tree.structure(held_out), jax.tree.structure(data)}) > 1:
            raise InputError("`validation` must be a fraction, or a pytree like `data`.")
        return Data(data, held_out)
    return Data(*_hold_out(data, checked_value("validation", validation), seed=0))


def _hold_out(data: Batch, fraction: float, seed: int) -> tuple[Batch, Batch]:
    m = batches.count(data)
    if not 0 < round(fraction * m) < m:
        raise InputError(f"Holding out {fraction} of {m:,} examples leaves an empty split.")
    is_held_out = np.random.default_rng(seed).permutation(m) < round(fraction * m)
    train = jax.tree.map(lambda a: a[~is_held_out], data)
    return train, jax.tree.map(lambda a: a[is_held_out], data)
