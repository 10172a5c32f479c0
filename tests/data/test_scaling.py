"""A straight line is learnt and continued, a long tail is resolved, and a typo does little harm."""

import numpy as np
import pandas as pd
import pytest

import zoo

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

RANDOM = np.random.default_rng(0)
EVEN, SKEWED = RANDOM.uniform(0, 100, (2, 400)), RANDOM.lognormal(3, 1.5, (2, 400))
NOISE = RANDOM.normal(size=400)
NETWORKS = pytest.mark.parametrize("options", [{}, {"hidden": ()}], ids=["default", "linear"])


def fitted(x, y, **options):
    return zoo.train(pd.DataFrame({"x": x, "y": y}), target="y", **options)


@NETWORKS
@pytest.mark.parametrize("x", [EVEN[0], SKEWED[0]], ids=["even", "skewed"])
def test_a_line_is_learnt_and_continued(x, options):
    run = fitted(x, 3.5 * x + 20, **options)
    probes = np.array([np.median(x), x.max(), 2 * x.max(), 10 * x.max(), -x.max()])
    np.testing.assert_allclose(run.model.predict(probes), 3.5 * probes + 20, rtol=0.02)
    assert run.advice == run.warnings == ()


@pytest.mark.slow
def test_a_line_is_continued_beside_a_curve():
    def truth(x):
        return 2 * x[:, 0] + 40 * np.sin(x[:, 1] / 15)

    model = zoo.train((EVEN.T, truth(EVEN.T) + NOISE)).model
    probes = np.array([[90.0, 25], [200, 25], [200, 70], [500, 50]])
    np.testing.assert_allclose(model.predict(probes), truth(probes), rtol=0.1)


def test_a_long_tail_that_the_target_does_not_follow_is_squashed():
    run = fitted(SKEWED[0], np.log(SKEWED[0]))
    assert run.model.inputs.summary() == [("x", "number; long tail squashed")]
    assert run.model.evaluate((SKEWED[1], np.log(SKEWED[1])))["r2"] > 0.98


@NETWORKS
@pytest.mark.parametrize("factor", [10, 1e3, -1e12])
@pytest.mark.parametrize("side", ["train", "validation"])
def test_a_mistyped_input_does_little_harm(side, factor, options):
    x, y = EVEN[0].copy(), 2 * EVEN[0] + NOISE
    parts = zoo.split(zoo.read((np.arange(400), y)), 0.1, stratify=False)
    rows = parts[side == "validation"].x[:, 0]
    x[rows[x[rows] > 50][0]] *= factor
    run = fitted(x, y, **options)
    assert run.model.evaluate((EVEN[1], 2 * EVEN[1]))["r2"] > 0.995
    assert [warning.kind for warning in run.warnings] == ["outliers"]
    assert run.model.predict([200]) == pytest.approx(400, rel=0.05)
    # The typo does not count as part of the training range.
    assert [item.kind for item in run.model.read([np.sign(factor) * 300]).advice] == ["far-out"]


def test_a_line_is_still_continued_in_the_other_columns_and_direction():
    x, y = EVEN.T.copy(), 2 * EVEN[0] + EVEN[1] + NOISE
    x[7, 0] = 1e6
    model = zoo.train((x, y), hidden=()).model
    np.testing.assert_allclose(model.predict([[-100, 0], [50, 1000]]), [-200, 1100], rtol=0.05)


def test_a_mistyped_date_does_little_harm():
    days = np.datetime64("2020-01-01") + (10 * EVEN[0]).astype("timedelta64[D]")
    typed = np.where(np.arange(400) == 7, np.datetime64("1820-03-04"), days)
    run = fitted(typed, EVEN[0], hidden=())
    assert run.model.evaluate((pd.DataFrame({"x": days}), EVEN[0]))["r2"] > 0.99
    assert "1820-03-04 in 'x'" in run.warnings[0].message
