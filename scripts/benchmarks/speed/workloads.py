"""The training runs that are timed, and the arrays from which every peer starts."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.common import MNIST, data_file

Layers = list[tuple[np.ndarray, np.ndarray]]
"""W (n[l], n[l-1]) and b (n[l], 1) of each layer."""

Trainer = Callable[[int], Callable[[], list[Layers]]]
"""Trains every trial for the given steps. Returns an untimed function that gets the results."""

MIN_LEARNING_RATE, MAX_LEARNING_RATE = 1e-4, 3e-3


@dataclass(frozen=True)
class Workload:
    title: str
    data: str
    sizes: tuple[int, ...]
    trials: int
    batch_size: int | None
    """Mini-batches are trained with Adam, and the full batch (None) with gradient descent."""
    steps: int
    options: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    """Peers that cannot do the same training."""

    @property
    def learning_rates(self) -> np.ndarray:
        return np.geomspace(MAX_LEARNING_RATE, MIN_LEARNING_RATE, self.trials)[::-1].astype(
            np.float32
        )

    def flops(self, m: int, gram: bool) -> int:
        """The FLOPs in the matrix products of one step of one model."""
        first, *later = (n * k for n, k in pairwise(self.sizes))
        first_layer = 2 * self.sizes[1] * m if gram else 4 * first
        return (first_layer + 6 * sum(later)) * (self.batch_size or m)


CAT_NET = (12288, 20, 7, 5, 1)
PLAIN = ("--no-gram",)
WORKLOADS = {
    "cat": Workload("1 trial, full batch", "cats", CAT_NET, 1, None, 25_000),
    "cats": Workload("64 trials, full batch", "cats", CAT_NET, 64, None, 2500),
    "cat-plain": Workload(
        "1 trial, full batch, `--no-gram`", "cats", CAT_NET, 1, None, 1500, PLAIN
    ),
    "cats-plain": Workload(
        "64 trials, full batch, `--no-gram`", "cats", CAT_NET, 64, None, 60, PLAIN
    ),
    # scikit-learn adds Adam's ε before the bias correction, which matters for these tiny gradients.
    "cats-adam": Workload(
        "16 trials, batch 32, Adam", "cats", CAT_NET, 16, 32, 600, (), ("scikit_learn",)
    ),
    "cancer": Workload("256 trials, batch 32, Adam", "cancer", (30, 32, 32, 1), 256, 32, 1600),
    "mnist": Workload("32 trials, batch 128, Adam", "mnist", (784, 64, 10), 32, 128, 780),
    "large": Workload("4,096 trials, batch 32, Adam", "cancer", (30, 32, 32, 1), 4096, 32, 1600),
}


@dataclass(frozen=True)
class Job:
    x: np.ndarray
    """Examples as rows, scaled, in float32."""
    y: np.ndarray
    """A column of 0 and 1, or one-hot rows."""
    start: Layers
    learning_rates: np.ndarray
    batches: np.ndarray | None
    """The rows of each step."""

    def cost(self, layers: Layers) -> float:
        """On every row, in float64, so that all contestants are measured alike."""
        Z = layers[0][0].astype(np.float64) @ self.x.T + layers[0][1]
        for W, b in layers[1:]:
            Z = W @ np.maximum(Z, 0) + b
        total = np.logaddexp(0, Z[0]) if len(Z) == 1 else np.logaddexp.reduce(Z, axis=0)
        return float(np.mean(total - (self.y.T * Z).sum(axis=0)))


def write_data(work: Workload, folder: Path | None, file: Path, is_synthetic: bool) -> None:
    """Whole batches only, which the batched peers need."""
    import zoo

    if work.data == "cancer":
        from sklearn.datasets import load_breast_cancer

        x, y = (values[:512] for values in load_breast_cancer(return_X_y=True))
        x = ((x - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32)
    elif is_synthetic:
        shape = (209, 64, 64, 3) if work.data == "cats" else (10_000, 28, 28)
        rows, random = shape[0] - shape[0] % (work.batch_size or 1), np.random.default_rng(0)
        y = np.arange(rows) % max(2, work.sizes[-1])
        # Dense noise would make all images alike, and could switch off every unit of a layer.
        density = 0.1 + 0.2 * (random.random((y.max() + 1, *shape[1:])) < 0.5)
        x = (random.random((rows, *shape[1:])) < density[y]) * np.uint8(255)
    else:
        name = "train_catvnoncat.h5" if work.data == "cats" else MNIST
        data = zoo.read(data_file(folder, name))
        rows = len(data) - len(data) % (work.batch_size or 1)
        x, y = data.x[:rows], np.unique(data.y, return_inverse=True)[1][:rows]
    np.savez(file, x=x, y=y)


def make_job(work: Workload, data: Path) -> Job:
    """Uses the same initial parameters and order of batches as `zoo`."""
    from zoo import nn
    from zoo.engine.batches import Shuffle

    with np.load(data) as arrays:
        x, y = arrays["x"].reshape(len(arrays["y"]), -1), arrays["y"]
    net = nn.deep(work.sizes)
    start = {name: np.array(value) for name, value in nn.init(net, 0, "xavier").items()}
    steps = max(work.steps, len(y) // (work.batch_size or 1))  # peers are compared after an epoch
    return Job(
        x=(x / 255 if x.dtype == np.uint8 else x).astype(np.float32),
        y=(y[:, None] if net.sizes[-1] == 1 else np.eye(net.sizes[-1])[y]).astype(np.float32),
        start=[(start[f"W{l}"], start[f"b{l}"]) for l in net.layers],
        learning_rates=work.learning_rates,
        batches=work.batch_size and Shuffle(0, len(y), work.batch_size).rows(0, steps),
    )
