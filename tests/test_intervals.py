"""Prediction intervals hold their level overall, and on noisy and quiet rows alike."""

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.model.intervals import fit_residuals

FEATURES = {j: j == 2 for j in range(12)}


def covered(m, noise_of, seed):
    """For 4,000 new rows, whether the interval holds the value, its width, and the noise."""
    random = np.random.default_rng(seed)
    x = random.uniform(size=(m + 4000, 12))
    x[:, 1], x[:, 2] = x[:, 1] < 0.15, np.floor(30 * x[:, 2])
    predicted, noise = 1 + 9 * x[:, 3], noise_of(x) * np.ones(len(x))
    true = predicted + noise * random.normal(size=len(x))
    residuals = fit_residuals(x[:m], true[:m], predicted[:m], FEATURES)
    low, high = residuals.interval(x[m:], predicted[m:], 0.9)
    return (low <= true[m:]) & (true[m:] <= high), high - low, noise[m:]


@pytest.mark.parametrize("m", [19, 150, 5000])
def test_they_cover_skewed_errors_at_their_level(m):
    random, shares = np.random.default_rng(0), []
    for _ in range(300 if m < 1000 else 10):
        predicted, x = random.uniform(1, 9, m + 500), np.zeros((m + 500, 0))
        true = predicted * random.lognormal(0, 0.4, m + 500)
        residuals = fit_residuals(x[:m], true[:m], predicted[:m], {})
        low, high = residuals.interval(x[m:], predicted[m:], 0.9)
        shares.append(np.mean((low <= true[m:]) & (true[m:] <= high)))
    assert np.mean(shares) == pytest.approx(0.9, abs=0.012)


@pytest.mark.parametrize(
    "noise_of",
    [
        lambda x: 1 + 9 * x[:, 1],
        lambda x: 1 + 9 * (x[:, 2] % 5 == 0),
        lambda x: 1 + 9 * (x[:, 0] > 0.7),
        lambda x: 0.1 + np.abs(x[:, 0] - 0.5),
        lambda x: (1 + 4 * x[:, 1]) * (1 + 9 * x[:, 3]),
    ],
    ids=["flag", "category", "threshold", "both ends", "flag and prediction"],
)
def test_they_cover_noisy_and_quiet_rows_alike(noise_of):
    runs = [covered(2000, noise_of, seed) for seed in range(5)]
    is_covered, _, noise = map(np.concatenate, zip(*runs, strict=True))
    is_noisy = noise > noise.mean()
    assert is_covered[is_noisy].mean() == pytest.approx(0.9, abs=0.04)
    assert is_covered[~is_noisy].mean() == pytest.approx(0.9, abs=0.04)


def test_inputs_that_say_nothing_about_the_noise_do_not_widen_them():
    widths = [covered(1000, lambda x: 1, seed)[1].mean() for seed in range(10)]
    assert np.mean(widths) == pytest.approx(2 * 1.645, rel=0.03)


def test_too_few_errors_give_no_interval():
    residuals = fit_residuals(np.zeros((18, 0)), np.arange(18.0), np.zeros(18), {})
    with pytest.raises(zoo.InputError, match="needs 19 held-out errors"):
        residuals.interval(np.zeros((1, 0)), np.zeros(1), 0.9)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"hidden": 8, "validation": 0.5}])
def test_a_saved_model_widens_them_for_a_noisy_instrument(options, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": random.uniform(0, 5, 8000)})
    frame["scale"] = random.choice(["lab", "kitchen", "shop"], 8000, p=[0.6, 0.2, 0.2])
    noise = frame["scale"].map({"lab": 0.1, "kitchen": 2.0, "shop": 0.5})
    frame["mass"] = 4 * frame["dose"] + noise * random.normal(size=8000)
    zoo.train(frame[:2000], target="mass", out=tmp_path, **options)
    new = frame[2000:]
    low, high = zoo.load(tmp_path).interval(new)
    shares = new["mass"].between(low, high).groupby(new["scale"]).mean()
    np.testing.assert_allclose(shares, 0.9, atol=0.04)
