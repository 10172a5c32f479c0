"""Scores and their intervals."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

import zoo
from zoo import metrics
from zoo.data import fit_target


def scored(kind, m, seed, repeats=1):
    random = np.random.default_rng(seed)
    signal = random.normal(size=m)
    if kind == "quantity":
        y, outputs = signal + random.normal(size=m), signal
    else:
        outputs = 1 / (1 + np.exp(1 - 1.5 * signal))
        y = (random.uniform(size=m) < outputs).astype(int)
    y, outputs, groups = (np.repeat(a, repeats) for a in (y, outputs, np.arange(m)))
    data = zoo.Dataset(np.zeros((len(y), 1)), y, groups=groups if repeats > 1 else None)
    target = fit_target(data, kind, False)
    answers = metrics.Predictions(
        target.decode(outputs[:, None]), outputs[:, None], (outputs - y) ** 2
    )
    return metrics.score(target, data, answers, answers)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["quantity", "classes"])
def test_each_interval_holds_its_true_value_95_times_in_100(kind):
    true, samples = scored(kind, 400_000, 0), [scored(kind, 300, seed) for seed in range(1, 401)]
    for name, value in true.items():
        held = np.mean([s.intervals[name][0] <= value <= s.intervals[name][1] for s in samples])
        assert 0.92 <= held <= 0.98, name


@pytest.mark.parametrize("kind", ["quantity", "classes"])
def test_the_rows_of_a_group_count_as_one(kind):
    once, repeated = scored(kind, 80, 0), scored(kind, 80, 0, repeats=5)
    for name in once:
        assert repeated.intervals[name] == pytest.approx(once.intervals[name])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("task", "width"),
    [("quantity", 1), ("quantity", 3), ("labels", 3), ("classes", 2), ("classes", 5)],
)
def test_the_metrics_are_those_of_scikit_learn(task, width):
    random = np.random.default_rng(0)
    y = (
        random.integers(width, size=60)
        if task == "classes"
        else random.integers(2, size=(60, width))
    )
    data = zoo.Dataset(np.zeros((60, 1)), y)
    target = fit_target(data, task, False)
    data = data.take(np.flatnonzero(y.reshape(60, -1)[:, 0] != 3))  # a class without rows
    outputs = random.uniform(size=(len(data), target.width)).round(1)  # with ties
    outputs[:, 2:3] = 0  # a class that is never predicted
    true, predicted = target.values(data), target.decode(outputs)
    answers = metrics.Predictions(predicted, outputs, np.ones(len(data)))
    scores = metrics.score(target, data, answers, answers)
    if task == "quantity":
        assert scores["r2"] == pytest.approx(reference.r2_score(true, predicted))
        assert scores["rmse"] == pytest.approx(reference.root_mean_squared_error(true, predicted))
        assert scores["mae"] == pytest.approx(reference.mean_absolute_error(true, predicted))
        return
    columns = (values.reshape(len(data), -1).T for values in (true, predicted))
    balanced = np.mean(list(map(reference.balanced_accuracy_score, *columns)))
    assert scores["balanced_accuracy"] == pytest.approx(balanced)
    one_hot, p = (metrics.by_class(target, values) for values in (target.encode(data), outputs))
    expected = reference.precision_recall_fscore_support(
        true, predicted, labels=range(width), zero_division=np.nan
    )
    expected += (list(map(reference.roc_auc_score, one_hot.T, p.T)),)
    for name, values in zip(("precision", "recall", "f1", "rows", "auc"), expected, strict=True):
        np.testing.assert_allclose([row[name] for row in scores.classes], values)


def test_the_figures_of_a_small_case():
    data = zoo.Dataset(np.zeros((5, 1)), np.array(["a", "a", "a", "b", "b"]))
    target, p = fit_target(data, "classes", False), np.array([[0.1], [0.2], [0.7], [0.6], [0.9]])
    answers = metrics.Predictions(target.decode(p), p, np.ones(5))
    scores = metrics.score(target, data, answers, answers)
    expected = {
        "accuracy": 0.8,
        "auc": 5 / 6,
        "balanced_accuracy": 5 / 6,
        "brier": 0.284,
        "mean_loss": 1,
    }
    assert scores == pytest.approx(expected)
    expected = {"class": "b", "rows": 2, "precision": 2 / 3, "recall": 1, "f1": 0.8, "auc": 5 / 6}
    assert scores.classes[1] == pytest.approx(expected)

    right = answers._replace(predictions=data.y)
    assert metrics.score(target, data, right, right).intervals["accuracy"] == pytest.approx(
        (0.5655, 1), abs=1e-4
    )
    one_class = metrics.score(target, replace(data, y=np.array(["a"] * 5)), answers, answers)
    assert np.isnan(one_class["auc"]) and one_class["accuracy"] == pytest.approx(0.4)
