"""Runs one peer, in a process of its own: python -m benchmarks.speed.peer NAME JOB STEPS."""

import json
import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    name, path, steps = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    job = pickle.loads(path.read_bytes())  # written a moment ago by the benchmark itself
    train = import_module(f"benchmarks.speed.{name}").trainer(job)
    seconds = []
    for _ in range(2):  # the first compiles, starts threads and fills caches
        began = time.perf_counter()
        fetch = train(steps)
        seconds.append(time.perf_counter() - began)
    costs = [job.cost(layers) for layers in fetch()]
    print(json.dumps({"seconds": seconds, "costs": costs}))
