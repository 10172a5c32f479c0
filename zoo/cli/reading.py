"""The options that say how to read data."""

from __future__ import annotations

import argparse
import csv
from typing import TYPE_CHECKING, Any, cast

from zoo.errors import InputError

if TYPE_CHECKING:
    from zoo.data import Reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """For the commands that read training data."""
    group = parser.add_argument_group("what to learn from the data")
    names: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "NAMES"}
    group.add_argument("--target", **names, help="the column or columns to predict")
    group.add_argument("--columns", **names, help="use only these input columns")
    group.add_argument("--drop", **names, help="leave these columns out")
    group.add_argument("--categories", **names, help="columns of codes, such as zip codes")
    group.add_argument(
        "--where",
        type=_condition,
        action="append",
        metavar="NAME=VALUE",
        help="use only the rows with this value in this column; repeatable",
    )
    group.add_argument(
        "--group", metavar="NAME", help="rows that share this column's value are never split up"
    )
    group.add_argument(
        "--time", metavar="NAME", help="validate on the latest rows, by this column of dates"
    )
    group.add_argument("--classes", **names, help="use only the rows of these classes")
    group.add_argument("--positive", metavar="CLASS", help="learn this class against the rest")
    group.add_argument(
        "--image-size", type=_size, metavar="SIZE", help="resize images: 64, or 80x60 (width first)"
    )
    group.add_argument(
        "--features",
        metavar="NAME",
        help="of images: patches (the default), pixels, or resnet18 or resnet50 (downloaded once)",
    )
    add_file_arguments(parser)


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """For every command that reads data."""
    group = parser.add_argument_group("how a table is spelt (needed only where a message asks)")
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns; if not, they are 1, 2, ...",
    )
    group.add_argument("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (utf-8)")
    group.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark")
    group.add_argument("--dates", choices=["day-first", "month-first"], help="how 01/02/24 reads")
    group.add_argument(
        "--missing", action="append", metavar="TEXT", help="a cell that means no value; repeatable"
    )


def reading(args: argparse.Namespace) -> Reading:
    """The reading options that were given."""
    from zoo.data import Reading

    given = {option: getattr(args, option, None) for option in Reading.__annotations__}
    if conditions := given["where"]:
        given["where"] = dict(conditions)
        if len(given["where"]) < len(conditions):
            raise InputError("--where names a column twice, and no row has two values in it.")
    return cast(Reading, {option: value for option, value in given.items() if value is not None})


def _names(text: str) -> list[str]:
    """Split at commas. A name that holds a comma goes in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name]


def _condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not a condition such as Type=Cat")
    return name, value


def _size(text: str) -> int | tuple[int, int]:
    width, cross, height = text.lower().replace("×", "x").replace(",", "x").partition("x")
    try:
        return (int(width), int(height)) if cross else int(width)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64 or 80x60") from None
