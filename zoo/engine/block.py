"""Advances a lane of trials by a block of steps, by looping over the `vmap` of one step.

The loop bounds are traced, so one compilation serves blocks of any length without padding.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from zoo.engine import batches, step
from zoo.engine.program import Program
from zoo.engine.step import Count, State, Traced
from zoo.engine.task import Batch, Data


class Block(NamedTuple):
    """The steps from `first` up to `stop`, which run without returning to Python."""

    first: Count
    stop: Count
    steps: Count
    """The total number of training steps."""
    validate_every: Count


class Costs(NamedTuple):
    """The costs of each step of a block. Unused entries are NaN."""

    train: Float[Array, "lane capacity"]
    """The cost on the step's batch, before the update."""
    validation: Float[Array, "lane capacity 2"]
    """The cost on the validation rows and on training rows after the update, if measured."""


class _Carry(NamedTuple):
    t: Count
    state: State
    costs: Costs


def advance(
    program: Program,
    data: Data,
    traced: Traced,
    state: State,
    block: Block,
    rows: Int[Array, "orders capacity size"],
) -> tuple[State, Costs]:
    """Runs one block. `rows` holds one batch order per trial, or one that they all share.

    Shared batches are gathered once, and the trials' first layers become one matrix product.
    """
    m = batches.count(data.train)
    size = program.batch_size or m

    def batch_of(rows: Int[Array, " size"]) -> Batch:
        if size == m:
            return data.train
        batch = batches.take(data.train, jnp.maximum(rows, 0))
        return program.masked(batch, rows >= 0) if program.masked and m % size else batch

    def take_step(size: int, carry: _Carry) -> _Carry:
        t, state, costs = carry

        def one(traced: Traced, state: State, rows: Array) -> tuple[State, Array]:
            return step.step(program, data, t, traced, state, batch_of(rows))

        now = jax.lax.dynamic_index_in_dim(rows, t - block.first, 1, keepdims=False)[:, :size]
        now, axis = (now[0], None) if len(now) == 1 else (now, 0)
        state, cost = jax.vmap(one, (0, 0, axis))(traced, state, now)
        return _Carry(t + 1, state, costs._replace(train=written(costs.train, t, cost)))

    def train_until(stop: Count, carry: _Carry) -> _Carry:
        if program.masked or m % size == 0:
            return _until(stop, partial(take_step, size), carry)

        def epoch(carry: _Carry) -> _Carry:  # the last batch is short, so it has its own shape
            end = _next_multiple(carry.t, m // size + 1)
            carry = _until(jnp.minimum(stop, end - 1), partial(take_step, size), carry)
            return _until(jnp.minimum(stop, end), partial(take_step, m % size), carry)

        return _until(stop, epoch, carry)

    def train_and_validate(carry: _Carry) -> _Carry:
        due = jnp.minimum(_next_multiple(carry.t, block.validate_every), block.steps)
        t, state, costs = train_until(jnp.minimum(due, block.stop), carry)
        measured = jax.lax.cond(
            t == due,
            lambda: jax.vmap(partial(step.validate, program, data))(traced, state.params),
            lambda: jnp.full((len(traced.seed), 3), jnp.nan, float),
        )
        state = jax.vmap(partial(step.keep_if_best, t))(state, measured[:, 2])
        validation = written(costs.validation, t - 1, measured[:, :2])
        return _Carry(t, state, costs._replace(validation=validation))

    def written(costs: Array, t: Count, cost: Float[Array, "lane ..."]) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(costs, cost[:, None], t - block.first, 1)

    blank = jnp.full((len(traced.seed), rows.shape[1]), jnp.nan, float)
    carry = _Carry(block.first, state, Costs(blank, jnp.stack([blank, blank], axis=2)))
    if data.validation is None:
        return train_until(block.stop, carry)[1:]
    return _until(block.stop, train_and_validate, carry)[1:]


def _until(stop: Count, body: Callable[[_Carry], _Carry], carry: _Carry) -> _Carry:
    return jax.lax.while_loop(lambda carry: carry.t < stop, body, carry)


def _next_multiple(t: Count, period: Count | int) -> Count:
    return (t // period + 1) * period
