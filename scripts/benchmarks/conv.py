"""Milliseconds for one Adam step of a `--conv 16,32` network, and of the same one in PyTorch.

    scripts/run --group benchmark scripts/benchmark conv

The batch size is 32. Each time is the best of several rounds, and excludes compilation.
"""

import argparse
import time

import jax
import numpy as np

import zoo
from benchmarks.common import print_header, print_row

SHAPES = ((32, 32, 3), (28, 28, 1))
STEPS, BATCH, CLASSES = 200, 32, 10


def time_zoo(x: np.ndarray, y: np.ndarray, gradients: str) -> float:
    options = {"conv": (16, 32), "augment": "none", "validation": 0, "l2": 0, "batch_size": BATCH}
    trained = zoo.train((x, y), steps=STEPS, gradients=gradients, output="softmax", **options)
    return trained.timings.seconds["train"]


def time_pytorch(x: np.ndarray, y: np.ndarray, channels_last: bool) -> float:
    import torch
    from torch import nn

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    layout = torch.channels_last if channels_last else torch.contiguous_format
    _, height, width, channels = x.shape
    net = nn.Sequential(
        *(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(height // 4 * (width // 4) * 32, 128), nn.ReLU(), nn.Linear(128, CLASSES)),
    ).to(device, memory_format=layout)
    optimizer = torch.optim.Adam(net.parameters(), 0.002, fused=True)
    images = torch.tensor(x / 128 - 1, dtype=torch.float32).permute(0, 3, 1, 2).to(device)
    images, labels = images.contiguous(memory_format=layout), torch.tensor(y).to(device)
    began = time.perf_counter()
    for rows in torch.randint(len(x), (STEPS, BATCH)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(images[rows]), labels[rows])
        loss.backward()
        optimizer.step()
    loss.item()
    return time.perf_counter() - began


CONTESTANTS = {
    "zoo, manual": (time_zoo, "manual"),
    "zoo, autodiff": (time_zoo, "autodiff"),
    "PyTorch": (time_pytorch, False),
    "PyTorch, channels last": (time_pytorch, True),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3, help="the best round is reported")


def run(args: argparse.Namespace) -> None:
    print_header("Images", *CONTESTANTS)
    for shape in SHAPES:
        random = np.random.default_rng(0)
        x, y = random.integers(256, size=(256, *shape), dtype=np.uint8), np.arange(256) % CLASSES
        rounds = [
            [timer(x, y, variant) for timer, variant in CONTESTANTS.values()]
            for _ in range(args.rounds)
        ]
        cells = [f"{1000 * seconds / STEPS:.1f}" for seconds in np.min(rounds, axis=0)]
        print_row("×".join(map(str, shape)), *cells)
