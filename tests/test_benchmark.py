"""The report of `scripts/benchmark tables`, from saved results."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[1] / "scripts" / "benchmark"


def save_results(folder, errors):
    (folder / "large" / "zoo").mkdir(parents=True)
    for table, error in errors.items():
        result = {"error": error, "validation": error, "seconds": 1}
        (folder / "large" / "zoo" / f"{table}.json").write_text(json.dumps(result))


@pytest.mark.slow
def test_a_baseline_is_compared_on_the_tables_that_both_runs_have(tmp_path):
    save_results(tmp_path / "old", {"diamonds-price": 10, "storms-wind": 1})
    save_results(
        tmp_path / "new", {"diamonds-price": 5, "storms-wind": 8, "nycflights-arr_delay": 3}
    )
    options = ["--results", "new", "--baseline", "old", "--groups", "large", "--run"]
    command = [sys.executable, BENCHMARK, "tables", *options]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Geometric mean: 2.000 (0.500 to 8.000), over the 2 of 4 tables" in printed
