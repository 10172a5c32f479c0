"""Runs the zoo's networks on the engine, as a `Task` with one `Trial` per training."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial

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
"""Shared, so that trainings of the same shape compile once. A user's optimizer may change between
calls, so it does not use this cache."""


def train_network(
    encoded: EncodedData, hyper: Hyperparameters, tracker: Tracker | None = None, identity: str = ""
) -> Outcome:
    (outcomes,) = train_networks(encoded, {0: (identity, hyper)}, tracker or Tracker())
    return outcomes[0]


def train_networks(
    encoded: EncodedData,
    trials: Mapping[int, tuple[str, Hyperparameters]],
    tracker: Tracker,
    finished: Collection[int] = (),
) -> Iterator[dict[int, Outcome]]:
    """Takes each trial's id and settings. Yields the unfinished trials' outcomes, in chunks."""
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
        # The precision applies while a chunk is computed, and not while the caller has control.
        next_chunk = numerics(common.dtype, precision)(partial(next, chunks, None))
        yield from iter(next_chunk, None)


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
    def initial(seed: int) -> tuple[HostParams, HostParams]:
        """The network's initial parameters, and the variables that are trained in their place."""
        params = common.initializer.params(common.net, encoded, seed)
        return params, form.to_trained(params)

    # Flattened parameters are faster to update. That is exact only for an elementwise optimizer,
    # and only the built-in ones are known to be elementwise.
    is_built_in = isinstance(common.optimizer, str)

    def init(key: PRNGKeyArray, h: Settings) -> HostParams:
        seed = int(np.asarray(jax.random.key_data(key))[-1])  # the values are drawn by NumPy
        return {name: a.ravel() if is_built_in else a for name, a in initial(seed)[1].items()}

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
            shared | hyper.continuous | ({} if is_penalised else {"l2": None}),
            hyper.seed,
            hyper.steps,
            hyper.batch_size,
            hyper.keep_best,
        )
        for index, (identity, hyper) in members.items()
    }

    def network_params(trained: Callable[[], HostParams], seed: int) -> HostParams:
        shaped = objective.shaped(trained(), shared)
        with np.errstate(all="ignore"):  # a trial may have diverged
            return form.from_trained(shaped, lambda: initial(seed)[0])

    compiler = _COMPILER if is_built_in else None
    for outcomes in train_all(task, data, trials, tracker, finished, compiler):
        yield {
            index: replace(
                outcome,
                scores=objective.with_r2(outcome.scores, encoded),
                params=partial(network_params, outcome.params, trials[index].seed),
            )
            for index, outcome in outcomes.items()
        }


def encoded_for(hyper: Hyperparameters, encoded: EncodedData) -> EncodedData:
    """The data that a trial trains on: under early stopping, the stopping rows are set aside."""
    return (hyper.keep_best and encoded.for_early_stopping) or encoded
