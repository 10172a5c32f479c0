"""The cost curves and accuracies that the course's notebooks print."""

import json

import numpy as np
import pytest

PATHS = [
    ("autodiff", "--gram"),
    ("manual", "--gram"),
    ("autodiff", "--no-gram"),
    ("manual", "--no-gram"),
]
SCHEMES = {"zeros": "zeros", "0.01": "small", "1/sqrt(n_in)": "xavier"}


@pytest.fixture(scope="module")
def published(real_data):
    return json.loads((real_data / "published.json").read_text())


def textbook(recipe):
    hidden = recipe["layer_sizes"][1:-1]
    network = ["--hidden", ",".join(map(str, hidden)), "--activation", recipe["hidden_activation"]]
    return [
        *(network if hidden else ["--model", "logistic"]),
        *("--recipe", "textbook", "--dtype", "float64", "--json"),
        *("--init", SCHEMES[recipe["weight_scale"]], "--seed", recipe["seed"] or 0),
        *("--lr", recipe["learning_rate"], "--steps", recipe["steps"]),
    ]


def costs(folder, recipe):
    history = np.genfromtxt(folder / "history.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(history["step"], np.arange(recipe["steps"]))
    return history["cost"][:: recipe["cost_every"]]


@pytest.mark.parametrize(("gradients", "path"), PATHS)
@pytest.mark.parametrize("name", ["logistic", "two_layer", "four_layer"])
def test_cat_curves(cli, real_data, published, tmp_path, name, gradients, path):
    expected = published[name]
    photos = [real_data / "train_catvnoncat.h5", "--test", real_data / "test_catvnoncat.h5"]
    options = [*textbook(expected["recipe"]), "--gradients", gradients, path]
    result = cli("train", *photos, *options, "--out", tmp_path).json
    assert result["gram"] == (path == "--gram")
    measured = costs(tmp_path, expected["recipe"])
    np.testing.assert_allclose(measured, expected["costs"], rtol=0, atol=1e-6)
    correct = [result["train"]["accuracy"] * 209, result["test"]["accuracy"] * 50]
    assert correct == pytest.approx(expected["correct"], abs=1e-9)


@pytest.mark.parametrize("gradients", ["autodiff", "manual"])
def test_planar_curve_through_step_7000(cli, published, tmp_path, gradients):
    expected = published["planar"]
    options = [*textbook(expected["recipe"]), "--gradients", gradients]
    assert cli("train", "flower", *options, "--out", tmp_path).status == 0
    measured = costs(tmp_path, expected["recipe"])
    np.testing.assert_allclose(measured[:8], expected["costs"][:8], rtol=0, atol=1e-6)
