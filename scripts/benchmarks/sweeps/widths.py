"""Trains a grid of 8 widths by 8 learning rates. The argument is `zoo` or `vmap`.

Prints the seconds, with compiling, and each trial's final cost.
"""

import json
import sys
import time

import flax.linen as linen
import numpy as np
import optax

import zoo
from benchmarks.sweeps import flax_models
from benchmarks.sweeps.problems import cross_entropy, images

WIDTHS, RATES, STEPS = [8, 16, 24, 32, 48, 64, 96, 128], np.geomspace(1e-5, 3e-3, 8), 500


def model(width: int) -> linen.Module:
    hidden = [layer for _ in range(2) for layer in (linen.Dense(width), linen.relu)]
    return linen.Sequential([*hidden, linen.Dense(10)])


def with_zoo(data) -> list[float]:
    task = zoo.Task(
        lambda key, h: model(h["width"]).init(key, data[0][:1]),
        lambda params, b, key, h: cross_entropy(model(h["width"]).apply(params, b[0]), b[1]).mean(),
        lambda h: optax.adamw(h["lr"]),
    )
    over = {"width": WIDTHS, "lr": RATES}
    result = zoo.sweep_task(task, data, over, steps=STEPS, batch_size=flax_models.BATCH)
    return [row["train_cost"] for row in result.trials]


def with_vmap(data) -> list[float]:
    tasks = (flax_models.task_of(model(width), data[0]) for width in WIDTHS)
    return [c for task in tasks for c in flax_models.with_vmap(task, data, RATES, STEPS)["costs"]]


if __name__ == "__main__":
    data, began = tuple(a[:1792] for a in images("digits")), time.perf_counter()
    costs = (with_zoo if sys.argv[1] == "zoo" else with_vmap)(data)
    print(json.dumps({"seconds": time.perf_counter() - began, "costs": costs}))
