"""Train a model and save it.

examples:
  zoo train digits --out runs/digits
  zoo train houses.csv --target price --out runs/houses
  zoo train photos/ --positive cat --out runs/cats
  zoo train photos/ --conv 16,32 --gradients manual --out runs/conv
  zoo train flower --recipe textbook --hidden 4 --activation tanh --lr 1.2 \\
      --gradients manual --out runs/flower
"""

import argparse

from zoo.cli import machine, options, summary
from zoo.cli.output import print_json, progress_bar, say
from zoo.config import Decision, Network, Reading, Results, TableFormat, Training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training_arguments(parser)
    options.add_groups(parser, Results, Reading, Network, Training, Decision, TableFormat)


def run(args: argparse.Namespace) -> int:
    data, given = options.with_file(args, lists_are_repeats=False)
    keywords = options.keywords(given)

    from zoo.training import train

    machine.cache_compilations()
    machine.use_every_core()
    with progress_bar("Training") as progress:
        result = train(data, progress=progress, **keywords)
    if args.json:
        timings = summary.timings_as_json(result.timings)
        print_json({"status": "done", **summary.as_json(result), **timings})
    else:
        summary.print_run(result, args.verbose)
        if args.verbose:
            say(f"\nTook {result.timings}.")
        say(f"\nThe model, its history and its plots are in {keywords['out']}")
    summary.warn(result)
    return 0
