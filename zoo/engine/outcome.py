"""The result of one trial, and whether it diverged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zoo.engine.task import Params

BLOW_UP = 100
"""Cross-entropy grows too slowly to overflow, so ending this many times worse counts as well."""


@dataclass(frozen=True, eq=False)
class Outcome:
    costs: Float[np.ndarray, " steps"]
    """Each step's cost on its batch, before its update."""
    validation_steps: Int[np.ndarray, " k"]
    """The number of updates before each validation. Empty with no validation data."""
    validation_costs: Float[np.ndarray, " k"]
    kept_step: int
    """How many updates the kept parameters have had."""
    scores: dict[str, Any]
    """Of the kept parameters: `train_cost`, and any of `validation_cost`, `train_accuracy`, …"""
    params: Callable[[], Params]
    """The kept parameters. A function, since a task may have work to do to rebuild them."""

    @property
    def train_cost(self) -> float:
        return float(self.scores["train_cost"])

    @property
    def validation_cost(self) -> float | None:
        return float(self.scores["validation_cost"]) if len(self.validation_steps) else None

    @property
    def diverged(self) -> bool:
        measured = [self.train_cost, self.validation_cost or 0]
        if not (np.isfinite(self.costs).all() and np.isfinite(measured).all()):
            return True
        return self._final_cost > BLOW_UP * max(abs(float(self.costs[0])), 1)

    @property
    def divergence(self) -> str:
        """How it diverged, in words."""
        lost = np.flatnonzero(~np.isfinite(self.costs))
        if len(lost) or not np.isfinite(self.train_cost + (self.validation_cost or 0)):
            return f"the cost overflowed at step {lost[0] if len(lost) else len(self.costs):,}"
        return f"the cost rose from {self.costs[0]:.3g} to {self._final_cost:.3g}"

    @property
    def _final_cost(self) -> float:
        """The kept parameters may be early ones, so the last steps count too."""
        return max(self.train_cost, float(np.median(self.costs[-1 - len(self.costs) // 20 :])))

    def history(self) -> dict[str, np.ndarray]:
        """A row for each step. A validation cost stands on the step whose update it follows."""
        columns = {"step": np.arange(len(self.costs)), "cost": self.costs}
        if len(self.validation_steps):
            columns["validation_cost"] = np.full_like(self.costs, np.nan)
            columns["validation_cost"][self.validation_steps - 1] = self.validation_costs
        return columns
