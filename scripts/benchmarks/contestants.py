"""Timing `zoo` and its peers, each as a whole process."""

import csv
import json
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.work import HIGHEST_RATE, LOWEST_RATE, Job, Work

PEERS = {
    "numpy_loop": "NumPy loop",
    "scikit_learn": "scikit-learn",
    "pytorch": "PyTorch, batched",
    "plain_vmap": "plain `jax.vmap`",
}
_ONE_BY_ONE = ("numpy_loop", "scikit_learn")


@dataclass(frozen=True)
class Timing:
    trials: int
    steps: int
    seconds: float
    """Of training, in the steady state."""
    costs: dict[int, float]
    """Each trial's cost at the end."""
    gram: bool = False
    seconds_before: float = 0
    """Compiling, drawing starts, placing the data, and forming any Gram matrix."""

    @property
    def rate(self) -> float:
        return self.trials * self.steps / self.seconds


def run_zoo(work: Work, data: Path, steps: int, *more: str) -> Timing:
    """The real command, with an empty compilation cache."""
    options = ["--model", "deep", "--recipe", "textbook", "--activation", "relu"]
    options += ["--init", "xavier", "--hidden", ",".join(map(str, work.sizes[1:-1]))]
    if work.batch_size:
        options += ["--optimizer", "adam", "--batch-size", str(work.batch_size)]
    command, rates = "sweep", f"{LOWEST_RATE}..{HIGHEST_RATE}:{work.trials}"
    if work.trials == 1:
        command, rates = "train", str(HIGHEST_RATE)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        options += [
            "--steps",
            str(steps),
            "--lr",
            rates,
            "--out",
            str(out),
            "--json",
            *more,
            *work.options,
        ]
        found, *_ = run_module(["zoo", command, str(data), *options], {"XDG_CACHE_HOME": folder})
        if work.trials == 1:
            costs = [found["train"]["cost"]]
        else:
            rows = csv.DictReader((out / "trials.csv").read_text().splitlines())
            costs = [float(row["train_cost"]) for row in rows]
    seconds = found["seconds"]
    before = seconds["compile"] + seconds["prepare"]
    return Timing(
        work.trials, steps, seconds["train"], dict(enumerate(costs)), found["gram"], before
    )


def run_peer(name: str, job: Job, steps: int) -> Timing:
    """A peer that takes trials one by one gains nothing from having many, and gets a sample."""
    count = len(job.rates)
    sample = min(count, 4 * (os.cpu_count() or 1)) if name in _ONE_BY_ONE else count
    trials = np.linspace(0, count - 1, sample).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.pickle")
        path.write_bytes(pickle.dumps(replace(job, rates=job.rates[trials])))
        found, *_ = run_module(["benchmarks.peer", name, str(path), str(steps)], {})
    costs = dict(zip(trials.tolist(), found["costs"], strict=True))
    return Timing(sample, steps, min(found["seconds"]), costs)


def run_module(arguments: list[str], env: dict[str, str]) -> tuple[Any, float, int]:
    """The JSON that a module prints, and the time and peak memory of its process."""
    command = [sys.executable, "-m", "benchmarks.measured", *arguments]
    here = Path(__file__).parent.parent
    process = subprocess.run(command, cwd=here, env=os.environ | env, capture_output=True)
    if process.returncode:
        raise SystemExit(f"This failed: {' '.join(arguments)}\n{process.stderr.decode()}")
    printed, (seconds, peak_bytes) = map(json.loads, process.stdout.splitlines())
    return printed, seconds, peak_bytes
