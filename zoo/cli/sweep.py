"""Train many settings at once, and keep the best.

Repeat an option to sweep it: --hidden 32 --hidden 64,64. Single numbers and names may be listed,
--lr 0.1,0.01, or log-spaced, --lr 1e-4..1e-1:16. The same command again resumes, and with more
values or seeds it trains only the new trials.

examples:
  zoo sweep digits --lr 1e-4..1e-1:16 --hidden 32 --hidden 64,64 --out runs/grid
  zoo sweep wine --lr 1e-4..1e-1 --l2 1e-6..1e-1 --random 40 --folds 5 --out runs/wine
  zoo sweep --config sweep.toml
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.cli import machine, options, summary
from zoo.cli.output import note, print_json, print_table, progress_bar, say
from zoo.config import Decision, Hosts, Network, Results, Search, Training
from zoo.keywords import checked, part

if TYPE_CHECKING:
    from zoo.training.sweep import NetworkSweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser, Results, Search, Network, Training, Decision)
    options.add_groups(parser, Hosts)


def run(args: argparse.Namespace) -> int:
    data, given = options.with_file(args, lists_are_repeats=True)

    import jax

    from zoo.cli import hosts, sweep_values
    from zoo.training.sweep import sweep

    over, fixed = sweep_values.split(given)
    launch: Any = checked({name: fixed.pop(name) for name in part(fixed, Hosts)}, Hosts)
    machine.cache_compilations()
    machine.use_every_core()
    if launch not in ({}, {"distributed": False}):
        hosts.join(launch, Path(fixed["out"]))

    with progress_bar("Sweeping") as progress:
        result = sweep(data, over, progress=progress, **fixed)
    if jax.process_index() == 0:
        (_print_json if args.json else _print)(result, fixed["out"])
        for advice in result.advice:
            note(f"note: {advice}")
        if result.run:
            summary.warn(result.run)
        elif not result.best:
            note("error: Every trial diverged, so no model was kept. Try lower values of --lr.")
    return 0 if result.best else 1


def print_leaderboard(result: NetworkSweep, most: int | None = None) -> None:
    rows = result.leaders[:most]
    shown = [n for n in rows[0] if n != "setting" and any(row[n] is not None for row in rows)]
    print_table(shown, [[row[name] for name in shown] for row in rows])


def _print(result: NetworkSweep, out: str) -> None:
    statuses = [row["status"] for row in result.trials]
    counts = [f"{statuses.count(s):,} {s}" for s in ("done", "pruned", "diverged") if s in statuses]
    reused = f"; {result.reused:,} taken from an earlier run" if result.reused else ""
    say(f"{len(statuses):,} trials: {', '.join(counts)}{reused}")
    if result.timings.model_steps:
        say(f"Took {result.timings}.")
    if not result.best:
        return
    for line in _ranking(result):
        say(line)
    if result.manifest.repeats > 1:
        say(f"Each is a mean of {result.manifest.repeats} trials, with its standard deviation.")
    say()
    print_leaderboard(result)
    if result.run:
        say()
        summary.print_reading(result.run)
        summary.print_scores(result.run)
    say(f"\nThe best model is in {Path(out) / 'best'}; trials.csv and the plots are in {out}")


def _print_json(result: NetworkSweep, out: str) -> None:
    print_json(
        {
            "trials": len(result.trials),
            "best": result.best,
            "reused": result.reused,
            "chosen_by": result.chosen_by,
            "leaderboard": result.leaders,
            "advice": [vars(advice) for advice in result.advice],
            "model": summary.as_json(result.run) if result.run else None,
            "precision": result.manifest.options.get("precision", "full"),
            **summary.timings(result.timings),
        }
    )
    for line in _ranking(result) if result.best else ():
        note(line)


def _ranking(result: NetworkSweep) -> Iterator[str]:
    part, _, measure = result.chosen_by.partition("_")
    if part == "train":
        best = "lowest" if measure == "cost" else "highest"
        yield f"There is no validation data, so the best is the {best} {result.chosen_by}."
    if measure != "cost":
        yield f"These settings have different costs, so they are ranked by {measure}."
    if result.caveat:
        yield result.caveat
