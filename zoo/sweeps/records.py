"""The stored record of each trial, and the ranking of settings by those records."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zoo.engine import Outcome
from zoo.sweeps.manifest import Manifest

_CURVE_POINTS = 50


@dataclass(frozen=True)
class Record:
    """One trial's results. The field names are part of the stored format."""

    id: str
    shortened_by: int
    """The divisor of the trial's steps. Under halving, a trial has one record per rung."""
    steps: int
    scores: dict[str, float | None]
    """`train_cost` and the other scores. Empty if the trial diverged."""
    curve: tuple[tuple[int, float], ...]
    """A sample of (step, cost) pairs, using the validation costs if there are any."""
    unstable: bool = False
    """Set only by format 2, which ranked such trials last. Resuming the sweep clears it."""

    @property
    def diverged(self) -> bool:
        return not self.scores


def record(identity: str, shortened_by: int, outcome: Outcome) -> Record:
    steps, costs = outcome.validation_steps, outcome.validation_costs
    if not len(steps):
        steps, costs = np.arange(len(outcome.costs)), outcome.costs
    known = np.flatnonzero(np.isfinite(costs))
    points = known[::-1][:: math.ceil(len(known) / _CURVE_POINTS) or 1][::-1]
    if len(known):
        points = np.union1d(points, known[[np.argmin(costs[known])]])
    curve = tuple(zip(steps[points].tolist(), costs[points].tolist(), strict=True))
    scores = {
        "_".join([name, *map(str, index)]): float(value) if np.isfinite(value) else None
        for name, values in ({} if outcome.diverged else outcome.scores).items()
        for index, value in np.ndenumerate(values)
    }
    return Record(identity, shortened_by, len(outcome.costs), scores, curve)


class Standing(NamedTuple):
    """A setting's result over its seeds and folds. Better settings sort first."""

    diverged: int
    """The number of trials that diverged."""
    has_missing_score: bool
    """Whether a trial's score is missing or not finite, and so is excluded from the mean."""
    objective: float
    """The value to minimise: the mean, negated if higher is better."""
    setting: int
    mean: float | None
    spread: float


def standing(setting: int, records: Sequence[Record], manifest: Manifest) -> Standing:
    scores = [r.scores.get(manifest.ranked_by) for r in records]
    known = [score for score in scores if score is not None]
    mean = statistics.fmean(known) if known else None
    objective = math.inf if mean is None else -mean if manifest.maximize else mean
    if known and manifest.validation_rows:
        # Very large weights can reach a cost of 0 on a few rows by luck. One more row with the
        # mean training cost would add this much, so a lower cost does not show a better model.
        train_cost = statistics.fmean(r.scores["train_cost"] or 0 for r in records if r.scores)
        objective = max(objective, train_cost / manifest.validation_rows)
    spread = statistics.stdev(known) if len(known) > 1 else 0.0
    diverged = sum(r.diverged for r in records)
    has_missing_score = len(known) < len(scores) or any(r.unstable for r in records)
    return Standing(diverged, has_missing_score, objective, setting, mean, spread)
