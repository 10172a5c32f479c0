"""Adaptive search, which uses Optuna's ask-and-tell interface on batches of settings."""

import math
from collections.abc import Sequence
from typing import Any

from zoo.errors import InputError
from zoo.sweeps.ranking import Standing
from zoo.sweeps.search import LogRange, Point, Space

_SETTINGS_PER_BATCH = 16
"""Enough to keep a small machine busy. It is fixed so that every machine gets the same results."""


class AdaptiveSearch:
    """Chooses settings in batches, starting with the `earlier` ones of a stored sweep."""

    def __init__(self, space: Space, study: Any, earlier: Sequence[Point]) -> None:
        self.chosen: list[Point] = []
        self._space, self._study, self._earlier = space, study, earlier
        self._is_own_study = study is None
        self._pending: dict[int, Any] = {}
        """The Optuna trials that await their results, by setting number."""

    def start(self) -> list[Point]:
        """Returns the stored settings, or the first batch if there are none."""
        try:
            import optuna
        except ImportError:
            raise InputError(
                'An adaptive search needs Optuna. In the repository, run: pip install ".[optuna]"'
            ) from None
        if self._is_own_study:
            verbosity = optuna.logging.get_verbosity()
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            self._study = optuna.create_study()
            optuna.logging.set_verbosity(verbosity)
        elif self._study.directions != [optuna.study.StudyDirection.MINIMIZE]:
            raise InputError("The study must minimise. Create it with direction='minimize'.")

        known = [trial.params for trial in self._study.trials if trial.state.is_finished()]
        for point in self._earlier[: self._space.count]:
            if not self._is_in_space(point):
                raise InputError(
                    f"The output directory has an adaptive sweep that chose {point}, which is not "
                    "among the values given. Choose another --out."
                )
            if point in known:
                self.chosen.append(point)
            else:
                self._study.enqueue_trial(point)
                self._ask(1)
        if not self.chosen:
            self._ask(_SETTINGS_PER_BATCH)
        return self.chosen

    def tell_and_ask(self, standings: Sequence[Standing]) -> bool:
        """Reports the results to Optuna, and returns whether there are new settings to train."""
        for entry in standings:
            if trial := self._pending.pop(entry.setting, None):
                # Optuna ignores failed trials, so report divergence as the worst possible value.
                self._study.tell(trial, math.inf if entry.diverged else entry.objective)
        return self._ask(_SETTINGS_PER_BATCH) > 0

    def _ask(self, limit: int) -> int:
        from optuna import distributions, samplers
        from optuna.trial import TrialState

        axes = {
            name: distributions.FloatDistribution(*axis.bounds, log=True)
            if isinstance(axis, LogRange)
            else distributions.CategoricalDistribution(list(axis))
            for name, axis in self._space.axes.items()
        }
        if self._is_own_study:
            # The seed depends only on progress, so all hosts and resumed runs make the same choice.
            self._study.sampler = samplers.TPESampler(seed=len(self.chosen))
        count = min(limit, self._space.count - len(self.chosen))
        for _ in range(count):
            trial = self._study.ask(axes)
            if trial.params in self.chosen:  # Optuna may repeat a categorical choice
                self._study.tell(trial, state=TrialState.FAIL)
                self._study.enqueue_trial(
                    next(p for p in self._space.points() if p not in self.chosen)
                )
                trial = self._study.ask(axes)
            self._pending[len(self.chosen)] = trial
            self.chosen.append({name: trial.params[name] for name in axes})
        return count

    def _is_in_space(self, point: Point) -> bool:
        axes = self._space.axes
        return point.keys() == axes.keys() and all(
            isinstance(point[name], float) and a.bounds[0] <= point[name] <= a.bounds[1]
            if isinstance(a, LogRange)
            else point[name] in a
            for name, a in axes.items()
        )
