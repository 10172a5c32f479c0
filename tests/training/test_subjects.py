"""Where a model can recognise subjects, the score for new subjects is shown too."""

import numpy as np
import pandas as pd
import pytest

import zoo

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::zoo.ZooWarning")]


def visits(people, each, seed=0):
    """The measurements identify a person, and say nothing else about the outcome."""
    random, who = np.random.default_rng(seed), np.tile(np.arange(people), each)
    traits = random.normal(size=(people, 8))[who] + 0.1 * random.normal(size=(len(who), 8))
    frame = pd.DataFrame(traits).add_prefix("m")
    frame["age"] = random.integers(30, 70, people)[who]
    frame["k"] = random.permutation(people)[who]
    return frame.assign(y=random.normal(size=people)[who])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("number", {}),
        ("text", {}),
        ("text", {"drop": ["k"]}),
        ("number", {"hidden": 64}),
        ("number", {"validation": 0.2}),
    ],
)
def test_a_subject_column_is_found_whatever_it_is_called(kind, options):
    frame = visits(60, 10)
    if kind == "text":
        frame["k"] = "p" + frame["k"].astype(str)
    run = zoo.train(frame, target="y", **options)
    assert run.scores["validation"]["r2"] > 0.8 and run.scores["new_groups"]["r2"] < 0.2
    (warning,) = run.warnings
    assert warning.kind == "groups" and "group='k'" in warning.message


def test_an_identifier_that_is_left_out_still_shows_the_subjects():
    frame = visits(300, 2).assign(k=lambda frame: "p" + frame["k"].astype(str))[:-20]
    run = zoo.train(frame, target="y", hidden=256, validation=0.2)
    assert "left out" in dict(run.model.inputs.summary())["k"]
    assert run.scores["new_groups"]["r2"] < 0.1 < run.scores["validation"]["r2"]


def test_the_command_shows_both_scores_for_classes(cli, tmp_path):
    frame = visits(60, 10).assign(y=lambda frame: np.where(frame["y"] > 0, "ill", "well"))
    frame.to_csv(path := tmp_path / "visits.csv", index=False)
    text = cli("train", path, "--target", "y", "--out", tmp_path / "a")
    assert "new groups" in text.out and "--group 'k'" in text.err
    scores = cli("train", path, "--target", "y", "--out", tmp_path / "b", "--json").json
    assert scores["validation"]["accuracy"] > 0.95 and scores["new_groups"]["accuracy"] < 0.65


def test_a_sweeps_winner_is_scored_on_new_subjects():
    result = zoo.sweep(visits(60, 10), {"lr": [0.003, 0.01]}, target="y", hidden=64)
    assert result.run.scores["new_groups"]["r2"] < 0.2


def test_a_common_placeholder_does_not_hide_the_subjects():
    frame = visits(60, 10)
    frame["k"] = np.where(frame["k"] < 24, "unknown", "p" + frame["k"].astype(str))
    assert zoo.train(frame.drop(columns="age"), target="y").scores["new_groups"]["r2"] < 0.2


def test_grouping_by_another_column_does_not_hide_the_subjects():
    frame = visits(60, 10).assign(visit=np.arange(600) // 60)
    assert zoo.train(frame, target="y", group="visit").scores["new_groups"]["r2"] < 0.2


def test_a_column_with_one_value_per_class_does_not_stop_the_training():
    frame = visits(10, 20).assign(y=lambda frame: "c" + frame["k"].astype(str))
    frame["k"] = frame["y"]
    run = zoo.train(frame, target="y", drop=["k"], hidden=16, steps=300)
    assert run.scores["validation"]["accuracy"] == 1


def test_nothing_is_added_under_group():
    run = zoo.train(visits(60, 10), target="y", group="k", hidden=16)
    assert "new_groups" not in run.scores and run.warnings == ()


@pytest.mark.parametrize("effect", ["smooth", "in the measurements"])
def test_repeated_values_that_carry_over_to_new_ones_are_not_reported(effect):
    frame = visits(60, 10)
    frame["y"] = np.sin(frame["k"] / 8) if effect == "smooth" else frame["m0"] - frame["m1"]
    run = zoo.train(frame, target="y")
    assert "new_groups" not in run.scores and run.warnings == ()
