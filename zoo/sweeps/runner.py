"""Runs a sweep: trains a plan's trials rung by rung, stores them and builds the result."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from zoo.engine import Outcome, Tracker, memory
from zoo.engine.tracking import Progress
from zoo.errors import InputError
from zoo.support.display import Row
from zoo.support.files import to_csv, write_bytes
from zoo.sweeps import halving, hosts, manifest
from zoo.sweeps.adaptive import AdaptiveSearch
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.records import Record, Standing, record, standing
from zoo.sweeps.result import Plan, Sweep, trial_row
from zoo.sweeps.search import Point, Space
from zoo.sweeps.store import ResultStore

MAX_KEPT_BYTES = 512 << 20
"""The storage limit for parameters and histories. Beyond it, only possible winners are kept."""

Callback = Callable[[Row], object]


@contextmanager
def run_sweep(
    plan_for: Callable[[Sequence[Point]], Plan],
    space: Space,
    out: str | os.PathLike[str] | None,
    progress: Progress | None,
    callback: Callback | None,
    study: Any,
) -> Iterator[tuple[Sweep, Path | None]]:
    """Yields the result, and the directory if this host should write to it, while it is locked."""
    folder = None if out is None else Path(out)
    hosts.require_folder(folder)
    if study is not None and not space.adaptive:
        raise InputError("A study needs --adaptive, with fewer settings than the full grid has.")
    earlier = manifest.stored_manifest(folder)
    search = AdaptiveSearch(space, study, earlier.chosen if earlier else ())
    plan = plan_for(search.first() if space.adaptive else space.points())
    asked = replace(plan.manifest, chosen=tuple(search.chosen))

    def recorded(stored: Manifest) -> set[str]:
        return {identity for identity, _ in ResultStore(folder, stored).records}

    host = jax.process_index()
    claim = manifest.claimed(folder, asked, host, recorded) if folder else nullcontext()
    with claim as stored, hosts.stopping_together(folder) as wait_until:
        # An extended sweep keeps its number of rungs, so that its stored trials stay usable.
        asked = replace(asked, rungs=(stored or asked).rungs)
        tracker = Tracker(folder and folder / manifest.RESULTS, progress)
        if stored and stored.format_version == 1:
            store = ResultStore(folder, stored)
            yield Sweep(stored, store, reused=len(stored.ids), timings=tracker.timings), None
            return

        store = ResultStore(folder, asked)
        before = set(store.records)
        while True:
            if folder and host == 0 and asked != stored:
                manifest.write_manifest(folder, asked)
            runner = SweepRunner(plan, asked, store, tracker, wait_until, callback)
            runner.run(fraction=len(asked.settings) / space.count)
            if not space.adaptive or not search.tell_and_ask(runner.standings()):
                break
            plan = plan_for(search.chosen)
            asked = replace(plan.manifest, chosen=tuple(search.chosen))

        result = Sweep(asked, store, plan, timings=tracker.timings)
        reused = sum((r.id, r.shortened_by) in before for r in result.records.values())
        if folder and host == 0:
            table = to_csv(list(result.trials[0]), [list(row.values()) for row in result.trials])
            write_bytes(folder / manifest.TRIALS, table.encode())
        yield replace(result, reused=reused), folder if host == 0 else None


def write_plots(result: Sweep, folder: Path) -> None:
    from zoo.plots import to_png

    figures = (result.plot_leaderboard(), result.plot_curves(), result.plot_heat_map())
    for name, figure in zip(manifest.PLOTS, figures, strict=True):
        write_bytes(folder / name, to_png(figure))


@dataclass
class SweepRunner:
    plan: Plan
    manifest: Manifest
    store: ResultStore
    tracker: Tracker
    wait_until: Callable[[Callable[[], bool]], None]
    callback: Callback | None
    _leader: Standing | None = None

    def run(self, fraction: float) -> None:
        """Trains every rung. `fraction` is this plan's part of the sweep, for the progress bar."""
        settings = self.manifest.settings
        rungs = halving.rungs(len(settings), self.manifest.rungs)
        # This is an estimate, since it is not yet known which settings will survive.
        steps_per_setting = sum(map(self.plan.steps, self._host_trials(settings))) / len(settings)
        trainings = sum(rung.settings / rung.shortened_by for rung in rungs)
        self.tracker.total_steps = max(1, round(steps_per_setting / fraction * trainings))
        self.tracker.steps_done = 0

        queue = list(settings)  # the most promising first
        for rung in rungs:
            survivors: list[int] = []
            # If all the leaders diverge with more steps, the next best settings are tried.
            while queue and not survivors:
                entrants, queue = sorted(queue[: rung.settings]), queue[rung.settings :]
                self._train(entrants, rung.shortened_by)
                self.wait_until(partial(self._has_all, entrants, rung.shortened_by))
                ranked = sorted(self.standings(entrants, rung.shortened_by))
                survivors = [s.setting for s in ranked if s.diverged < self.manifest.repeats]
            queue = survivors + queue

    def standings(self, settings: Iterable[int] | None = None, by: int = 1) -> list[Standing]:
        """Returns the standings of the settings whose trials have all been run."""
        entries = (self._standing(s, by, {}) for s in settings or self.manifest.settings)
        return [entry for entry in entries if entry]

    def _train(self, settings: list[int], by: int) -> None:
        ids, trials = self.manifest.ids, self._host_trials(settings)
        finished = {trial for trial in trials if (ids[trial], by) in self.store.records}
        self.tracker.count(sum(halving.shortened(self.plan.steps(t), by) for t in finished))
        self._leader = min(self.standings(settings, by), default=None)
        for outcomes in self.plan.train(trials, by, self.tracker, finished):
            with self.tracker.timings.timed("train"):
                records = {ids[t]: record(ids[t], by, outcome) for t, outcome in outcomes.items()}
                kept = {ids[t]: outcomes[t] for t in self._trials_to_keep(outcomes, records, by)}
                self.store.add(list(records.values()), kept)
            if self.callback:
                for row in (trial_row(self.manifest, t, records[ids[t]]) for t in outcomes):
                    self.callback(row | {"status": "partial"} if row["status"] == "pruned" else row)

    def _host_trials(self, settings: Iterable[int]) -> list[int]:
        """Returns this host's trials. Trials with the same id are trained only once."""
        first: dict[str, int] = {}
        for setting in settings:
            for trial in self.manifest.trials_of(setting):
                first.setdefault(self.manifest.ids[trial], trial)
        # Sorting by id divides the remaining trials of a resumed sweep evenly.
        return sorted(hosts.my_share([first[identity] for identity in sorted(first)]))

    def _trials_to_keep(
        self, outcomes: Mapping[int, Outcome], unsaved: Mapping[str, Record], by: int
    ) -> list[int]:
        """Keeps every trial that fits, and the first trial of any setting that may win."""
        # Shortened runs leave half of the space for the full runs that follow.
        free_bytes = (MAX_KEPT_BYTES if by == 1 else MAX_KEPT_BYTES / 2) - self.store.kept_bytes
        kept: list[int] = []
        if free_bytes > 0:
            first = next(iter(outcomes.values()))
            trial_bytes = memory.nbytes(first.params()) + first.costs.nbytes
            kept = list(outcomes)[: int(free_bytes / trial_bytes)]
        if by > 1:
            return kept
        repeats = self.manifest.repeats
        entries = {
            t: self._standing(t // repeats, by, unsaved) for t in outcomes if t % repeats == 0
        }
        self._leader = min(filter(None, [self._leader, *entries.values()]), default=None)
        contenders = [trial for trial, entry in entries.items() if entry in (None, self._leader)]
        return sorted({*kept, *contenders})

    def _has_all(self, settings: list[int], by: int) -> bool:
        self.store.refresh()
        return len(self.standings(settings, by)) == len(settings)

    def _standing(self, setting: int, by: int, unsaved: Mapping[str, Record]) -> Standing | None:
        ids = [self.manifest.ids[trial] for trial in self.manifest.trials_of(setting)]
        stored = [unsaved.get(key) or self.store.records.get((key, by)) for key in ids]
        records = [entry for entry in stored if entry]
        return standing(setting, records, self.manifest) if all(stored) else None
