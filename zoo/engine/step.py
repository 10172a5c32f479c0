"""Pure functions that initialise, step, validate and score one trial."""

from collections.abc import Container
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from zoo.engine import batches, modules
from zoo.engine.program import Program
from zoo.engine.task import MEAN_WEIGHT, Batch, Data, Params, Scalar, Settings

Count = Int[Any, ""]

_SAMPLE_ROWS_RANGE = 128, 1024


class Traced(NamedTuple):
    """The values that differ between the trials of one program."""

    seed: UInt32[Any, ""]
    floats: Settings


class Best(NamedTuple):
    """The parameters with the lowest cost so far on the early-stopping rows."""

    params: Params
    step: Count
    cost: Scalar


class State(NamedTuple):
    params: Params
    optimizer_state: optax.OptState
    best: Best | None

    @property
    def kept(self) -> Params:
        return self.params if self.best is None else self.best.params


def start(program: Program, data: Data, traced: Traced, params: Params) -> State:
    optimizer = program.optimizer(program.settings(traced.floats, data))
    params = jax.tree.map(jnp.asarray, params)
    best = Best(params, jnp.int32(0), jnp.zeros(()) + jnp.inf) if program.keep_best else None
    return State(params, optimizer.init(program.trained(params)), best)


def step(
    program: Program, data: Data, t: Count, traced: Traced, state: State, batch: Batch
) -> tuple[State, Float[Array, "..."]]:
    """Returns the new state and the cost. If the loss logs values, they are stacked after it."""
    h, key = program.settings(traced.floats, data), _key(program, traced, t)

    def unpacked(params: Params, result: Any) -> tuple[Scalar, Any]:
        cost, model_state = program.cost_and_state(params, result)
        return cost, (model_state, [result[1][name] for name in program.logged])

    def loss(trained: Params) -> tuple[Scalar, Any]:
        params = program.merged(state.params, trained)
        return unpacked(params, program.loss(params, batch, key, h))

    trained = program.trained(state.params)
    if program.gradients:
        params = modules.copied(state.params)
        result, gradients = program.gradients(params, batch, key, h)
        cost, (model_state, logged) = unpacked(params, result)
        gradients = program.trained(gradients)
    else:
        (cost, (model_state, logged)), gradients = jax.value_and_grad(loss, has_aux=True)(trained)

    # Line searches and the Polyak step size need more than the gradients.
    optimizer = optax.with_extra_args_support(program.optimizer(h))
    extra = {"value": cost, "grad": gradients, "value_fn": lambda params: loss(params)[0]}
    updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, trained, **extra)
    params = program.merged(model_state, optax.apply_updates(trained, updates))
    values = jnp.asarray([cost, *logged] if logged else cost, float)
    return State(params, optimizer_state, state.best), values


def step_key(seed: UInt32[Any, ""] | int, t: Count | int) -> PRNGKeyArray:
    """Counts down from 2³² − 1 to avoid the keys that `init` splits, which count up from 0."""
    return jax.random.fold_in(jax.random.key(seed), ~jnp.uint32(t))


def validate(program: Program, data: Data, traced: Traced, params: Params) -> Float[Array, " n"]:
    """Returns the validation cost and tracked metrics, followed by two costs that may be NaN.

    Those are the costs on a sample of the training rows, and on the early-stopping rows.
    """
    rows = data.train if data.validation is None else data.validation
    metrics = measure(program, data, traced, params, rows)
    sample = _sample(program, data) if program.scores_training_rows else None
    costs = [
        jnp.nan if rows is None else measure(program, data, traced, params, rows)["cost"]
        for rows in (sample, data.stopping if program.keep_best else None)
    ]
    return jnp.array(
        [*(metrics[name] for name in ("cost", *program.tracked_metrics)), *costs], float
    )


def keep_if_best(t: Count, state: State, stopping_cost: Scalar) -> State:
    if state.best is None:
        return state
    latest, is_better = Best(state.params, t, stopping_cost), stopping_cost < state.best.cost
    return state._replace(best=jax.tree.map(partial(jnp.where, is_better), latest, state.best))


def score(
    program: Program,
    data: Data,
    traced: Traced,
    params: Params,
    parts: Container[str] = ("train", "validation"),
) -> dict[str, Array]:
    """Returns the cost and metrics of each split, such as `train_cost`, `validation_accuracy`."""
    return {
        f"{part}_{name}": value
        for part, examples in (("train", data.train), ("validation", data.validation))
        if part in parts and (part == "train" or examples is not None)
        for name, value in measure(program, data, traced, params, examples, part).items()
    }


def measure(
    program: Program, data: Data, traced: Traced, params: Params, examples: Batch, part: str = ""
) -> dict[str, Array]:
    """Returns the means of `evaluate`'s entries and a cost, which for "train" is the loss."""
    h, examples = program.settings(traced.floats, data), None if data.train is None else examples

    def on(batch: Batch) -> dict[str, Array]:
        metrics = (
            dict(program.evaluate(modules.copied(params), batch, h)) if program.evaluate else {}
        )
        penalty = metrics.pop("penalty", None) if "cost" in metrics else None
        if part == "train" and penalty is not None:
            metrics["cost"] += penalty
        elif part == "train" or "cost" not in metrics:
            key = _key(program, traced, 0)
            result = program.loss(modules.copied(params), batch, key, h)
            metrics["cost"] = program.cost_and_state(params, result)[0]
        return {name: jnp.asarray(value, float) for name, value in metrics.items()}

    def weighted(batch: Batch) -> dict[str, Array]:
        metrics = on(batch)
        if (weight := metrics.pop(MEAN_WEIGHT, None)) is None:
            return metrics
        return {name: weight * value for name, value in metrics.items()} | {MEAN_WEIGHT: weight}

    size = program.batch_size
    means = batches.mean(weighted, examples, size) if size else weighted(examples)
    if (weight := means.pop(MEAN_WEIGHT, None)) is None:
        return means
    return {name: value / weight for name, value in means.items()}


def _sample(program: Program, data: Data) -> Batch:
    """Samples about as many training rows as there are validation rows, except in full batch."""
    m = batches.count(data.train)
    size = np.clip(batches.count(data.validation), *_SAMPLE_ROWS_RANGE)
    if program.batch_size is None or m <= size:
        return data.train
    return batches.take(data.train, jnp.asarray(np.random.default_rng(0).choice(m, size, False)))


def _key(program: Program, traced: Traced, t: Count | int) -> PRNGKeyArray:
    """Returns a constant if the loss ignores its key, which shortens compilation."""
    return step_key(traced.seed, t) if program.is_random else jax.random.key(0)
