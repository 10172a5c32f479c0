"""What is compiled: a task's functions, and the settings that cannot be traced."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from zoo.engine import modules
from zoo.engine.guards import Guard, GuardedFloat
from zoo.engine.task import (
    Data,
    Evaluate,
    Gradients,
    Loss,
    Masked,
    Optimizer,
    Params,
    Scalar,
    Settings,
)


@dataclass(frozen=True)
class Static:
    """Untraced settings, wrapped to be hashable as a key of the compilation cache."""

    identity: tuple[Hashable, ...]
    values: Settings = field(compare=False)

    @staticmethod
    def of(settings: Settings, traced: Iterable[str]) -> "Static":
        values = {name: value for name, value in settings.items() if name not in traced}
        return Static(tuple((name, _identity(value)) for name, value in values.items()), values)


@dataclass(frozen=True)
class Program:
    """The computation shared by trials that differ only in their seeds and traced floats."""

    loss: Loss
    optimizer: Optimizer
    evaluate: Evaluate | None
    gradients: Gradients | None
    masked: Masked | None
    static: Static
    traced: tuple[str, ...]
    guarded: tuple[str, ...]
    """The traced settings that the task may compare with constants."""
    batch_size: int | None
    keep_best: bool
    scores_training_rows: bool
    answers: tuple[tuple[Guard, bool], ...] = ()
    model_state: tuple[str, ...] = ()
    """The entries of `params` that the loss updates, and the optimizer never sees."""
    module_state: modules.Paths = frozenset()
    """The leaves of NNX and Equinox modules that the optimizer never sees."""
    logged: tuple[str, ...] = ()
    """The names of the values that the loss returns for the history."""
    metrics: tuple[tuple[str, bool], ...] = ()
    """The name of each entry of `evaluate`, and whether it is a scalar."""
    tracked_metrics: tuple[str, ...] = ()
    """The entries of `evaluate`, other than the cost, that each validation records."""
    validates: bool = False
    is_random: bool = True
    """Whether a step uses its random key."""
    convolves_on_cpu: bool = False
    step_bytes: int = 1
    """A rough measure of the work in one trial's step: the size of all its traced values."""

    def serves(self, settings: Settings) -> bool:
        """Whether it suits a trial that differs from its own only in the values of floats."""
        is_same = len(self.traced) == len(floats_of(settings)) or self.static == Static.of(
            settings, self.traced
        )
        return is_same and self.takes_same_branches(settings)

    def takes_same_branches(self, settings: Settings) -> bool:
        return all(g.answer(settings[g.name]) == answer for g, answer in self.answers)

    def settings(
        self, floats: Settings, data: Data, answer: Callable[[Guard], bool] | None = None
    ) -> Settings:
        # Weakly typed, as Python's floats are, so that they do not widen a model's own dtype.
        weak: Settings = {name: jax.lax.full_like(0.0, value) for name, value in floats.items()}
        answer = answer or dict(self.answers).__getitem__
        weak |= {name: GuardedFloat(name, weak[name], answer) for name in self.guarded}
        return data.with_constants(self.static.values | weak)

    def trained(self, params: Params) -> Params:
        if self.module_state:
            params = modules.without(params, self.module_state)
        if not self.model_state:
            return params
        return {name: value for name, value in params.items() if name not in self.model_state}

    def merged(self, model_state: Params, trained: Params) -> Params:
        if self.module_state:
            trained = modules.with_state(trained, model_state, self.module_state)
        return {**model_state, **trained} if self.model_state else trained

    def cost_and_state(self, params: Params, result: Any) -> tuple[Scalar, Params]:
        """Splits the loss function's result into the cost and the new state for `merged`."""
        cost, extra = result if isinstance(result, tuple) else (result, {})
        if modules.is_equinox_state(extra):
            return cost, modules.with_equinox_state(params, extra)
        updates = {name: extra[name] for name in self.model_state}
        if self.module_state:
            return cost, {**params, **updates} if updates else params
        return cost, updates


def floats_of(settings: Settings) -> tuple[str, ...]:
    return tuple(name for name, value in settings.items() if isinstance(value, float | np.floating))


def _identity(value: object) -> Hashable:
    """Includes the type, because 1 == True. Unhashable values are compared by identity."""
    try:
        return hash(value), type(value), value
    except TypeError:
        return id(value)
