"""Any option can be swept, and each trial's results can be had."""

import numpy as np
import optax
import pandas as pd
import pytest

import zoo
from zoo.sweeps.ranking import edge_advice

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(80, 3))
CLASSES = (X, np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5]))
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=0.01 * (X[:, 0] + X[:, 1] ** 2))
SMALL = {"hidden": 4, "steps": 40, "dtype": "float64"}


@pytest.mark.parametrize(
    ("data", "name", "values", "chosen_by"),
    [
        (CLASSES, "schedule", ["constant", "cosine"], "validation_cost"),
        (CLASSES, "class_weight", [None, {0: 5.0}], "validation_accuracy"),
        (CLASSES, "optimizer", [optax.adamw, optax.adagrad], "validation_cost"),
        (TABLE, "drop", [["a"], ["c"]], "validation_cost"),
        (TABLE, "scale", [False, True], "validation_r2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_each_trial_is_the_training_of_its_setting(data, name, values, chosen_by):
    options = SMALL | ({"target": "y"} if data is TABLE else {})
    result = zoo.sweep(data, {name: values}, **options)
    assert result.chosen_by == chosen_by and len({row[name] for row in result.trials}) == 2
    metric = "r2" if data is TABLE else "accuracy"
    for row, value in zip(result.trials, values, strict=True):
        alone = zoo.train(data, **options, **{name: value})
        for part, scores in alone.scores.items():
            for figure in ("cost", metric):
                assert row[f"{part}_{figure}"] == pytest.approx(scores[figure], rel=1e-9)
        np.testing.assert_allclose(result.params(row)["W1"], alone.model.params["W1"], atol=1e-9)
        np.testing.assert_allclose(result.history(row)["cost"], alone.history["cost"], rtol=1e-9)
    best = (min if chosen_by.endswith("cost") else max)(row[chosen_by] for row in result.trials)
    assert result.best[chosen_by] == result.leaderboard[0][chosen_by] == best
    if name == "scale":  # the unscaled target is small, and so is its cost, however poor the fit
        assert result.best["scale"] and result.trials[0]["validation_cost"] < 0.1
        assert result.plot_heat_map()


def test_recipes_are_compared_on_the_same_held_out_rows():
    result = zoo.sweep(CLASSES, {"recipe": ["textbook", "auto"]}, **SMALL)
    assert result.to_frame()["validation_cost"].notna().all()


def test_settings_that_come_to_the_same_training_are_trained_once():
    result = zoo.sweep(CLASSES, {"batch_size": [500, 1000]}, **SMALL)
    assert (len(result.trials), result.timings.model_steps) == (2, 40)


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ({"target": ["a", "b"]}, {}, "cannot be swept"),
        ({"validation": [0, 0.2]}, {}, "needs held-out rows"),
        ({"output": ["softmax", "linear"]}, {}, "cannot be compared"),
        ({"steps": zoo.log_range(1, 9)}, {"random": 2}, "List its values"),
        ({"lr": [0.1, 0.2]}, {"optimizer": optax.adam(0.1)}, "has its own learning rate"),
        ({"schedule": ["cosine"] * 9 + ["cosin"]}, {"random": 1}, "Did you mean 'cosine'"),
        ({}, {"adaptive": 4, "halving": True}, "Leave out halving"),
    ],
)
def test_trials_that_could_not_be_compared_are_refused(over, options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.sweep(CLASSES, over, **options)


@pytest.mark.parametrize(
    ("values", "best", "end"),
    [
        ([0.1, 0.01, 1.0], 1.0, "high"),
        ([0.1, 0.01, 1.0], 0.01, "low"),
        ([0.1, 0.01, 1.0], 0.1, None),
        ([0.0, 0.01, 1.0], 0.0, None),
        ([0.1, 1.0], 1.0, None),
        (["8", "64", "128", "8,8"], "128", "high"),
        (list(range(1, 101)), 97, "high"),
        (["a", "b", "c"], "c", None),
    ],
)
def test_a_winner_at_the_end_of_its_range_is_pointed_out(values, best, end):
    advice = list(edge_advice({"x": best}, [{"x": value} for value in values], ["x"]))
    assert [f"the {end} end" in item.message for item in advice] == [True] * (end is not None)


def test_every_setting_is_scored_on_the_same_rows_whatever_its_loss(recwarn):
    y = np.where(np.arange(80) == 7, 1e4, X[:, 0] + X[:, 1])
    over = {"loss": [None, "squared"], "lr": [0.03]}
    default, named = zoo.sweep((X, y), over, validation=0.5, **SMALL).trials
    assert default["validation_r2"] == named["validation_r2"]
    assert not any("different rows" in str(warning.message) for warning in recwarn)
    with pytest.warns(zoo.ZooWarning, match="different rows"):
        zoo.sweep(CLASSES, {"validation": [0.1, 0.2]}, **SMALL)
