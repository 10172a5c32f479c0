"""How `train` and `sweep` report a run."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from zoo.cli.output import note, print_table, say

if TYPE_CHECKING:
    from zoo.engine import Timings
    from zoo.metrics import Scores
    from zoo.training import Run

_MOST_ROWS = 40
_MOST_NAMES = 100
_MOST_CLASSES = 8
_MOST_COLUMNS = 10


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
        say(f"Kept step {run.kept_step:,}, the best on training rows that were set aside for it")
    say()
    print_table(*run.table())
    say("In brackets are 95% intervals. The baseline ignores the inputs.")
    part = next(part for part in ("test", "validation", "train") if part in run.scores)
    print_classes(run.scores[part], part)
    if shown := list(run.importance.items())[:_MOST_COLUMNS]:
        say()
        print_table(["column", "importance"], [[name, f"{rise:.3f}"] for name, rise in shown])
        say(
            f"The rise in the {run.importance_rows} loss when a column is shuffled, as a share of "
            "the baseline's loss."
            + f" The first {len(shown)} of {len(run.importance):,}."
            * (len(run.importance) > len(shown))
        )


def print_classes(scores: Scores, part: str) -> None:
    if rows := scores.classes:
        say()
        header = [
            "class",
            f"{part} rows".strip(),
            "precision",
            "recall",
            "f1",
            "auc",
        ]
        cells: list[list[Any]] = [
            [str(row["class"]), *list(row.values())[1:]] for row in rows[:_MOST_ROWS]
        ]
        print_table(header, [[*row[:2], *(round(value, 3) for value in row[2:])] for row in cells])
        if len(rows) > _MOST_ROWS:
            say(f"These are the first of {len(rows):,} classes; --json has them all.")


def warn(run: Run) -> None:
    for advice in run.advice:
        note(f"warning: {advice}")


def as_json(run: Run) -> dict[str, Any]:
    target = run.model.target
    return {
        "parameters": run.model.net.parameter_count,
        **{part: found.as_json() | {"rows": run.rows[part]} for part, found in run.scores.items()},
        "importance": run.importance,
        "network": asdict(run.model.net),
        "settings": run.hyperparameters.as_json(),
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
