"""`sweep`: many trainings of the zoo's networks, and the winner as a model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Unpack

from zoo.config import OPTIONS, Config, Keywords, TableFormat
from zoo.config.spelling import flag
from zoo.data import Source, read_like
from zoo.display import Displayed
from zoo.engine.tracking import Progress
from zoo.errors import Advice, InputError, warn
from zoo.files import write_bytes
from zoo.keywords import checked, checked_value, part, unknown_option
from zoo.model import store
from zoo.model.predictor import Predictor
from zoo.sweeps import Sweep
from zoo.sweeps.manifest import BEST, RESULTS, read_manifest
from zoo.sweeps.runner import Callback, run_sweep, write_plots
from zoo.sweeps.search import LogRange, Point, Space, space_of
from zoo.sweeps.store import ResultStore
from zoo.training.conclusion import conclude
from zoo.training.pipeline import train
from zoo.training.plan import NetworkPlan, Preparer, TrialConfig, make_plan
from zoo.training.preparation import split_keywords, validation_fraction
from zoo.training.run import Run
from zoo.training.single import from_outcome

_LAST = ("hidden", "activation", "init", "optimizer", "batch_size", "steps", "epochs", "lr", "l2")
"""The order of the trials, whatever that of `over`. The last varies fastest."""


@dataclass(frozen=True, eq=False, repr=False)
class NetworkSweep(Sweep):
    model: Predictor | None = None
    """The winner. None if every trial diverged."""
    run: Run | None = None
    """The winner's scores and history, if the sweep has just been run."""

    def _details(self) -> Sequence[tuple[str, Displayed]]:
        return [("The winner:", self.run)] if self.run else []


def sweep(
    data: Source,
    over: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | None = None,
    folds: int | None = None,
    random: int | None = None,
    adaptive: int | None = None,
    study: Any = None,
    halving: bool = False,
    test: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    callback: Callback | None = None,
    **keywords: Unpack[Keywords],
) -> NetworkSweep:
    """Trains every combination of the values in `over`, or `random` or `adaptive` of them.

    The keywords are `train`'s, and hold for every trial. `callback` gets each trial's row as it
    finishes. With `out`, results are stored as they finish, and the same call again resumes, with
    any values or seeds that have been added. `overwrite` lets it replace a model that has since
    been put in `best`; another sweep is never replaced.
    """
    fixed = checked(keywords, Keywords)
    search = {"seeds": seeds, "folds": folds, "random": random, "adaptive": adaptive}
    space = space_of(
        _ordered(over or {}, fixed), fixed.pop("seed", None), **search, halving=halving
    )
    _check_values(space)
    preparer = Preparer(data, space)
    fixed |= _shared_validation(fixed, space, preparer)

    def plan_for(points: Sequence[Point]) -> NetworkPlan:
        plan = make_plan(preparer, fixed, space, points)
        if test is not None:  # to fail now, if at all
            last, reading = plan.fold(len(plan.hyperparameters) - 1), plan.settings[-1].reading
            read_like(test, last.encoded.inputs, last.encoded.target, **reading)
        return plan

    with run_sweep(plan_for, space, out, progress, callback, study) as (result, folder):
        if not isinstance(result.plan, NetworkPlan):  # a finished sweep of format 1
            return _with(result, model=load_sweep(out or "").model)
        if not result.best:
            return _with(result)
        winner = _winner(result, result.plan, test)
        if folder:
            _save(winner, folder / BEST, overwrite)
            write_plots(result, folder)
    return _with(result, model=winner.model, run=winner)


def load_sweep(directory: str | os.PathLike[str]) -> NetworkSweep:
    """Opens a sweep's folder, finished or not, without its data."""
    folder = Path(directory)
    manifest = read_manifest(folder)
    model = store.load(folder / BEST) if store.holds_model(folder / BEST) else None
    return NetworkSweep(manifest, ResultStore(folder, manifest), model=model)


def _with(result: Sweep, **winner: Any) -> NetworkSweep:
    return NetworkSweep(*(getattr(result, field.name) for field in fields(result)), **winner)


def _ordered(over: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
    for name in over:
        if name not in Keywords.__annotations__:
            raise unknown_option(name, Keywords.__annotations__, " to sweep")
        if name in fixed:
            raise InputError(f"{name} is both swept and fixed. Give it once.")
        if not OPTIONS[name].sweepable:
            raise InputError(
                f"{flag(name)} cannot be swept: it sets what is predicted or scored, so the "
                "trials could not be compared. Run a sweep for each value."
            )
    names = [*(name for name in Keywords.__annotations__ if name not in _LAST), *_LAST]
    return {name: over[name] for name in names if name in over}


def _check_values(space: Space) -> None:
    """Of every value now, though a random or adaptive search may never come to it."""
    for name, axis in space.axes.items():
        if isinstance(axis, LogRange) and OPTIONS[name].kind.parse is not float:
            raise InputError(f"{name} cannot be drawn from a range. List its values.")
        for value in space.values(name):
            if value is not None:
                checked_value(name, value)


def _shared_validation(
    fixed: Mapping[str, Any], space: Space, preparer: Preparer
) -> dict[str, Any]:
    """Trials are compared on held-out rows, or all on the training rows."""
    shares = space.values("validation") or [fixed.get("validation")]
    if space.folds:
        if any(shares):
            raise InputError("--folds makes its own validation sets. Leave out --validation.")
        return {}
    if len(shares) > 1 and not all(shares):
        raise InputError("Every trial needs held-out rows to be compared. Sweep shares above 0.")
    if shares == [0] and "l2" in space.swept:
        warn(
            [Advice("l2", "With no held-out rows the least l2 always wins. Give --validation 0.2.")]
        )
    if shares != [None] or not {"l2", "recipe"} & set(space.swept):
        return {}
    # On the training rows no penalty always wins, so penalties are compared on others.
    first = TrialConfig(*split_keywords({**fixed, **{n: space.values(n)[0] for n in space.axes}}))
    options: Any = {} if "recipe" in space.swept else first.options
    share = validation_fraction(options, len(preparer.dataset(first)[0]))
    return {} if share and options else {"validation": share or 0.2}


def _winner(result: Sweep, plan: NetworkPlan, test: Source | None) -> Run:
    """The best trial's model. After cross-validation it is trained anew, as `train` would."""
    assert result.best
    trial, setting = result.best["trial"], plan.settings[result.best["setting"]]
    if plan.preparer.fold_count:
        dataset = plan.preparer.dataset(setting)[0]
        options = Config(model="deep") | setting.options | {"seed": result.best["seed"]}
        if not validation_fraction(options, len(dataset)):
            options["keep"] = "last"  # the folds' validation rows are training rows now
        return train(dataset, test=test, **options, **part(setting.reading, TableFormat))
    fold, outcome = plan.fold(trial), result.outcome(trial)
    inputs, target = fold.encoded.inputs, fold.encoded.target
    tested = None if test is None else read_like(test, inputs, target, **setting.reading)
    trained = from_outcome(fold, setting.options, plan.hyperparameters[trial], outcome)
    return conclude(trained, tested, result.timings, setting.options.get("threshold"))


def _save(winner: Run, folder: Path, overwrite: bool) -> None:
    """An extended sweep replaces its own earlier winner, which it knows by the digest it left."""
    note = folder.parent / RESULTS / "best.sha256"
    ours = {
        store.digest_of(winner.model.params),
        *(note.read_text().split() if note.exists() else ()),
    }
    if not overwrite and store.holds_another(folder, winner.model, ours):
        raise InputError(
            f"{folder} holds a model that is not this sweep's winner. Move it, or use --overwrite."
        )
    write_bytes(note, "\n".join(sorted(ours)).encode())
    winner.save(folder, overwrite=True)
