"""Check the manual gradients in your own code, or in every model of the zoo.

examples:
  zoo check week3.ipynb           find the first wrong line and a verified fix
  zoo check train.py -- --lr 0.1  pass the arguments after -- to the script
  zoo check submissions/          check a folder, and write a CSV grouped by mistake
  zoo check                       compare the zoo's models with jax.grad and finite differences
  zoo check --starter > mine.py   write a commented example to start from
  zoo check mine.py:gradients --sizes 6,5,4,3 --activation relu,tanh --l2 0.1

Your code is run, and what it writes is discarded. This is not a sandbox: check only trusted code.
Exit status: 0 correct, 1 wrong, 2 bad input or code that fails, 3 inconclusive.
"""

import argparse
import os
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from zoo.cli.output import note, print_json, say
from zoo.errors import InputError

_STATUS = {"correct": 0, "wrong": 1, "error": 2, "inconclusive": 3}
_NETWORK = ("sizes", "activation", "output", "loss", "l2")
_CSV = "zoo-check.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", nargs="?", metavar="FILE | FOLDER | FILE.py:FUNCTION", help="the code to check")
    add("-m", dest="module", metavar="MODULE", help="check a module, as `python -m` runs it")
    add("--timeout", type=float, metavar="SECONDS", help="time limit per file (default: 60)")
    add("--out", type=Path, metavar="FILE.csv", help=f"output file for a folder (default: {_CSV})")
    add("--overwrite", action="store_true", help="replace the output file if it exists")
    add("--seed", type=int, default=0, help="random seed for the test points (default: 0)")
    add("--starter", action="store_true", help="print a commented example to start from")
    add = parser.add_argument_group("the network of a FUNCTION(params, X, Y)").add_argument
    add("--sizes", type=_sizes, help="layer widths from inputs to outputs, such as 5,4,3,1")
    add(
        "--activation",
        type=_names,
        help="hidden activation, or one per hidden layer (default: relu)",
    )
    add(
        "--output",
        help="output activation: sigmoid (default for one output), softmax (default for more), "
        "relu or linear",
    )
    add(
        "--loss", help="cross-entropy (default for sigmoid and softmax), squared, absolute or huber"
    )
    add(
        "--l2",
        type=float,
        help="L2 penalty: the cost includes l2/2 times the sum of squared weights",
    )
    _keep_script_arguments(parser)


def run(args: argparse.Namespace) -> int:
    network = {name: getattr(args, name) for name in _NETWORK if getattr(args, name) is not None}
    _validate(args, network)
    if args.starter:
        starter = (files("zoo") / "check" / "starter.py").read_text("utf-8")
        print_json({"starter": starter}) if args.json else say(starter.rstrip())
        return 0

    from zoo import check

    limits = {"seed": args.seed} | ({} if args.timeout is None else {"timeout": args.timeout})
    result: Any
    if args.module is not None:
        from zoo.check.files.processes import check_module

        result = check_module(args.module, args.arguments, **limits)
    elif not args.target:
        result = check.check_models()
    elif _names_a_function(args.target):
        result = _check_function(args, network)
    elif Path(args.target).is_dir():
        result = _check_folder(args, limits)
    else:
        result = check.check_file(args.target, args.arguments, **limits)
    print_json(asdict(result)) if args.json else say(result)
    return _STATUS[result.verdict]


def _validate(args: argparse.Namespace, network: dict[str, Any]) -> None:
    is_function = bool(args.target) and _names_a_function(args.target)
    if args.starter and (args.target or network):
        raise InputError("--starter only prints a file. Run `zoo check --starter > mine.py`.")
    if network and not is_function:
        raise InputError(
            f"--{next(iter(network))} describes the network of your own function. "
            "Name the function too: zoo check FILE.py:FUNCTION --sizes 5,4,3,1"
        )
    if is_function and not args.sizes:
        raise InputError("Give the network's widths, from inputs to outputs: --sizes 5,4,3,1")
    if (args.timeout is not None or args.arguments) and (
        is_function or not (args.target or args.module)
    ):
        raise InputError("--timeout, and arguments after --, are for a whole FILE or a FOLDER.")
    if (args.out or args.overwrite) and not (args.target and Path(args.target).is_dir()):
        raise InputError("--out and --overwrite are for the table of a FOLDER.")
    if args.out and (args.out.suffix != ".csv" or args.out.is_dir()):
        raise InputError(f"--out is {args.out}. Give a file name that ends in .csv.")


def _names_a_function(target: str) -> bool:
    return ":" in Path(target).name and not os.path.lexists(target)


def _check_function(args: argparse.Namespace, network: dict[str, Any]) -> Any:
    from zoo.check.calls import CodeFailedError
    from zoo.check.dense.files import check_named_function
    from zoo.check.results import GradientCheck

    try:
        return check_named_function(args.target, **network, seed=args.seed)
    except CodeFailedError as error:
        if args.json:
            print_json(asdict(GradientCheck("error", str(error))))
        raise


def _check_folder(args: argparse.Namespace, limits: dict[str, Any]) -> Any:
    from zoo.check import check_folder
    from zoo.support.files import require_writable, to_csv, write_bytes

    out = args.out or Path(_CSV)
    if os.path.lexists(out) and not args.overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or add --overwrite.")
    require_writable(out.parent)
    result = check_folder(args.target, args.arguments, **limits)
    rows = result.rows()
    write_bytes(out, to_csv(list(rows[0]), (list(row.values()) for row in rows)).encode())
    note(f"Wrote {out}.")
    return result


def _keep_script_arguments(parser: argparse.ArgumentParser) -> None:
    """argparse cannot take an optional positional, then options, and then the rest after `--`."""
    parse = parser.parse_known_args

    def parse_own(args: list[str], namespace: Any = None) -> tuple[Any, list[str]]:
        end = args.index("--") if "--" in args else len(args)
        namespace, extra = parse(args[:end], namespace)
        namespace.arguments = args[end + 1 :]
        return namespace, extra

    vars(parser)["parse_known_args"] = parse_own


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _sizes(text: str) -> list[int]:
    if not all(name.isdecimal() for name in _names(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of widths, such as 5,4,3,1")
    return [int(name) for name in _names(text)]
