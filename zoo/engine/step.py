"""One trial: its start, its step, its validation and its scores. All pure."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from zoo.engine import batches
from zoo.engine.program import Program
from zoo.engine.task import Batch, Data, Params, Scalar, Settings

Count = Int[Any, ""]


class Traced(NamedTuple):
    """What tells the trials of one program apart."""

    seed: UInt32[Any, ""]
    floats: Settings


class Best(NamedTuple):
    """The parameters with the lowest validation cost so far."""

    params: Params
    step: Count
    score: Scalar
    first_cost: Scalar
    rise: Scalar
    """The training cost above the first, summed over the steps since the last validation."""


class State(NamedTuple):
    params: Params
    optimizer_state: optax.OptState
    best: Best | None

    @property
    def kept(self) -> Params:
        return self.params if self.best is None else self.best.params


def start(program: Program, data: Data, traced: Traced, params: Params) -> State:
    optimizer = program.optimizer(program.settings(traced.floats, data))
    params, zero = jax.tree.map(jnp.asarray, params), jnp.zeros(())
    best = Best(params, jnp.int32(0), zero + jnp.inf, zero, zero) if program.keep_best else None
    return State(params, optimizer.init(program.trained(params)), best)


def step(
    program: Program, data: Data, t: Count, traced: Traced, state: State, batch: Batch
) -> tuple[State, Scalar]:
    h, key = program.settings(traced.floats, data), _key(program, traced, t)

    def loss(trained: Params) -> tuple[Scalar, Params]:
        return _with_updates(program.loss(program.merged(state.params, trained), batch, key, h))

    trained = program.trained(state.params)
    if program.gradients:
        result, gradients = program.gradients(state.params, batch, key, h)
        (cost, model_state), gradients = _with_updates(result), program.trained(gradients)
    else:
        (cost, model_state), gradients = jax.value_and_grad(loss, has_aux=True)(trained)

    # Line searches and Polyak's step size ask for more than the gradients.
    optimizer = optax.with_extra_args_support(program.optimizer(h))
    extra = {"value": cost, "grad": gradients, "value_fn": lambda params: loss(params)[0]}
    updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, trained, **extra)
    params = program.merged(model_state, optax.apply_updates(trained, updates))

    cost, best = jnp.asarray(cost, float), state.best
    if best is not None:
        first_cost = jnp.where(t == 0, cost, best.first_cost)
        best = best._replace(first_cost=first_cost, rise=best.rise + cost - first_cost)
    return State(params, optimizer_state, best), cost


def step_key(seed: UInt32[Any, ""] | int, t: Count | int) -> PRNGKeyArray:
    """Counts down from 2³² − 1, as the keys that `init` splits off count up from 0."""
    return jax.random.fold_in(jax.random.key(seed), ~jnp.uint32(t))


def validate(
    program: Program, data: Data, t: Count, steps_since: Count, traced: Traced, state: State
) -> tuple[State, Scalar]:
    cost = _measure(program, data, traced, state.params, "validation")["cost"]
    if state.best is None:
        return state, cost
    # The minimum of a noisy validation curve is biased low, most of all while training is
    # unstable. So a training cost that is above its start counts against these parameters.
    score = cost + jnp.maximum(state.best.rise / steps_since, 0)
    latest = state.best._replace(params=state.params, step=t, score=score)
    best = jax.tree.map(partial(jnp.where, score < state.best.score), latest, state.best)
    return state._replace(best=best._replace(rise=jnp.zeros_like(best.rise))), cost


def score(program: Program, data: Data, traced: Traced, params: Params) -> dict[str, Array]:
    """For each part of the data, the cost and each metric: `train_cost`, `validation_accuracy`."""
    return {
        f"{part}_{name}": value
        for part in ("train", "validation")
        if getattr(data, part) is not None
        for name, value in _measure(program, data, traced, params, part).items()
    }


def _measure(
    program: Program, data: Data, traced: Traced, params: Params, part: str
) -> dict[str, Array]:
    h, examples = program.settings(traced.floats, data), getattr(data, part)

    def on(batch: Batch) -> dict[str, Array]:
        found = dict(program.evaluate(params, batch, h)) if program.evaluate else {}
        if part == "train" or "cost" not in found:
            key = _key(program, traced, 0)
            found["cost"] = _with_updates(program.loss(params, batch, key, h))[0]
        return {name: jnp.asarray(value, float) for name, value in found.items()}

    return batches.mean(on, examples, program.batch_size) if program.batch_size else on(examples)


def _key(program: Program, traced: Traced, t: Count | int) -> PRNGKeyArray:
    """A key that the loss ignores is not derived, which would only lengthen the compilation."""
    return step_key(traced.seed, t) if program.is_random else jax.random.key(0)


def _with_updates(result: Any) -> tuple[Scalar, Params]:
    return result if isinstance(result, tuple) else (result, {})
