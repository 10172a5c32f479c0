"""Print a saved model's predictions as CSV, a row for each input row.

examples:
  zoo predict runs/houses new-houses.csv > prices.csv
  zoo predict runs/cats photo.jpg
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from zoo.cli import machine, options
from zoo.cli.output import print_json, say
from zoo.config import TableFormat

if TYPE_CHECKING:
    from zoo.data.dataset import BlankRow, Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a saved model")
    parser.add_argument("data", metavar="DATA", help="raw inputs, of the kind it was trained on")
    options.add_groups(parser, TableFormat)


def run(args: argparse.Namespace) -> int:
    from zoo.files import to_csv
    from zoo.store import load

    machine.cache_compilations()
    model = load(args.model)
    target = model.target
    dataset = model.read(args.data, **options.keywords(options.given(args)))
    predictions, outputs, _ = model.answer_rows(dataset)
    probabilities = None if target.task == "quantity" else model.by_class(outputs)

    if args.json:
        result: dict[str, Any] = {"predictions": predictions, "files": dataset.row_names}
        result["probabilities"] = probabilities
        result = {
            key: _with_blanks(rows.tolist(), dataset, lambda blank: None)
            for key, rows in result.items()
            if rows is not None
        }
        classes = {} if probabilities is None else {"classes": target.classes}
        print_json(result | {"targets": target.names} | classes)
        return 0

    columns: list[tuple[str, Any]] = []
    if dataset.row_names is not None:
        columns.append(("file", dataset.row_names.tolist()))
    if target.task == "labels":
        labels = [
            [str(c) for c, on in zip(target.classes, row, strict=True) if on] for row in predictions
        ]
        columns.append(("prediction", [";".join(row) for row in labels]))
    elif predictions.ndim == 1:
        columns.append(("prediction", predictions.tolist()))
    else:
        columns += [
            (f"prediction_{n}", v) for n, v in zip(target.names, predictions.T, strict=True)
        ]
    if probabilities is not None:
        columns += [(f"p_{c}", p) for c, p in zip(target.classes, probabilities.T, strict=True)]
    header, values = zip(*columns, strict=True)
    # Like answers like, so that pandas skips the same lines in the input and in the output.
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


def _with_blanks(rows: list[Any], dataset: Dataset, answer: Callable[[BlankRow], Any]) -> list[Any]:
    padded: list[Any] = []
    for count, blank in enumerate(dataset.blank_rows):
        padded += [*rows[len(padded) - count : blank.before], answer(blank)]
    return padded + rows[len(padded) - len(dataset.blank_rows) :]
