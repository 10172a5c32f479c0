"""Prints a trained model's results, for both `train` and `sweep`."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from zoo.cli.output import note, print_table, say
from zoo.support.display import abbreviate

if TYPE_CHECKING:
    from zoo.engine import Timings
    from zoo.metrics import Scores
    from zoo.training import Run

_MAX_CLASS_ROWS = 40
_MAX_CLASS_NAMES = 8
_MAX_INPUT_NAMES = 100
_MAX_IMPORTANCES = 10
_INPUT_NAMES_WIDTH = 60
_TASKS = {
    "quantity": "regression",
    "labels": "multi-label classification",
    "classes": "classification",
}


def print_run(run: Run, verbose: bool) -> None:
    """Prints how the data was read and the headline score, or every result if `verbose`."""
    _print_data(run)
    header, rows = run.table()
    if verbose:
        say(run.hyperparameters)
        if run.hyperparameters.keep_best:
            say(f"Kept the parameters of step {run.kept_step:,}, the best on held-out rows.")
    else:
        headline, *_, row_counts = rows
        rows = [headline, row_counts]
    say()
    print_table(header, rows)
    say("Brackets show 95% confidence intervals. The baseline ignores the inputs.")
    if verbose:
        part = next(part for part in ("test", "validation", "train") if part in run.scores)
        print_classes(run.scores[part], f"{part} rows")
        _print_importance(run)
    else:
        say("Use --verbose to print the model's settings and all metrics.")


def _print_data(run: Run) -> None:
    """Prints how the inputs and the target were read. Columns of the same kind share a row."""
    by_reading: dict[str, list[str]] = {}
    for name, reading in run.model.inputs.summary():
        by_reading.setdefault(reading, []).append(name)
    rows = []
    for reading, names in by_reading.items():
        total = f" ({len(names):,} in total; `zoo describe` lists them all)"
        listed = abbreviate(names, _MAX_INPUT_NAMES, total)
        rows.append([textwrap.fill(listed, _INPUT_NAMES_WIDTH, break_on_hyphens=False), reading])
    print_table(["input", "read as"], rows)

    target = run.model.target
    task = _TASKS[target.task]
    if target.task == "classes":
        total = f" ({len(target.classes):,} in total)"
        task += f" with classes {abbreviate(target.classes, _MAX_CLASS_NAMES, total)}"
    say(f"\nTarget {', '.join(target.names)}: {task} ({target.reason})")


def _print_importance(run: Run) -> None:
    if shown := list(run.importance.items())[:_MAX_IMPORTANCES]:
        say()
        print_table(["column", "importance"], [[name, f"{value:.3f}"] for name, value in shown])
        say(
            f"Importance is the increase in {run.importance_rows} loss when a column is shuffled, "
            "divided by the baseline loss."
        )
        if len(run.importance) > len(shown):
            say(f"These are the top {len(shown)} of {len(run.importance):,} columns.")


def print_classes(scores: Scores, count_title: str) -> None:
    if classes := scores.classes:
        metrics = ["precision", "recall", "f1", "auc"]
        rows = [
            [str(row["class"]), row["rows"], *(round(row[name], 3) for name in metrics)]
            for row in classes[:_MAX_CLASS_ROWS]
        ]
        say()
        print_table(["class", count_title, *metrics], rows)
        if len(classes) > len(rows):
            say(f"These are the first {len(rows)} of {len(classes):,} classes; --json has all.")


def warn(run: Run) -> None:
    for advice in run.advice:
        note(f"warning: {advice}")


def as_json(run: Run) -> dict[str, Any]:
    target = run.model.target
    return {
        "parameters": run.model.net.parameter_count,
        **{part: score.as_json() | {"rows": run.rows[part]} for part, score in run.scores.items()},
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


def timings_as_json(timings: Timings) -> dict[str, Any]:
    return timings.to_dict() | {"gram": "Gram" in timings.shortcuts}
