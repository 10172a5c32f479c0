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
from collections.abc import Callable, Iterator
from itertools import compress
from typing import TYPE_CHECKING, Any

import zoo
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
    machine.cache_compilations()
    given = options.keywords(options.given(args))
    model = zoo.load(args.model).with_threshold(given.pop("threshold", None))
    target, level = model.target, given.pop("interval", None)
    dataset = model.read(args.data, **given)
    predictions, outputs, _ = model.predict_dataset(dataset)
    results: dict[str, Any] = {"predictions": predictions}
    if dataset.row_names is not None:
        results["files"] = dataset.row_names
    if target.task != "quantity":
        results["probabilities"] = model.by_class(outputs)
    if level is not None:
        results["low"], results["high"] = model.interval_around(dataset, predictions, level)

    if args.json:
        _print_json(dataset, target, results)
    else:
        _print_csv(dataset, target, results)
    return 0


def _print_json(dataset: Dataset, target: zoo.data.Target, results: dict[str, Any]) -> None:
    about = {"targets": target.names} | ({"classes": target.classes} if target.classes else {})
    _require_unique_names(dataset, [*results, *about])
    arrays = dataset.included | results
    rows = {key: _with_blanks(arrays[key].tolist(), dataset, lambda _: None) for key in arrays}
    print_json(rows | about)


def _print_csv(dataset: Dataset, target: zoo.data.Target, results: dict[str, Any]) -> None:
    from zoo.support.files import to_csv

    columns = list(_csv_columns(target, results))
    _require_unique_names(dataset, [name for name, _ in columns])
    included = [(name, cells.tolist()) for name, cells in dataset.included.items()]
    header, values = zip(*included, *columns, strict=True)
    rows, empty_cells = list(zip(*values, strict=True)), [None] * len(header)
    # Blank input rows are mirrored, so that pandas skips the same lines in both files.
    rows = _with_blanks(rows, dataset, lambda blank: () if blank.empty_line else empty_cells)
    table = to_csv(header, rows)
    if sys.stdout.isatty():
        say(table.removesuffix("\n"))
    else:
        sys.stdout.write(table)


def _csv_columns(target: zoo.data.Target, results: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    predictions = results["predictions"]
    if "files" in results:
        yield "file", results["files"].tolist()
    if target.task == "classes":
        yield "prediction", predictions.tolist()
    elif target.task == "labels":
        labels = (compress(target.classes, row) for row in predictions)
        yield "prediction", [";".join(map(str, row)) for row in labels]
    else:
        bounds = {key: results[key] for key in ("low", "high") if key in results}
        for index, name in enumerate(target.names):
            suffix = f"_{name}" if target.width > 1 else ""
            scale = target.scale[index % len(target.scale)]
            for kind, array in ({"prediction": predictions} | bounds).items():
                yield kind + suffix, _rounded(array.reshape(len(array), -1)[:, index], scale)
    if "probabilities" in results:
        for label, column in zip(target.classes, results["probabilities"].T, strict=True):
            yield f"p_{label}", _rounded(column, 1.0)


def _rounded(values: Any, scale: float) -> list[float]:
    """Rounds to six digits, or to more if the values are much larger than their spread, `scale`."""
    extra = min(max(0, math.ceil(math.log10(abs(values).max() / scale or 1)) - 2), 11)
    return [float(f"{value:.{6 + extra}g}") for value in values.tolist()]


def _require_unique_names(dataset: Dataset, names: list[str]) -> None:
    if clashes := dataset.included.keys() & set(names):
        raise InputError(f"The output already has a column {min(clashes)!r}. Rename that input.")


def _with_blanks(rows: list[Any], dataset: Dataset, fill: Callable[[BlankRow], Any]) -> list[Any]:
    """Inserts `fill(blank)` wherever the input file has a blank row."""
    padded: list[Any] = []
    for count, blank in enumerate(dataset.blank_rows):
        padded += [*rows[len(padded) - count : blank.before], fill(blank)]
    return padded + rows[len(padded) - len(dataset.blank_rows) :]
