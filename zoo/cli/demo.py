"""Check the gradients, train each kind of model, and run a sweep, all offline.

examples:
  zoo demo
  zoo demo --out runs/demo
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.cli import machine, summary
from zoo.cli.output import note, print_json, print_table, progress_bar, say
from zoo.cli.sweep import print_leaderboard

if TYPE_CHECKING:
    from zoo.training import Run

_WIRING = {"body": ["bmi", "bp"], "blood": ["s3", "s5", "s6"], "person": ["age", "sex"]}

_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "logistic": ("breast-cancer", {"model": "logistic"}),
    "one-vs-all": ("wine", {"model": "one-vs-all"}),
    "softmax": ("digits", {"model": "softmax"}),
    "age": ("diabetes", {"model": "age"}),
    "wired": ("diabetes", {"wire": _WIRING, "activation": "tanh"}),
    "two-layer": ("flower", {"model": "two-layer", "hidden": 16, "activation": "tanh"}),
    "deep": ("digits", {"hidden": (64, 32), "gradients": "manual"}),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="(a new temporary folder)")
    parser.add_argument("--overwrite", action="store_true", help="replace the models in DIR")


def run(args: argparse.Namespace) -> int:
    from zoo import check_models, log_range, read, sweep, train
    from zoo.data import split

    machine.cache_compilations()
    machine.use_every_core()
    out = args.out or Path(tempfile.mkdtemp(prefix="zoo-demo-"))

    note("1/3 Checking the hand-derived gradients")
    check = check_models()
    note("2/3 Training each kind of model")
    runs = {}
    with progress_bar("Training") as progress:
        for name, (source, options) in _MODELS.items():
            data, test = split(read(source), 0.2, stratify=source != "diabetes")
            runs[name] = train(data, test=test, out=out / name, overwrite=args.overwrite, **options)
            progress(len(runs) / len(_MODELS))
    note("3/3 Sweeping")
    over = {"lr": log_range(1e-4, 1, 8), "l2": log_range(1e-5, 1e-1, 4)}
    with progress_bar("Sweeping") as progress:
        swept = sweep("digits", over, hidden=32, epochs=20, out=out / "sweep", progress=progress)

    if args.json:
        models = {name: summary.as_json(result) for name, result in runs.items()}
        found = {"trials": len(swept.trials), "best": swept.best}
        print_json({"gradients": check.verdict, "models": models, "sweep": found, "out": str(out)})
    else:
        say(f"\nHand-derived gradients against jax.grad and finite differences: {check.verdict}\n")
        print_table(
            ["model", "data", "layers", "gradients", "measure", "test", "baseline"],
            [_row(name, result) for name, result in runs.items()],
        )
        say(f"\nA sweep of {len(swept.trials)} trials on digits took {swept.timings}.\n")
        print_leaderboard(swept, most=3)
        say(f"\nThe models and their plots are in {out}")
    return 0 if check.verdict == "correct" else 1


def _row(name: str, result: Run) -> list[object]:
    measure, baseline = next(iter(result.baseline["test"].items()))
    sizes = "-".join(map(str, result.model.net.sizes))
    score = result.scores["test"][measure]
    return [
        name,
        _MODELS[name][0],
        sizes,
        result.hyperparameters.gradients,
        measure,
        score,
        baseline,
    ]
