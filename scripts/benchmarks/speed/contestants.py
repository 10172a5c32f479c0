"""Times `zoo` and its peer libraries, each in its own process."""

import csv
import os
import pickle
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.common import run_module
from benchmarks.speed.workloads import MAX_LEARNING_RATE, MIN_LEARNING_RATE, Job, Workload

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
    """The training time, without warm-up."""
    costs: dict[int, float]
    """Each trial's cost at the end."""
    gram: bool = False
    seconds_before: float = 0
    """The time to compile, initialise, transfer the data and form any Gram matrix."""

    @property
    def steps_per_second(self) -> float:
        return self.trials * self.steps / self.seconds


def time_zoo(work: Workload, data: Path, steps: int, *more: str) -> Timing:
    """The real command, with an empty compilation cache."""
    options = ["--model", "deep", "--recipe", "textbook", "--activation", "relu"]
    options += ["--init", "xavier", "--hidden", ",".join(map(str, work.sizes[1:-1]))]
    if work.batch_size:
        options += ["--optimizer", "adam", "--batch-size", str(work.batch_size)]
    command, learning_rates = "sweep", f"{MIN_LEARNING_RATE}..{MAX_LEARNING_RATE}:{work.trials}"
    if work.trials == 1:
        command, learning_rates = "train", str(MAX_LEARNING_RATE)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        options += ["--steps", steps, "--lr", learning_rates, "--out", out, "--json"]
        options += [*more, *work.options]
        result = run_module("zoo", command, data, *options, XDG_CACHE_HOME=folder).output
        if work.trials == 1:
            costs = [result["train"]["cost"]]
        else:
            rows = csv.DictReader((out / "trials.csv").read_text().splitlines())
            costs = [float(row["train_cost"]) for row in rows]
    seconds = result["seconds"]
    before = seconds["compile"] + seconds["prepare"]
    return Timing(
        work.trials, steps, seconds["train"], dict(enumerate(costs)), result["gram"], before
    )


def time_peer(name: str, job: Job, steps: int) -> Timing:
    """A peer that runs trials one at a time is timed on a sample of them."""
    count = len(job.learning_rates)
    sample = min(count, 4 * (os.cpu_count() or 1)) if name in _ONE_BY_ONE else count
    trials = np.linspace(0, count - 1, sample).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.pickle")
        path.write_bytes(pickle.dumps(replace(job, learning_rates=job.learning_rates[trials])))
        result = run_module("benchmarks.speed.peer", name, path, steps).output
    costs = dict(zip(trials.tolist(), result["costs"], strict=True))
    return Timing(sample, steps, min(result["seconds"]), costs)
