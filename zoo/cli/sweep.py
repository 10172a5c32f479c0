"""Train many hyperparameter settings at once and keep the best model.

To sweep an option, repeat it (--hidden 32 --hidden 64,64), list its values
(--lr 0.1,0.01) or give a log-spaced range (--lr 1e-4..1e-1:16). Run the same
command again to resume. If you add values or seeds, only new trials are trained.

examples:
  zoo sweep digits --lr 1e-4..1e-1:16 --hidden 32 --hidden 64,64 --out runs/grid
  zoo sweep wine --lr 1e-4..1e-1 --l2 1e-6..1e-1 --random 40 --folds 5 --out runs/wine
  zoo sweep --config sweep.toml
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zoo
from zoo import config
from zoo.cli import machine, options, summary
from zoo.cli.output import note, print_json, print_table, progress_bar, say
from zoo.config.kinds import LOG_RANGE
from zoo.config.spelling import flag
from zoo.errors import InputError
from zoo.support.keywords import checked, select_options

if TYPE_CHECKING:
    from zoo.training.sweep import NetworkSweep

_SUMMARY_SETTINGS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training_arguments(parser, config.Search, config.Hosts)


def run(args: argparse.Namespace) -> int:
    data, given = options.with_config_file(args, sweep_lists=True)

    import jax

    from zoo.cli import hosts

    over, fixed = split_options(given)
    launch: Any = {name: fixed.pop(name) for name in select_options(fixed, config.Hosts)}
    launch = checked(launch, config.Hosts)
    machine.cache_compilations()
    if launch not in ({}, {"distributed": False}):
        hosts.join(launch, Path(fixed["out"]))

    with progress_bar("Sweeping") as progress:
        result = zoo.sweep(data, over, progress=progress, **fixed)
    if jax.process_index() == 0:
        if args.json:
            _print_json(result)
        else:
            _print_summary(result, fixed["out"], args.verbose)
        for advice in result.advice:
            note(f"note: {advice}")
        if result.run:
            summary.warn(result.run)
        elif not result.best:
            note("error: Every trial diverged, so no model was kept. Try a lower --lr.")
    return 0 if result.best else 1


def split_options(given: options.Given) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the options to sweep, and the fixed options that apply to every trial."""
    over, fixed = {}, {}
    for name, items in given.items():
        values = _all_values(name, items)
        if isinstance(values, list) and values and all(value == values[0] for value in values):
            fixed[name] = values[0]
        elif name in config.Keywords.__annotations__:
            over[name] = values
        else:
            raise InputError(f"{flag(name)} takes one value, not {values}.")
    return over, fixed


def _all_values(name: str, items: list[Any]) -> Iterable[Any]:
    """Returns the values of every occurrence of an option, as a list or a single range."""
    if not config.OPTIONS[name].kind.combine:
        parts = [_parse_values(name, item) for item in items]
        return parts[0] if len(parts) == 1 else [value for part in parts for value in part]
    # In a TOML file, `drop = [["a"], ["a", "b"]]` is swept, and `drop = ["a", "b"]` is not.
    groups = items if all(isinstance(item, list | dict) for item in items) else [items]
    return [options.one_value(name, g if isinstance(g, list) else [g]) for g in groups]


def _parse_values(name: str, item: Any) -> Iterable[Any]:
    option = config.OPTIONS[name]
    if not isinstance(item, str) or option.kind.has_commas or not option.sweepable:
        return [options.parse(name, item)]
    if option.kind.parse is float and ".." in item:
        return zoo.log_range(*options.parse(name, item, LOG_RANGE))
    return [options.parse(name, text.strip()) for text in item.split(",")]


def print_leaderboard(result: NetworkSweep, limit: int | None) -> None:
    rows = result.leaders[:limit]
    header = [name for name in rows[0] if name != "setting"]
    print_table(header, [[row[name] for name in header] for row in rows])


def _print_summary(result: NetworkSweep, out: str, verbose: bool) -> None:
    statuses = [row["status"] for row in result.trials]
    counts = [f"{statuses.count(s):,} {s}" for s in ("done", "pruned", "diverged") if s in statuses]
    reused = f"; {result.reused:,} reused from an earlier run" if result.reused else ""
    say(f"{len(statuses):,} trials: {', '.join(counts)}{reused}")
    if verbose and result.timings.model_steps:
        say(f"Took {result.timings}.")
    if not result.best:
        return
    for line in _ranking_notes(result):
        say(line)
    if (repeats := result.manifest.repeats) > 1:
        say(f"Scores are means of {repeats} trials, and spread is their standard deviation.")
    say()
    print_leaderboard(result, None if verbose else _SUMMARY_SETTINGS)
    if result.run:
        say()
        summary.print_run(result.run, verbose)
    say(f"\nThe best model is in {Path(out) / 'best'}; trials.csv and the plots are in {out}")


def _print_json(result: NetworkSweep) -> None:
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
            **summary.timings_as_json(result.timings),
        }
    )
    for line in _ranking_notes(result) if result.best else ():
        note(line)


def _ranking_notes(result: NetworkSweep) -> Iterator[str]:
    part, _, metric = result.chosen_by.partition("_")
    if part == "train":
        best = "lowest" if metric == "cost" else "highest"
        yield f"There is no validation data, so the {best} {result.chosen_by} wins."
    if metric != "cost":
        yield f"The costs of these settings are not comparable, so they are ranked by {metric}."
    if result.caveat:
        yield result.caveat
