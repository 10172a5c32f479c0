"""One training: a sweep of one trial."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from zoo import store
from zoo.data import Dataset, Reading, Source, Target, read, read_like, split
from zoo.data.features.outliers import without_outliers
from zoo.errors import DivergedError
from zoo.training import health, run
from zoo.training.checkpoint import Checkpoints, fingerprint
from zoo.training.effort import Effort
from zoo.training.engine import train_all
from zoo.training.network import read_target
from zoo.training.options import Keywords, Options, checked, reading_part
from zoo.training.problem import Fold, scales
from zoo.training.recipes import resolve, validation_share

Progress = Callable[[float], None]
"""Hears the share of the work that is done, from 0 to 1."""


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
    options, reading = checked(keywords), reading_part(keywords)
    if out is not None:
        paths = [Path(source) for source in (data, test) if isinstance(source, str | os.PathLike)]
        store.require_room(Path(out), overwrite, run.FILES, paths)
    dataset, target = read_training_data(data, reading, options)
    fold = Fold.of(*hold_out(dataset, target, options), target, options)
    problem = fold.problem
    recipe = resolve(options, problem)
    tested = None if test is None else read_like(test, problem.inputs, target, **reading)

    effort, checkpoints = Effort(), None
    if out is not None:
        checkpoints = Checkpoints(Path(out), fingerprint(dataset, target, options))
    for outcomes in train_all(
        problem, {0: recipe}, effort, counter(recipe.steps, progress), checkpoints
    ):
        if outcomes[0].diverged:
            raise DivergedError(health.divergence(recipe, outcomes[0]))
        result = run.conclude(fold, tested, recipe, outcomes[0], effort)
        if out is not None:
            result.save(out, overwrite)
    return result


def read_training_data(
    source: Source, reading: Reading, options: Options
) -> tuple[Dataset, Target]:
    dataset = read(source, **reading)
    target = read_target(dataset, options)
    if scales(options):
        # A loss that the user chose says how much a wild target is to count.
        dataset = without_outliers(dataset, target.task == "quantity", "loss" not in options)
    return dataset, target


def hold_out(data: Dataset, target: Target, options: Options) -> tuple[Dataset, Dataset | None]:
    """The split ignores the seed, so that every trial of a sweep is judged on the same rows."""
    share = validation_share(options, len(data))
    return split(data, share, stratify=target.task == "classes") if share else (data, None)


def counter(total: int, progress: Progress | None) -> Callable[[int], None]:
    """Turns reports of steps into reports of the share done."""
    done = 0

    def add(steps: int) -> None:
        nonlocal done
        done += steps
        if progress:
            progress(min(1, done / total))

    return add
