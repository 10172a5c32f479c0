"""What an analyst takes away: scores in JSON, IDs, intervals and thresholds."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import zoo

QUICK = {"hidden": 8, "epochs": 30, "lr": 0.03, "validation": 0.3, "columns": ["a", "b"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("analyst"), np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 200))
    table = pd.DataFrame({"id": [f"{n:05}" for n in range(200)], "a": a, "b": b})
    table = table.assign(year=2000 + (a + noise / 3) / 100, label=np.where(a > noise, "yes", "no"))
    table.to_csv(folder / "table.csv", index=False)
    (folder / "new.csv").write_text("ID,a,b,low\n007,0.1,0,x\n,,,\n=1+1,-2,1,y\n")
    for target in ("year", "label"):
        zoo.train(folder / "table.csv", target=target, out=folder / target, **QUICK)
    return folder


def test_ids_and_intervals_stand_beside_the_predictions(cli, folder):
    asked = "predict", folder / "year", folder / "new.csv", "--include", "id", "--interval", "0.9"
    header, *rows = csv.reader(io.StringIO(cli(*asked).out))
    assert header == ["ID", "prediction", "low", "high"]
    assert [row[0] for row in rows] == ["007", "", "'=1+1"] and rows[1] == [""] * 4
    report = cli(*asked, "--json").json
    assert report["ID"] == ["007", None, "=1+1"]
    assert report["low"][0] < report["predictions"][0] < report["high"][0]
    assert cli(*asked[:3], "--include", "a").out.splitlines()[3].startswith("-2,")
    # These years differ only in their sixth digit and beyond.
    assert float(rows[0][1]) == pytest.approx(report["predictions"][0], abs=1e-5)
    assert len(rows[0][1]) < 13


def test_evaluate_has_intervals_a_baseline_and_each_class(cli, folder):
    asked = "evaluate", folder / "label", folder / "table.csv"
    report, strict = cli(*asked, "--json").json, cli(*asked, "--threshold", "0.9", "--json").json
    for name in ("cost", "accuracy", "auc"):
        assert report["intervals"][name][0] < report[name] < report["intervals"][name][1]
    assert report["baseline"]["auc"] == 0.5 and strict["auc"] == report["auc"] > 0.75
    assert strict["by_class"][1]["recall"] < report["by_class"][1]["recall"]
    assert "precision" in cli(*asked).out


@pytest.mark.slow
def test_a_replaced_model_leaves_none_of_its_plots(cli, folder, tmp_path):
    options = folder / "table.csv", "--hidden", 8, "--columns", "a,b", "--out", tmp_path
    report = cli("train", *options, "--target", "label", "--json").json
    assert list(report["importance"]) == ["a", "b"] and "auc" in report["validation"]["intervals"]
    assert {"boundary.png", "calibration.png"} < {path.name for path in tmp_path.iterdir()}
    assert cli("train", *options, "--target", "year", "--overwrite").status == 0
    assert not {"boundary.png", "calibration.png"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("year", ["--include", "name"], "Unknown column 'name'"),
        ("year", ["--include", "low", "--interval", "0.9"], "already has a column 'low'"),
        ("year", ["--interval", "90"], "between 0 and 1"),
        ("year", ["--interval", "0.999"], "held-out errors"),
        ("year", ["--threshold", "0.3"], "two classes"),
        ("label", ["--interval", "0.9"], "for regression"),
    ],
)
def test_what_cannot_be_given_is_refused(cli, folder, model, options, message):
    result = cli("predict", folder / model, folder / "new.csv", *options)
    assert result.status == 2 and message in result.err and not result.out
