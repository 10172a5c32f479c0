"""The default for a table."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import zoo
from zoo import nn
from zoo.data.features.bins import fit_bins
from zoo.flax import to_flax
from zoo.training.baselines import linear_network
from zoo.training.ensemble import candidates, fitting, stacking


def homes(m, seed):
    """Prices with a step, a category, noise that grows with them, and a useless column."""
    random = np.random.default_rng(seed)
    size, kind = random.uniform(1, 5, m), random.choice(["flat", "house"], m)
    mean = 10 * size + 15 * (size > 3) + 8 * (kind == "house")
    columns = {"size": size, "kind": kind, "colour": random.normal(size=m)}
    return pd.DataFrame(columns | {"price": mean * (1 + 0.08 * random.normal(size=m))}), mean


@pytest.fixture(scope="module")
def run():
    return zoo.train(homes(500, 0)[0], target="price", test=homes(3000, 1)[0])


def test_it_finds_the_step_and_its_validation_score_holds_on_new_rows(run):
    new, mean = homes(3000, 1)
    assert run.rows["validation"] == run.rows["train"] == 500
    assert np.sqrt(np.mean((run.model.predict(new) - mean) ** 2)) < 1.5
    for part, (rows, means) in {"validation": homes(500, 0), "test": (new, mean)}.items():
        noise = np.sqrt(np.mean((rows.price - means) ** 2))
        assert noise < run.scores[part]["rmse"] < 1.1 * noise


def test_intervals_cover_new_rows_and_widen_with_the_noise(run):
    new, mean = homes(3000, 1)
    low, high = run.model.interval(new, 0.9)
    assert 0.88 <= np.mean((low <= new.price) & (new.price <= high)) <= 0.93
    assert (high - low)[mean > 55].mean() > 2 * (high - low)[mean < 25].mean()


def test_importance_is_by_the_users_columns(run):
    assert pickle.loads(pickle.dumps(run)).importance == run.importance
    assert list(run.importance) == ["size", "kind", "colour"]
    assert run.importance["kind"] > 0.05 > 0.005 > abs(run.importance["colour"])


def test_it_is_one_ordinary_network_to_save_convert_and_export(run, tmp_path):
    run.save(tmp_path)
    model, new = zoo.load(tmp_path), homes(20, 2)[0]
    predicted, rows = run.model.predict(new), model.encode(new)
    np.testing.assert_array_equal(model.predict(new), predicted)
    np.testing.assert_array_equal(model.interval(new), run.model.interval(new))
    assert nn.architecture_of(model.params, output="linear") == model.net
    module, variables = to_flax(model.params, model.net)
    for outputs in (module.apply(variables, rows), model.export().call(rows)):
        np.testing.assert_allclose(model.target.decode(outputs), predicted, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["price", "kind"])
def test_members_train_by_hand_as_by_autodiff(monkeypatch, target):
    short = [replace(candidate, steps=100) for candidate in candidates.CANDIDATES]
    monkeypatch.setattr(candidates, "CANDIDATES", short)  # before rounding has grown
    data = homes(300, 0)[0]
    runs = [
        zoo.train(data, target=target, dtype="float64", gradients=g) for g in ("manual", "autodiff")
    ]
    np.testing.assert_allclose(*(run.history["cost"] for run in runs), 1e-8)
    np.testing.assert_allclose(*(run.scores["train"]["mean_loss"] for run in runs), 1e-6)


@pytest.mark.slow
def test_on_noise_it_reports_and_predicts_no_more_than_chance():
    costs = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        x, y = random.normal(size=(1200, 12)), np.arange(1200) % 2
        run = zoo.train((x[:200], y[:200]), test=(x[200:], y[200:]))
        costs.append([run.scores[part]["cost"] for part in ("validation", "test")])
    validation, test = np.mean(costs, axis=0)
    assert validation > np.log(2) - 0.003 and test < np.log(2) + 0.02


@pytest.mark.slow
def test_with_time_it_is_scored_on_the_latest_rows_and_then_trained_on_them():
    day = np.arange(400)
    table = pd.DataFrame({"day": day, "late": day >= 360, "x": np.cos(7 * day)})
    table["y"] = table.x + 5 * table.late
    run = zoo.train(table, target="y", time="day")
    assert run.rows["validation"] == 80 and run.scores["validation"]["rmse"] > 2
    assert run.scores["train"]["rmse"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("jump", [40, -60])
def test_a_drift_in_the_latest_rows_is_not_added_twice(jump):
    day, (a, noise) = np.arange(440), np.random.default_rng(0).normal(size=(2, 440))
    table = pd.DataFrame(
        {"day": day, "a": a, "y": day / 20 + jump * (day >= 330) + 10 * a + 3 * noise}
    )
    run = zoo.train(table[:400], target="y", time="day", test=table[400:])
    assert run.scores["test"]["rmse"] < abs(jump) / 3 < run.scores["validation"]["rmse"]


@pytest.mark.slow
def test_rows_that_cannot_be_folded_get_one_network():
    table = homes(40, 0)[0].assign(shop="a")
    run = zoo.train(table, target="price", group="shop", validation=0)
    assert run.model.net.sizes[1:] == (256, 256, 1)


@pytest.mark.slow
def test_an_interrupted_training_keeps_its_finished_members(run, tmp_path):
    def interrupt(done):
        if done > 0.8:
            raise KeyboardInterrupt

    data = homes(500, 0)[0]
    with pytest.raises(KeyboardInterrupt):
        zoo.train(data, target="price", out=tmp_path, progress=interrupt)
    resumed = zoo.train(data, target="price", out=tmp_path)
    assert resumed.timings.resumed_steps > 0.8 * run.timings.model_steps
    np.testing.assert_equal(resumed.model.params, run.model.params)
    assert not list(tmp_path.glob(".checkpoint*"))


@pytest.mark.slow
def test_a_share_that_is_asked_for_is_held_out_of_everything():
    data = zoo.read(homes(200, 0)[0], target="price")
    run = zoo.train(data, validation=0.25)
    known, held_out = zoo.split(data, 0.25, stratify=False)
    alone = zoo.train(known, validation=0)
    assert run.hyperparameters.is_ensemble and "validation" not in alone.scores
    assert run.scores["validation"] == alone.model.evaluate(held_out)


@pytest.mark.slow
def test_a_number_that_is_a_code_is_looked_up():
    random = np.random.default_rng(0)
    miles, origin = np.sort(random.uniform(100, 3000, 120)).round(1), random.choice(["a", "b"], 120)
    route = random.integers(120, size=2500)
    table = pd.DataFrame(
        {"miles": miles[route], "delay": random.normal(size=2500), "y": origin[route]}
    )
    assert zoo.train(table[:1500], target="y").model.evaluate(table[1500:])["accuracy"] > 0.99


def test_only_a_rough_relation_gives_a_number_one_hot_values():
    random = np.random.default_rng(0)
    x = random.integers(60, size=(3000, 3)).astype(float)
    y = (
        np.exp(x[:, 0] / 15)
        + 9 * random.normal(size=60)[x[:, 1].astype(int)]
        + random.normal(size=3000)
    )
    fitted = fit_bins(x, y[:, None], range(3), 16, 100)
    assert [(len(bins.edges), len(bins.values)) for bins in fitted] == [(17, 0), (17, 60), (17, 0)]


@pytest.mark.parametrize(
    ("options", "is_default"),
    [
        ({}, True),
        ({"output": "linear", "seed": 3, "gradients": "manual", "validation": 0.2}, True),
        ({"hidden": (8,)}, False),
        ({"model": "deep"}, False),
        ({"lr": 0.1}, False),
        ({"recipe": "textbook"}, False),
        ({"scale": False}, False),
    ],
)
def test_naming_a_network_or_a_training_gives_exactly_that(options, is_default):
    data = zoo.read("diabetes")
    assert candidates.is_default(options, data) == is_default


def test_merged_networks_give_their_weighted_sum():
    X = np.random.default_rng(0).normal(size=(3, 9))
    nets = [nn.deep((3, *hidden, 2), output="linear") for hidden in ((4, 2), (1, 5))]
    members = [jax.device_get(nn.init(net, 1)) for net in nets]
    W, b = np.arange(6.0).reshape(2, 3), np.array([[1.0], [-2]])
    merged = fitting.weighted_sum([*members, linear_network(W, b, [1, 1])], [0.3, 2, 1])
    first, second = (nn.predict(params, net, X) for params, net in zip(members, nets, strict=True))
    predicted = nn.predict(merged, nn.architecture_of(merged, output="linear"), X)
    np.testing.assert_allclose(predicted, 0.3 * first + 2 * second + W @ X + b, atol=1e-5)


def test_stacking_shrinks_an_overconfident_candidate_and_ignores_a_useless_one():
    random = np.random.default_rng(0)
    Z = random.normal(size=(20_000, 1))
    y = (random.uniform(size=Z.shape) < 1 / (1 + np.exp(-Z))).astype(float)
    offsets = np.stack([4 * Z, random.normal(size=Z.shape)], axis=2)
    stacker = stacking.Stacker(
        nn.deep((1, 1), output="sigmoid"), 0 * Z, offsets, y, np.ones(len(y))
    )
    weights = stacker.fit(np.ones(len(y), bool))
    np.testing.assert_allclose(weights, [0.25, 0], atol=0.02)
