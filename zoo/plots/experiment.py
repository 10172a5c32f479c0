"""The harness of an experiment: its options, and how it reports its tables, figures and claims."""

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

from zoo.errors import DivergedError, InputError
from zoo.plots.style import to_png

T = TypeVar("T")

_OUT = "runs/experiments"


class Lab:
    """One run of an experiment. It prints its tables and claims, and saves them as `NAME.json`.

    [`run_experiment`][zoo.run_experiment] makes one from the command line. In a notebook, make
    your own and call `conclude` at the end.

    Args:
        name: The name of the files that it writes.
        out: The output directory.
        quick: Whether to run a smaller version.
        full: Whether to run a larger version.
        **options: Any other options, which become attributes of `lab.options`.

    Examples:
        >>> lab = zoo.Lab("squares", out="runs", quick=True)
        >>> squares = [n**2 for n in range(lab.size(quick=3, usual=10, full=100))]
        >>> lab.claim("Squares are never negative.", min(squares) >= 0, f"They are {squares}.")
        >>> lab.conclude()  # doctest: +ELLIPSIS
        <BLANKLINE>
        Conclusion
        - Supported: Squares are never negative. They are [0, 1, 4].
        ...
    """

    def __init__(
        self,
        name: str,
        out: str | Path = _OUT,
        quick: bool = False,
        full: bool = False,
        **options: Any,
    ) -> None:
        self.name, self.out = name, Path(out)
        self.options = argparse.Namespace(quick=quick, full=full, **options)
        self._record: dict[str, Any] = {"data": [], "tables": {}, "claims": []}
        self.out.mkdir(parents=True, exist_ok=True)

    def size(self, quick: T, usual: T, full: T) -> T:
        """Chooses a value, such as a number of steps, for the size of this run."""
        return quick if self.options.quick else full if self.options.full else usual

    def uses(self, data: str) -> None:
        """Prints and records a description of the data."""
        self._record["data"].append(data)
        print(f"\nData: {data}")

    def table(self, title: str, rows: Any) -> pd.DataFrame:
        """Prints and records a table.

        Args:
            title: Its title, which is also its key in the JSON file.
            rows: A list of dicts, or anything else that `pandas.DataFrame` accepts.

        Returns:
            The table, indexed by its first column.
        """
        table = pd.DataFrame(rows)
        print(f"\n{title}\n{table.to_string(index=False, float_format='{:.4g}'.format)}")
        self.keep(title, table)
        return table.set_index(table.columns[0])

    def keep(self, title: str, rows: Any) -> None:
        """Records a table, as `table` does, without printing it."""
        table = pd.DataFrame(rows).replace([np.nan, np.inf, -np.inf], None)
        self._record["tables"][title] = table.to_dict("records")

    def claim(self, claim: str, holds: Any, evidence: str) -> None:
        """Records a claim for the conclusion.

        Args:
            claim: The claim, as a sentence.
            holds: Whether the results support it. Compute this from the results.
            evidence: The numbers on which that rests, as a sentence.
        """
        self._record["claims"].append({"claim": claim, "holds": bool(holds), "evidence": evidence})

    def save(self, figure: Figure, suffix: str = "") -> None:
        """Writes a figure as `NAME.png`, with any `suffix` added to the name."""
        (self.out / f"{self.name}{suffix}.png").write_bytes(to_png(figure))

    def conclude(self) -> None:
        """Prints whether each claim is supported, and writes `NAME.json`."""
        print("\nConclusion")
        for claim in self._record["claims"]:
            verdict = "Supported" if claim["holds"] else "Not supported"
            line = f"- {verdict}: {claim['claim']} {claim['evidence']}"
            print(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
        results = self.out / f"{self.name}.json"
        results.write_text(json.dumps(self._record, indent=1, allow_nan=False))
        print(f"\nWrote {results} and any figures to the same directory")


def run_experiment(
    experiment: Callable[[Lab], None], description: str, *parents: argparse.ArgumentParser
) -> None:
    """Runs a script's experiment as a command, with the options `--out`, `--quick` and `--full`.

    Args:
        experiment: A function of a [`Lab`][zoo.Lab]. The results are named after its file.
        description: The text of `--help`. Its first line is printed as the title.
        *parents: Parsers with further options, made with `add_help=False`.

    Examples:
        >>> def experiment(lab):
        ...     lab.claim("One is odd.", 1 % 2 == 1, "The remainder is 1.")
        >>> if __name__ == "__main__":
        ...     zoo.run_experiment(experiment, "Is one odd?")
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # cp1252, as in a pipe on Windows, has no σ
    name = Path(inspect.getfile(experiment)).stem
    parser = argparse.ArgumentParser(description=description, parents=parents)
    parser.add_argument("--out", default=_OUT, metavar="DIR", help="output directory")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="run a smaller version")
    size.add_argument("--full", action="store_true", help="run a larger version")
    try:
        lab = Lab(name, **vars(parser.parse_args()))
        print(description.partition("\n")[0])
        experiment(lab)
        lab.conclude()
    except (InputError, OSError, DivergedError) as error:
        parser.exit(1 if isinstance(error, DivergedError) else 2, f"{name}: {error}\n")
