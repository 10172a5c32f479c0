"""Running a sweep: a plan's trials, rung by rung, into a store and then into a result."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from zoo.display import Row
from zoo.engine import Outcome, Tracker, memory
from zoo.engine.tracking import Progress
from zoo.errors import InputError
from zoo.files import to_csv, write_bytes
from zoo.sweeps import halving, hosts, manifest
from zoo.sweeps.adaptive import AdaptiveSearch
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.plan import Plan
from zoo.sweeps.records import Record, Standing, record, standing
from zoo.sweeps.result import Sweep, trial_row
from zoo.sweeps.search import Point, Space
from zoo.sweeps.store import ResultStore

KEPT_BYTES = 512 << 20
"""Of parameters and histories. Past it, only those of a trial that may win are kept."""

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
    """Yields the result while the folder is still held, and the folder if this host is to write."""
    folder = None if out is None else Path(out)
    hosts.require_folder(folder)
    if study is not None and not space.adaptive:
        raise InputError("A study is for an adaptive search of fewer settings than the grid has.")
    earlier = manifest.stored_manifest(folder)
    search = AdaptiveSearch(space, study, earlier.chosen if earlier else ())
    plan = plan_for(search.first() if space.adaptive else space.points())
    asked = replace(plan.manifest, chosen=tuple(search.chosen))

    def recorded(stored: Manifest) -> set[str]:
        return {identity for identity, _ in ResultStore(folder, stored).records}

    host = jax.process_index()
    claim = manifest.claimed(folder, asked, host, recorded) if folder else nullcontext()
    with claim as stored, hosts.stopping_together(folder) as wait_until:
        # An extended sweep keeps its rungs, so that the trials at each of them still count.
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
            runner.run(share=len(asked.settings) / space.count)
            if not space.adaptive or not search.tell_and_ask(runner.standings()):
                break
            plan = plan_for(search.chosen)
            asked = replace(plan.manifest, chosen=tuple(search.chosen))

        result = Sweep(asked, store, plan, timings=tracker.timings)
        reused = sum((found.id, found.shortened_by) in before for found in result.records.values())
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

    def run(self, share: float) -> None:
        """`share` is how much of the whole sweep this plan is."""
        settings = self.manifest.settings
        rungs = halving.rungs(len(settings), self.manifest.rungs)
        # Roughly, since it is not yet known which settings will survive.
        each = sum(map(self.plan.steps, self._mine(settings))) / len(settings) / share
        trainings = sum(rung.settings / rung.shortened_by for rung in rungs)
        self.tracker.total_steps, self.tracker.steps_done = max(1, round(each * trainings)), 0

        queue = list(settings)  # the most promising first
        for rung in rungs:
            survivors: list[int] = []
            # Given longer, every one of the leaders may diverge. Then the next get their turn.
            while queue and not survivors:
                entrants, queue = sorted(queue[: rung.settings]), queue[rung.settings :]
                self._train(entrants, rung.shortened_by)
                self.wait_until(partial(self._has_all, entrants, rung.shortened_by))
                ranked = sorted(self.standings(entrants, rung.shortened_by))
                survivors = [s.setting for s in ranked if s.diverged < self.manifest.repeats]
            queue = survivors + queue

    def standings(self, settings: Iterable[int] | None = None, by: int = 1) -> list[Standing]:
        """Of those of the settings whose trials have all been run."""
        found = (self._standing(s, by, {}) for s in settings or self.manifest.settings)
        return [entry for entry in found if entry]

    def _train(self, settings: list[int], by: int) -> None:
        ids, mine = self.manifest.ids, self._mine(settings)
        finished = {trial for trial in mine if (ids[trial], by) in self.store.records}
        self.tracker.count(sum(halving.shortened(self.plan.steps(t), by) for t in finished))
        self._leader = min(self.standings(settings, by), default=None)
        for outcomes in self.plan.train(mine, by, self.tracker, finished):
            with self.tracker.timings.timed("train"):
                records = {ids[t]: record(ids[t], by, outcome) for t, outcome in outcomes.items()}
                kept = {ids[t]: outcomes[t] for t in self._worth_keeping(outcomes, records, by)}
                self.store.add(list(records.values()), kept)
            if self.callback:
                for row in (trial_row(self.manifest, t, records[ids[t]]) for t in outcomes):
                    self.callback(row | {"status": "partial"} if row["status"] == "pruned" else row)

    def _mine(self, settings: Iterable[int]) -> list[int]:
        """This host's trials. Settings may come to the same training, which is then done once."""
        first: dict[str, int] = {}
        for setting in settings:
            for trial in self.manifest.trials_of(setting):
                first.setdefault(self.manifest.ids[trial], trial)
        # In the order of their ids, so that whatever is left of a sweep is shared out evenly.
        return sorted(hosts.my_share([first[identity] for identity in sorted(first)]))

    def _worth_keeping(
        self, outcomes: Mapping[int, Outcome], fresh: Mapping[str, Record], by: int
    ) -> list[int]:
        """Every trial while there is room. A setting's model is that of its first seed."""
        # Shortened trainings leave half of the room for the whole ones that follow.
        room = (KEPT_BYTES if by == 1 else KEPT_BYTES / 2) - self.store.kept_bytes
        kept: list[int] = []
        if room > 0:
            one = next(iter(outcomes.values()))
            kept = list(outcomes)[: int(room / (memory.nbytes(one.params()) + one.costs.nbytes))]
        if by > 1:
            return kept
        repeats = self.manifest.repeats
        entries = {t: self._standing(t // repeats, by, fresh) for t in outcomes if t % repeats == 0}
        self._leader = min(filter(None, [self._leader, *entries.values()]), default=None)
        contenders = [trial for trial, entry in entries.items() if entry in (None, self._leader)]
        return sorted({*kept, *contenders})

    def _has_all(self, settings: list[int], by: int) -> bool:
        self.store.refresh()
        return len(self.standings(settings, by)) == len(settings)

    def _standing(self, setting: int, by: int, fresh: Mapping[str, Record]) -> Standing | None:
        ids = [self.manifest.ids[trial] for trial in self.manifest.trials_of(setting)]
        found = [fresh.get(identity) or self.store.records.get((identity, by)) for identity in ids]
        records = [entry for entry in found if entry]
        return standing(setting, records, self.manifest) if all(found) else None
