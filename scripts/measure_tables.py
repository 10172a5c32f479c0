"""Wall time and peak memory of `zoo train` with no options, on a made-up CSV of so many rows.

    python scripts/measure_tables.py 5000 1000000

It has 16 columns of numbers and 4 of categories. Nothing is taken from the compilation cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def write_table(path: Path, rows: int) -> float:
    """Gives the R² that the noise allows."""
    random = np.random.default_rng(0)
    x, codes = random.normal(size=(16, rows)).round(3), random.integers(10, size=(4, rows))
    signal = np.sin(2 * x[0]) + x[1] * x[2] + (x[3] > 0.5) * x[4] + np.cos(codes[0]) + x[5] / 2
    y = signal + random.normal(size=rows)
    columns = {f"x{j}": values for j, values in enumerate(x)}
    columns |= {f"kind{j}": np.array(list("abcdefghij"))[values] for j, values in enumerate(codes)}
    pd.DataFrame(columns | {"y": y.round(3)}).to_csv(path, index=False)
    return 1 - 1 / y.var()


def main() -> None:
    print("| Rows | Seconds | Peak memory | Validation R² | Best possible |\n|" + " --- |" * 5)
    for rows in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            best = write_table(Path(scratch, "table.csv"), rows)
            words = ["train", "table.csv", "--target", "y", "--out", "model", "--json"]
            began = time.perf_counter()
            with subprocess.Popen(
                [sys.executable, "-m", "zoo", *words],
                cwd=scratch,
                env=os.environ | {"XDG_CACHE_HOME": scratch},
                stdout=subprocess.PIPE,
            ) as process:
                r2 = json.load(process.stdout)["validation"]["r2"]
                peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1e6
        seconds = time.perf_counter() - began
        print(f"| {rows:,} | {seconds:.0f} | {peak:.1f} GB | {r2:.3f} | {best:.3f} |", flush=True)


if __name__ == "__main__":
    main()
