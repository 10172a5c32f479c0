"""Runs the zoo's networks on the engine, as a `Task` with one `Trial` per training."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from jaxtyping import PRNGKeyArray

from zoo.engine import Compiler, Outcome, Tracker, Trainer, Trial, train_queues
from zoo.engine.loop import Chunks
from zoo.engine.task import Settings
from zoo.engine.trainer import Queue
from zoo.model.predictor import HostParams, numerics
from zoo.sweeps.halving import pause_step
from zoo.training import gram, objective, optimizers
from zoo.training.preparation import EncodedData
from zoo.training.recipes import Hyperparameters

_COMPILER = Compiler()
"""Shared, so that trainings of the same shape compile once. A user's optimizer may change between
calls, so it does not use this cache."""

Trials = dict[int, tuple[str, Hyperparameters]]
"""Each trial's id and hyperparameters, by its number."""
Converter = Callable[[Outcome, int], Outcome]
"""Gives an outcome the network's own parameters and scores. It takes the trial's seed."""


def train_network(
    encoded: EncodedData, hyper: Hyperparameters, tracker: Tracker | None = None, identity: str = ""
) -> Outcome:
    (outcomes,) = train_networks(encoded, {0: (identity, hyper)}, tracker or Tracker())
    return outcomes[0]


def train_networks(
    encoded: EncodedData,
    trials: Trials,
    tracker: Tracker,
    finished: Collection[int] = (),
    shortened_by: int = 1,
) -> Chunks:
    """Yields the outcomes of the trials that are not `finished`, one chunk at a time."""
    by_structure: dict[Hyperparameters, Trials] = defaultdict(dict)
    for number, (identity, hyper) in trials.items():
        by_structure[hyper.structure][number] = identity, hyper

    converters: dict[int, Converter] = {}

    def queues() -> Iterator[Queue]:
        for common, group in by_structure.items():
            if all(number in finished for number in group):
                continue
            used, precision = encoded.for_training(common.keep_best), common.precision
            form = objective.PlainForm(used, common)
            if gram.applies(common, used):
                # XᵀX has the square of X's condition number, so its products cannot be rounded.
                form, precision = gram.GramForm(used, common), "full"
                tracker.timings.shortcuts.add("Gram")
            with numerics(common.dtype, precision):
                trainer, members, convert = _as_task(form, group, shortened_by)
            converters.update(dict.fromkeys((n for n in group if n not in finished), convert))
            yield from trainer.queues(members, tracker, finished)

    with closing(train_queues(queues(), tracker)) as chunks:
        for chunk in chunks:
            yield {n: converters.pop(n)(chunk.pop(n), trials[n][1].seed) for n in list(chunk)}


def _as_task(
    form: objective.PlainForm, group: Trials, shortened_by: int
) -> tuple[Trainer, dict[int, Trial], Converter]:
    """Describes trials that differ only in their seeds and continuous options, as one program."""
    encoded, common = form.encoded, form.hyper

    # Flattened parameters are faster to update. That is exact only for an elementwise optimizer,
    # and only the built-in ones are known to be elementwise.
    is_built_in = isinstance(common.optimizer, str)

    @lru_cache(1)
    def initial(seed: int) -> tuple[HostParams, HostParams]:
        """The network's initial parameters, and the variables that are trained in their place."""
        params = common.initializer.params(common.net, encoded, seed)
        trained = form.to_trained(params)
        return params, {name: a.ravel() if is_built_in else a for name, a in trained.items()}

    def init(key: PRNGKeyArray, h: Settings) -> HostParams:
        return initial(int(h["seed"]))[1]  # reading the seed from the key would wait for the device

    gradients = form.manual if common.gradients == "manual" else form.autodiff
    masked = None if common.net.batch_norm else objective.masked  # padding would skew its averages
    task = objective.network_task(
        init, form.loss, optimizers.build, form.evaluate, gradients, masked
    )
    shared = common.optimizer_settings | {"shapes": form.shapes(), "target": encoded.target.task}
    shared |= objective.augmentation_settings(common.augment) | {"batch_size": common.batch_size}
    has_penalty = any(hyper.l2 for _, hyper in group.values())

    def trial(identity: str, hyper: Hyperparameters) -> Trial:
        h = shared | hyper.continuous | {"l2": hyper.l2 if has_penalty else None}
        h["seed"] = float(hyper.seed)  # as an integer, each seed would get its own program
        schedule = hyper.steps, hyper.batch_size, hyper.keep_best
        return Trial(
            identity, h, hyper.seed, *schedule, pause_at=pause_step(hyper.steps, shortened_by)
        )

    def network_params(outcome: Outcome, seed: int) -> HostParams:
        trained = objective.shaped(outcome.params(), shared)
        with np.errstate(all="ignore"):  # a trial may have diverged
            return form.from_trained(trained, lambda: initial(seed)[0])

    def converted(outcome: Outcome, seed: int) -> Outcome:
        scores = objective.with_r2(outcome.scores, encoded)
        return replace(outcome, scores=scores, params=partial(network_params, outcome, seed))

    trials = {number: trial(*entry) for number, entry in group.items()}
    return Trainer(task, form.data(), _COMPILER if is_built_in else None), trials, converted
