"""`sweep`: from a request to a plan, through the contest, to a winner and its files."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import jax

from zoo import store
from zoo.data import Dataset, Reading, Source, read_like
from zoo.data.readers.request import FILE_OPTIONS
from zoo.errors import Advice, InputError, warn
from zoo.files import to_csv, write_bytes
from zoo.sweeps import hosts, ledger, search
from zoo.sweeps.contest import Contest
from zoo.sweeps.halving import rungs
from zoo.sweeps.ledger import Ledger, Manifest
from zoo.sweeps.plan import Plan, Row, make_plan
from zoo.sweeps.result import Sweep, load_sweep, longest
from zoo.training import Run, train
from zoo.training.checkpoint import Checkpoints, fingerprint
from zoo.training.effort import Effort
from zoo.training.options import Keywords, Options, checked, reading_part, whole_number
from zoo.training.recipes import validation_share
from zoo.training.run import conclude
from zoo.training.single import Progress, counter, read_training_data


def sweep(
    data: Source,
    over: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | None = None,
    folds: int | None = None,
    random: int | None = None,
    halving: bool = False,
    test: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Unpack[Keywords],
) -> Sweep:
    """Trains every combination of the values in `over`, or `random` of them.

    The keywords are `train`'s, and hold for every trial. With `out`, results are stored as they
    finish, and the same call again resumes. `overwrite` lets it replace a model that has since
    been put in `best`; another sweep is never replaced.
    """
    options, reading, over = checked(keywords), reading_part(keywords), dict(over or {})
    if both := [name for name in over if name in options]:
        raise InputError(f"{both[0]} is both swept and fixed. Give it once.")
    seed_list = _seeds(over.pop("seed", None), seeds, options.get("seed", 0))
    repeats = len(seed_list) * (1 if folds is None else whole_number("folds", folds, 2, 100))
    settings = search.settings(over, random, repeats)

    dataset, target = read_training_data(data, reading, options)
    if len({setting.get("l2") for setting in settings}) > 1 and folds is None:
        options = _with_validation(options, len(dataset))
    plan = make_plan(dataset, target, options, settings, seed_list, folds)
    if test is not None:
        read_like(test, plan.fold(0).problem.inputs, target, **reading)  # to fail now, if at all
    stages, job = rungs(len(settings), halving), fingerprint(dataset, target, options)
    manifest = Manifest(
        format_version=ledger.FORMAT_VERSION,
        **job,
        swept=tuple(n for n in settings[0] if len({repr(s[n]) for s in settings}) > 1),
        repeats=repeats,
        rungs=len(stages),
        validated=plan.fold(0).validation is not None,
        precision=plan.recipes[0].precision,
        trials=tuple(plan.rows),
    )

    folder = None if out is None else Path(out)
    if folder and ledger.holds_finished_older(folder, manifest):
        stored = load_sweep(folder)
        return replace(stored, reused=len(stored.records), effort=Effort())
    with ledger.claimed(folder, manifest, jax.process_index()) if folder else nullcontext():
        hosts.meet(folder)
        book, effort = Ledger(folder), Effort()
        before = longest(book.records)
        checkpoints = Checkpoints(folder / ledger.RESULTS, job) if folder else None
        contest = Contest(plan, stages, book, effort, checkpoints)
        contest.run(counter(contest.total_steps, progress))

        records = longest(book.records)
        reused = sum(before.get(trial) is found for trial, found in records.items())
        result = Sweep(manifest, records, reused=reused, effort=effort)
        if jax.process_index() > 0:
            folder = None  # the first host writes the summary
        if folder:
            table = to_csv(list(result.trials[0]), [list(row.values()) for row in result.trials])
            write_bytes(folder / ledger.TRIALS, table.encode())
        if result.best:
            winner = _winner(result.best, plan, book, effort, dataset, test, reading)
            result = replace(result, model=winner.model, run=winner)
            if folder:
                _write(result, winner, folder, overwrite)
    return result


def _with_validation(options: Options, rows: int) -> Options:
    """On the training rows no penalty always wins, so penalties are compared on others."""
    if validation_share(options, rows):
        return options
    if "validation" in options:
        warn(
            [Advice("l2", "With no held-out rows the least l2 always wins. Give --validation 0.2.")]
        )
        return options
    return options | {"validation": 0.2}


def _seeds(listed: Iterable[Any] | None, count: int | None, first: int) -> list[int]:
    if listed is not None and count is not None:
        raise InputError("Both a list of seeds and a number of seeds were given. Give one.")
    if listed is None:
        count = 1 if count is None else whole_number("seeds", count, 1, search.MAX_TRIALS)
        listed = range(first, first + count)
    if not isinstance(listed, Iterable) or not (found := list(listed)):
        raise InputError(f"To sweep seed, give a list of values, not {listed!r}.")
    return sorted({checked({"seed": seed})["seed"] for seed in found})


def _winner(
    best: Row,
    plan: Plan,
    book: Ledger,
    effort: Effort,
    dataset: Dataset,
    test: Source | None,
    reading: Reading,
) -> Run:
    """The best trial's model. After cross-validation it is trained anew, as `train` would."""
    outcome = book.outcome(best["trial"])
    if outcome is None:
        options = plan.options[best["setting"]] | {"seed": best["seed"]}
        if not validation_share(options, len(dataset)):
            options["keep"] = "last"  # the folds' validation rows are training rows now
        spelling: Any = {name: value for name, value in reading.items() if name in FILE_OPTIONS}
        return train(dataset, test=test, **options, **spelling)
    fold = plan.fold(0)
    problem = fold.problem
    tested = None if test is None else read_like(test, problem.inputs, problem.target, **reading)
    return conclude(fold, tested, plan.recipes[best["trial"]], outcome, effort)


def _write(result: Sweep, winner: Run, folder: Path, overwrite: bool) -> None:
    from zoo.plots import to_png

    if not overwrite and store.holds_another(folder / ledger.BEST, winner.model):
        raise InputError(
            f"{folder / ledger.BEST} holds a model that is not this sweep's winner. "
            "Move it, or use --overwrite."
        )
    winner.save(folder / ledger.BEST, overwrite=True)
    figures = (result.plot_leaderboard(), result.plot_curves(), result.plot_heat_map())
    for name, figure in zip(ledger.PLOTS, figures, strict=True):
        write_bytes(folder / name, to_png(figure))
