"""Adaptive search: Optuna is asked for a batch of settings, and is then told how they did."""

import math
from collections.abc import Sequence
from typing import Any

from zoo.errors import InputError
from zoo.sweeps.records import Standing
from zoo.sweeps.search import LogRange, Point, Space

BATCH = 16
"""Enough to fill the lanes of a small machine. It is fixed, so that every machine asks alike."""


class AdaptiveSearch:
    """`earlier` has the settings that a stored sweep chose. They come first, and are not redone."""

    def __init__(self, space: Space, study: Any, earlier: Sequence[Point]) -> None:
        self.chosen: list[Point] = []
        self._space, self._study, self._earlier = space, study, earlier
        self._is_own_study = study is None
        self._open: dict[int, Any] = {}
        """Optuna's trials that await their results, by setting."""

    def first(self) -> list[Point]:
        try:
            import optuna
        except ImportError:
            raise InputError(
                'An adaptive search needs Optuna. In the clone, run: pip install ".[optuna]"'
            ) from None
        if self._is_own_study:
            verbosity = optuna.logging.get_verbosity()
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            self._study = optuna.create_study()
            optuna.logging.set_verbosity(verbosity)
        elif self._study.directions != [optuna.study.StudyDirection.MINIMIZE]:
            raise InputError("The study is told costs. Create it with direction='minimize'.")

        known = [trial.params for trial in self._study.trials if trial.state.is_finished()]
        for point in self._earlier[: self._space.count]:
            if not self._is_in_space(point):
                raise InputError(
                    f"The folder holds an adaptive sweep that chose {point}, which is not among "
                    "the values given. Choose another --out."
                )
            if point in known:
                self.chosen.append(point)
            else:
                self._study.enqueue_trial(point)
                self._ask(1)
        if not self.chosen:
            self._ask(BATCH)
        return self.chosen

    def tell_and_ask(self, standings: Sequence[Standing]) -> bool:
        """Whether there are new settings to train."""
        for entry in standings:
            if trial := self._open.pop(entry.setting, None):
                # Optuna learns nothing from a failed trial, so divergence is the worst of results.
                self._study.tell(trial, math.inf if entry.diverged else entry.objective)
        return self._ask(BATCH) > 0

    def _ask(self, most: int) -> int:
        from optuna import distributions, samplers
        from optuna.trial import TrialState

        axes = {
            name: distributions.FloatDistribution(axis.lowest, axis.highest, log=True)
            if isinstance(axis, LogRange)
            else distributions.CategoricalDistribution(list(axis))
            for name, axis in self._space.axes.items()
        }
        if self._is_own_study:
            # Seeded by its place, so that a resumed search and every host choose the same.
            self._study.sampler = samplers.TPESampler(seed=len(self.chosen))
        count = min(most, self._space.count - len(self.chosen))
        for _ in range(count):
            trial = self._study.ask(axes)
            if trial.params in self.chosen:  # among listed values it may choose one twice
                self._study.tell(trial, state=TrialState.FAIL)
                self._study.enqueue_trial(
                    next(p for p in self._space.points() if p not in self.chosen)
                )
                trial = self._study.ask(axes)
            self._open[len(self.chosen)] = trial
            self.chosen.append({name: trial.params[name] for name in axes})
        return count

    def _is_in_space(self, point: Point) -> bool:
        axes = self._space.axes
        return point.keys() == axes.keys() and all(
            isinstance(point[name], float) and a.lowest <= point[name] <= a.highest
            if isinstance(a, LogRange)
            else point[name] in a
            for name, a in axes.items()
        )
