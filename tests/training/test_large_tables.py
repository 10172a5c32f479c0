"""The default does not change its method when a table passes some size."""

import numpy as np
import pytest

import zoo
from zoo.training.baselines import ridge


def test_ridge_regression_is_the_same_from_either_gram_matrix():
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 5)) @ random.normal(size=(5, 30)) + random.normal(size=(40, 30))
    y = x[:, :2] + random.normal(size=(40, 2))
    narrow, wide = ridge(x, y), ridge(np.hstack([x, np.zeros((40, 30))]), y)
    np.testing.assert_allclose(wide.W[:, :30], narrow.W, atol=1e-9)
    assert wide.unexplained == pytest.approx(narrow.unexplained)


@pytest.mark.slow
def test_a_few_useful_columns_are_found_among_thousands():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 4200))
    y = x[:, 5] - x[:, 1100] + 0.3 * random.normal(size=400)
    r2 = [zoo.train((x[:, :n], y)).scores["validation"]["r2"] for n in (2040, 2060, 4200)]
    assert r2[1] == pytest.approx(r2[0], abs=0.05) and r2[2] > 0.6


@pytest.mark.slow
def test_many_classes_still_get_the_ensemble():
    random, classes = np.random.default_rng(0), np.arange(900) % 150
    x = 2 * random.normal(size=(150, 10))[classes] + random.normal(size=(900, 10))
    run = zoo.train((x, classes), output="softmax")
    assert len(run.hyperparameters.candidates) == 8 and run.scores["validation"]["accuracy"] > 0.7
