"""What every experiment shares: its options, and how it prints and saves its results."""

import argparse
import inspect
import io
import json
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import zoo

T = TypeVar("T")


class Lab:
    """One run of an experiment. Everything that it prints is also saved in `NAME.json`."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        self.record: dict[str, Any] = {"data": [], "tables": {}, "claims": []}

    def size(self, quick: T, usual: T, full: T) -> T:
        return quick if self.options.quick else full if self.options.full else usual

    def uses(self, data: str) -> None:
        self.record["data"].append(data)
        print(f"\nData: {data}")

    def table(self, title: str, rows: Any) -> pd.DataFrame:
        """Prints and records `rows`. Returns them as a DataFrame indexed by the first column."""
        table = pd.DataFrame(rows)
        printed = table.rename(columns={"rate": "learning rate"})
        print(f"\n{title}\n{printed.to_string(index=False, float_format='{:.4g}'.format)}")
        self.keep(title, table)
        return table.set_index(table.columns[0])

    def keep(self, title: str, rows: Any) -> None:
        """Records a table without printing it."""
        table = pd.DataFrame(rows).replace([np.nan, np.inf, -np.inf], None)
        self.record["tables"][title] = table.to_dict("records")

    def claim(self, claim: str, holds: Any, evidence: str) -> None:
        self.record["claims"].append({"claim": claim, "holds": bool(holds), "evidence": evidence})

    def save(self, figure: Figure, suffix: str = "") -> None:
        (self.options.out / f"{self.name}{suffix}.png").write_bytes(zoo.plots.to_png(figure))

    def conclude(self) -> None:
        print("\nConclusion")
        for claim in self.record["claims"]:
            verdict = "Supported" if claim["holds"] else "Not supported"
            line = f"- {verdict}: {claim['claim']} {claim['evidence']}"
            print(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
        results = self.options.out / f"{self.name}.json"
        results.write_text(json.dumps(self.record, indent=1, allow_nan=False))
        print(f"\nWrote {results.with_suffix('.png')} and {results}")


def run(experiment: Callable[[Lab], None], description: str, takes_data: bool = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # cp1252, as in a pipe on Windows, has no σ
    name = Path(inspect.getfile(experiment)).stem
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/experiments"), metavar="DIR", help="output directory"
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="run a smaller version")
    size.add_argument("--full", action="store_true", help="run a larger version")
    if takes_data:
        _add_data_options(parser)
    lab = Lab(name, parser.parse_args())
    try:
        lab.options.out.mkdir(parents=True, exist_ok=True)
        print(description.splitlines()[0])
        experiment(lab)
        lab.conclude()
    except (zoo.InputError, OSError) as error:
        parser.exit(2, f"{name}: {error}\n")
    except zoo.DivergedError as error:
        parser.exit(1, f"{name}: {error}\n")


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data (built-in, unless --data or ZOO_DATA is set)")
    group.add_argument(
        "--data",
        help="a folder of the files listed in docs/experiments.md, or any data for `zoo train`",
    )
    group.add_argument("--target", metavar="COLUMN")
    group.add_argument("--positive", metavar="CLASS")
    group.add_argument("--classes", metavar="NAMES", type=lambda names: names.split(","))
    group.add_argument("--where", metavar="NAME=VALUE", type=pair)
    group.add_argument("--image-size", metavar="SIDE", type=int)


def pair(text: str) -> dict[str, str]:
    name, value = text.split("=", 1)
    return {name: value}
