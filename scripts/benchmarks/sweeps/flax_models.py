"""Trains a flax model at several learning rates. The arguments are MODEL CONTESTANT DATA.

Prints the seconds spent training and compiling, and each trial's final cost.
"""

import json
import sys
import time

import flax.linen as linen
import jax
import numpy as np
import optax

import zoo
from zoo.engine.batches import Shuffle


class Dense(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = x[:, 2:-2:3, 2:-2:3].reshape(len(x), -1)
        for _ in range(2):
            x = linen.gelu(linen.LayerNorm()(linen.Dense(64)(x)))
        return linen.Dense(10)(x)


class Convolutional(linen.Module):
    @linen.compact
    def __call__(self, x):
        for channels in (8, 16):
            x = linen.avg_pool(linen.relu(linen.Conv(channels, (3, 3))(x)), (2, 2), (2, 2))
        return linen.Dense(10)(x.reshape(len(x), -1))


BATCH = 32
MODELS = {"dense": (Dense(), 64, 1000), "convolutional": (Convolutional(), 8, 100)}
"""The module, the number of trials, and the steps."""


def task_of(model: linen.Module, x: np.ndarray) -> zoo.Task:
    def loss(params, batch, key, h):
        logits = model.apply(params, batch[0])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    return zoo.Task(lambda key, h: model.init(key, x[:1]), loss, lambda h: optax.adamw(h["lr"]))


def with_zoo(task: zoo.Task, data, rates: np.ndarray, steps: int) -> dict:
    result = zoo.sweep_task(task, data, {"lr": rates}, steps=steps, batch_size=BATCH)
    seconds = result.timings.seconds
    costs = [row["train_cost"] for row in result.trials]
    return {
        "train": seconds["train"] + seconds["prepare"],
        "compile": seconds["compile"],
        "costs": costs,
    }


def with_vmap(task: zoo.Task, data, rates: np.ndarray, steps: int) -> dict:
    def train(lr, data, orders):
        optimizer, params = task.optimizer({"lr": lr}), task.init(jax.random.key(0), {})

        def step(carry, rows):
            batch = jax.tree.map(lambda a: a[rows], data)
            cost, gradients = jax.value_and_grad(task.loss)(carry[0], batch, None, {})
            updates, state = optimizer.update(gradients, carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), cost

        (params, _), costs = jax.lax.scan(step, (params, optimizer.init(params)), orders)
        return task.loss(params, data, None, {}), costs

    arguments = rates.astype(np.float32), data, Shuffle(0, len(data[1]), BATCH).rows(0, steps)
    began = time.perf_counter()
    compiled = jax.jit(jax.vmap(train, (0, None, None))).lower(*arguments).compile()
    ready = time.perf_counter()
    costs = jax.device_get(compiled(*arguments))[0].tolist()
    return {"train": time.perf_counter() - ready, "compile": ready - began, "costs": costs}


if __name__ == "__main__":
    (model, trials, steps), digits = MODELS[sys.argv[1]], zoo.read(sys.argv[3])
    x = (digits.x[:1024].reshape(-1, 28, 28, 1) / 255).astype(np.float32)
    data = x, np.unique(digits.y, return_inverse=True)[1][:1024]
    contestant = with_zoo if sys.argv[2] == "zoo" else with_vmap
    print(json.dumps(contestant(task_of(model, x), data, np.geomspace(1e-5, 1e-3, trials), steps)))
