"""The trainings that are compiled. Each calls the library as a user would, on random data."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from benchmarks.sweeps.flax_models import Dense, task_of
from jax.stages import Lowered

import zoo
from gpu_compilation import plain
from zoo.engine import Trial
from zoo.engine.group import Group


class Case(NamedTuple):
    title: str
    train: Callable[[], object]
    plain: Callable[[jax.Device, Group, list[Trial]], Lowered]
    """Lowers the same training as plain `vmap` over `scan`."""


def network(
    title: str,
    shape: tuple[int, ...],
    sizes: tuple[int, ...],
    rates: int,
    seeds: int = 1,
    conv: tuple[int, ...] = (),
    **options: Any,
) -> Case:
    """`shape` is that of the inputs, and `sizes` are the widths of the dense layers."""
    labels, size = np.arange(shape[0]) % max(2, sizes[-1]), options.get("batch_size")
    options |= {"hidden": sizes[1:-1], "recipe": "textbook", "optimizer": "adam" if size else "gd"}
    options |= {"conv": conv} if conv else {}

    def train() -> object:
        random = np.random.default_rng(0)
        x = random.integers(256, size=shape, dtype=np.uint8) if shape[2:] else random.random(shape)
        over = {"lr": zoo.log_range(1e-4, 1e-2, rates)}
        return zoo.sweep((x, labels), over, seeds=seeds, **options)

    def lower_plain(device: jax.Device, group: Group, trials: list[Trial]) -> Lowered:
        params = plain.network_params(sizes, conv and (shape[-1], *conv))
        data = np.zeros(shape), np.zeros((shape[0], sizes[-1]))
        optimizer, lr = optax.adam if size else optax.sgd, np.zeros(rates)
        return plain.lower_sweep(
            device, plain.network_loss, optimizer, params, data, lr, size, seeds
        )

    return Case(title, train, lower_plain)


def train_ensemble() -> object:
    x = np.random.default_rng(0).normal(size=(4000, 12))
    return zoo.train((x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2]))


def train_flax() -> object:
    x = np.random.default_rng(0).random((1000, 28, 28, 1), np.float32)
    data, over = (x, np.arange(len(x)) % 10), {"lr": zoo.log_range(1e-4, 1e-2, 64)}
    options = {"steps": 1000, "batch_size": 32, "validation": 0.2}
    return zoo.sweep_task(task_of(Dense(), x), data, over, **options)


def lower_same_task(
    varying: tuple[str, ...], device: jax.Device, group: Group, trials: list[Trial]
) -> Lowered:
    """Uses the group's own loss and optimizer, and maps over the settings named in `varying`."""
    task, data = group.task, group._host_data
    shared = trials[0].settings | jax.tree.map(jax.numpy.asarray, dict(data.constants or {}))
    return plain.lower_sweep(
        device,
        lambda params, batch, h: task.loss(params, batch, None, shared | h),
        lambda h: task.optimizer(shared | h),
        task.init(jax.random.key(0), trials[0].settings),
        data.train,
        {name: np.array([trial.settings[name] for trial in trials]) for name in varying},
        trials[0].batch_size,
    )


_MEMBER_SETTINGS = ("lr", "l2", "weight_decay", "input_lasso", "column_lasso", "bin_gain")
_MEMBER_SETTINGS += ("value_gain", "from_line", "fold", "length")

CASES = {
    "table": network(
        "30-32-32-1, 256 trials, batch 32, validated",
        *((569, 30), (30, 32, 32, 1), 256),
        **{"batch_size": 32, "steps": 1600, "validation": 0.2},
    ),
    "mnist_two_seeds": network(
        "784-64-10, 2,048 learning rates × 2 seeds, batch 128",
        *((10_000, 28, 28), (784, 64, 10), 2048),
        **{"seeds": 2, "batch_size": 128, "epochs": 10},
    ),
    "gram": network(
        "12288-20-7-5-1, 64 trials, full batch (Gram)",
        *((209, 64, 64, 3), (12288, 20, 7, 5, 1), 64),
        steps=2500,
    ),
    "convolution": network(
        "`--conv 16,32`, 8 trials, batch 32",
        *((2048, 28, 28, 1), (7 * 7 * 32, 128, 10), 8),
        **{"conv": (16, 32), "batch_size": 32, "steps": 1000},
    ),
    "ensemble": Case(
        "The default ensemble, 4,000 rows",
        train_ensemble,
        partial(lower_same_task, _MEMBER_SETTINGS),
    ),
    "flax": Case(
        "A flax `Task`, 64 trials, batch 32, validated",
        train_flax,
        partial(lower_same_task, ("lr",)),
    ),
}
