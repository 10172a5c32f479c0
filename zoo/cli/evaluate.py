"""Score a saved model on labelled data.

examples:
  zoo evaluate runs/houses sold-this-year.csv
"""

import argparse

from zoo.cli import machine, options
from zoo.cli.output import print_json, print_table
from zoo.config import TableFormat


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a saved model")
    parser.add_argument("data", metavar="DATA", help="raw inputs with their labels")
    options.add_groups(parser, TableFormat)


def run(args: argparse.Namespace) -> int:
    from zoo.store import load

    machine.cache_compilations()
    scores = load(args.model).evaluate(args.data, **options.keywords(options.given(args)))
    if args.json:
        print_json(scores)
    else:
        print_table(list(scores), [list(scores.values())])
    return 0
