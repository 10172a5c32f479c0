"""A sweep's results: its trials, leaderboard, best trial and plots."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias

import numpy as np

from zoo.engine import Outcome, Timings, Tracker
from zoo.engine.task import Params
from zoo.errors import Advice, InputError, counted
from zoo.support.display import Displayed, Row
from zoo.sweeps import halving
from zoo.sweeps.edges import edge_advice
from zoo.sweeps.manifest import Manifest
from zoo.sweeps.records import Record, standing
from zoo.sweeps.store import ResultStore
from zoo.sweeps.table import brief, cost_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

TrialReference: TypeAlias = "SupportsIndex | Mapping[str, Any] | pd.Series"
"""A trial's number, or its row."""

_MAX_LEADERS = 10


class Plan(Protocol):
    """Trains the trials of a sweep, which it identifies by their numbers in the manifest."""

    @property
    def manifest(self) -> Manifest: ...

    def steps(self, trial: int) -> int: ...

    def train(
        self, trials: Sequence[int], shortened_by: int, tracker: Tracker, finished: Collection[int]
    ) -> Iterator[dict[int, Outcome]]:
        """Yields the outcomes of the trials that are not `finished`, one chunk at a time."""

    def structure(self, trial: int) -> Params:
        """Returns a pytree with the structure of the trial's parameters."""


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayed):
    """The result of `zoo.sweep`, `zoo.sweep_task` or `zoo.load_sweep`.

    A setting is one combination of hyperparameter values, and a trial trains a setting with one
    seed on one fold. Printing a sweep shows its ten best settings.

    Attributes:
        manifest: The description of the sweep, as stored in `sweep.json`.
        store: The results, in memory or in the output directory.
        plan: Retrains a trial on request. None if the sweep was loaded without its data.
        reused: The number of trials whose results came from an earlier run.
        timings: The number of steps, and the time spent compiling and training.

    Examples:
        >>> import jax.numpy as jnp, optax, zoo
        >>> task = zoo.Task(
        ...     init=lambda key, h: jnp.zeros(()),
        ...     loss=lambda w, batch, key, h: (w - 2) ** 2,
        ...     optimizer=lambda h: optax.sgd(h["lr"]),
        ... )
        >>> result = zoo.sweep_task(task, None, {"lr": [0.25, 0.5]}, steps=3)
        >>> [row["lr"] for row in result.leaderboard]
        [0.5, 0.25]
        >>> float(result.params(result.best))
        2.0
        >>> result.history(0)["cost"].tolist()
        [4.0, 1.0, 0.25]
        >>> result.curve(0).tolist()
        [[0.0, 4.0], [1.0, 1.0], [2.0, 0.25]]
        >>> result.to_frame()["train_cost"].tolist()
        [0.0625, 0.0]
    """

    manifest: Manifest
    store: ResultStore
    plan: Plan | None = None
    reused: int = 0
    timings: Timings = field(default_factory=Timings)

    @property
    def chosen_by(self) -> str:
        """The name of the column that ranks the settings, such as `validation_cost`."""
        return self.manifest.ranked_by

    @cached_property
    def records(self) -> dict[int, Record]:
        """The record of each trial's longest run, by trial number."""
        return {
            trial: self.store.records[identity, by]
            for by in reversed(self._shortenings)
            for trial, identity in enumerate(self.manifest.ids)
            if (identity, by) in self.store.records
        }

    @cached_property
    def trials(self) -> list[Row]:
        """One dict per trial with its settings, status and scores, as in `trials.csv`."""
        rows = [trial_row(self.manifest, t, self.records[t]) for t in sorted(self.records)]
        columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
        return [columns | row for row in rows]

    @cached_property
    def leaderboard(self) -> list[Row]:
        """One dict per setting, best first, with its score averaged over seeds and folds."""
        repeats, ranked = self.manifest.repeats, []
        for setting in self.manifest.settings:
            ids = [self.manifest.ids[trial] for trial in self.manifest.trials_of(setting)]
            for by in self._shortenings:  # use the longest run that all of its trials have had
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
        """The first ten rows of the leaderboard."""
        return self.leaderboard[:_MAX_LEADERS]

    @property
    def caveat(self) -> str:
        """A note that selection makes the best validation score optimistic, or an empty string."""
        count = len(self.leaderboard)
        if count < 2 or not self.chosen_by.startswith("validation"):
            return ""
        text = (
            f"The best of {count:,} settings was chosen on the validation data, so its validation "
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
        """The row of the best setting's first trial that did not diverge, or None if all did.

        It is the first and not the best of the seeds and folds, to avoid favouring a lucky one.
        """
        by_number = {row["trial"]: row for row in self.trials}
        ranked = (t for row in self.leaderboard for t in self.manifest.trials_of(row["setting"]))
        return next((by_number[t] for t in ranked if not self.records[t].diverged), None)

    @cached_property
    def advice(self) -> tuple[Advice, ...]:
        """A note for each option whose best value is at an end of the values tried."""
        return tuple(edge_advice(self.best, self.trials, self.manifest.swept)) if self.best else ()

    def params(self, row: TrialReference) -> Params:
        """Returns the parameters of one trial, retraining it if they were not stored.

        Args:
            row: A trial's number, or a row of `trials`, `leaderboard` or `to_frame()`.

        Returns:
            A pytree of NumPy arrays. In a loaded sweep, its containers are dicts and lists.

        Raises:
            InputError: If there is no such trial, or it was not stored and cannot be retrained.
        """
        return self.outcome(row).params()

    def history(self, row: TrialReference) -> dict[str, np.ndarray]:
        """Returns the cost at every step of one trial, retraining it if that was not stored.

        Args:
            row: A trial's number, or a row of `trials`, `leaderboard` or `to_frame()`.

        Returns:
            The arrays `step` and `cost`. With validation data there is also `validation_cost`,
            which is NaN at the steps where it was not measured.

        Raises:
            InputError: If there is no such trial, or it was not stored and cannot be retrained.
        """
        return self.outcome(row).history()

    def curve(self, row: TrialReference) -> np.ndarray:
        """Returns about 50 points of one trial's learning curve, which are always stored.

        Args:
            row: A trial's number, or a row of `trials`, `leaderboard` or `to_frame()`.

        Returns:
            An array of (step, cost) rows. The costs are validation costs if there are any.
        """
        return np.array(self.records[self._trial_number(row)].curve).reshape(-1, 2)

    def outcome(self, row: TrialReference) -> Outcome:
        """Returns the full result of one trial, retraining it if it was not stored.

        Args:
            row: A trial's number, or a row of `trials`, `leaderboard` or `to_frame()`.

        Returns:
            The trial's costs, scores and parameters.

        Raises:
            InputError: If there is no such trial, or it was not stored and cannot be retrained.
        """
        trial = self._trial_number(row)
        record = self.records[trial]
        like = self.plan.structure(trial) if self.plan else None
        if outcome := self.store.outcome((record.id, record.shortened_by), like):
            return outcome
        if self.plan is None:
            raise InputError(
                f"The parameters and history of trial {trial} are not stored. Run the same sweep "
                "again: the result that it returns can retrain this trial, unless release 0.1.0 "
                "stored the sweep."
            )
        return next(self.plan.train([trial], record.shortened_by, Tracker(), ()))[trial]

    def to_frame(self) -> pd.DataFrame:
        """Converts `trials` to a table.

        Returns:
            A pandas DataFrame with one row per trial, indexed by trial number.
        """
        import pandas as pd

        frame = pd.DataFrame(self.trials or {"trial": []}).set_index("trial")
        return frame.astype({name: float for name in frame.columns if name.endswith("_cost")})

    def plot_leaderboard(self) -> Figure:
        """Plots the scores of the best settings, with their standard deviations.

        Returns:
            A Matplotlib figure.
        """
        from zoo import plots

        rows = self._plotted_rows()
        means, spreads = [row[self.chosen_by] for row in rows], [row["spread"] or 0 for row in rows]
        labels = [self._label(row) for row in rows]
        return plots.leaderboard(labels, means, spreads, self._metric_label)

    def plot_curves(self) -> Figure:
        """Plots each setting's learning curve, and highlights the best four.

        Returns:
            A Matplotlib figure.
        """
        from zoo import plots

        first = {row["setting"]: row["setting"] * self.manifest.repeats for row in self.leaderboard}
        curves = {setting: self.curve(trial) for setting, trial in first.items()}
        leaders = {self._label(row): curves.pop(row["setting"]) for row in self._plotted_rows()[:4]}
        cost = f"{self.chosen_by.partition('_')[0]} cost"
        return plots.sweep_curves(list(curves.values()), leaders, cost)

    def plot_heat_map(self) -> Figure:
        """Plots the score over the two options with the most values.

        Each cell shows the best score over the other options.

        Returns:
            A Matplotlib figure.
        """
        from zoo import plots

        self._plotted_rows()  # raises if there is nothing to plot
        rows = sorted(self.leaderboard, key=lambda row: row["setting"])
        label, lower_is_better = self._metric_label, not self.manifest.maximize
        if self.manifest.rungs > 1:
            label += "\n(pruned settings had fewer steps)"
        table = cost_table(rows, self.manifest.swept, self.chosen_by, lower_is_better)
        return plots.heat_map(*table, label, lower_is_better)

    def _rows(self) -> list[Row]:
        return self.leaders

    def _paragraphs(self) -> list[str]:
        trials = counted(len(self.trials), "trial")
        order = "highest" if self.manifest.maximize else "lowest"
        caption = f"The best settings, by {order} {self._metric_label}, of {trials}."
        return [f"{caption} {self.caveat}".strip(), *map(str, self.advice)]

    @property
    def _metric_label(self) -> str:
        return self.chosen_by.replace("_", " ")

    @property
    def _shortenings(self) -> list[int]:
        """The divisor of the steps at each rung, from the longest run to the shortest."""
        return [halving.FACTOR**k for k in range(self.manifest.rungs)]

    def _trial_number(self, row: Any) -> int:
        """Identifies a row by its columns, because sorting a DataFrame may renumber its index."""
        row = row._asdict() if hasattr(row, "_asdict") else row
        number = row
        if hasattr(row, "get") and "setting" in row:
            trials = [t for t in self.manifest.trials_of(int(row["setting"])) if t in self.records]
            named, rows = [n for n in ("seed", "fold") if n in row], self.manifest.trials
            number = next((t for t in trials if all(rows[t][n] == row[n] for n in named)), None)
        if not isinstance(number, SupportsIndex) or number not in self.records:
            raise InputError("This sweep has no such trial. Give its number, or its whole row.")
        return int(number)

    def _plotted_rows(self) -> list[Row]:
        top = [row for row in self.leaders if row[self.chosen_by] is not None]
        if not top:
            raise InputError("There is nothing to draw: no setting has finished with a cost.")
        return [row for row in top if row["status"] == top[0]["status"]]

    def _swept(self, setting: int) -> Row:
        row = self.manifest.trials[setting * self.manifest.repeats]
        return {name: row[name] for name in self.manifest.swept}

    def _label(self, row: Row) -> str:
        named = [f"{name} {brief(row[name])}" for name in self.manifest.swept]
        return ", ".join(named) or "the only setting"


def trial_row(manifest: Manifest, trial: int, record: Record) -> Row:
    row = manifest.trials[trial] | {"status": _status(record.diverged, record.shortened_by)}
    row |= {name: record.scores.get(name) for name in manifest.columns}
    return row | ({"steps_run": record.steps} if manifest.rungs > 1 else {}) | record.scores


def _status(diverged: bool, shortened_by: int) -> str:
    return "diverged" if diverged else "done" if shortened_by == 1 else "pruned"
