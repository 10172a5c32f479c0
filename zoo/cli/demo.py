"""Find a gradient bug, train each kind of model and run a sweep, all offline.

examples:
  zoo demo
  zoo demo --out runs/demo
"""

from __future__ import annotations

import argparse
import shlex
import tempfile
import warnings
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from zoo.cli import machine, summary
from zoo.cli.output import note, print_json, print_table, progress_bar, say
from zoo.cli.sweep import print_leaderboard
from zoo.errors import InputError

if TYPE_CHECKING:
    from zoo.training import Run

_WIRING = {"body": ["bmi", "bp"], "blood": ["s3", "s5", "s6"], "person": ["age", "sex"]}


class _Model(NamedTuple):
    data: str
    options: dict[str, Any]
    description: str


_MODELS = {
    "logistic": _Model("breast-cancer", {"model": "logistic"}, "one sigmoid"),
    "one-vs-all": _Model("wine", {"model": "one-vs-all"}, "a sigmoid for each class"),
    "softmax": _Model("digits", {"model": "softmax"}, "outputs that sum to 1"),
    "age": _Model("diabetes", {"model": "age"}, "one ReLU, for regression"),
    "wired": _Model("diabetes", {"wire": _WIRING, "activation": "tanh"}, "custom connections"),
    "two-layer": _Model("flower", {"hidden": 16, "activation": "tanh"}, "one hidden layer"),
    "deep": _Model("digits", {"hidden": (64, 32), "gradients": "manual"}, "manual gradients"),
    "conv": _Model(
        "digits",
        {"conv": 8, "hidden": 32, "augment": "none", "epochs": 20, "gradients": "manual"},
        "a convolution, manual gradients",
    ),
    "default": _Model("diabetes", {}, "an average of cross-validated networks"),
}

_NEXT = """Try next:
  See one step with its numbers   zoo trace --sizes 2,3,1
  Read a model's equations        zoo describe {model}
  Fix the bug and check again     zoo check {script}
  Train on your own table         zoo train TABLE.csv --target COLUMN --out runs/mine"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="output directory (optional)")
    parser.add_argument("--overwrite", action="store_true", help="replace the models in DIR")


def run(args: argparse.Namespace) -> int:
    from zoo import check_file, check_models, log_range, read, sweep, train
    from zoo.data import split
    from zoo.support.files import require_writable, write_bytes

    machine.cache_compilations()
    machine.use_every_core()
    out = args.out or Path(tempfile.mkdtemp(prefix="zoo-demo-"))
    script, source = out / "mistake.py", (files("zoo.cli") / "demo_mistake.py.txt").read_bytes()
    require_writable(out)
    if script.exists() and script.read_bytes() != source and not args.overwrite:
        raise InputError(f"{script} has been changed. Use --overwrite, or choose another --out.")

    note("1/4 Checking a script that has a bug")
    write_bytes(script, source)
    mistake = check_file(script)
    note("2/4 Checking the zoo's own hand-derived gradients")
    check = check_models()
    note("3/4 Training each kind of model")
    runs = {}
    with progress_bar("Training") as progress, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*far outside the training range")  # expected here
        for name, (source_name, options, _) in _MODELS.items():
            data, test = split(read(source_name), 0.2, stratify=source_name != "diabetes")
            runs[name] = train(data, test=test, out=out / name, overwrite=args.overwrite, **options)
            progress(len(runs) / len(_MODELS))
    note("4/4 Sweeping")
    over = {"lr": log_range(1e-4, 1, 8), "l2": log_range(1e-5, 1e-1, 4)}
    with progress_bar("Sweeping") as progress:
        grid = sweep("digits", over, hidden=32, epochs=20, out=out / "sweep", progress=progress)

    if args.json:
        report = {
            "gradients": check.verdict,
            "findings": list(map(asdict, mistake.findings)),
            "models": {name: summary.as_json(result) for name, result in runs.items()},
            "sweep": {"trials": len(grid.trials), "best": grid.best},
            "out": str(out),
        }
        print_json(report)
        return 0 if check.verdict == "correct" else 1

    say(f"\n1. The gradient check of a NumPy script with one wrong line ({script}):\n\n{mistake}")
    say(f"\n2. The zoo's own gradients, against jax.grad and finite differences: {check.verdict}")
    say("\n3. Each kind of model, scored on a held-out 20% of the rows. The baseline")
    say("   ignores the inputs. For both accuracy and r2, 1 is perfect.\n")
    print_table(
        ["model", "description", "data", "layers", "metric", "test", "baseline"],
        [_row(name, result) for name, result in runs.items()],
    )
    say(f"\n4. The best 3 of {len(grid.trials)} learning rate and L2 settings on digits.")
    say(f"   Lower is better. The sweep took {grid.timings}.\n")
    print_leaderboard(grid, limit=3)
    say(f"\nThe models and their plots are in {out}\n")
    say(_NEXT.format(script=shlex.quote(str(script)), model=shlex.quote(str(out / "conv"))))
    return 0 if check.verdict == "correct" else 1


def _row(name: str, result: Run) -> list[object]:
    metric, baseline = next(iter(result.baseline["test"].items()))
    scores = (round(score, 3) + 0.0 for score in (result.scores["test"][metric], baseline))
    model = _MODELS[name]
    return [name, model.description, model.data, result.model.net.name, metric, *scores]
