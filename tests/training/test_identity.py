"""Trials keep the ids that release 0.2.0 gave them, so its sweeps resume and extend."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.sweeps.search import space_of
from zoo.training.plan import DataCache, make_plan

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

X, Y = np.arange(640.0).reshape(40, 16) % 7 * np.arange(1, 17), np.arange(40) % 2
TABLE = pd.DataFrame({"a": X[:, 0], "kind": ["u", "v", "w", "w"] * 10, "y": X[:, 1] / 3})
IMAGES = (2 * X).astype(np.uint8).reshape(40, 4, 4)
WIRED = {"wire": {"u": ["a"]}, "loss": "huber", "huber_delta": 0.5, "optimizer": "adamw"}
LAYERS = {"conv": 2, "hidden": 3, "augment": "flip", "dropout": 0.1, "batch_norm": True}
GIVEN = {"init": {"W1": np.zeros((1, 16)), "b1": np.ones((1, 1))}, "class_weight": {0: 2}}


@pytest.mark.parametrize(
    ("data", "options", "folds", "expected"),
    [
        ((X, Y), {"hidden": 2}, None, "292f064af4a94f81ca11d222"),
        (TABLE, {"target": "y", **WIRED}, None, "1b6e31351d94a8d33193c15f"),
        ((IMAGES, Y), LAYERS, None, "e2081d2e505ffc838d744d45"),
        (
            (X, Y),
            {"recipe": "textbook", "model": "logistic", **GIVEN},
            None,
            "38d3d4fb841814d8113fcdcb",
        ),
        ((X, Y), {"recipe": "textbook", "hidden": 2}, 2, "a6113cab8c1e7635c5d10920"),
    ],
)
def test_ids_are_those_of_format_2(data, options, folds, expected):
    space = space_of({"lr": [1e-4]}, None, folds=folds)
    plan = make_plan(DataCache(data, space), options | {"steps": 2}, space, space.points())
    assert plan.manifest.ids[0] == expected


@pytest.mark.slow
def test_a_sweep_of_format_2_resumes_and_extends(tmp_path):
    stored = Path(__file__).parents[1] / "formats" / "2" / "extended"
    folder, before = shutil.copytree(stored, tmp_path / "sweep"), zoo.load_sweep(stored).trials
    for rates in ([0.01, 0.1], [0.01, 0.1, 0.3]):
        result = zoo.sweep((X, Y), {"lr": rates}, hidden=2, steps=20, out=folder)
        assert (result.reused, len(result.trials), result.trials[:2]) == (2, len(rates), before)
