"""Train many settings at once, and keep the best.

Options marked * take several values: --lr 0.1,0.01, or log-spaced --lr 1e-4..1e-1:16.
Repeat --hidden and --activation. The same command again resumes.

examples:
  zoo sweep digits --lr 1e-4..1e-1:16 --hidden 32 --hidden 64,64 --out runs/grid
  zoo sweep wine --lr 1e-4..1e-1 --l2 1e-6..1e-1 --random 40 --folds 5 --out runs/wine
  zoo sweep --config sweep.toml
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli import machine, options, reading, summary, sweep_options
from zoo.cli.output import note, print_json, print_table, progress_bar, say
from zoo.errors import InputError, unknown

if TYPE_CHECKING:
    from zoo.sweeps import Sweep

_LEADERS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser, nargs="?")
    parser.add_argument("--test", metavar="DATA", help="data to score the winner on")
    parser.add_argument("--out", metavar="DIR", help="where the results go (required)")
    parser.add_argument(
        "--overwrite",
        action=argparse.BooleanOptionalAction,
        help="replace a model in DIR/best that is not the winner",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="options in a TOML file")
    search = parser.add_argument_group("the search")
    search.add_argument("--seeds", type=int, metavar="N", help="average over N seeds")
    search.add_argument("--folds", type=int, metavar="K", help="K-fold cross-validation")
    search.add_argument("--random", type=int, metavar="N", help="draw N settings, not the grid")
    search.add_argument(
        "--halving", action=argparse.BooleanOptionalAction, help="stop poor settings early"
    )
    options.add_group(parser, "the network", sweep_options.several(options.NETWORK))
    options.add_group(parser, "the training", sweep_options.several(options.TRAINING))
    reading.add_arguments(parser)
    hosts = parser.add_argument_group("several hosts, sharing --out")
    hosts.add_argument(
        "--distributed", action=argparse.BooleanOptionalAction, help="under srun or mpirun"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or by hand: host 0's address,")
    hosts.add_argument("--hosts", type=int, metavar="N", help="how many there are,")
    hosts.add_argument("--host-index", type=int, metavar="I", help="and which this is, from 0")


def run(args: argparse.Namespace) -> int:
    import jax

    from zoo.sweeps import sweep

    if args.config:
        args = _with_file(args)
    if args.data is None or args.out is None:
        raise InputError("A sweep needs DATA and --out DIR, as arguments or in a --config file.")
    over, fixed = sweep_options.split(options.given(args))
    machine.cache_compilations()
    machine.use_every_core()
    if args.distributed or args.coordinator or args.hosts or args.host_index is not None:
        machine.join_hosts(args.coordinator, args.hosts, args.host_index)

    with progress_bar("Sweeping") as progress:
        result = sweep(
            args.data,
            over,
            seeds=args.seeds,
            folds=args.folds,
            random=args.random,
            halving=bool(args.halving),
            test=args.test,
            out=args.out,
            overwrite=bool(args.overwrite),
            progress=progress,
            **fixed,
            **reading.reading(args),
        )
    if jax.process_index() == 0:
        (_print_json if args.json else _print)(result, args.out)
        if result.run:
            summary.warn(result.run)
        elif not result.best:
            note("error: Every trial diverged, so no model was kept. Try lower values of --lr.")
    return 0 if result.best else 1


def print_leaderboard(result: Sweep, most: int = _LEADERS_SHOWN) -> None:
    rows = result.leaderboard[:most]
    shown = [n for n in rows[0] if n != "setting" and any(row[n] is not None for row in rows)]
    print_table(shown, [[row[name] for name in shown] for row in rows])


def _print(result: Sweep, out: str) -> None:
    statuses = [row["status"] for row in result.trials]
    counts = [f"{statuses.count(s):,} {s}" for s in ("done", "pruned", "diverged") if s in statuses]
    reused = f"; {result.reused:,} taken from an earlier run" if result.reused else ""
    say(f"{len(statuses):,} trials: {', '.join(counts)}{reused}")
    if result.effort and result.effort.model_steps:
        say(f"Took {result.effort}.")
    if not result.best:
        return
    if result.chosen_by == "train_cost":
        say("There is no validation data, so the best is the lowest train_cost.")
    if result.manifest.repeats > 1:
        say(
            f"Each cost is a mean of {result.manifest.repeats} trials, with its standard deviation."
        )
    say()
    print_leaderboard(result)
    if result.run:
        say()
        summary.print_reading(result.run)
        summary.print_scores(result.run)
    say(f"\nThe best model is in {Path(out) / 'best'}; trials.csv and the plots are in {out}")


def _print_json(result: Sweep, out: str) -> None:
    assert result.effort
    print_json(
        {
            "trials": len(result.trials),
            "best": result.best,
            "reused": result.reused,
            "chosen_by": result.chosen_by,
            "leaderboard": result.leaderboard[:_LEADERS_SHOWN],
            "model": summary.as_json(result.run) if result.run else None,
            "precision": result.manifest.precision,
            **result.effort.to_dict(),
        }
    )
    if result.best and result.chosen_by == "train_cost":
        note("There is no validation data, so the best is the lowest train_cost.")


def _with_file(args: argparse.Namespace) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=str(args.config), usage="...", allow_abbrev=False)
    add_arguments(parser)
    table = sweep_options.read_file(args.config)
    table = {key: value for key, value in table.items() if getattr(args, key, None) is None}
    found, extra = parser.parse_known_args(sweep_options.as_arguments(table))
    if extra:
        key = extra[0].partition("=")[0].removeprefix("--").replace("-", "_")
        raise unknown(f"key in {args.config}", key, vars(found))
    for key, value in table.items():
        if isinstance(value, list) and not isinstance(getattr(found, key, None), list):
            raise InputError(f"In {args.config}, {key} cannot be the list {value}. Give one value.")
    given = {name: value for name, value in vars(args).items() if value is not None}
    return argparse.Namespace(**vars(found) | given)
