"""The cost that a step descends, and its gradient: by autodiff or by hand."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from zoo import nn
from zoo.data import Expansion
from zoo.nn.propagation import Scalar
from zoo.predictor import HostParams
from zoo.training import batches
from zoo.training.batches import Batch
from zoo.training.problem import Examples, Problem

ROWS_AT_A_TIME = 1024
"""Measuring a cost takes this many rows at a time, so memory does not grow with the data."""


class Data(NamedTuple):
    train: Examples
    validation: Examples | None
    expand: Expansion


@dataclass(frozen=True)
class Objective:
    """Trains the parameters as they are. `gram.GramObjective` trains them in other coordinates."""

    net: nn.Architecture
    manual: bool

    def cost_and_gradients(
        self, params: nn.Params, batch: Batch, l2: Scalar
    ) -> tuple[Scalar, nn.Params]:
        differentiate = nn.cost_and_gradients if self.manual else jax.value_and_grad(nn.cost)
        return differentiate(params, self.net, batch.X, batch.Y, l2, batch.weights)

    def training_cost(
        self, params: nn.Params, examples: Examples, expand: Expansion, l2: Scalar
    ) -> Scalar:
        return self.validation_cost(params, examples, expand) + nn.penalty(params, self.net, l2)

    def validation_cost(self, params: nn.Params, examples: Examples, expand: Expansion) -> Scalar:
        """With no penalty, so that trials with different penalties can be compared."""

        def loss(batch: Batch) -> Scalar:
            ZL = nn.forward(params, self.net, batch.X).Z[self.net.L]
            return nn.mean_loss(self.net, ZL, batch.Y, batch.weights)

        m = len(examples.y)
        if m <= ROWS_AT_A_TIME:
            return loss(batches.whole(examples, expand))
        count = math.ceil(m / ROWS_AT_A_TIME)
        index = jnp.arange(count * math.ceil(m / count)).reshape(-1, count).T
        pieces = jnp.where(index < m, index, batches.PADDING)
        losses = jax.lax.map(lambda rows: loss(batches.take(examples, expand, rows)), pieces)
        return jnp.sum(losses * (index < m).sum(axis=1) / m)

    def examples(self, problem: Problem) -> Data:
        """The training and validation examples that the methods above expect."""
        return Data(problem.train, problem.validation, problem.expansion)

    def enter(self, start: HostParams, problem: Problem) -> HostParams:
        """The numbers to train, for a network that starts at `start`."""
        return start

    def leave(self, trained: HostParams, start: HostParams, problem: Problem) -> HostParams:
        """The network's parameters, given the trained numbers."""
        return {name: np.array(trained[name]) for name in self.net.shapes}
