"""The training step, a scan of it, and that scan for many trials on many devices. All pure."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from zoo import nn
from zoo.nn.propagation import Scalar
from zoo.training import batches
from zoo.training.batches import Batch
from zoo.training.objective import Data, Objective


@dataclass(frozen=True)
class Program:
    """What is compiled. Trials that differ only in their numbers share one."""

    objective: Objective
    optimizer: str
    beta2: float

    def optax(self, lr: Scalar | float) -> optax.GradientTransformation:
        if self.optimizer == "adam":
            return optax.adam(lr, b2=self.beta2)
        return optax.sgd(lr, momentum=0.9 if self.optimizer == "momentum" else None)


Flat = dict[str, Float[Any, " size"]]
"""Each parameter as a vector. An update then runs as one long loop, and not as many short ones."""


class Best(NamedTuple):
    flat: Flat
    score: Scalar
    block: Int[Any, ""]
    first_cost: Scalar


class Trial(struct.PyTreeNode):
    """One training's numbers. A sweep stacks them along a first axis."""

    lr: Float[Any, ""]
    l2: Float[Any, ""]
    flat: Flat
    optimizer_state: optax.OptState
    best: Best | None
    """The parameters that did best on validation data so far, if those are to be kept."""
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = struct.field(pytree_node=False)

    @property
    def params(self) -> nn.Params:
        return self._shaped(self.flat)

    @property
    def kept(self) -> nn.Params:
        return self._shaped(self.best.flat if self.best else self.flat)

    def _shaped(self, flat: Flat) -> nn.Params:
        return {name: flat[name].reshape(self.lr.shape + shape) for name, shape in self.shapes}


class Block(NamedTuple):
    """The steps between two returns to Python."""

    rates: Float[Any, " steps"]
    """Each step's share of the trial's rate. Steps past the end have 0, and change nothing."""
    number: Int[Any, ""]
    is_last: Bool[Any, ""]


class Costs(NamedTuple):
    steps: Float[Array, " steps"]
    """Each step's cost, before its update."""
    validation: Scalar
    """After the block. NaN with no validation data."""
    train: Scalar
    """Of the kept parameters, on every training row. NaN before the last block."""


def step(program: Program, trial: Trial, batch: Batch, rate: Scalar) -> tuple[Trial, Scalar]:
    cost, gradients = program.objective.cost_and_gradients(trial.params, batch, trial.l2)
    optimizer = program.optax(trial.lr * rate)
    updates, state = optimizer.update(jax.tree.map(jnp.ravel, gradients), trial.optimizer_state)
    flat = optax.apply_updates(trial.flat, updates)
    return replace(trial, flat=flat, optimizer_state=state), cost


def advance(
    program: Program, data: Data, trial: Trial, block: Block, rows: Int[Array, "steps size"] | None
) -> tuple[Trial, Costs]:
    """One trial through one block. With no `rows`, every step takes the full batch."""
    objective, (train, validation, expand) = program.objective, data
    full_batch = batches.whole(train, expand) if rows is None else None

    def scanned(trial: Trial, inputs: Any) -> tuple[Trial, Scalar]:
        rate, rows = inputs
        return step(program, trial, full_batch or batches.take(train, expand, rows), rate)

    trial, costs = jax.lax.scan(scanned, trial, (block.rates, rows))

    validation_cost = unmeasured = jnp.full((), jnp.nan, costs.dtype)
    if validation:
        validation_cost = objective.validation_cost(trial.params, validation, expand)
    if trial.best:
        # A wild epoch can suit a few validation rows by luck, but its training cost gives it away.
        first_cost = jnp.where(block.number == 0, costs[0], trial.best.first_cost)
        score = validation_cost + jnp.maximum(costs.mean() - first_cost, 0)
        latest = Best(trial.flat, score, block.number, first_cost)
        best = jax.tree.map(partial(jnp.where, score < trial.best.score), latest, trial.best)
        trial = replace(trial, best=best)
    train_cost = jax.lax.cond(
        block.is_last,
        lambda: objective.training_cost(trial.kept, train, expand, trial.l2),
        lambda: unmeasured,
    )
    return trial, Costs(costs, validation_cost, train_cost)


@partial(jax.jit, static_argnums=(0, 1))
def advance_all(
    program: Program,
    mesh: Mesh,
    data: Data,
    trials: Trial,
    block: Block,
    rows: Int[Array, "orders steps size"] | None,
) -> tuple[Trial, Costs]:
    """A stack of trials through one block. Each device takes its share, and they never talk.

    `rows` has an order of batches for each trial, or just one for each device. Trials that share
    their batches gather them once, and their first layers become one matrix product.
    """

    def on_device(data: Data, trials: Trial, block: Block, rows: Array | None) -> Any:
        one = partial(advance, program, data)
        if rows is not None and len(rows) == 1:
            return jax.vmap(one, (0, None, None))(trials, block, rows[0])
        return jax.vmap(one, (0, None, 0))(trials, block, rows)

    copied, split = PartitionSpec(), PartitionSpec(*mesh.axis_names)
    specs = (copied, split, copied, split)
    spread = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    trials, costs = spread(data, trials, block, rows)
    return trials, costs
