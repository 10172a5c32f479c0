"""Lets the user's own Optuna study choose the settings of an adaptive search."""

from collections.abc import Sequence
from typing import Any

from zoo.errors import InputError
from zoo.sweeps.ranking import Standing
from zoo.sweeps.search import LogRange, Point, Space, ordered_keys


class StudySampler:
    """Uses the study's ask-and-tell interface. It leaves no trial running when it is closed."""

    def __init__(self, space: Space, study: Any) -> None:
        import optuna

        if study.directions != [optuna.study.StudyDirection.MINIMIZE]:
            raise InputError("The study must minimise. Create it with direction='minimize'.")
        self._space, self._study, self._states = space, study, optuna.trial.TrialState
        self._distributions = {name: _distribution(axis) for name, axis in space.axes.items()}
        self._pending: list[tuple[Point, Any]] = []
        self._is_exhausted = False
        with_results = study.get_trials(states=(self._states.COMPLETE, self._states.PRUNED))
        self._known = [trial.params for trial in with_results]

    def ask(self, count: int, chosen: Sequence[Point]) -> list[Point]:
        points: list[Point] = []
        while len(points) < count and not self._is_exhausted:
            trial = self._study.ask(self._distributions)
            point = {name: self._key(name, trial.params[name]) for name in self._distributions}
            if point in chosen or point in points:  # a sampler may repeat a listed value
                self._finish(trial, state=self._states.FAIL)
                if self._is_grid_search:
                    break
                unused = (p for p in self._space.points() if p not in chosen and p not in points)
                trial = self._trial_for(point := next(unused))
            self._pending.append((point, trial))
            points.append(point)
        return points

    def tell(self, point: Point, standings: Sequence[Standing]) -> None:
        if trials := [trial for asked, trial in self._pending if asked == point]:
            self._pending.remove((point, trial := trials[0]))
        elif self._params(point) in self._known:
            return
        else:  # it is from a stored sweep
            trial = self._trial_for(point)
        for entry in standings:
            trial.report(entry.search_objective, round(100 / entry.shortened_by))
        # Optuna ignores failed trials, so divergence is reported as the worst possible value.
        if standings[-1].shortened_by == 1 or standings[-1].diverged:
            self._finish(trial, standings[-1].search_objective)
        else:
            self._finish(trial, state=self._states.PRUNED)

    def close(self) -> None:
        while self._pending:
            self._finish(self._pending.pop()[1], state=self._states.FAIL)

    @property
    def _is_grid_search(self) -> bool:
        from optuna.samplers import GridSampler

        return isinstance(self._study.sampler, GridSampler)

    def _finish(self, trial: Any, value: float | None = None, state: Any = None) -> None:
        try:
            self._study.tell(trial, value, state)
        except RuntimeError as error:
            # A sampler that has tried everything calls `Study.stop`, which needs `optimize`.
            if "Study.stop" not in str(error):
                raise
            self._is_exhausted = True

    def _trial_for(self, point: Point) -> Any:
        self._study.enqueue_trial(self._params(point))
        return self._study.ask(self._distributions)

    def _params(self, point: Point) -> dict[str, Any]:
        return {name: _param(label) for name, label in self._space.labels(point).items()}

    def _key(self, name: str, param: Any) -> Any:
        axis = self._space.axes[name]
        if isinstance(axis, LogRange):
            return param
        if ordered_keys(axis):
            return min(axis, key=lambda key: abs(axis[key][0] - param))
        return next(key for key, (label, _) in axis.items() if _param(label) == param)


def _distribution(axis: LogRange | dict[str, tuple[Any, Any]]) -> Any:
    """Listed numbers become a range, so that the sampler knows their order."""
    from optuna import distributions

    if isinstance(axis, LogRange):
        return distributions.FloatDistribution(*axis.bounds, log=True)
    if keys := ordered_keys(axis):
        low, high = axis[keys[0]][0], axis[keys[-1]][0]
        is_whole = all(isinstance(label, int) for label, _ in axis.values())
        kind = distributions.IntDistribution if is_whole else distributions.FloatDistribution
        return kind(low, high, log=low > 0)
    return distributions.CategoricalDistribution([_param(label) for label, _ in axis.values()])


def _param(label: Any) -> Any:
    return repr(label) if isinstance(label, tuple) else label
