"""Distinct values stay distinct, no row goes unmentioned, and the target is what it seems."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import zoo
from tests.data.fitted import fit_inputs
from zoo.data import fit_target, read, read_like
from zoo.errors import InputError
from zoo.training.preparation import prepare

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")


def table(tmp_path, cells, rows=40):
    path = tmp_path / "table.csv"
    pd.DataFrame({"v": np.resize(cells, rows), "n": np.arange(rows) / 2}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["1.1", "1.10", "2.25"], {"categories": "v"}),
        (["1.1", "1.10", "1.2"], {}),
        (["1.2", "1.20", "1.3"], {}),
        (["None", "", "Brick"], {}),
        (["None", ""], {}),
        (["+", "-", "?"], {}),
        (["NA", "EU", ""], {}),
        (["yes", "no", "None", ""], {}),
        (["90071992547409931", "90071992547409932"], {}),
    ],
)
def test_each_category_gets_its_own_input(cells, options, tmp_path):
    path = table(tmp_path, cells)
    inputs = fit_inputs(read(path, target="n", **options), True)
    alone = [inputs.expanded(read_like({"v": cell}, inputs, None))[0] for cell in cells]
    np.testing.assert_array_equal(np.sum(alone, axis=0), np.ones(len(cells)))
    np.testing.assert_array_equal(np.sum(alone, axis=1), np.ones(len(cells)))


def test_an_unseen_spelling_matches_where_only_one_value_can_be_meant(tmp_path):
    inputs = fit_inputs(
        read(table(tmp_path, ["2.50", "1.1", "1.10", ""]), target="n", categories="v"), True
    )
    (column,) = inputs.columns
    new = read_like({"v": ["2.5", "N/A", "1.100"]}, inputs, None)
    assert column.codes(new.x["v"]).tolist() == [column.values.index("2.50"), 0, -1]


def test_prices_typed_two_ways_are_still_numbers(tmp_path):
    path = table(tmp_path, ["2.5", "2.50", "3.75", "4", "2.10", "2.1"])
    assert read(path, target="n").x["v"].tolist()[:2] == [2.5, 2.5]


@pytest.mark.parametrize(
    "cells", [["1.1", "1.10", "1.2"], ["+", "-", "?"], ["None", "a", "b"], ["NA", "EU", "Asia"]]
)
def test_each_is_a_class_and_can_be_chosen(cells, tmp_path):
    path = table(tmp_path, cells, rows=30)
    assert sorted(fit_target(read(path, target="v"), None, False).classes) == sorted(cells)
    for place, cell in enumerate(cells):
        chosen = read(path, target="n", where={"v": cell})
        assert chosen.y.tolist() == (np.arange(place, 30, 3) / 2).tolist()
        assert (read(path, target="v", positive=cell).y == cell).sum() == 10
    assert set(read(path, target="v", classes=cells[::2]).y) == set(cells[::2])


@pytest.mark.slow
def test_a_category_of_2000_values_is_learnt():
    random = np.random.default_rng(0)
    codes, effect = random.integers(2000, size=20_000), random.normal(size=2000)
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes], "y": effect[codes]})
    run = zoo.train(frame[:16_000], target="y", test=frame[16_000:], hidden=32)
    assert run.scores["test"]["r2"] > 0.95
    assert "repeated" not in [warning.kind for warning in run.warnings]


def test_categories_are_held_as_codes():
    codes = np.random.default_rng(0).integers(500, size=(3, 100_000))
    frame = pd.DataFrame(dict(zip("abc", codes, strict=True))).astype("category")
    data = read((frame, codes[0] % 2))
    target = fit_target(data, None, False)
    tracemalloc.start()
    problem = prepare(data, None, target, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert problem.inputs.width == 1500
    assert peak < 100_000 * 1500 * 4 / 20


@pytest.mark.parametrize("gap", ["", "NA", "?", "-999"])
@pytest.mark.parametrize("cells", [["1.5", "2.5"], ["cat", "dog"], ["yes", "no"]])
def test_rows_with_no_target_are_left_out_and_counted(cells, gap, tmp_path):
    data = read(table(tmp_path, [*cells, *cells, gap]), target="v", missing="-999.0")
    assert (len(data), len(set(data.y))) == (32, 2)
    assert "Left out 8 rows with no v, of 40" in data.advice[0].message
    assert data.advice[0].message.endswith("line 6.")


def test_a_dash_among_yes_and_no_is_a_class_of_its_own(tmp_path):
    y = read(table(tmp_path, ["yes", "Y", "yes", "no", "-"]), target="v").y
    assert y[:5].tolist() == ["yes", "yes", "yes", "no", "-"]


GROUPS = [("East", [10, 25, 7.5]), ("West", [3, 80]), ("North", [41, 5, 6])]


@pytest.mark.parametrize(
    "label", ["Subtotal", "{} Total", "Total for {}", "Zwischensumme", "All", ""]
)
@pytest.mark.parametrize("above", [False, True])
def test_subtotals_are_recognised(label, above, tmp_path):
    rows = []
    for region, sales in GROUPS:
        total, parts = [(label.format(region), sum(sales), 1)], [(region, x, 2) for x in sales]
        rows += total + parts if above else parts + total
    frame = pd.DataFrame(rows, columns=["region", "sales", "y"])
    frame.to_csv(tmp_path / "sales.csv", index=False)
    with pytest.raises(InputError, match=f"line {2 if above else 5} is a row of totals .*'sales'"):
        read(tmp_path / "sales.csv", target="y")
    with pytest.raises(InputError, match="subtotal"):
        read(frame, target="y")


def test_a_last_label_that_equals_the_sum_of_the_others_is_data():
    assert len(read(pd.DataFrame({"a": 0.5, "y": [1, -1] * 10 + [1, 1]}), target="y")) == 22


def test_a_brand_named_total_is_data():
    brands = np.resize(["Shell", "BP", "Total", "Esso"], 40)
    litres = np.random.default_rng(0).integers(1, 5, 40)
    assert len(read(pd.DataFrame({"brand": brands, "l": litres, "y": 1}), target="y")) == 40


def targets():
    random = np.random.default_rng(0)
    x, even = random.normal(size=(3000, 8)), np.arange(3000) % 100
    centres = random.normal(size=(100, 8))
    tailed = np.minimum(random.zipf(1.3, 3000), 60) - 1
    yield "diabetes", *load_diabetes(return_X_y=True), "quantity"
    yield "100 classes", x + centres[even], even, "classes"
    yield "100 classes of noise", x, even, "classes"
    yield "100 classes with odd numbers", x + centres[even], 1000 + 7 * even, "classes"
    yield "classes with a long tail", x + centres[tailed], tailed, "classes"
    yield "a score from 0 to 99", x + even[:, None] / 30, even, "quantity"
    yield "ages of noise", x, random.integers(18, 80, 3000), "quantity"
    yield "counts", x, random.poisson(np.exp(1.5 + x[:, 0] / 2)), "quantity"
    yield "marks of noise", x, np.clip(random.normal(10, 4, 3000), 0, 20).round(), "quantity"
    yield "stars", x, 1 + even % 5, "classes"


@pytest.mark.parametrize(
    ("name", "x", "y", "task"), list(targets()), ids=[case[0] for case in targets()]
)
def test_one_rule_tells_classes_from_a_regression_target(name, x, y, task):
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    for data in (read((x, y.astype(int))), read((x, y.astype(float))), read(frame, target="y")):
        assert fit_target(data, None, False).task == task


def test_a_count_that_follows_from_categories_is_a_quantity():
    a, b, noise = np.random.default_rng(0).integers([[5], [4], [3]], size=(3, 1000))
    frame = pd.DataFrame({"a": a, "b": b}).astype("category").assign(y=3 * a + 2 * b + noise)
    assert fit_target(read(frame, target="y"), None, False).task == "quantity"


@pytest.mark.slow
@pytest.mark.parametrize(("values", "cure"), [(5, "output='linear'"), (150, "output='softmax'")])
def test_advice_names_the_other_reading(values, cure):
    random = np.random.default_rng(0)
    data = (random.normal(size=(200, 3)), random.integers(values, size=200))
    assert cure in zoo.train(data, hidden=8).advice[0].message
