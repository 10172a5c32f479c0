"""The command's options, made from their declarations, and read from arguments or a TOML file."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from zoo.config import OPTIONS, Kind, Reading, TableFormat, declared
from zoo.config.kinds import SWITCH
from zoo.config.spelling import flag
from zoo.errors import InputError
from zoo.keywords import unknown_option

Given = dict[str, list[Any]]
"""For each option, what was given each time: text, or any value from a TOML file."""


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest) or []
        super().__call__(parser, namespace, values, option)
        setattr(namespace, self.dest, [*earlier, getattr(namespace, self.dest)])


def add_groups(parser: argparse.ArgumentParser, *groups: type) -> None:
    """A group's title is its docstring. An option of two groups is listed under the later."""
    for number, group in enumerate(groups):
        section, later = parser.add_argument_group(group.__doc__), declared(*groups[number + 1 :])
        for name, option in declared(group).items():
            if name in later:
                continue
            if option.kind is SWITCH:
                section.add_argument(flag(name), action=_Switch, help=option.help)
            else:
                metavar = option.kind.metavar
                section.add_argument(flag(name), action="append", metavar=metavar, help=option.help)


def add_data(parser: argparse.ArgumentParser, *groups: type) -> None:
    """DATA, `--config`, the given groups, and the options for reading."""
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help="a table, an .npz, HDF5 or IDX file, a folder of images, tfds:NAME, or one of "
        "digits, breast-cancer, diabetes, iris, wine, flower",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="options in a TOML file")
    add_groups(parser, *groups, Reading, TableFormat)


def given(args: argparse.Namespace) -> Given:
    return {name: v for name, v in vars(args).items() if name in OPTIONS and isinstance(v, list)}


def with_file(args: argparse.Namespace, lists_are_repeats: bool) -> tuple[str, Given]:
    """DATA and the options. The command line overrides the keys of the `--config` file."""
    table = _read_toml(args.config) if args.config else {}
    args.json = bool(table.pop("json", False)) or args.json
    known = ["data", *(name for name in vars(args) if name in OPTIONS)]
    for key in table:
        if key not in known:
            raise unknown_option(key, known, f" in {args.config}")
    data, found = table.pop("data", None), {}
    for name, value in table.items():
        repeats = isinstance(value, list) and (lists_are_repeats or OPTIONS[name].kind.combine)
        found[name] = value if repeats else [value]
    found |= given(args)
    if (args.data or data) is None or "out" not in found:
        raise InputError("Give DATA and --out DIR, as arguments or in a --config file.")
    return str(args.data or data), found


def keywords(options: Given) -> dict[str, Any]:
    """One value for each, as the library takes it. A repeat overrides, unless repeats add up."""
    return {name: values_of(name, items)[-1] for name, items in options.items() if items}


def values_of(name: str, items: list[Any]) -> list[Any]:
    kind = OPTIONS[name].kind
    if kind.combine is None:
        return [parsed(name, item) for item in items]
    parts = [i if isinstance(i, dict) else parsed(name, str(i)) for i in items]
    try:
        return [kind.combine(parts)]
    except ValueError:
        raise InputError(f"{flag(name)} takes {kind.wanted}.") from None


def parsed(name: str, item: Any, kind: Kind | None = None) -> Any:
    kind = kind or OPTIONS[name].kind
    try:
        return kind.parse(item) if isinstance(item, str) else item
    except ValueError:
        raise InputError(f"{flag(name)} takes {kind.wanted}, not {item!r}.") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}.") from None
    return {key.replace("-", "_"): value for key, value in table.items()}
