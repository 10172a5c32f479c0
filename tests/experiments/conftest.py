import json
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@dataclass
class Result:
    data: str
    tables: list[pd.DataFrame]
    """In the order of the JSON, each indexed by its first column."""
    holds: list[bool]
    printed: str


@pytest.fixture
def experiment(tmp_path, monkeypatch, capsys):
    """Runs a script at its small size in this process, on built-in data unless told otherwise."""
    monkeypatch.delenv("ZOO_DATA", raising=False)
    monkeypatch.syspath_prepend(EXPERIMENTS)

    def run(name, *args):
        script, out = str(EXPERIMENTS / f"{name}.py"), tmp_path / "out"
        monkeypatch.setattr(sys, "argv", [script, "--quick", "--out", str(out), *map(str, args)])
        runpy.run_path(script, run_name="__main__")
        with Image.open(out / f"{name}.png") as figure:
            figure.verify()
        record, printed = json.loads((out / f"{name}.json").read_text()), capsys.readouterr().out
        holds = [claim["holds"] for claim in record["claims"]]
        assert printed.count("- Supported") == sum(holds)
        assert printed.count("- Not supported") == len(holds) - sum(holds)
        tables = [pd.DataFrame(rows) for rows in record["tables"].values()]
        indexed = [table.set_index(table.columns[0]) for table in tables]
        return Result(" ".join(record["data"]), indexed, holds, printed)

    return run
