"""Searches for a learning rate and an L2 penalty. The arguments are CONTESTANT DATA SEED TARGET.

Prints the seconds, including compilation, until the validation cost reaches TARGET, and the lowest
cost. Every contestant trains the same network with the same initial parameters and batches.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optuna

import zoo
from zoo.engine.batches import Shuffle

RANGES = {"lr": (1e-5, 1.0), "l2": (1e-7, 1e-1)}
HIDDEN, BATCH, EPOCHS = 64, 64, 27
MAX_SECONDS = 60


class Finished(Exception):
    pass


def load(source: str) -> tuple:
    digits = zoo.read(source)
    order = np.random.default_rng(0).permutation(len(digits))
    x = (digits.x.reshape(len(digits), -1) / digits.x.max()).astype(np.float32)[order]
    y = np.unique(digits.y, return_inverse=True)[1].astype(np.int32)[order]
    m = int(0.75 * len(y)) // BATCH * BATCH
    return (x[:m], y[:m]), (x[m:], y[m:])


def task_of(inputs: int) -> zoo.Task:
    def init(key, h):
        shapes, draw = [(HIDDEN, inputs), (10, HIDDEN)], jax.nn.initializers.lecun_normal(1, 0)
        keys = jax.random.split(key)
        return [(draw(k, s), jnp.zeros(s[0])) for k, s in zip(keys, shapes, strict=True)]

    def evaluate(params, batch, h):
        (W1, b1), (W2, b2) = params
        logits = jax.nn.relu(batch[0] @ W1.T + b1) @ W2.T + b2
        return {"cost": optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()}

    def loss(params, batch, key, h):
        penalty = h["l2"] / 2 * sum(jnp.sum(W**2) for W, _ in params)
        return evaluate(params, batch, h)["cost"] + penalty

    def optimizer(h):
        return optax.adam(lambda t: h["lr"] * (1 + jnp.cos(jnp.pi * t / h["steps"])) / 2)

    return zoo.Task(init, loss, optimizer, evaluate)


def with_zoo(task, train, validation, steps, report, count=None, **search) -> None:
    def callback(row):
        if row["status"] == "done":
            report(row["validation_cost"])

    over = {name: zoo.log_range(*ends, count) for name, ends in RANGES.items()} | {"steps": [steps]}
    options = {"batch_size": BATCH, "validation": validation, "callback": callback}
    zoo.sweep_task(task, train, over, **options, **search)


def with_optuna(task, train, validation, steps, report, seed) -> None:
    """TPE and the median pruner, which are Optuna's defaults, over one jitted epoch."""
    orders = Shuffle(0, len(train[1]), BATCH).rows(0, steps).reshape(EPOCHS, -1, BATCH)
    train, validation, orders = jax.device_put((train, validation, list(orders)))

    @jax.jit
    def start(h):
        params = task.init(jax.random.key(0), h)
        return params, task.optimizer(h).init(params)

    @jax.jit
    def epoch(carry, h, order, train, validation):
        def step(carry, rows):
            gradients = jax.grad(task.loss)(carry[0], (train[0][rows], train[1][rows]), None, h)
            updates, state = task.optimizer(h).update(gradients, carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        carry, _ = jax.lax.scan(step, carry, order)
        return carry, task.evaluate(carry[0], validation, h)["cost"]

    def objective(trial):
        h = {n: trial.suggest_float(n, *ends, log=True) for n, ends in RANGES.items()}
        carry = start(h := h | {"steps": steps})
        for number, order in enumerate(orders):
            carry, cost = epoch(carry, h, order, train, validation)
            trial.report(float(cost), number)
            if trial.should_prune():
                report(np.inf)
                raise optuna.TrialPruned
        report(float(cost))
        return float(cost)

    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)).optimize(objective)


if __name__ == "__main__":
    contestant, source, seed, target = *sys.argv[1:3], int(sys.argv[3]), float(sys.argv[4])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    train, validation = load(source)
    lowest, began = np.inf, time.perf_counter()

    def report(cost: float) -> None:
        global lowest
        lowest = min(lowest, cost)
        if target and (lowest <= target or time.perf_counter() - began > MAX_SECONDS):
            raise Finished

    job = task_of(train[0].shape[1]), train, validation, EPOCHS * len(train[1]) // BATCH, report
    try:
        if contestant == "grid":
            with_zoo(*job, count=12)
        elif contestant == "halving":
            with_zoo(*job, random=128, halving=True)
        elif contestant == "adaptive":
            study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
            with_zoo(*job, adaptive=2000, study=study)
        else:
            with_optuna(*job, seed)
    except Finished:
        pass
    print(json.dumps({"seconds": time.perf_counter() - began, "lowest": lowest}))
