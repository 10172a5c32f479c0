"""What is kept of every trial, and how settings are ranked by it."""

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
    """Part of the stored format."""

    id: str
    shortened_by: int
    """Under halving a trial is run again, for longer, at each rung that it reaches."""
    steps: int
    scores: dict[str, float | None]
    """`train_cost` and the rest. Empty if the trial diverged."""
    curve: tuple[tuple[int, float], ...]
    """Some (step, cost) pairs: validation costs if there are any."""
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
    """A setting over its seeds and folds. Lower sorts first, and one that went wrong last."""

    diverged: int
    is_doubtful: bool
    """A trial's score is missing or not finite, and so is left out of the mean."""
    objective: float
    """What is minimised: the mean, negated if higher is better."""
    setting: int
    mean: float | None
    spread: float


def standing(setting: int, records: Sequence[Record], manifest: Manifest) -> Standing:
    scores = [found.scores.get(manifest.ranked_by) for found in records]
    known = [score for score in scores if score is not None]
    mean = statistics.fmean(known) if known else None
    objective = math.inf if mean is None else -mean if manifest.maximize else mean
    if known and manifest.validation_rows:
        # Huge weights can get a few rows right by luck, at a cost of 0. One more row like the
        # training rows would add this much, so a lower cost is no evidence of a better model.
        train_cost = statistics.fmean(r.scores["train_cost"] or 0 for r in records if r.scores)
        objective = max(objective, train_cost / manifest.validation_rows)
    spread = statistics.stdev(known) if len(known) > 1 else 0.0
    diverged = sum(found.diverged for found in records)
    is_doubtful = len(known) < len(scores) or any(found.unstable for found in records)
    return Standing(diverged, is_doubtful, objective, setting, mean, spread)
