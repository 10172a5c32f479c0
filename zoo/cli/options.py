"""Builds command-line options from `zoo.config`, and reads them from arguments or TOML."""

import argparse
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from zoo import config
from zoo.config import OPTIONS
from zoo.config.kinds import SWITCH, Kind
from zoo.config.spelling import flag
from zoo.errors import InputError
from zoo.support.keywords import unknown_option

Given = dict[str, list[Any]]
"""For each option, one item per occurrence: unparsed text, or a value from a TOML file."""


class _Switch(argparse.BooleanOptionalAction):
    """Records every occurrence, so that `--scale --no-scale` can be swept."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest) or []
        super().__call__(parser, namespace, values, option)
        setattr(namespace, self.dest, [*earlier, getattr(namespace, self.dest)])


class _HelpAll(argparse.Action):
    """Prints the help with every option shown. `const` holds the options' actions."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        for action in self.const:
            action.help = OPTIONS[action.dest].help
        parser.print_help()
        parser.exit()


def add_groups(parser: argparse.ArgumentParser, *groups: type, omit: Collection[str] = ()) -> None:
    """Adds the options of `groups`, except those in `omit`, and `--help-all`.

    Each group's docstring is its title. An option in two groups is listed under the later one.
    """
    sections = {group: parser.add_argument_group(group.__doc__) for group in groups}
    group_of = {name: g for g in groups for name in g.__annotations__ if name not in omit}
    actions = []
    for name, group in group_of.items():
        action = sections[group].add_argument(
            flag(name),
            action=_Switch if OPTIONS[name].kind is SWITCH else "append",
            help=OPTIONS[name].help if name in config.COMMON_OPTIONS else argparse.SUPPRESS,
        )
        action.metavar = OPTIONS[name].kind.metavar
        actions.append(action)
    parser.add_argument(
        "--help-all", action=_HelpAll, nargs=0, const=actions, help="show every option and exit"
    )


def add_training_arguments(parser: argparse.ArgumentParser, *extra_groups: type) -> None:
    """Adds the arguments that `train` and `sweep` share, and the options of `extra_groups`."""
    parser.usage = "%(prog)s DATA --out PATH [options]"
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help="a table, an .npz, HDF5 or IDX file, a directory of images, tfds:NAME, or one of "
        "digits, breast-cancer, diabetes, iris, wine, flower",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="read options from a TOML file")
    parser.add_argument("--verbose", action="store_true", help="print all settings and metrics")
    groups = config.Reading, config.Network, config.Training, config.Decision, config.TableFormat
    add_groups(parser, config.Results, *extra_groups, *groups)


def given(args: argparse.Namespace) -> Given:
    """Returns the options that appear on the command line."""
    return {name: v for name, v in vars(args).items() if name in OPTIONS and isinstance(v, list)}


def with_config_file(args: argparse.Namespace, sweep_lists: bool) -> tuple[str, Given]:
    """Returns DATA and the options. The command line overrides the `--config` file.

    If `sweep_lists`, a list in the file holds several values. Otherwise it is a single value.
    """
    table = _read_toml(args.config) if args.config else {}
    args.json = bool(table.pop("json", False)) or args.json
    args.verbose = bool(table.pop("verbose", False)) or args.verbose
    known = ["data", *(name for name in vars(args) if name in OPTIONS)]
    for key in table:
        if key not in known:
            raise unknown_option(key, known, f" in {args.config}")
    data, options = table.pop("data", None), {}
    for name, value in table.items():
        repeats = isinstance(value, list) and (sweep_lists or OPTIONS[name].kind.combine)
        options[name] = value if repeats else [value]
    options |= given(args)
    if (args.data or data) is None or "out" not in options:
        raise InputError("Give DATA and --out DIR, as arguments or in a --config file.")
    return str(args.data or data), options


def keywords(options: Given) -> dict[str, Any]:
    """Returns the library's keyword arguments."""
    return {name: one_value(name, items) for name, items in options.items() if items}


def one_value(name: str, items: list[Any]) -> Any:
    """Merges an option's occurrences if its kind allows that, and otherwise returns the last."""
    kind = OPTIONS[name].kind
    if kind.combine is None:
        return [parse(name, item) for item in items][-1]
    parts = [item if isinstance(item, dict) else parse(name, str(item)) for item in items]
    try:
        return kind.combine(parts)
    except ValueError:
        raise InputError(f"{flag(name)} takes {kind.expected}.") from None


def parse(name: str, item: Any, kind: Kind | None = None) -> Any:
    """Converts text to a Python value. The library validates that value later."""
    kind = kind or OPTIONS[name].kind
    try:
        return kind.parse(item) if isinstance(item, str) else item
    except ValueError:
        raise InputError(f"{flag(name)} takes {kind.expected}, not {item!r}.") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}.") from None
    return {key.replace("-", "_"): value for key, value in table.items()}
