"""Time and peak memory of loading, at two sizes ten times apart.

    scripts/run scripts/benchmark loading

Each case runs in a fresh process: read, split, fit the preprocessing, and encode every row.
Memory is the rise in peak resident size over that of the imports. Linux and macOS only.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import print_header, print_row
from benchmarks.measured import peak_bytes
from zoo.data import Reading, fit_inputs, fit_target, read, split


def write_table(path: Path, rows: int) -> None:
    """An identifier, a date, two columns of text, four of integers and six of fractions."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(rows),
            "sold": np.datetime64("2015-01-01") + random.integers(0, 3000, rows),
            "town": random.choice([f"Town {number}" for number in range(20)], rows),
            "garden": random.choice(["yes", "no", ""], rows),
            **{f"count {n}": random.integers(0, 10 ** (n + 1), rows) for n in range(4)},
            **{f"size {n}": random.lognormal(5, 1, rows).round(4) for n in range(5)},
            "price": random.lognormal(12, 1, rows).round(2),
        }
    )
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
    else:
        table.to_parquet(path)


def write_images(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"class {number % 3}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(path)


def load(path: Path, reading: Reading) -> tuple[float, float, float]:
    """CPU seconds, megabytes at the peak, and megabytes of encoded inputs."""
    before, start = peak_bytes(), time.process_time()
    dataset = read(path, **reading)
    target = fit_target(dataset, None, one_hot=False)
    parts = split(dataset, 0.1, stratify=target.task == "classes")
    inputs, x = fit_inputs(parts[0], True, target.encode(parts[0]), "pixels", np.float32)
    encoded = [x, inputs.encode(parts[1], np.float32)]
    seconds = time.process_time() - start
    return seconds, (peak_bytes() - before) / 1e6, sum(x.nbytes for x in encoded) / 1e6


def in_new_process(function: Callable[..., Any], *args: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")


def run(args: argparse.Namespace) -> None:
    cases: list[tuple[str, Callable[[Path, int], None], int, Reading]] = [
        ("table.csv", write_table, 100_000, {"target": "price"}),
        ("table.parquet", write_table, 100_000, {"target": "price"}),
        ("images", write_images, 1800, {}),
    ]
    print_header("Data", "Rows", "CPU s", "Peak MB", "Encoded MB")
    for name, write, fewest, reading in cases:
        for rows in (fewest, 10 * fewest):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / name
                in_new_process(write, path, rows)  # a child would inherit this one's peak
                runs = [in_new_process(load, path, reading) for _ in range(args.rounds)]
            seconds, peak, encoded = np.median(runs, axis=0)
            print_row(name, f"{rows:,}", f"{seconds:.2f}", f"{peak:,.0f}", f"{encoded:,.0f}")
