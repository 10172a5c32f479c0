"""The defaults give a good model, and stay sensible when part of them is overridden."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import zoo
from zoo import nn
from zoo.data.readers.builtin import BUILT_IN
from zoo.training.network import read_target
from zoo.training.preparation import prepare
from zoo.training.recipes import resolve

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 6))
Y = np.abs(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * RANDOM.normal(size=600)
AGES = np.exp(2 * X[:, 0])  # most are far below their mean


def resolved(x, y, **options):
    data = zoo.read((x, y))
    problem = prepare(data, None, read_target(data, options), options)
    return problem, resolve(options, problem)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_set_is_close_to_the_best_classical_model_with_no_advice(name):
    data = zoo.read(name)
    tested = np.arange(len(data)) % 4 == 3
    train, test = data.take(~tested), data.take(tested)
    run = zoo.train(train, test=test)
    scores = run.scores["test"]
    rivals = [Ridge()] if "r2" in scores else [LogisticRegression(), KNeighborsClassifier()]
    fitted = [make_pipeline(StandardScaler(), rival).fit(train.x, train.y) for rival in rivals]
    best_rival = max(rival.score(test.x, test.y) for rival in fitted)
    assert scores.get("r2", scores.get("accuracy")) > best_rival - 0.05
    assert run.advice == ()
    assert run.rows["validation"] == len(train)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "gd"},
        {"optimizer": "momentum"},
        {"activation": "sigmoid"},
        {"hidden": [32] * 10},
        {"batch_size": 2},
        {"loss": "absolute"},
        {"wire": {f"unit {i}": ["x2", "x3"] if i % 4 else ["x1"] for i in range(16)}, "hidden": 16},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_override_still_learns_a_curved_target(options):
    run = zoo.train((X, Y), **{"hidden": (32, 32), **options})
    assert run.scores["validation"]["r2"] > 0.8
    assert run.advice == ()


@pytest.mark.parametrize("init", [None, *nn.INITS])
@pytest.mark.parametrize("hidden", [(), (3, 2)])
def test_a_relu_output_never_starts_dead(hidden, init):
    """The inputs are all positive, as pixels are, so one unlucky sign would do it."""
    chosen = {"output": "relu", "hidden": hidden, "scale": False} | ({"init": init} if init else {})
    problem, recipe = resolved(5 + X[:256], AGES[:256], **chosen)
    for seed in range(200):
        params = recipe.initializer.params(recipe.net, problem, seed)
        A = problem.train.x.T
        for l in recipe.net.layers:
            A = np.maximum(params[f"W{l}"] @ A + params[f"b{l}"], 0)
        assert A.any()


def test_a_relu_output_is_given_only_targets_that_it_can_reach():
    problem, _ = resolved(X, AGES, output="relu")
    assert problem.train.y.min() >= 0
    with pytest.raises(zoo.InputError, match="cannot go below 0"):
        resolved(X, Y, output="relu")


@pytest.mark.parametrize(
    ("options", "shares"),
    [({}, [0.9, 0.08, 0.02]), ({"class_weight": "balanced"}, [1 / 3] * 3)],
)
def test_the_first_answer_is_the_classes_shares(options, shares):
    problem, recipe = resolved(X, np.repeat([0, 1, 2], [540, 48, 12]), hidden=(), **options)
    params = recipe.initializer.params(recipe.net, problem, 0)
    answer = nn.predict(params, recipe.net, problem.train.x[:1].T)
    np.testing.assert_allclose(answer[:, 0], shares, rtol=1e-5)


def test_the_work_grows_no_faster_than_the_rows_and_the_penalty_fades():
    rows = [100, 10_000, 1_000_000]
    recipes = [resolved(np.resize(X[:, :2], (m, 2)), np.resize(Y, m))[1] for m in rows]
    epochs = [recipe.steps * recipe.batch_size / m for recipe, m in zip(recipes, rows, strict=True)]
    assert epochs[0] > epochs[1] > epochs[2] >= 10
    assert recipes[0].l2 > recipes[1].l2 > recipes[2].l2
