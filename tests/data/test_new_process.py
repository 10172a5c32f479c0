"""A saved model holds all that it needs to read raw inputs as it did in training."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import zoo

pytestmark = pytest.mark.slow

M = 60


def table(folder, random):
    pd.DataFrame(
        {
            "id": np.arange(M),
            "area": np.where(random.random(M) < 0.1, np.nan, random.lognormal(5, 1, M)),
            "zip": random.choice([2134, 98178, 10001], M),
            "town": random.choice(["Zürich", "=1+1", ""], M),
            "garden": random.choice(["yes", "no"], M),
            "sold": np.datetime64("2015-01-01") + random.integers(0, 3000, M),
            "kind": random.choice(["flat", "house", "farm"], M),
        }
    ).to_csv(folder / "homes.csv", index=False, sep=";", decimal=",")
    return folder / "homes.csv", {"target": "kind", "categories": "zip"}


def images(folder, random):
    for number in range(M):
        path = folder / "photos" / ("cat", "lion", "lizard")[number % 3] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, (*random.integers(8, 30, 2), 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)
    return folder / "photos", {"image_size": (6, 4), "positive": "cat"}


@pytest.mark.parametrize("write", [table, images])
def test_a_new_process_predicts_as_the_model_did_straight_after_training(write, tmp_path):
    source, reading = write(tmp_path, np.random.default_rng(0))
    model = zoo.train(source, hidden=(8,), epochs=3, out=tmp_path / "model", **reading).model
    command = [sys.executable, "-m", "zoo", "predict", tmp_path / "model", source, "--json"]
    printed = json.loads(subprocess.check_output(command))
    assert printed["predictions"] == model.predict(source).tolist()
    assert printed["probabilities"] == model.probabilities(source).tolist()
    assert len(np.unique(printed["probabilities"], axis=0)) == M
