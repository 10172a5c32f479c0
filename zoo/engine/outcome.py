"""The result of one trial, and whether it diverged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zoo.engine.task import EVALUATION_COST, Params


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
    training_losses: Float[np.ndarray, " k"] | None = None
    """At each validation, the same measure on training rows, if the task asks for it."""
    start_cost: float = 0.0
    """On every training row. It is measured only if the trial seems to have blown up."""
    max_cost_growth: float | None = None
    """The task's."""

    @property
    def train_cost(self) -> float:
        return float(self.scores["train_cost"])

    @property
    def validation_cost(self) -> float | None:
        return float(self.scores["validation_cost"]) if len(self.validation_steps) else None

    @property
    def diverged(self) -> bool:
        return not self._is_finite or self.has_blown_up

    @property
    def has_blown_up(self) -> bool:
        """Whether the training cost ends `max_cost_growth` times above its start, and above 1."""
        if self.max_cost_growth is None:
            return False
        first = np.nanmax([abs(self.costs[0]), self.start_cost, 1])
        return self._is_finite and bool(self._final_cost > self.max_cost_growth * first)

    @property
    def divergence(self) -> str:
        """How it diverged, in words."""
        if self._is_finite:
            return f"the cost rose from {self.costs[0]:.3g} to {self._final_cost:.3g}"
        lost = np.flatnonzero(~np.isfinite(self.costs))
        return f"the cost overflowed at step {lost[0] if len(lost) else len(self.costs):,}"

    @property
    def _is_finite(self) -> bool:
        evaluated = self.validation_cost or self.scores.get(f"train_{EVALUATION_COST}", 0)
        return bool(np.isfinite([self.train_cost, evaluated, self._final_cost]).all())

    @cached_property
    def _final_cost(self) -> float:
        """The kept parameters may be early ones, so the last steps count too."""
        last = self.costs[-1 - len(self.costs) // 20 :]
        return max(self.train_cost, float(np.median(np.where(np.isfinite(last), last, np.inf))))

    def history(self) -> dict[str, np.ndarray]:
        """A row for each step. A validation cost stands on the step whose update it follows."""
        columns = {"step": np.arange(len(self.costs)), "cost": self.costs}
        measured = {"validation_cost": self.validation_costs, "training_loss": self.training_losses}
        for name, values in measured.items():
            if values is not None and len(values):
                columns[name] = np.full_like(self.costs, np.nan)
                columns[name][self.validation_steps - 1] = values
        return columns
