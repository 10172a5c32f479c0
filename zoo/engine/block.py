"""Advances a lane of trials by a block of steps, by looping over the `vmap` of one step.

The block's loop counts may be traced, so that one compilation serves every block. They may also be
Python integers, which a GPU needs: the host waits for it at each turn of a loop of unknown length.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from zoo.engine import batches, step
from zoo.engine.program import Program
from zoo.engine.schedule import Block
from zoo.engine.step import Count, State, Traced
from zoo.engine.task import Batch, Data

T = TypeVar("T")


class Costs(NamedTuple):
    """The costs that a block measures. Unused entries are NaN."""

    train: Float[Array, "lane capacity ..."]
    """The cost on each step's batch before the update, with any values that the loss logs."""
    validation: Float[Array, "lane rounds n"]
    """The results of `step.validate` after each round, without the early-stopping cost."""


_Carry = tuple[State, Costs]


def advance(
    program: Program,
    data: Data,
    traced: Traced,
    state: State,
    block: Block,
    first: Count,
    rows: Int[Array, "orders capacity size"],
) -> tuple[State, Costs]:
    """Runs one block, from step `first`. Each batch order serves an equal run of adjacent trials.

    A shared batch is gathered once, and its trials' first layers become one matrix product.
    """
    m = batches.count(data.train)
    size, width = program.batch_size or m, len(traced.seed)
    has_short_batches = not program.masked and m % size > 0
    epoch_steps = block.full_batches + block.short_batches

    def batch_of(rows: Int[Array, " size"]) -> Batch:
        if size == m:
            return data.train
        batch = batches.take(data.train, jnp.maximum(rows, 0))
        return program.masked(batch, rows >= 0) if program.masked and m % size else batch

    def take_step(size: int, offset: Count | int, i: Count, carry: _Carry) -> _Carry:
        (state, costs), position = carry, offset + i

        def one(traced: Traced, state: State, rows: Array) -> tuple[State, Array]:
            return step.step(program, data, first + position, traced, state, batch_of(rows))

        now = jax.lax.dynamic_index_in_dim(rows, position, 1, keepdims=False)
        with jax.named_scope("training_step"):
            state, cost = _map_trials(one, traced, state, now[:, :size])
        return state, costs._replace(train=_written(costs.train, position, cost))

    def train_epoch(earlier: Count | int, i: Count | int, carry: _Carry) -> _Carry:
        offset = (earlier + i) * epoch_steps
        carry = _repeat(block.full_batches, partial(take_step, size, offset), carry)
        short_step = partial(take_step, m % size, offset + block.full_batches)
        return _repeat(block.short_batches if has_short_batches else 0, short_step, carry)

    def validate(number: Count | int, _: Count, carry: _Carry) -> _Carry:
        (state, costs), t = carry, first + (number + 1) * block.epochs * epoch_steps
        measured = jax.vmap(partial(step.validate, program, data))(traced, state.params)
        state = jax.vmap(partial(step.keep_if_best, t))(state, measured[:, -1])
        return state, costs._replace(
            validation=_written(costs.validation, number, measured[:, :-1])
        )

    def train_round(number: Count | int, carry: _Carry) -> _Carry:
        epochs = block.epochs if has_short_batches else 1
        carry = _repeat(epochs, partial(train_epoch, number * block.epochs), carry)
        return _repeat(block.validations if validates else 0, partial(validate, number), carry)

    validates, capacity = program.validates, rows.shape[1]
    rounds = block.rounds if validates else 1
    per_step = (1 + len(program.logged),) if program.logged else ()
    per_round = rounds if isinstance(rounds, int) else capacity, 2 + len(program.tracked_metrics)
    shapes = (width, capacity, *per_step), (width, *per_round)
    blank = Costs(*(jnp.full(shape, jnp.nan, float) for shape in shapes))
    return _repeat(rounds, train_round, (state, blank))


def _map_trials(
    one: Callable[..., T], traced: Traced, state: State, rows: Int[Array, "orders size"]
) -> T:
    """Maps `one` over a lane's trials. Those that share an order do not map over the rows."""
    orders, width = len(rows), len(traced.seed)
    if orders == 1:
        return jax.vmap(one, (0, 0, None))(traced, state, rows[0])
    if orders == width:
        return jax.vmap(one)(traced, state, rows)
    runs = jax.tree.map(lambda a: a.reshape(orders, width // orders, *a.shape[1:]), (traced, state))
    results = jax.vmap(jax.vmap(one, (0, 0, None)))(*runs, rows)
    return jax.tree.map(lambda a: a.reshape(width, *a.shape[2:]), results)  # type: ignore[no-any-return]


def _repeat(count: Count | int, body: Callable[[Any, _Carry], _Carry], carry: _Carry) -> _Carry:
    if (is_fixed := isinstance(count, int)) and count < 2:
        return body(0, carry) if count else carry
    return jax.lax.fori_loop(np.int32(0), np.int32(count) if is_fixed else count, body, carry)  # type: ignore[no-any-return]


def _written(costs: Array, position: Count | int, cost: Float[Array, "lane ..."]) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(costs, cost[:, None], position, 1)
