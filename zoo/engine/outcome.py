"""The result of one trial, and whether it diverged."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zoo.engine.task import EVALUATION_COST, Params


@dataclass(frozen=True, eq=False)
class Outcome:
    costs: Float[np.ndarray, " steps"]
    """The cost on each step's batch, before the update."""
    validation_steps: Int[np.ndarray, " k"]
    """The number of updates before each validation. Empty with no validation data."""
    validation_costs: Float[np.ndarray, " k"]
    kept_step: int
    """The number of updates applied to the kept parameters."""
    scores: dict[str, Any]
    """The scores of the kept parameters, such as `train_cost` and `validation_accuracy`."""
    params: Callable[[], Params]
    """Returns the kept parameters. It is a function because rebuilding them can be costly."""
    training_losses: Float[np.ndarray, " k"] | None = None
    """The validation metric on training rows, if the task sets `scores_training_rows`."""
    metrics: dict[str, Float[np.ndarray, " k"]] = field(default_factory=dict)
    """The other entries of `evaluate` at each validation, if they were tracked."""
    logged: dict[str, Float[np.ndarray, " steps"]] = field(default_factory=dict)
    """The values that the loss returned at each step."""
    start_cost: float = 0.0
    """The initial cost on all training rows. It is measured only if divergence is suspected."""
    max_cost_growth: float | None = None
    """See `Task.max_cost_growth`."""

    @property
    def train_cost(self) -> float:
        return float(self.scores["train_cost"])

    @property
    def validation_cost(self) -> float | None:
        return float(self.scores["validation_cost"]) if "validation_cost" in self.scores else None

    @property
    def diverged(self) -> bool:
        return not self._is_finite or self.has_blown_up

    @property
    def has_blown_up(self) -> bool:
        """Whether the final cost exceeds `max_cost_growth` times the initial cost (at least 1)."""
        if self.max_cost_growth is None:
            return False
        first = max(1, abs(float(self.costs[0])), self.start_cost)  # ignores NaN, since 1 is first
        return self._final_cost > self.max_cost_growth * first and self._is_finite

    @property
    def divergence(self) -> str:
        """A description of the divergence, for error messages."""
        if self._is_finite:
            return f"the cost rose from {self.costs[0]:.3g} to {self._final_cost:.3g}"
        non_finite = np.flatnonzero(~np.isfinite(self.costs))
        step = non_finite[0] if len(non_finite) else len(self.costs)
        return f"the cost overflowed at step {step:,}"

    @property
    def _is_finite(self) -> bool:
        evaluated = self.validation_cost or self.scores.get(f"train_{EVALUATION_COST}", 0)
        return all(map(math.isfinite, (self.train_cost, evaluated, self._final_cost)))

    @cached_property
    def _final_cost(self) -> float:
        """Includes the last steps, because the kept parameters may be from an early one."""
        last = self.costs[-1 - len(self.costs) // 20 :].tolist()
        median: float = statistics.median(c if math.isfinite(c) else math.inf for c in last)
        return max(self.train_cost, median)

    def history(self) -> dict[str, np.ndarray]:
        """Returns one row per step. A validation cost is in the row of the preceding update."""
        columns = {"step": np.arange(len(self.costs)), "cost": self.costs} | self.logged
        measured = {"validation_cost": self.validation_costs, "training_loss": self.training_losses}
        measured |= {f"validation_{name}": values for name, values in self.metrics.items()}
        for name, values in measured.items():
            if values is not None and len(values):
                columns[name] = np.full_like(self.costs, np.nan)
                columns[name][self.validation_steps - 1] = values
        return columns
