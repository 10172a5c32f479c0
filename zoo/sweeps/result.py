"""A sweep's results: the trials, the leaderboard, the winner and the figures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from zoo.display import Displayed, Row
from zoo.engine import Outcome, Timings, Tracker
from zoo.engine.task import Params
from zoo.errors import Advice, InputError, counted
from zoo.sweeps import halving
from zoo.sweeps.edges import edge_advice
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.plan import Plan
from zoo.sweeps.records import Record, standing
from zoo.sweeps.store import ResultStore
from zoo.sweeps.table import brief, cost_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Which: TypeAlias = "SupportsIndex | Mapping[str, Any] | pd.Series"
"""A trial's number, or its row."""

_LEADERS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayed):
    manifest: Manifest
    store: ResultStore
    plan: Plan | None = None
    """None for a sweep that was opened without its data."""
    reused: int = 0
    timings: Timings = field(default_factory=Timings)

    @property
    def chosen_by(self) -> str:
        return self.manifest.ranked_by

    @cached_property
    def records(self) -> dict[int, Record]:
        """For each trial that has been run, its longest training."""
        return {
            trial: self.store.records[identity, by]
            for by in reversed(self._shortenings)
            for trial, identity in enumerate(self.manifest.ids)
            if (identity, by) in self.store.records
        }

    @cached_property
    def trials(self) -> list[Row]:
        """The rows of `trials.csv`."""
        rows = [trial_row(self.manifest, t, self.records[t]) for t in sorted(self.records)]
        columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
        return [columns | row for row in rows]

    @cached_property
    def leaderboard(self) -> list[Row]:
        """A row for each setting, best first, with its cost averaged over seeds and folds."""
        repeats, ranked = self.manifest.repeats, []
        for setting in self.manifest.settings:
            ids = [self.manifest.ids[trial] for trial in self.manifest.trials_of(setting)]
            for by in self._shortenings:  # the longest training that all of its trials have had
                if all((identity, by) in self.store.records for identity in ids):
                    records = [self.store.records[identity, by] for identity in ids]
                    entry = standing(setting, records, self.manifest)
                    ranked.append((entry.diverged == repeats, by, entry))
                    break
        return [
            {
                "setting": entry.setting,
                **self._swept(entry.setting),
                self.chosen_by: entry.mean,
                "spread": entry.spread if repeats - entry.diverged > 1 else None,
                "status": _status(entry.diverged > 0, by),
            }
            for _, by, entry in sorted(ranked)
        ]

    @property
    def leaders(self) -> list[Row]:
        return self.leaderboard[:_LEADERS]

    @property
    def caveat(self) -> str:
        """Where held-out rows chose the winner, they flatter it."""
        count = len(self.leaderboard)
        if count < 2 or not self.chosen_by.startswith("validation"):
            return ""
        text = (
            f"The validation rows chose the winner from {count:,} settings, so its validation "
            "scores are optimistic. Use a test set for an unbiased score."
        )
        costs = [row[self.chosen_by] for row in self.leaders if row["status"] == "done"]
        if self.manifest.validation_rows and costs != sorted(costs):
            text += (
                " A validation cost below the training cost divided by the number of validation "
                f"rows ({self.manifest.validation_rows:,}) may be luck, and ranks as that value."
            )
        return text

    @cached_property
    def best(self) -> Row | None:
        """The winning setting's first finished trial: never its luckiest."""
        by_number = {row["trial"]: row for row in self.trials}
        ranked = (t for row in self.leaderboard for t in self.manifest.trials_of(row["setting"]))
        return next((by_number[t] for t in ranked if not self.records[t].diverged), None)

    @cached_property
    def advice(self) -> tuple[Advice, ...]:
        return tuple(edge_advice(self.best, self.trials, self.manifest.swept)) if self.best else ()

    def params(self, row: Which) -> Params:
        """The parameters of one trial."""
        return self.outcome(row).params()

    def history(self, row: Which) -> dict[str, np.ndarray]:
        """`step`, `cost` and any `validation_cost`, for every step of one trial."""
        return self.outcome(row).history()

    def curve(self, row: Which) -> np.ndarray:
        """About 50 (step, cost) pairs of one trial: validation costs, if there are any."""
        return np.array(self.records[self._number(row)].curve).reshape(-1, 2)

    def outcome(self, row: Which) -> Outcome:
        """From the store. One that there was no room for is trained again."""
        trial = self._number(row)
        found = self.records[trial]
        like = self.plan.structure(trial) if self.plan else None
        if outcome := self.store.outcome((found.id, found.shortened_by), like):
            return outcome
        if self.plan is None:
            raise InputError(
                f"The parameters and the history of trial {trial} are not stored. "
                + (
                    "Run the same sweep again: its result can train that one trial anew."
                    if self.manifest.format_version > 1
                    else "Release 0.1.0 kept only the winner's."
                )
            )
        return next(self.plan.train([trial], found.shortened_by, Tracker(), ()))[trial]

    def to_frame(self) -> pd.DataFrame:
        """Every trial."""
        import pandas as pd

        frame = pd.DataFrame(self.trials or {"trial": []}).set_index("trial")
        return frame.astype({name: float for name in frame.columns if name.endswith("_cost")})

    def plot_leaderboard(self) -> Figure:
        from zoo import plots

        rows = self._drawn()
        means, spreads = [row[self.chosen_by] for row in rows], [row["spread"] or 0 for row in rows]
        return plots.leaderboard([self._name(row) for row in rows], means, spreads, self._measure)

    def plot_curves(self) -> Figure:
        from zoo import plots

        first = {row["setting"]: row["setting"] * self.manifest.repeats for row in self.leaderboard}
        curves = {setting: self.curve(trial) for setting, trial in first.items()}
        leaders = {self._name(row): curves.pop(row["setting"]) for row in self._drawn()[:4]}
        cost = f"{self.chosen_by.partition('_')[0]} cost"
        return plots.sweep_curves(list(curves.values()), leaders, cost)

    def plot_heat_map(self) -> Figure:
        """Over the two options with the most values, at the best of any others."""
        from zoo import plots

        self._drawn()  # raises if there is nothing to draw
        rows, is_cost = (
            sorted(self.leaderboard, key=lambda row: row["setting"]),
            not self.manifest.maximize,
        )
        label = self._measure + "\n(pruned settings trained for less)" * (self.manifest.rungs > 1)
        table = cost_table(rows, self.manifest.swept, self.chosen_by, is_cost)
        return plots.heat_map(*table, label, is_cost)

    def _rows(self) -> list[Row]:
        return self.leaders

    def _paragraphs(self) -> list[str]:
        trials = counted(len(self.trials), "trial")
        order = "highest" if self.manifest.maximize else "lowest"
        return [
            f"The best settings, by {order} {self._measure}, of {trials}. {self.caveat}".strip(),
            *map(str, self.advice),
        ]

    @property
    def _measure(self) -> str:
        return self.chosen_by.replace("_", " ")

    @property
    def _shortenings(self) -> list[int]:
        """The longest training first."""
        return [halving.FACTOR**k for k in range(self.manifest.rungs)]

    def _number(self, row: Any) -> int:
        """A row goes by its own columns, since sorting a frame may have renumbered its index."""
        row = row._asdict() if hasattr(row, "_asdict") else row
        number = row
        if hasattr(row, "get") and "setting" in row:
            trials = [t for t in self.manifest.trials_of(int(row["setting"])) if t in self.records]
            named, rows = [n for n in ("seed", "fold") if n in row], self.manifest.trials
            number = next((t for t in trials if all(rows[t][n] == row[n] for n in named)), None)
        if not isinstance(number, SupportsIndex) or number not in self.records:
            raise InputError("This sweep has no such trial. Give its number, or its whole row.")
        return int(number)

    def _drawn(self) -> list[Row]:
        top = [row for row in self.leaders if row[self.chosen_by] is not None]
        if not top:
            raise InputError("There is nothing to draw: no setting has finished with a cost.")
        return [row for row in top if row["status"] == top[0]["status"]]

    def _swept(self, setting: int) -> Row:
        row = self.manifest.trials[setting * self.manifest.repeats]
        return {name: row[name] for name in self.manifest.swept}

    def _name(self, row: Row) -> str:
        named = [f"{name} {brief(row[name])}" for name in self.manifest.swept]
        return ", ".join(named) or "the one setting"


def trial_row(manifest: Manifest, trial: int, found: Record) -> Row:
    row = manifest.trials[trial] | {"status": _status(found.diverged, found.shortened_by)}
    row |= {name: found.scores.get(name) for name in manifest.columns}
    return row | ({"steps_run": found.steps} if manifest.rungs > 1 else {}) | found.scores


def _status(diverged: bool, shortened_by: int) -> str:
    return "diverged" if diverged else "done" if shortened_by == 1 else "pruned"
