"""Runs one search. The arguments are CONTESTANT PROBLEM SEED SECONDS FOLDER.

Prints the time, with compiling, and the validation cost of each trial that ran to its end. Every
contestant trains the same network with the same initial parameters, batches and random keys.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import optuna

import zoo
from benchmarks.sweeps.problems import PROBLEMS, Problem
from zoo.engine.batches import Shuffle
from zoo.engine.step import step_key


def with_zoo(problem: Problem, seed: int, seconds: float, report) -> None:
    def callback(row):
        if row["status"] == "done":
            report(row["validation_cost"])

    train, validation, steps = problem.split()
    over = {n: zoo.log_range(*v) if isinstance(v, tuple) else v for n, v in problem.over.items()}
    options = {"batch_size": problem.batch_size, "validation": validation, "callback": callback}
    over["steps"] = [steps]
    zoo.sweep_task(problem.task, train, over, seed=seed, timeout=seconds, **options)


def with_optuna(jobs: int, problem: Problem, seed: int, seconds: float, report) -> None:
    """TPE and the median pruner, which are Optuna's defaults, over one jitted epoch."""
    (train, validation, steps), task = problem.split(), problem.task
    rows = Shuffle(seed, len(train[0]), problem.batch_size).rows(0, steps)
    epochs = list(
        zip(*(np.split(a, problem.epochs) for a in (np.arange(steps), rows)), strict=True)
    )
    train, validation, epochs = jax.device_put((train, validation, epochs))

    @partial(jax.jit, static_argnums=0)
    def start(static, floats):
        params = task.init(jax.random.key(seed), h := dict(static) | floats)
        return params, task.optimizer(h).init(params)

    @partial(jax.jit, static_argnums=0, donate_argnums=2)
    def epoch(static, floats, carry, order, train, validation):
        h = dict(static) | floats

        def step(carry, inputs):
            batch, key = jax.tree.map(lambda a: a[inputs[1]], train), step_key(seed, inputs[0])
            gradients = jax.grad(task.loss)(carry[0], batch, key, h)
            updates, state = task.optimizer(h).update(gradients, carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        carry, _ = jax.lax.scan(step, carry, order)
        return carry, task.evaluate(carry[0], validation, h)["cost"]

    def objective(trial):
        floats, static = {}, [("steps", steps)]
        for name, values in problem.over.items():
            if isinstance(values, tuple):
                floats[name] = np.float32(trial.suggest_float(name, *values, log=True))
            else:
                static.append((name, trial.suggest_categorical(name, values)))
        carry = start(tuple(static), floats)
        for number, order in enumerate(epochs):
            carry, cost = epoch(tuple(static), floats, carry, order, train, validation)
            trial.report(float(cost), number)
            if not np.isfinite(cost) or trial.should_prune():
                raise optuna.TrialPruned
        report(float(cost))
        return float(cost)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, timeout=seconds, n_jobs=jobs)


CONTESTANTS = {
    "zoo": with_zoo,
    "Optuna": partial(with_optuna, 1),
    "Optuna, n_jobs=2": partial(with_optuna, 2),
}

if __name__ == "__main__":
    contestant, name, seed, seconds, folder = sys.argv[1:]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    problem, results, began = PROBLEMS[name](Path(folder)), [], time.perf_counter()

    def report(cost: float) -> None:
        results.append((time.perf_counter() - began, cost))

    CONTESTANTS[contestant](problem, int(seed), float(seconds), report)
    print(json.dumps(results))
