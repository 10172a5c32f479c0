"""Checks and times the project on this machine's GPU or TPU, and writes a Markdown report.

    python3 scripts/benchmark accelerator --out report.md

It runs from a checkout, and needs no network, data files or installation of the project. A part
that fails or does not finish within the time limit is reported as such, and the exit status is 1.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import util
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TESTS = {
    "Gradient checks": "manual_gradients",
    "Trials equal plain optax loops": "plain_loop",
    "Shortcuts and interruptions change nothing": "changes_nothing",
}
"""The tests of tests/engine/test_accelerator.py, by a part of their names."""
WORKLOADS = ("cancer", "mnist", "cats", "large")
_TESTS_TIME_FRACTION = 0.4
_DESCRIBE = "import jax; print(jax.default_backend(), 'with jax', jax.__version__, jax.devices())"


class Section(NamedTuple):
    title: str
    status: str
    seconds: float
    output: str

    def __str__(self) -> str:
        heading = f"## {self.title}: {self.status} in {self.seconds:.0f} s"
        return f"{heading}\n\n```text\n{self.output.strip()}\n```\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("accelerator-report.md"), metavar="FILE")
    parser.add_argument("--minutes", type=float, default=7.9, help="the time limit")
    parser.add_argument("--rehearse", action="store_true", help="use sizes that suit a CPU")


def run(args: argparse.Namespace) -> None:
    began, limit, sections = time.monotonic(), 60 * args.minutes, []

    def add(section: Section) -> None:
        sections.append(section)
        print(section, flush=True)
        title = "Rehearsal of the accelerator report" if args.rehearse else "Accelerator report"
        args.out.write_text("\n".join([f"# {title}\n", *map(str, sections)]), encoding="utf-8")

    def test(title: str) -> Section:
        options = ["-q", "-o", "addopts=", "--import-mode=importlib", "-p", "no:cacheprovider"]
        selection = ["tests/engine/test_accelerator.py", "-k", TESTS[title]]
        deadline = began + _TESTS_TIME_FRACTION * limit
        return run_python(title, ["-m", "pytest", *options, *selection], deadline)

    add(device := run_python("Device", ["-c", _DESCRIBE], began + limit))
    backend = device.output.rpartition(" with jax ")[0].rpartition("\n")[2]
    if device.status != "passed" or (backend == "cpu" and not args.rehearse):
        raise SystemExit("JAX found no accelerator. Use --rehearse to try the report on a CPU.")
    # The tests mostly compile, so they run together. Only one process can open a TPU.
    with ThreadPoolExecutor(1 if backend == "tpu" else len(TESTS)) as threads:
        for section in threads.map(test, TESTS):
            add(section)

    peers = ["plain_vmap", *(["pytorch"] if util.find_spec("torch") else [])]
    note = "" if "pytorch" in peers else " (PyTorch is not installed)"
    speed = ["scripts/benchmark", "speed", "--synthetic", "--rounds", "1", "--peers", *peers]
    speed += ["--steps", "20"] if args.rehearse else []
    for work in WORKLOADS[:3] if args.rehearse else WORKLOADS:
        title = f"Model-steps per second, `{work}`{note}"
        add(run_python(title, [*speed, "--work", work], began + limit))
    if failed := [section.title for section in sections if section.status != "passed"]:
        raise SystemExit(f"These parts did not pass: {'; '.join(failed)}. See {args.out}.")


def run_python(title: str, arguments: list[str], deadline: float) -> Section:
    """Runs Python in the checkout. At the deadline it is stopped, with any processes it started."""
    began = time.monotonic()
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=max(0, deadline - began))
            status = "failed" if process.returncode else "passed"
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, KeyboardInterrupt):
                raise
            (output, _), status = process.communicate(), "not finished"
    return Section(title, status, time.monotonic() - began, output)
