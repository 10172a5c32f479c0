"""A reported score comes from rows that chose nothing, and a probability means what it says."""

from dataclasses import replace

import numpy as np
import pytest

import zoo


def test_the_validation_labels_do_not_touch_the_model():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 8))
    data = zoo.read((x, x[:, 0] + 2 * random.normal(size=200)))
    options = {"hidden": 32, "lr": 0.03, "l2": 0, "epochs": 60, "validation": 0.3, "scale": False}
    is_held_out = np.isin(x[:, 0], zoo.split(data, 0.3, stratify=False)[1].x[:, 0])
    other = replace(data, y=np.where(is_held_out, -data.y, data.y))
    first, second = zoo.train(data, **options), zoo.train(other, **options)
    assert first.kept_step < first.hyperparameters.steps
    assert first.scores["validation"]["cost"] != second.scores["validation"]["cost"]
    np.testing.assert_equal(first.model.params, second.model.params)


@pytest.mark.slow
def test_on_noise_a_cross_validated_sweep_finds_nothing_and_says_that_its_winner_was_chosen():
    x, y = np.random.default_rng(0).normal(size=(120, 10)), np.arange(120) % 2
    swept = zoo.sweep((x, y), {"lr": zoo.log_range(1e-3, 1, 7)}, hidden=32, folds=10)
    costs = [row["validation_cost"] for row in swept.leaderboard]
    assert min(costs) > 0.68 and np.median(costs) > np.log(2)
    assert "optimistic" in repr(swept)


def test_the_two_curves_are_of_one_measure_whatever_the_penalty():
    x = np.random.default_rng(0).normal(size=(100, 3))
    run = zoo.train((x, x[:, 0] > 0), recipe="textbook", l2=9, lr=1e-4, steps=20, validation=0.3)
    assert run.history["cost"][-1] > 100
    assert run.history["training_loss"][-1] == pytest.approx(
        run.scores["train"]["mean_loss"], rel=1e-5
    )
    assert run.plot_learning_curve().axes[0].get_ylim()[1] < 2


def rare(m, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(m, 3))
    return x, np.where(random.uniform(size=m) < 1 / (1 + np.exp(4.3 - x[:, 0])), "ill", "well")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"hidden": 16}, {"model": "one-vs-all"}, {}])
def test_class_weights_move_the_decisions_and_not_the_probabilities(options, tmp_path):
    run = zoo.train(rare(3000, 0), class_weight="balanced", out=tmp_path, **options)
    model, (x, y) = zoo.load(tmp_path), rare(20_000, 1)
    assert model.probabilities(x)[:, 0].mean() == pytest.approx(np.mean(y == "ill"), abs=0.006)
    assert model.evaluate((x, y)).classes[0]["recall"] > 0.5
    assert run.headline == "auc" and run.table()[1][0][0] == "auc"
    is_well = model.probabilities(x)[:, 1] > 0.9
    if model.target.width == 1:
        np.testing.assert_array_equal(model.predict(x, threshold=0.9) == "well", is_well)
