"""The entry point. Each command is a module with `add_arguments(parser)` and `run(args) -> int`.

`zoo --help` must not load JAX. The names in `zoo` are imported on first use, and a command imports
anything else that is heavy inside `run`.
"""

import argparse
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from zoo import __version__
from zoo.cli import interrupts, machine
from zoo.cli.output import note, print_json, printed_warnings
from zoo.config.spelling import from_command_line
from zoo.errors import DivergedError, InputError
from zoo.support.keywords import unknown_option

COMMANDS = (
    "demo",
    "train",
    "predict",
    "evaluate",
    "sweep",
    "check",
    "describe",
    "trace",
    "playground",
)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process belongs to the command
        machine.reduce_overhead()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a Windows pipe cannot encode every label
        if isinstance(sys.stdout.buffer, io.RawIOBase):
            # An unbuffered stream (PYTHONUNBUFFERED) would drop the rest of a partial write.
            sys.stdout = open(sys.stdout.fileno(), "w", 1, "utf-8", closefd=False)  # noqa: SIM115
    spelling = from_command_line.set(True)
    try:
        status = _run(argv)
    except Exception:
        if not machine.has_joined_hosts():
            raise
        traceback.print_exc()
        status = 70
    finally:
        from_command_line.reset(spelling)
    if status > 1 and machine.has_joined_hosts():
        # At a normal exit JAX waits for the other hosts, which are waiting for this one's results.
        sys.stderr.flush()
        os._exit(status)
    return status


def _run(argv: Sequence[str] | None) -> int:
    try:
        with interrupts.reliable_interrupts(), printed_warnings():
            try:
                return _run_command(_parse(argv))
            finally:
                sys.stdout.flush()
    except BrokenPipeError:
        _drop_unwritable_output()
        return 141
    except (InputError, OSError) as error:
        note(f"error: {error}")
        _drop_unwritable_output()
        return 2
    except KeyboardInterrupt as stop:
        note(interrupts.MESSAGE)
        return interrupts.status_for(stop.args[0] if stop.args else signal.SIGINT)


def _run_command(args: argparse.Namespace) -> int:
    if args.command != "sweep":  # only a sweep plans to fill the device
        machine.allocate_on_demand()
    try:
        return int(args.run(args))
    except DivergedError as error:
        note(f"error: {error}")
        if args.json:
            print_json({"status": "diverged", "message": str(error)})
        return 1


def _drop_unwritable_output() -> None:
    """Prevents Python's final flush of stdout from failing again and changing the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="zoo",
        description="Small networks in JAX: train them, sweep them, check their gradients.",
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
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)

    args, extra = parser.parse_known_args(argv)
    if extra:
        flags = commands.choices[args.command]._option_string_actions
        names = [flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")]
        if not extra[0].startswith("--"):
            raise InputError(
                f"{extra[0]!r} is an unexpected argument. See `zoo {args.command} --help`."
            )
        raise unknown_option(extra[0].partition("=")[0][2:].replace("-", "_"), names)
    return args
