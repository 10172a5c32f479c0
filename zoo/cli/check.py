"""Check the manual gradients in your own code, or in every model of the zoo.

examples:
  zoo check week3.ipynb           find the first wrong line and a verified fix
  zoo check train.py -- --lr 0.1  pass the arguments after -- to the script
  zoo check -m package.train      run a module, as python -m does
  zoo check src/ --diff           print the verified fixes as a patch
  zoo check submissions/          check a folder, and write a CSV grouped by mistake
  zoo check submissions/ --class --shared course/ --feedback feedback/
  zoo check                       compare the zoo's models with jax.grad and finite differences
  zoo check --starter > mine.py   write a commented example to start from
  zoo check mine.py:gradients --sizes 6,5,4,3 --activation relu,tanh --l2 0.1

Your code is run, and what it writes is discarded. This is not a sandbox: check only trusted code.
Exit status: 0 correct or skipped, 1 wrong, 2 bad input or code that fails, 3 inconclusive.
"""

import argparse
import glob
import io
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from zoo.cli.output import note, print_json, say
from zoo.errors import InputError

_STATUS = {
    "correct": 0,
    "wrong": 1,
    "error": 2,
    "inconclusive": 3,
    "skipped": 0,
    "not attempted": 3,
}
_NETWORK = ("sizes", "activation", "output", "loss", "l2")
_FOR_MANY = ("table", "exclude", "shared", "by_submission", "feedback")
_CSV = "zoo-check.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="FILE | FOLDER | FILE.py:FUNCTION", help="the code to check")
    add("-m", dest="module", metavar="MODULE", help="check a module, as `python -m` runs it")
    add("--timeout", type=float, metavar="SECONDS", help="time limit per file (default: 60)")
    add("--diff", action="store_true", help="print the fixes as a patch, and the report on stderr")
    add("--seed", type=int, default=0, help="random seed for the test points (default: 0)")
    add("--starter", action="store_true", help="print a commented example to start from")
    add = parser.add_argument_group("many files").add_argument
    add("--exclude", action="append", metavar="GLOB", help="leave out matching files and folders")
    add("--table", action="store_true", help="report on a single file as on one of many")
    add("--out", type=Path, metavar="FILE.csv", help=f"output file (default for a folder: {_CSV})")
    add("--overwrite", action="store_true", help="replace output files that exist")
    add("--class", dest="by_submission", action="store_true", help="give one row per submission")
    add("--shared", metavar="FOLDER", help="helpers and data for every program to find")
    add("--feedback", type=Path, metavar="FOLDER", help="write a page for each submission")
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
    elif not args.paths:
        result = check.check_models()
    elif _names_a_function(args.paths[0]):
        result = _check_function(args, network)
    elif _is_many(args):
        result = _check_many(args, limits)
    else:
        result = check.check_file(args.paths[0], args.arguments, **limits)
    if args.diff:
        _print_patch(result, _only_folder(args) or Path())
    else:
        print_json(asdict(result)) if args.json else say(result)
    return _STATUS[result.verdict]


def _validate(args: argparse.Namespace, network: dict[str, Any]) -> None:
    is_function = any(map(_names_a_function, args.paths))
    has_code = bool(args.paths) or args.module is not None
    if args.starter and (has_code or network):
        raise InputError("--starter only prints a file. Run `zoo check --starter > mine.py`.")
    if (args.module is not None and args.paths) or (is_function and args.paths[1:]):
        raise InputError("Check a module or a function on its own, without other paths.")
    if network and not is_function:
        raise InputError(
            f"--{next(iter(network))} describes the network of your own function. "
            "Name the function too: zoo check FILE.py:FUNCTION --sizes 5,4,3,1"
        )
    if is_function and not args.sizes:
        raise InputError("Give the network's widths, from inputs to outputs: --sizes 5,4,3,1")
    if (args.timeout is not None or args.arguments) and (is_function or not has_code):
        raise InputError("--timeout, and arguments after --, are for a whole FILE or a FOLDER.")
    if args.diff and (args.json or not has_code):
        raise InputError("--diff prints a patch for your own code. Name it, and leave out --json.")
    if _is_many(args) and (is_function or not args.paths):
        raise InputError("The options for many files need a FILE or a FOLDER to check.")
    if (args.by_submission or args.feedback) and not _only_folder(args):
        raise InputError("--class and --feedback take one FOLDER, which holds the submissions.")
    if (args.out or args.overwrite) and not _is_many(args):
        raise InputError("--out and --overwrite are for the table of a FOLDER or of several files.")
    if args.out and (args.out.suffix != ".csv" or args.out.is_dir()):
        raise InputError(f"--out is {args.out}. Give a file name that ends in .csv.")


def _only_folder(args: argparse.Namespace) -> Path | None:
    return Path(args.paths[0]) if len(args.paths) == 1 and Path(args.paths[0]).is_dir() else None


def _is_many(args: argparse.Namespace) -> bool:
    return bool(args.paths[1:] or _only_folder(args) or any(getattr(args, x) for x in _FOR_MANY))


def _names_a_function(target: str) -> bool:
    return ":" in Path(target).name and not os.path.lexists(target)


def _check_function(args: argparse.Namespace, network: dict[str, Any]) -> Any:
    from zoo.check.calls import CodeFailedError
    from zoo.check.dense.files import check_named_function
    from zoo.check.results import GradientCheck

    try:
        return check_named_function(args.paths[0], **network, seed=args.seed)
    except CodeFailedError as error:
        if args.json:
            print_json(asdict(GradientCheck("error", str(error))))
        raise


def _check_many(args: argparse.Namespace, limits: dict[str, Any]) -> Any:
    from zoo.check import check_folder
    from zoo.support.files import require_writable, to_csv, write_bytes

    folder = _only_folder(args)
    out = args.out or (Path(_CSV) if folder and not (args.diff or args.table) else None)
    for path in filter(None, (out, args.feedback)):
        if os.path.lexists(path) and not args.overwrite:
            raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")
        require_writable(path if path is args.feedback else path.parent)
    exclude = args.exclude or []
    if args.feedback:  # it may be among the submissions
        exclude = [*exclude, glob.escape(str(args.feedback.absolute()))]
    result = check_folder(
        folder or args.paths,
        args.arguments,
        **limits,
        exclude=exclude,
        shared=args.shared,
        by_submission=args.by_submission or bool(args.feedback),
    )
    if out and (rows := result.rows()):
        write_bytes(out, to_csv(list(rows[0]), (list(row.values()) for row in rows)).encode())
        note(f"Wrote {out}.")
    if args.feedback:
        for name, submission in result.submissions.items():
            with redirect_stdout(io.StringIO()) as page:
                say(f"Gradient check of {name}\n\n{submission}")
            write_bytes(args.feedback / f"{name}.txt", page.getvalue().encode(errors="replace"))
        note(f"Wrote a page for each submission in {args.feedback}.")
    return result


def _print_patch(result: Any, base: Path) -> None:
    from zoo.check.files.patches import patch_of

    results = result.files.values() if hasattr(result, "files") else [result]
    patch, left_out = patch_of((finding for each in results for finding in each.findings), base)
    note(result)
    for finding in left_out:
        note(f"The patch cannot hold the fix for line {finding.line} of {finding.file}.")
    sys.stdout.buffer.write(patch)


def _keep_script_arguments(parser: argparse.ArgumentParser) -> None:
    """argparse cannot take paths on both sides of an option, and then the rest after `--`."""
    parse = parser.parse_known_args

    def parse_own(args: list[str], namespace: Any = None) -> tuple[Any, list[str]]:
        end = args.index("--") if "--" in args else len(args)
        namespace, extra = parse(args[:end], namespace)
        namespace.arguments = args[end + 1 :]
        namespace.paths += [each for each in extra if not each.startswith("-")]
        return namespace, [each for each in extra if each.startswith("-")]

    vars(parser)["parse_known_args"] = parse_own


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _sizes(text: str) -> list[int]:
    if not all(name.isdecimal() for name in _names(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of widths, such as 5,4,3,1")
    return [int(name) for name in _names(text)]
