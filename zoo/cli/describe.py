"""Print a model's inputs, layers, shapes, parameter counts and equations.

examples:
  zoo describe runs/digits
  zoo describe --sizes 12288,20,7,5,1
  zoo describe iris --model two-layer --hidden 4 --activation tanh
"""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli import options, reading
from zoo.cli.output import print_json, print_table, say
from zoo.errors import InputError

if TYPE_CHECKING:
    from zoo.data import Inputs
    from zoo.nn import Architecture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="DIR|DATA", help="a saved model, or the data to build one for"
    )
    parser.add_argument(
        "--sizes", type=options.widths, help="or the width of every layer, from inputs to outputs"
    )
    options.add_group(parser, "the network", options.NETWORK)
    reading.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from zoo.nn import describe

    net, inputs = _network(args)
    description, columns = describe(net), inputs.summary() if inputs else []
    if args.json:
        print_json(asdict(description) | ({"columns": dict(columns)} if columns else {}))
    else:
        if columns:
            print_table(["input", "read as"], columns)
            say()
        say(description)
    return 0


def _network(args: argparse.Namespace) -> tuple[Architecture, Inputs | None]:
    from zoo import store
    from zoo.training import network, problem, recipes
    from zoo.training.options import checked
    from zoo.training.single import hold_out, read_training_data

    given = options.given(args)
    if (args.source is None) == (args.sizes is None):
        raise InputError("Give one of a saved model, DATA, or --sizes such as 12288,20,7,5,1.")
    if args.sizes is not None:
        if len(args.sizes) < 2 or "hidden" in given or not 0 < args.sizes[0] <= 10**7:
            raise InputError(
                "--sizes gives the inputs, any hidden widths, and the outputs: 64,16,10."
            )
        inputs = [f"x{number + 1}" for number in range(args.sizes[0])]
        chosen = checked({**given, "hidden": args.sizes[1:-1]})
        return network.architecture(chosen, inputs, args.sizes[-1], None, ()), None
    if any(store.holds_model(Path(args.source, name)) for name in (".", "best")):
        if given:
            raise InputError(f"{args.source} is a saved model, which takes no other options.")
        model = store.load(args.source)
        return model.net, model.inputs
    chosen = checked(given | {"features": args.features})
    data, target = read_training_data(args.source, reading.reading(args), chosen)
    prepared = problem.prepare(*hold_out(data, target, chosen), target, chosen)
    return recipes.resolve(chosen, prepared).net, prepared.inputs
