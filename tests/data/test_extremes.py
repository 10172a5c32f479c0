"""Extreme values are named, and never changed or left out."""

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.data import fit_target
from zoo.data.features.extremes import review_extremes

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

RANDOM = np.random.default_rng(0)
EVEN, NOISE = RANDOM.uniform(0, 100, 400), RANDOM.normal(size=400)


def reviewed(x, y):
    data = zoo.read(pd.DataFrame({"x": x, "y": y}), target="y")
    return review_extremes(data, fit_target(data, None, False))


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_far_value_is_named_and_kept(column):
    values = {"x": EVEN.copy(), "y": EVEN + NOISE}
    values[column][7] = 123456
    data = reviewed(**values)
    np.testing.assert_array_equal(data.x["x"], values["x"])
    np.testing.assert_array_equal(data.y, values["y"])
    (warning,) = data.advice
    assert warning.kind == "outliers" and f"123456 in '{column}'" in warning.message


def test_an_input_gets_no_limit_if_the_target_follows_it():
    x = np.append(EVEN, 1e5)
    assert reviewed(x, 2 * x).input_limits == {}
    assert reviewed(x, np.append(2 * EVEN, 50)).input_limits["x"].high < 1e5


@pytest.mark.parametrize(
    "x",
    [
        RANDOM.lognormal(0, 1.5, 400),
        np.append(np.zeros(390), 2.0 ** np.arange(0, 30, 3)),
        np.where(NOISE > 0, 0, 1900 + EVEN),
        np.minimum(EVEN, 80),
        np.round(10 * NOISE),
        np.arange(400) % 31 - 1,
        2 ** (np.arange(400) % 5),
    ],
    ids=["long tail", "mostly zero", "zero or a year", "capped", "integers", "from -1", "doses"],
)
def test_an_ordinary_column_gets_no_warning(x):
    data = reviewed(x, NOISE)
    assert data.advice == () and data.input_limits == {}


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(("code", "share"), [(-200, 0.15), (-1, 0.05), (9999, 0.01), (-999, 0.6)])
def test_a_missing_value_code_is_named(column, code, share):
    values = {"x": EVEN, "y": 10 + NOISE}
    values[column] = np.where(np.arange(400) < 400 * share, code, values[column])
    (warning,) = reviewed(**values).advice
    assert warning.kind == "missing-code"
    assert f"in '{column}'" in warning.message and f"missing={code}" in warning.message


def test_a_code_among_a_few_ratings_is_named():
    (warning,) = reviewed(np.where(NOISE > 1.3, -999, np.arange(400) % 7), EVEN).advice
    assert "missing=-999" in warning.message


@pytest.mark.parametrize("rows", [18, 400])
def test_a_typo_among_few_nonzero_values_is_named(rows):
    x = np.append([5000, *EVEN[:17]], np.zeros(rows - 18))
    data = reviewed(x, NOISE[:rows])
    assert "5000 in 'x'" in data.advice[0].message and list(data.input_limits) == ["x"]


@pytest.mark.slow
def test_following_the_advice_on_a_code_gives_a_good_model():
    frame = pd.DataFrame({"x": EVEN, "y": np.where(NOISE > 1, -99, EVEN / 10)})
    run = zoo.train(frame, target="y")
    assert "`missing`" in run.advice[0].message
    assert zoo.train(frame, target="y", missing=-99).scores["validation"]["r2"] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"hidden": 16, "validation": 0.5, "keep": "last"}])
def test_rare_large_losses_count_in_the_scores_and_the_mean(options):
    random = np.random.default_rng(1)
    x = random.uniform(1, 2, (2000, 3))
    y = 10 * x[:, 0] * np.where(np.arange(2000) % 80 == 0, 100, 1)
    run = zoo.train((x, y), **options)
    assert run.scores["validation"]["r2"] < 0.1
    assert run.rows["train"] + (run.rows["validation"] if options else 0) == 2000
    trained_on = zoo.split(zoo.read((x, y)), 0.5, stratify=False)[0].y if options else y
    assert run.model.predict(x).mean() == pytest.approx(trained_on.mean(), rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("largest", [1e4, 1e9])
@pytest.mark.parametrize("options", [{}, {"model": "deep"}])
def test_a_rare_large_input_keeps_its_signal(options, largest):
    random = np.random.default_rng(2)
    x, is_large = random.uniform(1, 100, (2000, 2)), np.arange(2000) % 70 == 0
    x[is_large, 0] = np.geomspace(1e3, largest, is_large.sum())
    y = np.where(is_large, np.arange(2000) % 700 > 0, random.uniform(0, 200, 2000) < x[:, 1])
    model = zoo.train((x, y), **options).model
    assert model.probabilities(x[is_large])[:, 1].mean() == pytest.approx(0.9, abs=0.15)
