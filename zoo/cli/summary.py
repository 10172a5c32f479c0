"""How `train` and `sweep` report a run."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from zoo.cli.output import note, print_table, say

if TYPE_CHECKING:
    from zoo.engine import Timings
    from zoo.training import Run

_MOST_ROWS = 40
_MOST_NAMES = 100
_MOST_CLASSES = 8


def print_reading(run: Run) -> None:
    target, columns = run.model.target, run.model.inputs.summary()
    if len(columns) > _MOST_ROWS or len({how for _, how in columns}) == 1 < len(columns):
        _print_by_kind(columns)
    else:
        print_table(["input", "read as"], columns)
    kind = {"quantity": "a quantity", "labels": "several labels a row", "classes": "classes"}
    classes = f" {_some(list(map(str, target.classes)), _MOST_CLASSES, 'in all')}"
    shown = classes if target.task == "classes" else ""
    say(f"\nTarget {', '.join(target.names)}: {kind[target.task]}{shown} ({target.reason})")


def _print_by_kind(columns: list[tuple[str, str]]) -> None:
    by_kind: dict[str, list[str]] = {}
    for name, how in columns:
        by_kind.setdefault(how, []).append(name)
    for how, names in by_kind.items():
        listed = _some(names, _MOST_NAMES, "in all; `zoo describe` on the model lists them")
        line = f"{how}: {listed}"
        say(textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False))


def print_scores(run: Run) -> None:
    say(run.hyperparameters)
    if run.hyperparameters.keep_best:
        say(f"Kept step {run.kept_step:,}, the best on the validation rows")
    say()
    print_table(*run.table())


def warn(run: Run) -> None:
    for advice in run.advice:
        note(f"warning: {advice}")


def as_json(run: Run) -> dict[str, Any]:
    hyper, target = run.hyperparameters, run.model.target
    settings = {name: value for name, value in vars(hyper).items() if name not in ("net", "start")}
    return {
        "parameters": hyper.net.parameter_count,
        **{
            part: {**scores, "rows": run.rows[part], "baseline": run.baseline[part]}
            for part, scores in run.scores.items()
        },
        "network": asdict(hyper.net),
        "settings": settings,
        "task": target.task,
        "classes": target.classes,
        "columns": dict(run.model.inputs.summary()),
        "kept_step": run.kept_step,
        "advice": [asdict(advice) for advice in run.advice],
        "warnings": [asdict(warning) for warning in run.warnings],
    }


def timings(found: Timings) -> dict[str, Any]:
    return found.to_dict() | {"gram": "Gram" in found.shortcuts}


def _some(names: list[str], most: int, what: str) -> str:
    return ", ".join(names[:most]) + (f", … ({len(names):,} {what})" if len(names) > most else "")
