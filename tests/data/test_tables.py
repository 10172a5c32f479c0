"""What each column is taken for, and new data read as the model's columns say."""

import argparse

import numpy as np
import pandas as pd
import pytest

from tests.data.fitted import fit_inputs
from zoo.cli import options as command_line
from zoo.config import Reading
from zoo.data import fit_target, read, read_like, split
from zoo.errors import InputError

M = 40


@pytest.fixture
def homes():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "HomeID": random.permutation(10 * M)[:M],
            "area": random.uniform(30, 200, M).round(1),
            "zip": np.resize([2134, 98178, 10001], M),
            "kind": np.resize(["flat", "house"], M),
            "sold": pd.date_range("2020-01-01", periods=M, freq="30D"),
            "country": "US",
            "price": random.uniform(1, 9, M),
        }
    )


@pytest.fixture
def model(homes):
    dataset = read(homes, target="price", categories="zip")
    inputs = fit_inputs(dataset, scale=True)
    return inputs, inputs.expanded(dataset)


def encoded(source, inputs, **options):
    return inputs.expanded(read_like(source, inputs, None, **options))


def test_the_summary_says_how_each_column_was_read(homes, tmp_path):
    homes.assign(
        no=range(1, M + 1),
        day=range(1, M + 1),
        paid=np.arange(M) * 7,
        shop_id=np.arange(M) % 4,
        note=[f"seen by {i}" for i in range(M)],
        children=np.resize(["0", "1", "2", "3+"], M),
        lift=np.resize(["Y", "N", ""], M),
        version=np.resize(["1.0.10", "1.2.0"], M),
        site=np.resize(["N", "F", "T"], M),
        blank="",
    ).to_csv(tmp_path / "homes.csv")
    dataset = read(tmp_path / "homes.csv", target="PRICE", categories=" Zip", drop="kind")
    assert dict(fit_inputs(dataset, scale=True).summary()) == {
        "area": "number",
        "zip": "category: 3 values",
        "sold": "date: time, season",
        "day": "number",
        "paid": "number",
        "shop_id": "category: 4 values",
        "children": "category: 4 values",
        "version": "category: 2 values",
        "site": "category: 3 values",
        "lift": "true or false, as 1 or 0",
        "column 1": "left out: has no name",
        "HomeID": "left out: identifier",
        "kind": "left out: as asked",
        "no": "left out: row number",
        "note": "left out: identifier or free text: 40 values in 40 cells",
        "country": "left out: constant",
        "blank": "left out: empty",
    }


def test_a_column_asked_for_by_name_is_used_as_it_is(homes):
    dataset = read(homes, target="price", columns=["homeid", "area"])
    inputs = fit_inputs(dataset, scale=False)
    assert inputs.names == ("HomeID", "area")
    np.testing.assert_array_equal(inputs.expanded(dataset), homes[["HomeID", "area"]])


def test_new_data_is_matched_by_name_or_taken_in_order(homes, model, tmp_path):
    inputs, expected = model
    shuffled = homes[["sold", "kind", "zip", "area"]].rename(columns=str.upper).assign(extra="?")
    unlabelled = homes.drop(columns="price")
    unlabelled.to_csv(tmp_path / "bare.csv", header=False, index=False)
    for source in (shuffled, unlabelled.to_numpy(), homes.to_numpy().tolist()):
        np.testing.assert_array_equal(encoded(source, inputs), expected)
    np.testing.assert_array_equal(encoded(tmp_path / "bare.csv", inputs, header=False), expected)
    with pytest.raises(InputError, match=r"lacks the model's column 'area'.*header=False"):
        encoded(tmp_path / "bare.csv", inputs)
    with pytest.raises(InputError, match="3 features per row, but the model takes 4 or 6 or 7"):
        encoded([[1, 2, 3]], inputs)


def test_one_row_is_read_as_the_model_says(homes, model, tmp_path):
    inputs, expected = model
    area = str(homes["area"][0]).replace(".", ",")
    (tmp_path / "one.csv").write_text(f"zip;area;kind;sold\n02134;{area};Flat;20200101\n")
    row = homes.iloc[0]
    for source in (tmp_path / "one.csv", row, row.to_dict(), [row.to_dict()], row.tolist()):
        np.testing.assert_array_equal(encoded(source, inputs), expected[:1])


def test_names_and_categories_may_be_typed_another_way(tmp_path):
    rows = {"zip_code": [98178, 2134], "sex": ["M", "F"], "state": ["Good", "Bad"], "y": [1, 2]}
    dataset = read(pd.DataFrame(rows), target="y", categories="zip_code")
    inputs = fit_inputs(dataset, True)
    (tmp_path / "new.csv").write_text("Zip Code,sex,state\n98\xa0178,m,good.\n", encoding="utf-8")
    np.testing.assert_array_equal(
        encoded(tmp_path / "new.csv", inputs), inputs.expanded(dataset)[:1]
    )


def test_unseen_categories_and_empty_cells_can_be_predicted(homes, model, tmp_path):
    inputs, _ = model
    (tmp_path / "new.csv").write_text(
        "area,zip,kind,sold,price\n,55555,,,\n,2134,tent,,\n1,2134,flat,2020-01-01,"
    )
    x = pd.DataFrame(encoded(tmp_path / "new.csv", inputs), columns=inputs.names)[:2]
    median = homes.assign(area=homes["area"].median())
    assert x["area"].tolist() == [encoded(median, inputs)[0, 0]] * 2
    assert x["zip"].sum(axis=1).tolist() == [0, 1]
    assert not x["kind"].to_numpy().any()
    assert np.isfinite(x.to_numpy()).all()


def test_text_in_a_column_of_numbers_is_refused_at_prediction(homes, model):
    with pytest.raises(InputError, match="row 1: 'big' in column 'area' is not a number"):
        encoded(homes.assign(area="big"), model[0])


def test_a_model_of_a_file_with_no_header(tmp_path):
    path = tmp_path / "table.data"
    path.write_text("a,1.5,7\nb,2.5,8\na,0.5,9\n")
    inputs = fit_inputs(read(path, target=1), scale=False)
    for content in ("b,2,8\n", "2,8\n", "b,2,8,\n", "size,weight\n2,8\n", ",0,1,2\n0,b,2,8\n"):
        path.write_text(content)
        assert encoded(path, inputs).tolist() == [[2, 8]]
    path.write_text("2,8,\n")  # a target of 2 and a missing cell, or a delimiter at the end?
    with pytest.raises(InputError, match="with or without the target"):
        encoded(path, inputs)


def test_a_row_of_text_that_equals_the_header_is_data(tmp_path):
    (tmp_path / "words.csv").write_text("word,y\nother,n\nword,y\n")
    assert read(tmp_path / "words.csv", target="y").y.tolist() == ["n", "y"]


def test_a_table_of_one_column_loses_no_row(tmp_path):
    inputs = fit_inputs(read(pd.DataFrame({"floor area": [1, 2, 6], "y": 1}), target="y"), False)
    (tmp_path / "new.csv").write_text('floor area\n1,5\n""\n-\n4\n')
    assert encoded(tmp_path / "new.csv", inputs).tolist() == [[1.5], [2], [2], [4]]
    assert encoded([5, 7], inputs).tolist() == [[5], [7]]


def test_a_model_of_an_array_takes_a_table_in_order(tmp_path):
    inputs = fit_inputs(read((np.eye(3), [0, 1, 2])), scale=False)
    for content in ("4,5,6\n", "a,b,c\n4,5,6\n", ",0,1,2\n0,4,5,6\n", "a,y,b,c\n4,1,5,6\n"):
        (tmp_path / "new.csv").write_text(content)
        assert encoded(tmp_path / "new.csv", inputs).tolist() == [[4, 5, 6]]


def test_where_filters_training_and_test_rows_but_not_predictions(homes):
    dataset = read(homes, target="price", where={"Kind": "FLAT"})
    np.testing.assert_array_equal(dataset.y, homes["price"][::2])
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    assert len(read_like(homes, inputs, target)) == M // 2
    assert len(read_like(homes, inputs, None)) == M
    with pytest.raises(InputError, match="Did you mean 'house'"):
        read(homes, target="price", where={"kind": "hous"})


def test_rows_of_a_group_are_not_split_up(homes):
    homes["owner"] = np.arange(M) // 4
    train, held_out = split(read(homes, target="price", group="owner"), 0.2, stratify=False)
    owners = [set(homes["owner"][homes["price"].isin(part.y)]) for part in (train, held_out)]
    assert (len(owners[0]), len(owners[1]), owners[0] & owners[1]) == (8, 2, set())
    assert "owner" not in train.x


@pytest.mark.parametrize(
    ("cells", "task", "classes"),
    [
        (["no", "Yes", "yes", "no"], "classes", ("no", "Yes")),
        (["Y", "n", "y", "Y", "n", "N", "TRUE", "0"], "classes", ("Y", "n")),
        (["F", "N"], "classes", ("F", "N")),
        (["007", "010"], "classes", ("007", "010")),
        (["None", "Some"], "classes", ("None", "Some")),
        (["NA", "EU"], "classes", ("EU", "NA")),
        (["=1+1", "[/bold]", "../a"], "classes", ("../a", "=1+1", "[/bold]")),
        (["3", "-1", "10.0"], "classes", (-1, 3, 10)),
        (["1.5", "2.5"], "quantity", ()),
        ([str(age) for age in range(20)], "quantity", ()),
    ],
)
def test_a_target_keeps_its_own_labels(cells, task, classes, tmp_path):
    path = tmp_path / "table.csv"
    pd.DataFrame({"x": np.arange(M) / 2, "y": np.resize(cells, M)}).to_csv(path, index=False)
    dataset = read(path, target="y")
    target = fit_target(dataset, None, one_hot=False)
    assert (target.task, target.classes) == (task, classes)
    again = read_like(path, fit_inputs(dataset, True), target)
    np.testing.assert_array_equal(target.encode(again), target.encode(dataset))


def test_a_target_declared_as_categories_is_classes(homes):
    dataset = read(homes, target="HomeID", categories="HomeID")
    assert fit_target(dataset, None, False).classes == tuple(sorted(homes["HomeID"]))


def test_several_true_or_false_columns_are_labels(homes):
    homes = homes.assign(cat=np.resize(["yes", "no"], M), dog=np.resize([0, 1], M))
    dataset = read(homes, target=["cat", "dog"])
    target = fit_target(dataset, "classes", one_hot=False)
    assert (target.task, target.classes) == ("labels", ("cat", "dog"))
    assert target.encode(dataset)[:2].tolist() == [[1, 0], [0, 1]]


def test_a_pair_of_frame_and_series(homes):
    dataset = read((homes.drop(columns="price"), homes["price"]))
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    np.testing.assert_array_equal(read_like(homes, inputs, target).y, homes["price"])
    with pytest.raises(InputError, match="'price' is a column of x too"):
        read((homes, homes["price"]))


def test_past_the_limit_only_the_commonest_categories_get_an_input(monkeypatch):
    codes = np.concatenate([np.arange(600), np.arange(100, 600)])
    dataset = read(pd.DataFrame({"zip": codes, "y": 1}), target="y", categories="zip")
    assert fit_inputs(dataset, True).width == 600
    monkeypatch.setattr("zoo.data.features.columns.MAX_ONE_HOT_WIDTH", 500)
    inputs = fit_inputs(dataset, True)
    assert inputs.summary() == [("zip", "category: the most common 500 of 600 values")]
    assert inputs.encode(dataset).shape == (1100, 1)
    np.testing.assert_array_equal(inputs.expanded(dataset).sum(axis=1), codes >= 100)


def test_a_category_that_gets_no_input_does_not_displace_later_columns(monkeypatch):
    monkeypatch.setattr("zoo.data.features.columns.MAX_ONE_HOT_WIDTH", 2)
    table = pd.DataFrame({"rare": [*"abcd"] * 2, "common": [*"uv"] * 4, "size": np.arange(8.0)})
    dataset = read(table.assign(y=1), target="y", categories=["rare", "common"])
    inputs = fit_inputs(dataset, False)
    assert inputs.names == ("common", "common", "size")
    np.testing.assert_array_equal(inputs.expanded(dataset)[:, 2], table["size"])


def test_command_line_options_become_reading_options(homes):
    parser = argparse.ArgumentParser()
    command_line.add_groups(parser, Reading)
    words = ["--target", 'a, "b,c"', "--target", "d", "--no-header", "--image-size", "8x6"]
    given = command_line.given(parser.parse_args([*words, "--where", "kind=a=b"]))
    options = command_line.keywords(given)
    assert options == {
        "target": ["a", "b,c", "d"],
        "header": False,
        "image_size": (8, 6),
        "where": {"kind": "a=b"},
    }
    assert command_line.given(parser.parse_args([])) == {}
    with pytest.raises(InputError, match="Did you mean 'target'"):
        read(homes, targets="price")


def test_the_real_tables(real_data):
    houses = read(real_data / "kc_house_data.csv", target="price", categories="zipcode")
    summary = dict(fit_inputs(houses, True).summary())
    assert (len(houses), summary["id"]) == (21613, "left out: identifier")
    assert (summary["zipcode"], summary["date"][:4]) == ("category: 70 values", "date")
    np.testing.assert_array_equal(houses.y, pd.read_csv(real_data / "kc_house_data.csv")["price"])

    abalone = read(real_data / "abalone.data", target=9)
    assert (abalone.x.shape, abalone.y[0]) == ((4177, 8), 15)
    assert fit_target(abalone, None, False).task == "quantity"
    assert len(read(real_data / "petfinder-mini.csv", target="age", where={"type": "cat"})) == 4936


def test_a_model_remembers_its_percentages():
    rates = pd.DataFrame({"Rate": ["10%", "15%", "20%"], "y": ["1.5%", "2%", "9%"]})
    dataset = read(rates, target="y")
    inputs, target = fit_inputs(dataset, scale=False), fit_target(dataset, None, False)
    for same in ("15%", "0.15", 0.15):
        assert encoded({"rate": same}, inputs) == 0.15
    for row in ({"rate": 15, "y": 0.02}, {"rate": "15", "y": 0.02}, {"rate": 0.15, "y": 2}):
        with pytest.raises(InputError, match="not a percentage"):
            read_like(pd.DataFrame([row]), inputs, target)


def test_counters_months_and_odd_text(homes, tmp_path):
    homes["Order No"] = range(1001, 1001 + M)
    homes["month"] = [f"{i % 12 + 1:02}/{2020 + i // 12}" for i in range(M)]
    homes["street"] = np.resize(["1 Elm St, 4\nBath, UK", "2 Oak St"], M)
    homes[["area", "street", "price"]].to_csv(tmp_path / "streets.csv", index=False)
    assert len(read(tmp_path / "streets.csv", target="price")) == M

    homes["kind"] = pd.Series(["caf\udce9", "bar"] * (M // 2), dtype=object)
    dataset = read(homes, target="price")
    assert dataset.left_out["Order No"] == "row number"
    assert dataset.x["month"][13] == pd.Timestamp("2021-02-01")
    assert dataset.x["kind"][0] == r"caf\udce9"


def test_parquet_is_measured_unpacked(tmp_path, monkeypatch):
    long = pd.DataFrame({"a": [letter * 50_000 for letter in "abc"], "y": [1, 2, 3]})
    long.to_parquet(tmp_path / "long.parquet")
    monkeypatch.setattr("zoo.data.limits.MAX_BYTES", 100_000)
    with pytest.raises(InputError, match="unpacked"):
        read(tmp_path / "long.parquet", target="y")
