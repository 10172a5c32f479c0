"""Serve a page that trains a network live and shows its gradients.

examples:
  zoo playground
  zoo playground --port 9000
"""

import argparse
import asyncio
import sys
from importlib.util import find_spec

from zoo.cli import machine
from zoo.cli.output import print_json, say
from zoo.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, default=8765, metavar="N", help="0 picks a free port (default: 8765)"
    )


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.port <= 65535:
        raise InputError(f"--port must be between 0 and 65535, not {args.port}.")
    if not find_spec("bokeh"):
        raise InputError('The playground needs Bokeh. Install it: pip install ".[playground]"')
    from zoo.playground.server import serve

    def announce(url: str) -> None:
        print_json({"url": url}) if args.json else say(f"Open {url} (press Ctrl-C to stop)")
        sys.stdout.flush()

    machine.cache_compilations()
    asyncio.run(serve(args.port, announce))
    return 0
