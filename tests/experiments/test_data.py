"""Which data an experiment is given."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo


@pytest.fixture
def load(experiment, tmp_path):
    data = importlib.import_module("_data")

    def tasks(name, *args, **given):
        options = dict.fromkeys(["data", "quick", "full", *data.READING]) | given
        return getattr(data, name)(zoo.Lab("test", tmp_path, **options), *args)

    return tasks


def test_zoo_data_gives_the_real_sets(load, real_data, monkeypatch):
    monkeypatch.setenv("ZOO_DATA", str(real_data))
    tasks = [*load("image_tasks"), *load("ages"), load("houses", ["bedrooms", "zipcode"], [])]
    assert [len(task.train) + len(task.test) for task in tasks] == [1800, 10_000, 4936, 4177, 21613]
    assert tasks[3].train.y.min() % 1 == 0.5  # years, not rings


def test_a_folder_without_the_file_gives_a_named_stand_in(load, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ZOO_DATA", str(tmp_path))
    assert load("animals").train.x.shape[1:] == (8, 8)
    assert "digits (3, 5, 8), built in, as a stand-in" in capsys.readouterr().out


def test_own_pictures_are_sampled_and_split_apart(load, tmp_path):
    x = np.random.default_rng(0).integers(256, size=(900, 4, 4), dtype=np.uint8)
    np.savez(tmp_path / "pets.npz", x=x, y=np.tile(["cat", "dog", "eel"], 300))
    _, train, test = load("cat_or_not", data=str(tmp_path / "pets.npz"), positive="cat", quick=True)
    assert (len(train), len(test), set(train.y)) == (240, 60, {"cat", "not cat"})
    assert len(np.unique(np.concatenate([train.x, test.x]), axis=0)) == 300


def test_the_verdict_follows_the_users_data(experiment, tmp_path):
    """Here every held-out age is the median, which no model can beat."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"weight": random.normal(size=100), "age": np.full(100, 3.5)})
    table.loc[0, "age"] = 4.5
    table.to_csv(tmp_path / "pets.csv", index=False)
    result = experiment("age", "--data", tmp_path / "pets.csv", "--target", "age")
    assert "pets.csv" in result.data and not result.holds[0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--data", "nowhere"], "no file or folder 'nowhere'"),
        (["--data", "iris"], "needs images"),
        (["--positive", "cat"], "Pass that with --data"),
    ],
)
def test_bad_data_is_refused(experiment, capsys, args, message):
    with pytest.raises(SystemExit, match="2"):
        experiment("cat_or_not", *args)
    assert message in capsys.readouterr().err


def test_an_experiment_prints_its_symbols_to_a_cp1252_console(tmp_path):
    script = Path(__file__).parents[2] / "experiments" / "computation_graph.py"
    command, env = [sys.executable, script, "--out", tmp_path], {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.run(command, env=os.environ | env, capture_output=True, check=True).stdout
    with pytest.raises(UnicodeEncodeError):
        printed.decode().encode("cp1252")
