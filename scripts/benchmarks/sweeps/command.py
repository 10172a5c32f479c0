"""Measures sweeps, for docs/performance.md. `flax`, `search` and `halving` need MNIST."""

import argparse
import os
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

from benchmarks.common import (
    MNIST,
    add_data_option,
    data_file,
    print_header,
    print_row,
    run_module,
    run_zoo,
)

ALL_CORES = str(os.cpu_count())


def halving(mnist: Path) -> None:
    common = [mnist, "--features", "pixels", "--hidden", 64, "--epochs", 27]
    grid = ["--lr", "1e-5..1:16", "--l2", "1e-7..1e-1:16"]
    print_header("Sweep", "Model-steps", "Best lr, l2", "Validation cost")
    for name, options in {"Halving": ["--halving"], "Full": []}.items():
        result = run_zoo("sweep", *common, *grid, *options).output
        best = result["best"]
        setting = f"{best['lr']:.2g}, {best['l2']:.2g}"
        print_row(name, f"{result['model_steps']:,}", setting, f"{best['validation_cost']:.4f}")


def memory() -> None:
    print_header("Trials", "Peak MB")
    for trials in (1000, 10_000):
        options = ["--hidden", "32,32", "--epochs", 20, "--lr", f"1e-4..1e-1:{trials}"]
        peak_bytes = run_zoo("sweep", "breast-cancer", *options).peak_bytes
        print_row(f"{trials:,}", f"{peak_bytes / 1e6:.0f}")


def flax(mnist: Path) -> None:
    print_header("Model", "Devices", "Training, s", "With compiling, s", "Ratio", "With compiling")
    contestants = [("vmap", "1"), ("zoo", "1"), ("zoo", ALL_CORES)]
    for model in ("dense", "convolutional"):
        runs: dict[tuple[str, str], list[dict]] = {entry: [] for entry in contestants}
        for name, devices in contestants * 2:
            command = ["benchmarks.sweeps.flax_models", model, name, mnist]
            runs[name, devices].append(run_module(*command, JAX_NUM_CPU_DEVICES=devices).output)
        fastest = {entry: min(runs[entry], key=lambda run: run["train"]) for entry in runs}
        peer = fastest["vmap", "1"]
        for (name, devices), result in fastest.items():
            np.testing.assert_allclose(result["costs"], peer["costs"], rtol=0.01, atol=0.01)
            total, peer_total = (times["train"] + times["compile"] for times in (result, peer))
            ratios = f"{peer['train'] / result['train']:.2f}×", f"{peer_total / total:.2f}×"
            print_row(
                f"{model}, {name}", devices, f"{result['train']:.1f}", f"{total:.1f}", *ratios
            )


def search(mnist: Path) -> None:
    def search_once(name: str, source: object, seed: int, target: float) -> dict:
        command = ["benchmarks.sweeps.searches", name, source, seed, target]
        devices = "1" if name == "optuna" else ALL_CORES
        return run_module(*command, JAX_NUM_CPU_DEVICES=devices).output

    def time_to_target(result: dict, target: float) -> str:
        note = " (not reached)" if result["lowest"] > target else ""
        return f"{result['seconds']:.1f}{note}"

    print_header("Data", "Target", "Search", "Seconds")
    for data, source in {"digits": "digits", "MNIST": mnist}.items():
        target = 1.01 * search_once("grid", source, 0, 0)["lowest"]
        for name, seeds in {"optuna": 3, "adaptive": 3, "halving": 1}.items():
            results = [search_once(name, source, seed, target) for seed in range(seeds)]
            times = [time_to_target(result, target) for result in results]
            print_row(data, f"{target:.4f}", name, ", ".join(times))


def start_up() -> None:
    only_jax = [sys.executable, "-c", "import jax"]
    ours = min(run_zoo("train", "iris", "--model", "deep").seconds for _ in range(6))
    jax = min(timeit.repeat(lambda: subprocess.run(only_jax, check=True), number=1, repeat=6))
    print(f"zoo train: {ours:.2f} s; import jax: {jax:.2f} s; ratio {ours / jax:.2f}")


WITH_MNIST = {"flax": flax, "search": search, "halving": halving}
WITHOUT_DATA = {"memory": memory, "start-up": start_up}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("measurement", choices=[*WITH_MNIST, *WITHOUT_DATA])
    add_data_option(parser)


def run(args: argparse.Namespace) -> None:
    if args.measurement in WITH_MNIST:
        WITH_MNIST[args.measurement](data_file(args.data, MNIST))
    else:
        WITHOUT_DATA[args.measurement]()
