"""Measures the host's share of a sweep, which a faster device would not shorten.

Every trial takes a few steps of a tiny model, so nearly all of the time goes on planning, ids,
initial weights, results, storage and plots. Compiling is left out.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from unittest import mock

import jax.numpy as jnp
import numpy as np
import optax

import zoo
from benchmarks.common import print_header, print_row
from zoo.engine import lanes

X = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
TASK = zoo.Task(
    init=lambda key, h: jnp.zeros(2),
    loss=lambda w, batch, key, h: jnp.mean((batch[0] @ w - batch[1]) ** 2) + h["l2"] * w @ w,
    optimizer=lambda h: optax.sgd(h["lr"]),
)


def sweep_networks(over: dict, **options) -> zoo.Sweep:
    return zoo.sweep((X, Y), over, hidden=2, recipe="textbook", **options)


def sweep_task(over: dict, **options) -> zoo.Sweep:
    return zoo.sweep_task(TASK, (X, Y), over, **options)


SWEEPS = {"sweep": sweep_networks, "sweep_task": sweep_task}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--side", type=int, default=256, help="the grid has SIDE × SIDE trials")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--sweeps", nargs="+", choices=SWEEPS, default=list(SWEEPS))
    parser.add_argument("--wide", action="store_true", help="use an accelerator's lanes on a CPU")


def run(args: argparse.Namespace) -> None:
    print_header("Function", "Trials", "ms per trial", "CPU ms per trial")
    with mock.patch.object(lanes, "on_accelerator", lambda: True) if args.wide else nullcontext():
        for name in args.sweeps:
            timed(SWEEPS[name], 2)  # imports, and the programs that score the winner
            seconds, trials = timed(SWEEPS[name], args.side, args.steps), args.side**2
            print_row(f"`zoo.{name}`", f"{trials:,}", *(f"{1e3 * s / trials:.3f}" for s in seconds))


def timed(sweep: Callable[..., zoo.Sweep], side: int, steps: int = 2) -> tuple[float, float]:
    """Returns the elapsed seconds without compiling, and the CPU seconds with it."""
    over = {"lr": zoo.log_range(1e-4, 1e-1, side), "l2": zoo.log_range(1e-6, 1e-2, side)}
    with tempfile.TemporaryDirectory() as out:
        began, cpu_began = time.perf_counter(), time.process_time()
        compiling = sweep(over, steps=steps, validation=0.25, out=out).timings.seconds["compile"]
        return time.perf_counter() - began - compiling, time.process_time() - cpu_began
