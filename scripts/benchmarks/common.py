"""What the benchmarks share: the real data, measured subprocesses and Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

MNIST = "mnist/t10k-images-idx3-ubyte.gz"


class Measurement(NamedTuple):
    output: Any
    """The JSON that the process printed."""
    seconds: float
    peak_bytes: int


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("ZOO_DATA"),
        metavar="FOLDER",
        help="the folder of the real data sets listed in docs/experiments.md (default: ZOO_DATA)",
    )


def data_file(folder: Path | None, name: str) -> Path:
    if not folder or not (folder / name).exists():
        raise SystemExit(f"This needs {name}. Set --data or ZOO_DATA to a folder that contains it.")
    return (folder / name).absolute()


def run_module(*arguments: object, **env: str) -> Measurement:
    """Runs `python -m ARGUMENTS` in a new process, with extra environment variables."""
    words = list(map(str, arguments))
    command = [sys.executable, "-m", "benchmarks.measured", *words]
    scripts = Path(__file__).parent.parent
    process = subprocess.run(command, cwd=scripts, env=os.environ | env, capture_output=True)
    if process.returncode:
        raise SystemExit(f"This command failed: {' '.join(words)}\n{process.stderr.decode()}")
    output, (seconds, peak_bytes) = map(json.loads, process.stdout.splitlines())
    return Measurement(output, seconds, peak_bytes)


def run_zoo(*arguments: object, **env: str) -> Measurement:
    """Runs a `zoo` command, and discards the files that it writes."""
    with tempfile.TemporaryDirectory() as out:
        return run_module("zoo", *arguments, "--out", out, "--json", **env)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
