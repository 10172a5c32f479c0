"""Each line of advice appears when it should, and its suggested fix works."""

import ast
import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import zoo
from zoo import nn
from zoo.training.advice.health import baseline_loss
from zoo.training.preparation import Examples

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 8))
SIGNS = (X, (X[:, 0] * X[:, 1] > 0).astype(int))
COINS = (X, RANDOM.integers(2, size=400))
NOISY = (X, X[:, 0] + RANDOM.normal(size=400))
LARGE = (300 + 100 * X, SIGNS[1])
PRICES = (X**2, X[:, 0] ** 2)

# Runs of one shape share a compiled program, which keeps these tests quick.
AUTO = {"hidden": (16, 16)}
TEXTBOOK = {"recipe": "textbook", "hidden": (16, 16), "lr": 0.1}
DEEP = {**TEXTBOOK, "hidden": (16, 16, 16, 16, 16)}


def kinds(run):
    return [advice.kind for advice in run.advice]


def fixed(options, message):
    """The options that a user would type after reading the message."""
    fix = re.search(r"(?:[Uu]se \w+=|Leave out `).*", message)[0]
    if "recipe='auto'" in fix or fix == "Leave out `init`.":
        return {k: v for k, v in options.items() if k not in ("recipe", "init", "lr")}
    keywords = re.findall(r"(\w+)=('[\w-]+'|[\w.+-]*\w)", fix)
    return options | {name: ast.literal_eval(value) for name, value in keywords}


def headline(run):
    scores = run.scores.get("validation", run.scores["train"])
    return scores.get("r2", scores.get("accuracy"))


@pytest.mark.parametrize(
    ("kind", "words", "data", "options"),
    [
        ("identical", "act as 1", SIGNS, {**TEXTBOOK, "init": "zeros"}),
        ("identical", "act as 1", SIGNS, {**AUTO, "init": "zeros"}),
        ("dead", "too high", SIGNS, {**AUTO, "lr": 2}),
        ("dead", "not scaled", LARGE, TEXTBOOK),
        ("dead", "the output", PRICES, {"recipe": "textbook", "model": "age", "init": "zeros"}),
        ("dead", "large update", PRICES, {"recipe": "textbook", "model": "age", "lr": 0.4}),
        ("vanishing", "labels' entropy", SIGNS, {**DEEP, "init": "small"}),
        ("vanishing", "labels' entropy", SIGNS, {**DEEP, "activation": "sigmoid"}),
        ("stuck", "stuck at 0.688, the labels' entropy", SIGNS, {**AUTO, "lr": 1e-7}),
        ("stuck", "penalty", SIGNS, {**AUTO, "l2": 10}),
        ("baseline", "no hidden layer", SIGNS, {"model": "logistic"}),
    ],
)
def test_the_root_cause_alone_is_named_and_its_fix_works(kind, words, data, options):
    sick = zoo.train(data, **options)
    assert kinds(sick) == [kind]
    message = sick.advice[0].message
    assert words in message
    assert "\n" not in message
    well = zoo.train(data, **fixed(options, message))
    assert well.advice == ()
    assert headline(well) > 0.85 > headline(sick)


def test_divergence_names_a_learning_rate_that_works():
    options = {**TEXTBOOK, "lr": 50}
    with pytest.raises(zoo.DivergedError) as error:
        zoo.train(NOISY, **options)
    assert headline(zoo.train(NOISY, **fixed(options, str(error.value)))) > 0.4


def test_overfitting_and_its_fix():
    options = {**AUTO, "l2": 0, "keep": "last"}
    sick = zoo.train(NOISY, **options)
    assert kinds(sick) == ["overfitting"]
    well = zoo.train(NOISY, **fixed(options, sick.advice[0].message))
    assert well.advice == ()
    assert headline(well) > headline(sick) + 0.1


def test_memorising_a_wide_table_is_fixed_by_the_penalty():
    x = np.random.default_rng(1).normal(size=(300, 200))
    data = (x, x[:, :5].sum(axis=1) + x[:, 5] * x[:, 6])
    options = {"hidden": 64, "l2": 0, "validation": 0.4, "init": "he"}  # with no ridge start
    sick = zoo.train(data, **options)
    assert kinds(sick) == ["overfitting"]
    assert (
        headline(zoo.train(data, **fixed(options, sick.advice[0].message))) > headline(sick) + 0.1
    )


def test_wild_targets_are_fixed_by_the_absolute_loss():
    data, clean = (X, X[:, 0] + 200 * (np.arange(400) % 100 == 0)), (X, X[:, 0])
    sick = zoo.train(data, test=clean, **AUTO)
    assert kinds(sick) == ["baseline"]
    well = zoo.train(data, test=clean, **fixed(AUTO, sick.advice[0].message))
    assert well.scores["test"]["r2"] > 0.9 > sick.scores["test"]["r2"]


def test_a_rare_class_that_is_never_predicted():
    random = np.random.default_rng(2)
    x = random.normal(size=(4000, 2))
    y = (random.random(4000) < np.where(x[:, 0] > 0, 0.25, 0.01)).astype(int)
    sick = zoo.train((x, y), model="logistic")
    assert kinds(sick) == ["baseline"]
    well = zoo.train((x, y), **fixed({"model": "logistic"}, sick.advice[0].message))
    assert well.advice == ()
    exact = LogisticRegression(class_weight="balanced").fit(x, y).predict(x)[y == 1].mean()
    assert well.model.predict(x)[y == 1].mean() == pytest.approx(exact, abs=0.02)
    assert sick.model.predict(x)[y == 1].mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_are_noise_blame_the_data_and_not_the_network(seed):
    run = zoo.train(COINS, seed=seed, **AUTO)
    assert kinds(run) == ["baseline"]
    assert "--" not in run.advice[0].message


def test_test_data_triggers_nothing():
    run = zoo.train(SIGNS, test=(X, 1 - SIGNS[1]), **AUTO)
    assert run.scores["test"]["accuracy"] < 0.2
    assert run.advice == ()


def test_a_new_activation_can_be_found_dead(monkeypatch):
    relu = nn.ACTIVATIONS["relu"]
    halved = replace(relu, g=lambda Z: relu.g(Z) / 2, g_prime=lambda Z: relu.g_prime(Z) / 2)
    monkeypatch.setitem(nn.ACTIVATIONS, "halved", halved)
    assert kinds(zoo.train(LARGE, activation="halved", **TEXTBOOK)) == ["dead"]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "logistic"},
        {"hidden": 7, "init": "small", "seed": 1, "lr": 0.0075, "steps": 2500},
        {"hidden": (20, 7, 5), "init": "xavier", "seed": 1, "lr": 0.0075, "steps": 2500},
    ],
)
def test_the_published_cat_runs_are_quiet(real_data, options):
    assert zoo.train(real_data / "train_catvnoncat.h5", recipe="textbook", **options).advice == ()


def test_the_published_flower_run_is_quiet():
    options = {"hidden": 4, "activation": "tanh", "init": "small", "seed": 2, "lr": 1.2}
    assert zoo.train("flower", recipe="textbook", steps=10_000, **options).advice == ()


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("loss", "delta"), [("huber", 1), ("huber", 0.1), ("absolute", 1)])
def test_the_baseline_is_the_best_constant_under_the_networks_own_loss(loss, delta, is_weighted):
    random = np.random.default_rng(0)
    y, weights = random.lognormal(0, 1.5, (201, 1)), random.uniform(0, 2, (201, 1)) ** is_weighted
    errors = np.abs(y - np.linspace(0, 5, 5001))
    huber = np.where(errors < delta, errors**2 / 2, delta * (errors - delta / 2))
    expected = np.mean(weights * (huber if loss == "huber" else errors), axis=0).min()
    net = zoo.nn.Architecture((1, 1), (), "linear", loss, huber_delta=delta)
    examples = Examples(y, y, weights if is_weighted else None)
    assert baseline_loss(net, examples, examples) == pytest.approx(expected, rel=1e-4)
