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

import zoo
from zoo.cli import machine, options, summary
from zoo.cli.output import print_json, progress_bar, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training_arguments(parser)


def run(args: argparse.Namespace) -> int:
    data, given = options.with_config_file(args, sweep_lists=False)
    keywords = options.keywords(given)
    machine.cache_compilations()
    with progress_bar("Training") as progress:
        result = zoo.train(data, progress=progress, **keywords)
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
