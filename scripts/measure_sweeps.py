"""Measures the figures of docs/performance.md that `scripts/benchmark` does not.

python scripts/measure_sweeps.py flax|search|halving --data FOLDER      (FOLDER holds mnist/)
python scripts/measure_sweeps.py memory|start-up
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from benchmarks.contestants import run_module

MNIST = "mnist/t10k-images-idx3-ubyte.gz"
EVERY_CORE = str(os.cpu_count())


def sweep(*options: object) -> tuple[dict, float, int]:
    with tempfile.TemporaryDirectory() as out:
        return run_module(["zoo", "sweep", *map(str, options), "--out", out, "--json"], {})


def halving(folder: Path) -> None:
    common = [folder / MNIST, "--features", "pixels", "--hidden", 64, "--epochs", 27]
    grid = ["--lr", "1e-5..1:16", "--l2", "1e-7..1e-1:16"]
    print("| Sweep | Model-steps | Winner's lr, l2 | Validation cost |")
    print("| --- | --: | --- | --: |")
    for name, more in {"Halving": ["--halving"], "Full": []}.items():
        found, *_ = sweep(*common, *grid, *more)
        best = found["best"]
        print(
            f"| {name} | {found['model_steps']:,} | {best['lr']:.2g}, {best['l2']:.2g} "
            f"| {best['validation_cost']:.4f} |"
        )


def memory() -> None:
    print("| Trials | Peak MB |\n| --: | --: |")
    for trials in (1000, 10_000):
        options = ["breast-cancer", "--hidden", "32,32", "--epochs", 20]
        *_, peak = sweep(*options, "--lr", f"1e-4..1e-1:{trials}")
        print(f"| {trials:,} | {peak / 1e6:.0f} |")


def flax(folder: Path) -> None:
    print("| Model | Devices | Training, s | With compiling, s | Ratio | With compiling |")
    print("| --- | --: | --: | --: | --: | --: |")
    contestants = [("vmap", "1"), ("zoo", "1"), ("zoo", EVERY_CORE)]
    for model in ("dense", "convolutional"):
        runs: dict[tuple[str, str], list[dict]] = {entry: [] for entry in contestants}
        for name, devices in contestants * 2:
            command = ["benchmarks.flax_models", model, name, str(folder / MNIST)]
            runs[name, devices].append(run_module(command, {"JAX_NUM_CPU_DEVICES": devices})[0])
        peer, *ours = (min(found, key=lambda run: run["train"]) for found in runs.values())
        for (name, devices), run in zip(contestants, (peer, *ours), strict=True):
            np.testing.assert_allclose(run["costs"], peer["costs"], rtol=0.01, atol=0.01)
            whole, peers = (found["train"] + found["compile"] for found in (run, peer))
            print(
                f"| {model}, {name} | {devices} | {run['train']:.1f} | {whole:.1f} "
                f"| {peer['train'] / run['train']:.2f}× | {peers / whole:.2f}× |",
                flush=True,
            )


def search(folder: Path) -> None:
    def run(name: str, source: str, seed: int, target: float) -> dict:
        env = {"JAX_NUM_CPU_DEVICES": "1" if name == "optuna" else EVERY_CORE}
        return run_module(["benchmarks.searches", name, source, str(seed), str(target)], env)[0]

    print("| Data | Target | Search | Seconds |\n| --- | --: | --- | --- |")
    for data, source in {"digits": "digits", "MNIST": str(folder / MNIST)}.items():
        target = 1.01 * run("grid", source, 0, 0)["lowest"]
        for name, seeds in {"optuna": 3, "adaptive": 3, "halving": 1}.items():
            runs = [run(name, source, seed, target) for seed in range(seeds)]
            times = [
                f"{r['seconds']:.1f}" + " (not reached)" * (r["lowest"] > target) for r in runs
            ]
            print(f"| {data} | {target:.4f} | {name} | {', '.join(times)} |", flush=True)


def start_up() -> None:
    with tempfile.TemporaryDirectory() as out:
        train = ["zoo", "train", "iris", "--model", "deep", "--out", out, "--overwrite", "--json"]
        only_jax = [sys.executable, "-c", "import jax"]
        ours = min(run_module(train, {})[1] for _ in range(6))
        least = min(timeit.repeat(lambda: subprocess.run(only_jax, check=True), number=1, repeat=6))
    print(f"zoo train: {ours:.2f} s; import jax: {least:.2f} s; ratio {ours / least:.2f}")


if __name__ == "__main__":
    with_data = {"flax": flax, "search": search, "halving": halving}
    without = {"memory": memory, "start-up": start_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*with_data, *without])
    parser.add_argument("--data", type=Path, default=os.environ.get("ZOO_DATA", "."))
    args = parser.parse_args()
    with_data[args.what](args.data.absolute()) if args.what in with_data else without[args.what]()
