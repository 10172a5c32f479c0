"""Score a saved model on labelled data.

examples:
  zoo evaluate runs/houses sold-this-year.csv
"""

import argparse

import zoo
from zoo.cli import machine, options, summary
from zoo.cli.output import print_json, print_table
from zoo.config import Decision, TableFormat


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a saved model")
    parser.add_argument("data", metavar="DATA", help="labelled data, in the training data's format")
    options.add_groups(parser, Decision, TableFormat)


def run(args: argparse.Namespace) -> int:
    from zoo import metrics

    machine.cache_compilations()
    model = zoo.load(args.model)
    scores = model.evaluate(args.data, **options.keywords(options.given(args)))
    if args.json:
        print_json(scores.as_json())
    else:
        title, headline = "score (95% interval)", metrics.headline(model.target, scores)
        print_table(*metrics.table({title: scores}, {title: scores.rows}, headline))
        summary.print_classes(scores, "rows")
    return 0
