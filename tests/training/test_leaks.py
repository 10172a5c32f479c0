"""A validation score comes from rows that the model has not seen, or the user is told."""

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.data import folds, read, split

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

RANDOM = np.random.default_rng(0)
X, COINS = RANDOM.normal(size=(300, 20)), RANDOM.integers(2, size=300)
QUICK = {"hidden": 16, "epochs": 20}


def kinds(run):
    return [warning.kind for warning in run.warnings]


def test_random_labels_written_twice_score_as_chance():
    run = zoo.train((np.tile(X, (2, 1)), np.tile(COINS, 2)), validation=0.3)
    assert run.scores["validation"]["accuracy"] < 0.65


@pytest.mark.parametrize(
    "x",
    [
        X[:, :1],
        RANDOM.integers(0, 256, (300, 12, 12), dtype=np.uint8),
        pd.DataFrame(RANDOM.choice(list("abcde"), (300, 10))).add_prefix("c"),
        np.random.default_rng(3).integers(1, 6, (300, 6)),
    ],
    ids=["one measurement", "images", "categories", "ratings"],
)
@pytest.mark.parametrize("grouped", [False, True])
def test_copies_stay_on_one_side_of_every_split(x, grouped):
    origin = np.tile(np.arange(300), 2)
    data = read((x, COINS)).take(origin)
    groups = np.where(np.arange(600) < 300, origin // 3, np.arange(600)) if grouped else None
    data = zoo.Dataset(data.x, data.y, row_names=origin, groups=groups)
    pairs = [split(data, 0.2, True), *([*map(data.take, sides)] for sides in folds(data, 3, True))]
    for train, held_out in pairs:
        assert set(train.row_names).isdisjoint(held_out.row_names)
        assert not grouped or set(train.groups).isdisjoint(held_out.groups)


def test_rows_that_agree_by_chance_are_split_like_any_others():
    frame = pd.DataFrame({"sex": np.resize(["m", "f"], 300), "town": np.resize(list("abc"), 300)})
    for part in split(read((frame, frame["town"].to_numpy())), 0.2, True):
        assert len(part.x.drop_duplicates()) == 6


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("row", np.delete(np.arange(61), 20)),
        ("No.", np.arange(60) * 9),
        ("obs", np.r_[1:31, 1001:1031]),
        ("index", RANDOM.permutation(70)[:60]),
    ],
)
def test_a_row_number_with_gaps_is_left_out(name, numbers):
    frame = pd.DataFrame({name: numbers, "x": X[:60, 0], "y": np.arange(60) < 30})
    assert read(frame, target="y").left_out == {name: "row number"}


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("amount_paid", RANDOM.permutation(100)[:60]),
        ("num_employees", RANDOM.permutation(100)[:60]),
        ("reynolds_number", 500 * np.arange(60)),
    ],
)
def test_other_distinct_numbers_are_inputs(name, numbers):
    assert read(pd.DataFrame({name: numbers, "y": X[:60, 0]}), target="y").left_out == {}


def test_independent_rows_of_one_rounded_measurement_are_no_copies():
    height = np.random.default_rng(0).normal(170, 10, 800).round(1)
    data = zoo.read((height, height > 170))
    assert kinds(zoo.train(data.take(slice(600)), test=data.take(slice(600, None)), **QUICK)) == []


@pytest.fixture
def walk():
    days = pd.date_range("2020-01-01", periods=600)
    steps = np.random.default_rng(1).normal(size=600)
    return pd.DataFrame({"day": days, "x": np.resize(X, 600), "y": steps.cumsum()})


def test_a_model_that_relies_on_time_is_reported_and_can_be_split_by_it(walk):
    shuffled = walk.sample(frac=1, random_state=0)
    with pytest.warns(zoo.ZooWarning, match="time='day'"):
        mixed = zoo.train(shuffled, target="y", hidden=32)
    later = zoo.train(shuffled, target="y", time="day", hidden=32)
    assert mixed.scores["validation"]["r2"] > 0.8 > later.scores["validation"]["r2"]
    assert kinds(later) == []


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": 1.6e9 + 3600 * np.arange(600)},
        {"year": 1970 + np.arange(600) // 12, "month": np.arange(600) % 12},
        {"subject": 3 * np.arange(600)[::-1] // 2, "x": np.resize(X, 600)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_so_is_time_that_is_written_as_a_number(walk, columns):
    assert kinds(zoo.train(pd.DataFrame(columns | {"y": walk["y"]}), target="y", hidden=32)) == [
        "time"
    ]


def test_a_date_that_does_not_matter_is_not_reported(walk):
    assert kinds(zoo.train(walk.assign(y=np.sin(walk["x"])), target="y", **QUICK)) == []


def test_every_split_by_time_holds_out_later_rows(walk):
    data = read(pd.concat([walk, walk.assign(x=0)]), target="y", time="day")
    pairs = [split(data, 0.1, False), *([*map(data.take, s)] for s in folds(data, 3, False))]
    assert [len(held_out) for _, held_out in pairs] == [120, 300, 300, 300]
    for train, held_out in pairs:
        assert train.x["day"].max() < held_out.x["day"].min()


@pytest.mark.parametrize(
    ("leak", "y"),
    [
        (1.2 * X[:, 5] + X[:, 6] / 100, X[:, 5]),
        (np.where(COINS, "gone", "here"), COINS),
        (COINS + X[:, 6] / 100, np.where(COINS, "yes", "no")),
        (np.arange(300) % 3, np.resize(["b", "a", "c"], 300)),
    ],
)
def test_an_input_that_gives_the_target_away_is_named(leak, y):
    run = zoo.train(pd.DataFrame({"a": X[:, 0], "leak": leak, "y": y}), target="y", **QUICK)
    assert kinds(run) == ["leak"]
    assert "drop='leak'" in run.warnings[0].message


def test_test_rows_that_repeat_training_rows_are_counted(cli, tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "c": np.resize(["u", "v"], 300), "y": COINS})
    frame[:200].to_csv(tmp_path / "train.csv", index=False)
    frame[170:].to_csv(tmp_path / "test.csv", index=False)
    words = ["--target", "y", "--hidden", 16, "--epochs", 2, "--out", tmp_path / "out", "--json"]
    outcome = cli("train", tmp_path / "train.csv", "--test", tmp_path / "test.csv", *words)
    assert outcome.err.count("30 of the 130 test rows repeat") == 1
    assert outcome.json["warnings"][0]["kind"] == "repeated"
    assert kinds(zoo.train(frame[:200], target="y", test=frame[200:], **QUICK)) == []
