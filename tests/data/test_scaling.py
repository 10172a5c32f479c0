"""A straight line is learnt and continued, a long tail is resolved, and a slip does little harm."""

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.data.features.outliers import without_outliers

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
@pytest.mark.parametrize("slip", [10, 1e3, -1e12])
@pytest.mark.parametrize("side", ["train", "validation"])
def test_a_mistyped_input_does_little_harm(side, slip, options):
    x, y = EVEN[0].copy(), 2 * EVEN[0] + NOISE
    parts = zoo.split(zoo.read((np.arange(400), y)), 0.1, stratify=False)
    rows = parts[side == "validation"].x[:, 0]
    x[rows[x[rows] > 50][0]] *= slip
    run = fitted(x, y, **options)
    assert run.model.evaluate((EVEN[1], 2 * EVEN[1]))["r2"] > 0.995
    assert run.model.predict([200]) == pytest.approx(400, rel=0.1)
    assert [warning.kind for warning in run.warnings] == ["outliers"]


@pytest.mark.slow
def test_a_mistyped_target_loses_its_row_unless_a_loss_is_named():
    y = 2 * EVEN[0] + NOISE
    y[7] = 1e5
    run = fitted(EVEN[0], y)
    assert run.model.evaluate((EVEN[1], 2 * EVEN[1]))["r2"] > 0.995
    assert "Left out 1 row" in run.warnings[0].message
    assert sum(fitted(EVEN[0], y, loss="squared").rows.values()) == 400


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.append(EVEN[0], 1e5), np.append(EVEN[0], 1e5)),
        (np.append(np.zeros(390), 2.0 ** np.arange(0, 30, 3)), NOISE),
        (np.where(NOISE > 1.3, -999, EVEN[0]), NOISE),
    ],
    ids=["extreme on both sides", "mostly zero", "too common for a slip"],
)
def test_values_that_are_no_slips_stay(x, y):
    data = without_outliers(zoo.read((x, y)), quantity=True, targets_too=True)
    np.testing.assert_array_equal(data.x[:, 0], x)
    assert data.advice == ()


def test_mending_a_slip_leaves_the_callers_data_alone():
    x = np.append(EVEN[0], 1e9)[:, None]
    frame = pd.DataFrame({"x": x[:, 0]})
    for source in (x, frame):
        mended = without_outliers(zoo.Dataset(source, np.append(NOISE, 0)), True, True)
        assert np.max(mended.x) < 100 < np.max(source)


@pytest.mark.parametrize("cause", ["category", "threshold", "class"])
def test_a_rare_group_is_no_set_of_slips(cause):
    rare = EVEN[0] > np.sort(EVEN[0])[-7]
    frame = pd.DataFrame({"km": EVEN[1], "y": np.where(rare, 2000, 200) + NOISE})
    frame["v"] = np.where(rare, "first", "second") if cause == "category" else EVEN[0]
    if cause == "class":
        frame = frame.assign(v=frame["y"], y=rare)
    data = zoo.read(frame, target="y")
    assert without_outliers(data, cause != "class", targets_too=True).advice == ()
