"""Show the numbers of one training step: forward pass, backward pass and update.

examples:
  zoo trace --sizes 2,3,1
  zoo trace --sizes 2,2,3 --activation tanh --l2 0.1 --out runs/trace
  zoo trace runs/iris iris --row 51
"""

import argparse
from pathlib import Path
from typing import Any

import zoo
from zoo.cli import machine, options
from zoo.cli.output import note, print_json, say
from zoo.config import OPTIONS, Network, TableFormat
from zoo.config.kinds import WIDTHS
from zoo.errors import InputError
from zoo.support.keywords import select_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (DIR DATA | --sizes WIDTHS) [options]"
    add = parser.add_argument
    add("source", nargs="?", metavar="DIR", help="a saved model")
    add("data", nargs="?", metavar="DATA", help="labelled data for the saved model")
    add(
        "--sizes",
        metavar="WIDTHS",
        help="trace a new network with these layer sizes, on random data",
    )
    add("--row", type=int, default=1, metavar="N", help="first row of DATA to use (default: 1)")
    add("--examples", type=int, metavar="M", help="batch size (default: 1, or 4 with batch norm)")
    add("--lr", type=float, help="learning rate (default: 0.1, or less if the cost would rise)")
    add("--l2", type=float, default=0.0, help=OPTIONS["l2"].help)
    add("--seed", type=int, default=0, help="seed for random data and dropout (default: 0)")
    add("--out", type=Path, metavar="DIR", help="output directory for trace.png and trace.txt")
    options.add_groups(parser, Network, TableFormat, omit=("hidden", "recipe"))


def run(args: argparse.Namespace) -> int:
    from zoo.support.files import require_writable, write_bytes
    from zoo.training import network, recipes
    from zoo.training.preparation import split_keywords

    given = options.keywords(options.given(args))
    if (args.source is None) == (args.sizes is None) or (args.source and not args.data):
        raise InputError("Give either --sizes such as 2,3,1, or a saved model and DATA.")
    if args.source and select_options(given, Network):
        raise InputError(f"{args.source} is a saved model, which takes no network options.")
    if args.out:
        require_writable(args.out)
    machine.cache_compilations()
    model: Any
    if args.source:
        model = zoo.load(args.source)
    else:
        sizes = options.parse("sizes", args.sizes, WIDTHS)
        config = split_keywords(given)[0]
        recipes.require_used(config)
        model = network.of_sizes(sizes, config)
    settings = {name: getattr(args, name) for name in ("row", "examples", "lr", "l2", "seed")}
    result = zoo.trace(model, args.data, **settings, **select_options(given, TableFormat))

    if args.out:
        write_bytes(args.out / "trace.png", zoo.plots.to_png(result.plot()))
        write_bytes(args.out / "trace.txt", f"{result}\n".encode())
        note(f"Wrote trace.png and trace.txt in {args.out}")
    print_json(result.as_json()) if args.json else say(result)
    return 0
