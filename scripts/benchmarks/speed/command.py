"""Times `zoo train` and `zoo sweep` against four peer libraries, after checking that they agree.

    scripts/run --group benchmark scripts/benchmark speed --data FOLDER

FOLDER contains train_catvnoncat.h5 and mnist/. The workloads `cancer` and `large` need no files.
An accelerator is used if there is one. docs/performance.md describes the method.
"""

import argparse
import os
import platform
import tempfile
import timeit
from dataclasses import replace
from importlib import metadata, util
from pathlib import Path

import jax
import numpy as np

from benchmarks.common import add_data_option, print_header, print_row
from benchmarks.speed.contestants import PEERS, Timing, time_peer, time_zoo
from benchmarks.speed.workloads import WORKLOADS, Job, Workload, make_job, write_data

PEER_SECONDS = 2
AGREEMENT = 0.01
"""A peer's cost may differ from ours by this fraction of how far training has moved the cost."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_option(parser)
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:-1])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3, help="the best round is reported")
    parser.add_argument("--synthetic", action="store_true", help="use random images, not --data")
    parser.add_argument("--steps", type=int, help="replaces each workload's number of steps")
    parser.add_argument(
        "--options", nargs=argparse.REMAINDER, default=[], help="extra options for zoo"
    )


def run(args: argparse.Namespace) -> None:
    if "pytorch" in args.peers and not util.find_spec("torch"):
        raise SystemExit("Install PyTorch (the benchmark group), or leave it out of --peers.")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the contestants need the GPU

    peak = peak_flops()
    packages = ["jax", "numpy", "scikit-learn"]
    if "pytorch" in args.peers:
        packages.append("torch")
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores; ", end="")
    print(", ".join(f"{name} {metadata.version(name)}" for name in packages))
    print(f"Large float32 matrix products run at {peak / 1e9:,.0f} GFLOP/s.\n")
    speeds = ["zoo", *(PEERS[name] for name in args.peers)]
    print_header("Network", "Work", *speeds, "zoo / fastest peer", "Of peak FLOP/s", "Start-up, s")
    for work in (WORKLOADS[name] for name in args.work):
        work = replace(work, steps=args.steps or work.steps)
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "data.npz")
            write_data(work, args.data, data, args.synthetic)
            job = make_job(work, data)
            report(work, job, timings_of(work, job, data, args), args.peers, peak)


def timings_of(work: Workload, job: Job, data: Path, args: argparse.Namespace) -> dict[str, Timing]:
    """The contestants take turns, so that a noisy period does not affect only one of them."""
    unit = len(job.y) // work.batch_size if work.batch_size else 10
    ours, start, steps = time_zoo(work, data, unit).costs, job.cost(job.start), {}
    peers = [peer for peer in args.peers if peer not in work.without]
    for peer in peers:
        short = time_peer(peer, job, unit)
        for trial, cost in short.costs.items():
            if not abs(cost - ours[trial]) <= AGREEMENT * abs(ours[trial] - start):
                raise SystemExit(f"Trial {trial}: {peer} ends at {cost}, zoo at {ours[trial]}.")
        steps[peer] = min(work.steps, unit * max(1, int(PEER_SECONDS / short.seconds)))

    rounds: dict[str, list[Timing]] = {name: [] for name in ("zoo", *peers)}
    for _ in range(args.rounds):
        rounds["zoo"].append(time_zoo(work, data, work.steps, *args.options))
        for peer in peers:
            rounds[peer].append(time_peer(peer, job, steps[peer]))
    return {
        name: max(timings, key=lambda t: t.steps_per_second) for name, timings in rounds.items()
    }


def report(
    work: Workload, job: Job, timings: dict[str, Timing], peers: list[str], peak: float
) -> None:
    ours = timings.pop("zoo")
    peer_speed = max(timing.steps_per_second for timing in timings.values())
    print_row(
        "-".join(map(str, work.sizes)),
        work.title,
        f"{ours.steps_per_second:,.0f}",
        *(f"{timings[name].steps_per_second:,.0f}" if name in timings else "" for name in peers),
        f"{ours.steps_per_second / peer_speed:.3g}×",
        f"{ours.steps_per_second * work.flops(len(job.y), ours.gram) / peak:.0%}",
        f"{ours.seconds_before:.1f}",
    )


def peak_flops() -> float:
    """The highest FLOP/s of a matrix product, over several sizes of square matrix."""
    product = jax.jit(lambda A: jax.numpy.matmul(A, A, precision="highest"))

    def flops(n: int) -> float:
        A = jax.device_put(np.ones((n, n), np.float32))
        seconds = timeit.repeat(lambda: product(A).block_until_ready(), number=1, repeat=30)
        return 2 * n**3 / min(seconds)

    return max(map(flops, (512, 1000, 2000) if jax.default_backend() == "cpu" else (4096, 8192)))
