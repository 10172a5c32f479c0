"""Print a model's inputs, layers, shapes, parameter counts and equations.

examples:
  zoo describe runs/digits
  zoo describe --sizes 12288,20,7,5,1
  zoo describe --sizes 784,32,10 --conv 8,16 --batch-norm
  zoo describe iris --model two-layer --hidden 4 --activation tanh
"""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path

import zoo
from zoo.cli import options
from zoo.cli.output import note, print_json, print_table, say
from zoo.config import Network, Reading, TableFormat
from zoo.config.kinds import WIDTHS
from zoo.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (DIR | DATA | --sizes WIDTHS) [options]"
    parser.add_argument(
        "source", nargs="?", metavar="DIR|DATA", help="a saved model, or data for a new model"
    )
    parser.add_argument("--sizes", metavar="WIDTHS", help="all layer sizes, from input to output")
    options.add_groups(parser, Network, Reading, TableFormat)


def run(args: argparse.Namespace) -> int:
    net, inputs = _network(args)
    description, columns = zoo.describe(net), inputs.summary() if inputs else []
    if args.json:
        print_json(asdict(description) | ({"columns": dict(columns)} if columns else {}))
    else:
        if columns:
            print_table(["input", "read as"], columns)
            say()
        say(description)
    return 0


def _network(args: argparse.Namespace) -> tuple[zoo.nn.Architecture, zoo.data.Inputs | None]:
    from zoo.model import store
    from zoo.training import network
    from zoo.training.pipeline import choose_job
    from zoo.training.preparation import read_training_data, split_keywords

    given = options.keywords(options.given(args))
    config, reading = split_keywords(given)
    if (args.source is None) == (args.sizes is None):
        raise InputError("Give exactly one of a saved model, DATA, and --sizes such as 2,3,1.")
    if args.sizes is not None:
        return network.of_sizes(options.parse("sizes", args.sizes, WIDTHS), config), None
    if any(store.holds_model(Path(args.source, name)) for name in (".", "best")):
        if given:
            raise InputError(f"{args.source} is a saved model, which takes no other options.")
        model = store.load(args.source)
        return model.net, model.inputs
    job = choose_job(*read_training_data(args.source, reading, config), config)
    if job.settings.is_ensemble:
        note("By default, `zoo train` averages several of these networks into one wider network.")
    return job.settings.net, job.data.inputs
