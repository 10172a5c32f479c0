"""The entry point. Each command is a module with `add_arguments(parser)` and `run(args) -> int`.

Commands import the library inside `run`, so that `zoo --help` loads no JAX.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from zoo import __version__
from zoo.cli import interrupts
from zoo.cli.output import note, print_json, printed_warnings
from zoo.errors import DivergedError, InputError, unknown

COMMANDS = ("demo", "train", "predict", "evaluate", "sweep", "check", "describe")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows would not take every label
    try:
        with interrupts.reliable_interrupts(), printed_warnings():
            args = _parse(argv)
            status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        note(f"error: {error}")
        return 2
    except DivergedError as error:
        note(f"error: {error}")
        if args.json:
            print_json({"status": "diverged", "message": str(error)})
        return 1
    except KeyboardInterrupt:
        note(interrupts.MESSAGE)
        return interrupts.STATUS
    return status


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="zoo",
        description="Small dense networks in JAX: train them, sweep them, check their gradients.",
        epilog="Start with `zoo demo`. `zoo COMMAND --help` has examples.",
    )
    parser.add_argument("--version", action="version", version=f"backprop-zoo {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"zoo.cli.{name}")
        summary, _, examples = (module.__doc__ or "").partition("\n\n")
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(run=module.run)

    args, extra = parser.parse_known_args(argv)
    if extra:
        known = commands.choices[args.command].format_usage().replace("[", " ").replace("]", " ")
        options = [word for word in known.split() if word.startswith("--")]
        raise unknown("option", extra[0].partition("=")[0], options)
    return args
