"""The zoo's networks as a `Task` of the engine, and the trials that it is run for."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from zoo.engine import Compiler, Outcome, Task, Tracker, Trial, train_all
from zoo.engine.task import Settings
from zoo.model.predictor import HostParams, numerics
from zoo.training import augmentation, gram, objective, optimizers
from zoo.training.encoded import EncodedData
from zoo.training.recipes import Hyperparameters

_COMPILER = Compiler()
"""So that trainings of one shape compile once. Not for a user's optimizer, which may change."""


def train_networks(
    encoded: EncodedData,
    trials: Mapping[int, tuple[str, Hyperparameters]],
    tracker: Tracker,
    finished: Collection[int] = (),
) -> Iterator[dict[int, Outcome]]:
    """Each trial has its id. Yields the outcomes of the unfinished ones, a chunk at a time."""
    alike: dict[Hyperparameters, dict[int, tuple[str, Hyperparameters]]] = defaultdict(dict)
    for index, (identity, hyper) in trials.items():
        alike[hyper.structure][index] = identity, hyper

    for common, members in alike.items():
        if all(index in finished for index in members):
            continue
        rows = encoded_for(common, encoded)
        chunks = _train_alike(rows, common, members, tracker, finished)
        # XᵀX has the square of X's condition number, so its products cannot be rounded.
        precision = "full" if gram.applies(common, rows) else common.precision
        while True:
            with numerics(common.dtype, precision):  # and not while the caller has control
                outcomes = next(chunks, None)
            if outcomes is None:
                break
            yield outcomes


def _train_alike(
    encoded: EncodedData,
    common: Hyperparameters,
    members: Mapping[int, tuple[str, Hyperparameters]],
    tracker: Tracker,
    finished: Collection[int],
) -> Iterator[dict[int, Outcome]]:
    with tracker.timings.timed("prepare"):
        use_gram = gram.applies(common, encoded)
        form = (gram.GramForm if use_gram else objective.PlainForm)(encoded, common)
        data = form.data()
    if use_gram:
        tracker.timings.shortcuts.add("Gram")

    @lru_cache(1)
    def start(seed: int) -> tuple[HostParams, HostParams]:
        """The network's starting parameters, and the numbers that are trained for them."""
        params = common.start.params(common.net, encoded, seed)
        return params, form.to_trained(params)

    # With each parameter as a vector, an update is one long loop and not many short ones. That is
    # exact for an optimizer that treats every number alike, which only ours are known to do.
    is_ours = isinstance(common.optimizer, str)

    def init(key: PRNGKeyArray, h: Settings) -> HostParams:
        trained = start(int(np.asarray(jax.random.key_data(key))[-1]))[1]  # NumPy draws, by seed
        return {name: value.ravel() if is_ours else value for name, value in trained.items()}

    gradients = form.manual if common.gradients == "manual" else form.autodiff
    task = Task(
        init,
        form.loss,
        optimizers.build,
        form.evaluate,
        gradients,
        None if common.net.batch_norm else objective.masked,  # padding would enter its statistics
        jit_init=False,
        scores_training_rows=True,
        max_cost_growth=objective.MAX_COST_GROWTH,
    )
    shared = common.optimizer_settings | {"shapes": form.shapes(), "target": encoded.target.task}
    shared |= augmentation.settings(common.augment) | {"batch_size": common.batch_size}
    is_penalised = any(hyper.l2 for _, hyper in members.values())
    trials = {
        index: Trial(
            identity,
            shared | hyper.numbers | ({} if is_penalised else {"l2": None}),
            hyper.seed,
            hyper.steps,
            hyper.batch_size,
            hyper.keep_best,
        )
        for index, (identity, hyper) in members.items()
    }

    def rebuilt(trained: Callable[[], HostParams], seed: int) -> Callable[[], HostParams]:
        def params() -> HostParams:
            shaped = objective.shaped(trained(), shared)
            with np.errstate(all="ignore"):  # a trial may have diverged
                return form.from_trained(shaped, lambda: start(seed)[0])

        return params

    for outcomes in train_all(
        task, data, trials, tracker, finished, _COMPILER if is_ours else None
    ):
        yield {
            index: replace(
                outcome,
                scores=objective.with_r2(outcome.scores, encoded),
                params=rebuilt(outcome.params, trials[index].seed),
            )
            for index, outcome in outcomes.items()
        }


def encoded_for(hyper: Hyperparameters, encoded: EncodedData) -> EncodedData:
    """Without the stopping rows among its training rows, if it has any."""
    return (hyper.keep_best and encoded.for_early_stopping) or encoded
