"""Find a gradient bug, train each kind of model and run a sweep, all offline.

examples:
  zoo demo
  zoo demo --out runs/demo
"""

import argparse
import shlex
import tempfile
import warnings
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import zoo
from zoo.cli import machine, summary
from zoo.cli.output import note, print_json, print_table, progress_bar, say
from zoo.cli.sweep import print_leaderboard
from zoo.errors import InputError

_WIRING = {"body": ["bmi", "bp"], "blood": ["s3", "s5", "s6"], "person": ["age", "sex"]}

# The data set, the options and a description of each model.
_MODELS: dict[str, tuple[str, dict[str, Any], str]] = {
    "logistic": ("breast-cancer", {"model": "logistic"}, "logistic regression"),
    "one-vs-all": ("wine", {"model": "one-vs-all"}, "one sigmoid per class"),
    "softmax": ("digits", {"model": "softmax"}, "softmax regression"),
    "age": ("diabetes", {"model": "age"}, "regression with a ReLU output"),
    "wired": ("diabetes", {"wire": _WIRING, "activation": "tanh"}, "custom connections"),
    "two-layer": ("flower", {"hidden": 16, "activation": "tanh"}, "one hidden layer"),
    "deep": ("digits", {"hidden": (64, 32), "gradients": "manual"}, "manual gradients"),
    "conv": (
        "digits",
        {"conv": 8, "hidden": 32, "augment": "none", "epochs": 20, "gradients": "manual"},
        "a convolution, manual gradients",
    ),
    "default": ("diabetes", {}, "an ensemble of networks"),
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
    from zoo.support.files import require_writable, write_bytes

    machine.cache_compilations()
    out = args.out or Path(tempfile.mkdtemp(prefix="zoo-demo-"))
    script, source = out / "mistake.py", (files("zoo.cli") / "demo_mistake.py").read_bytes()
    require_writable(out)
    if script.exists() and script.read_bytes() != source and not args.overwrite:
        raise InputError(f"{script} has been changed. Use --overwrite, or choose another --out.")

    note("1/4 Checking a script that has a bug")
    write_bytes(script, source)
    mistake = zoo.check_file(script)
    note("2/4 Checking the zoo's own hand-derived gradients")
    check = zoo.check_models()
    note("3/4 Training each kind of model")
    runs = {}
    with progress_bar("Training") as progress, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*far outside the training range")  # expected here
        for name, (data_name, options, _) in _MODELS.items():
            data, test = zoo.split(zoo.read(data_name), 0.2, stratify=data_name != "diabetes")
            runs[name] = zoo.train(
                data, test=test, out=out / name, overwrite=args.overwrite, **options
            )
            if progress:
                progress(len(runs) / len(_MODELS))
    note("4/4 Sweeping")
    over = {"lr": zoo.log_range(1e-4, 1, 8), "l2": zoo.log_range(1e-5, 1e-1, 4)}
    with progress_bar("Sweeping") as progress:
        grid = zoo.sweep("digits", over, hidden=32, epochs=20, out=out / "sweep", progress=progress)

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
    rows = []
    for name, (data_name, _, description) in _MODELS.items():
        metric, baseline = next(iter(runs[name].baseline["test"].items()))
        scores = (round(score, 3) for score in (runs[name].scores["test"][metric], baseline))
        rows.append([name, description, data_name, runs[name].model.net.name, metric, *scores])
    print_table(["model", "description", "data", "layers", "metric", "test", "baseline"], rows)
    say(f"\n4. The best 3 of {len(grid.trials)} learning rate and L2 settings on digits.")
    say(f"   Lower is better. The sweep took {grid.timings}.\n")
    print_leaderboard(grid, limit=3)
    say(f"\nThe models and their plots are in {out}\n")
    say(_NEXT.format(script=shlex.quote(str(script)), model=shlex.quote(str(out / "conv"))))
    return 0 if check.verdict == "correct" else 1
