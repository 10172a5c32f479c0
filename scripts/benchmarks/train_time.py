"""Wall time and peak memory of `zoo train` with default options, on a synthetic CSV file.

    scripts/run scripts/benchmark train-time 5000 1000000

The table has 16 numeric and 4 categorical columns. The compilation cache starts empty.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import print_header, print_row, run_zoo


def write_table(path: Path, rows: int) -> float:
    """Returns the highest R² that the noise allows."""
    random = np.random.default_rng(0)
    x, codes = random.normal(size=(16, rows)).round(3), random.integers(10, size=(4, rows))
    signal = np.sin(2 * x[0]) + x[1] * x[2] + (x[3] > 0.5) * x[4] + np.cos(codes[0]) + x[5] / 2
    y = signal + random.normal(size=rows)
    columns = {f"x{j}": values for j, values in enumerate(x)}
    columns |= {f"kind{j}": np.array(list("abcdefghij"))[values] for j, values in enumerate(codes)}
    pd.DataFrame(columns | {"y": y.round(3)}).to_csv(path, index=False)
    return 1 - 1 / y.var()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="+", type=int, help="the number of rows of each table")


def run(args: argparse.Namespace) -> None:
    print_header("Rows", "Seconds", "Peak memory", "Validation R²", "Best possible")
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            table = Path(scratch, "table.csv")
            best = write_table(table, rows)
            output, seconds, peak = run_zoo("train", table, "--target", "y", XDG_CACHE_HOME=scratch)
        r2 = output["validation"]["r2"]
        print_row(f"{rows:,}", f"{seconds:.0f}", f"{peak / 1e9:.1f} GB", f"{r2:.3f}", f"{best:.3f}")
