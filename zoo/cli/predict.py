"""Print a saved model's predictions as CSV, one row per input row.

examples:
  zoo predict runs/houses new-houses.csv > prices.csv
  zoo predict runs/houses new-houses.csv --include id --interval 0.9
  zoo predict runs/cats photo.jpg
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from zoo.cli import machine, options
from zoo.cli.output import print_json, say
from zoo.config import Prediction, TableFormat
from zoo.errors import InputError

if TYPE_CHECKING:
    from zoo.data.dataset import BlankRow, Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a saved model")
    parser.add_argument("data", metavar="DATA", help="inputs, in the training data's format")
    options.add_groups(parser, Prediction, TableFormat)


def run(args: argparse.Namespace) -> int:
    from zoo.model.store import load
    from zoo.support.files import to_csv

    machine.cache_compilations()
    given = options.keywords(options.given(args))
    model = load(args.model).with_threshold(given.pop("threshold", None))
    target, level = model.target, given.pop("interval", None)
    dataset = model.read(args.data, **given)
    predictions, outputs, _ = model.predict_dataset(dataset)
    probabilities = None if target.task == "quantity" else model.by_class(outputs)
    bounds = () if level is None else model.interval_around(dataset, predictions, level)
    interval = dict(zip(("low", "high"), bounds, strict=False))

    if args.json:
        arrays = {"predictions": predictions, "files": dataset.row_names}
        arrays |= {"probabilities": probabilities, **interval}
        result = {key: rows for key, rows in arrays.items() if rows is not None}
        about = {"targets": target.names} | ({"classes": target.classes} if target.classes else {})
        _require_unique_names(dataset, [*result, *about])
        by_row = {
            key: _with_blanks(rows.tolist(), dataset, lambda blank: None)
            for key, rows in (dataset.included | result).items()
        }
        print_json(by_row | about)
        return 0

    columns: list[tuple[str, Any]] = []
    if dataset.row_names is not None:
        columns.append(("file", dataset.row_names.tolist()))
    if target.task == "labels":
        labels = [
            [str(c) for c, on in zip(target.classes, row, strict=True) if on] for row in predictions
        ]
        columns.append(("prediction", [";".join(row) for row in labels]))
    elif target.task == "classes":
        columns.append(("prediction", predictions.tolist()))
    else:
        for index, name in enumerate(target.names):
            suffix = f"_{name}" if target.width > 1 else ""
            scale = target.scale[index % len(target.scale)]
            for kind, array in ({"prediction": predictions} | interval).items():
                column = array.reshape(len(array), -1)[:, index]
                columns.append((kind + suffix, _rounded(column, scale)))
    if probabilities is not None:
        by_class = zip(target.classes, probabilities.T, strict=True)
        columns += [(f"p_{c}", _rounded(p, 1.0)) for c, p in by_class]
    _require_unique_names(dataset, [name for name, _ in columns])
    columns = [*((name, cells.tolist()) for name, cells in dataset.included.items()), *columns]
    header, values = zip(*columns, strict=True)
    # Blank input rows are mirrored, so that pandas skips the same lines in both files.
    rows = _with_blanks(
        list(zip(*values, strict=True)),
        dataset,
        lambda blank: () if blank.empty_line else [None] * len(header),
    )
    table = to_csv(header, rows)
    if sys.stdout.isatty():
        say(table.removesuffix("\n"))
    else:
        sys.stdout.write(table)
    return 0


def _rounded(values: Any, scale: float) -> list[float]:
    """Rounds to six digits, or more if the values are large relative to `scale`, as years are."""
    extra = min(max(0, math.ceil(math.log10(abs(values).max() / scale or 1)) - 2), 11)
    return [float(f"{value:.{6 + extra}g}") for value in values.tolist()]


def _require_unique_names(dataset: Dataset, names: list[str]) -> None:
    if clashes := dataset.included.keys() & set(names):
        raise InputError(
            f"The output already has a column {min(clashes)!r}. Rename yours to include it."
        )


def _with_blanks(rows: list[Any], dataset: Dataset, fill: Callable[[BlankRow], Any]) -> list[Any]:
    padded: list[Any] = []
    for count, blank in enumerate(dataset.blank_rows):
        padded += [*rows[len(padded) - count : blank.before], fill(blank)]
    return padded + rows[len(padded) - len(dataset.blank_rows) :]
