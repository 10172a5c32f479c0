"""Runs a sweep: trains a plan's trials rung by rung, stores them and builds the result."""

import os
from collections import ChainMap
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
from zoo.sweeps import halving, hosts, manifest, migration
from zoo.sweeps.adaptive import AdaptiveSearch
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.ranking import Standing, standing
from zoo.sweeps.result import Sweep, SweepPlan, trial_row
from zoo.sweeps.search import Point, Space
from zoo.sweeps.store import Key, Record, ResultStore, lock_directory, summarise

MAX_KEPT_BYTES = 512 << 20
"""The storage limit for parameters and histories. Beyond it, only possible winners are kept."""

Callback = Callable[[Row], object]


@contextmanager
def run_sweep(
    plan_for: Callable[[Sequence[Point]], SweepPlan],
    space: Space,
    out: str | os.PathLike[str] | None,
    progress: Progress | None,
    callback: Callback | None,
    study: Any,
) -> Iterator[tuple[Sweep, Path | None]]:
    """Runs a sweep, and yields its result and its directory while the directory is still locked.

    The directory is None if there is none, or if this host must not write to it.
    """
    folder = None if out is None else Path(out)
    if folder is None and jax.process_count() > 1:
        raise InputError(hosts.SHARED_DIRECTORY_HINT)
    if study is not None and not space.adaptive:
        raise InputError("`study` needs --adaptive, set to fewer settings than the full grid has.")
    earlier = manifest.stored_manifest(folder)
    search = AdaptiveSearch(space, study, earlier.chosen if earlier else ())
    plan = plan_for(search.start() if space.adaptive else space.points())
    requested = replace(plan.manifest, chosen=tuple(search.chosen))

    host = jax.process_index()
    lock = lock_directory(folder, requested, host) if folder else nullcontext()
    with lock as stored, hosts.stopping_together(folder) as wait_until:
        tracker = Tracker(folder and folder / manifest.RESULTS, progress)
        if stored and migration.is_read_only(stored):
            yield Sweep(stored, ResultStore(folder, stored), reused=len(stored.ids)), None
            return

        # An extended sweep keeps its number of rungs, so that its stored trials stay usable.
        requested = replace(requested, rungs=(stored or requested).rungs)
        store, output = ResultStore(folder, requested), folder if host == 0 else None
        already_stored = set(store.records)
        while True:  # once, or once for each batch of an adaptive search
            if output and requested != stored:
                manifest.write_manifest(output, requested)
            runner = SweepRunner(plan, requested, store, tracker, wait_until, callback)
            runner.run(fraction=len(requested.settings) / space.count)
            if not space.adaptive or not search.tell_and_ask(runner.standings(requested.settings)):
                break
            plan = plan_for(search.chosen)
            requested = replace(plan.manifest, chosen=tuple(search.chosen))

        result = Sweep(requested, store, plan, timings=tracker.timings)
        reused = sum((r.id, r.shortened_by) in already_stored for r in result.records.values())
        if output:
            table = to_csv(list(result.trials[0]), [list(row.values()) for row in result.trials])
            write_bytes(output / manifest.TRIALS, table.encode())
        yield replace(result, reused=reused), output


def write_plots(result: Sweep, folder: Path) -> None:
    from zoo.plots import to_png

    figures = (result.plot_leaderboard(), result.plot_curves(), result.plot_heat_map())
    for name, figure in zip(manifest.PLOTS, figures, strict=True):
        write_bytes(folder / name, to_png(figure))


@dataclass
class SweepRunner:
    plan: SweepPlan
    manifest: Manifest
    store: ResultStore
    tracker: Tracker
    wait_until: Callable[[Callable[[], bool]], None]
    callback: Callback | None
    _leader: Standing | None = None

    def run(self, fraction: float) -> None:
        """Trains every rung. `fraction` is this plan's part of the sweep, for the progress bar."""
        settings, rung_count = self.manifest.settings, self.manifest.rungs
        sizes = halving.settings_per_rung(len(settings), rung_count)
        rungs = list(zip(sizes, halving.step_divisors(rung_count), strict=True))
        # This is an estimate, since it is not yet known which settings will survive.
        steps_per_setting = sum(map(self.plan.steps, self._host_trials(settings))) / len(settings)
        full_trainings = sum(size / shortened_by for size, shortened_by in rungs)
        self.tracker.total_steps = max(1, round(steps_per_setting / fraction * full_trainings))
        self.tracker.steps_done = 0

        queue = list(settings)  # the most promising first
        for size, shortened_by in rungs:
            survivors: list[int] = []
            # If all the leaders diverge with more steps, the next best settings are tried.
            while queue and not survivors:
                entrants, queue = sorted(queue[:size]), queue[size:]
                self._train(entrants, shortened_by)
                self.wait_until(partial(self._are_finished, entrants, shortened_by))
                ranked = sorted(self.standings(entrants, shortened_by))
                survivors = [entry.setting for entry in ranked if not entry.all_diverged]
            queue = survivors + queue

    def standings(self, settings: Iterable[int], shortened_by: int = 1) -> list[Standing]:
        """Returns the standings of the settings whose trials have all been run."""
        entries = (standing(self.manifest, self.store.records, s, shortened_by) for s in settings)
        return [entry for entry in entries if entry]

    def _are_finished(self, settings: list[int], shortened_by: int) -> bool:
        self.store.refresh()
        return len(self.standings(settings, shortened_by)) == len(settings)

    def _train(self, settings: list[int], by: int) -> None:
        """Trains this host's trials of `settings`, with their steps divided by `by`."""
        ids, trials = self.manifest.ids, self._host_trials(settings)
        finished = {trial for trial in trials if (ids[trial], by) in self.store.records}
        self.tracker.count(sum(halving.shortened(self.plan.steps(t), by) for t in finished))
        self._leader = min(self.standings(settings, by), default=None)
        for outcomes in self.plan.train(trials, by, self.tracker, finished):
            with self.tracker.timings.timed("train"):
                records = {(ids[t], by): summarise(ids[t], by, outcomes[t]) for t in outcomes}
                kept = {ids[t]: outcomes[t] for t in self._trials_to_keep(outcomes, records, by)}
                self.store.add(list(records.values()), kept)
            if self.callback:
                for row in (trial_row(self.manifest, t, records[ids[t], by]) for t in outcomes):
                    self.callback(row | {"status": "partial"} if row["status"] == "pruned" else row)
            del outcomes, kept  # they hold the chunk's parameters on the device

    def _host_trials(self, settings: Iterable[int]) -> list[int]:
        """Returns this host's trials. Trials with the same id are trained only once."""
        first: dict[str, int] = {}
        for setting in settings:
            for trial in self.manifest.trials_of(setting):
                first.setdefault(self.manifest.ids[trial], trial)
        # The split ignores which trials are finished, so all hosts agree on it. Sorting by id
        # spreads the remaining trials of a resumed sweep evenly.
        own_ids = sorted(first)[jax.process_index() :: jax.process_count()]
        return sorted(first[identity] for identity in own_ids)

    def _trials_to_keep(
        self, outcomes: Mapping[int, Outcome], unsaved: dict[Key, Record], by: int
    ) -> list[int]:
        """Chooses whose parameters to store: all that fit, and always a possible winner's."""
        # Shortened runs leave half of the space for the full runs that follow.
        free_bytes = (MAX_KEPT_BYTES if by == 1 else MAX_KEPT_BYTES / 2) - self.store.kept_bytes
        kept: list[int] = []
        if free_bytes > 0:
            first = next(iter(outcomes.values()))
            trial_bytes = memory.nbytes(first.params()) + first.costs.nbytes
            kept = list(outcomes)[: int(free_bytes / trial_bytes)]
        if by > 1:
            return kept
        repeats, records = self.manifest.repeats, ChainMap(unsaved, self.store.records)
        first_trials = [trial for trial in outcomes if trial % repeats == 0]
        entries = {t: standing(self.manifest, records, t // repeats, by) for t in first_trials}
        self._leader = min(filter(None, [self._leader, *entries.values()]), default=None)
        # A setting without a standing has trials left to run, so it may still win.
        contenders = [trial for trial, entry in entries.items() if entry in (None, self._leader)]
        return sorted({*kept, *contenders})
