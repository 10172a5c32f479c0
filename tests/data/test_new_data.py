"""A prediction depends only on its row and the model, and what cannot be used is named."""

import io
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo import InputError, ZooWarning

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

QUICK = {"hidden": 8, "epochs": 3}
HEADER = "area;sold;town;grade"
M = 120


def save(folder, *lines):
    (path := folder / "new.csv").write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("new")


@pytest.fixture(scope="module")
def models(folder):
    """Trained on decimal commas, dates with the month first, and -999 for no value."""
    random = np.random.default_rng(0)
    pd.DataFrame(
        {
            "area": np.where(np.arange(M) % 9, random.uniform(1, 2000, M).round(2), -999),
            "sold": pd.date_range("2023-01-01", periods=M, freq="3D").strftime("%m.%d.%Y"),
            "town": np.resize(["Ash", "None", "", "Elm", "?"], M),
            "grade": np.resize(["1,1", "1,10", "2,5"], M),
            "price": random.normal(size=M),
        }
    ).to_csv(folder / "homes.csv", sep=";", decimal=",", index=False)
    options = {"missing": "-999", "categories": "grade", "out": folder / "model", **QUICK}
    model = zoo.train(folder / "homes.csv", target="price", **options).model
    return model, zoo.load(folder / "model")


@pytest.fixture(scope="module")
def plain():
    frame = pd.DataFrame({"age": np.arange(20.0, 80), "sex": ["male", "female"] * 30})
    frame = frame.assign(day=pd.date_range("2023-01-01", periods=60, freq="6D"), pet="cat")
    return zoo.train(frame.assign(y=frame["age"]), target="y", where={"pet": "cat"}, **QUICK).model


ROWS = st.tuples(
    st.sampled_from(["1,5", "1.234", "1,234", "12", "-999", "-999,0", "", "1.234,5", "2.5", "1e9"]),
    st.sampled_from(["12.01.2023", "12.25.2023", "25.12.2023", "2023-03-04", "1/2/23", ""]),
    st.sampled_from(["Ash", "ash", "None", "", "?", "N/A", "Oak"]),
    st.sampled_from(["1,1", "1,10", "2,50", "3", "x"]),
).map(";".join)


@settings(max_examples=120)
@given(rows=st.lists(ROWS, min_size=2, max_size=4))
@pytest.mark.slow
def test_a_row_is_predicted_the_same_alone_in_any_batch_and_after_saving(models, folder, rows):
    alone = [models[0].predict(save(folder, HEADER, row)).item() for row in rows]
    try:
        together = models[1].predict(save(folder, HEADER, *rows))
    except InputError as error:  # the rows contradict one another, or a whole column is unusable
        assert any(word in str(error) for word in ("decimal=", "dates=", "missing", "drop"))
    else:
        assert together.tolist() == alone


def test_a_row_is_predicted_the_same_in_a_large_batch(models, folder):
    lines = (folder / "homes.csv").read_text().splitlines()
    together = models[1].predict(save(folder, lines[0], *lines[1:] * 5))
    for row in (0, 7, 119):
        alone = models[0].predict(save(folder, lines[0], lines[1 + row]))
        assert set(together[row::M]) == {alone.item()}


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        ("1.234;12.01.2023", {"area": 1234, "sold": "2023-12-01"}),
        ("1,234;01.12.2023", {"area": 1.234, "sold": "2023-01-12"}),
        ("-999,00;25.12.2023", {"area": None, "sold": "2023-12-25"}),
        ("-999.0;12.25.2023", {"area": -999.0, "sold": "2023-12-25"}),
    ],
)
def test_a_cell_is_read_as_in_training(models, folder, cells, meant):
    written = models[1].encode(save(folder, HEADER, f"{cells};Ash;2,5"))
    np.testing.assert_array_equal(written, models[1].encode(meant | {"town": "Ash", "grade": 2.5}))


def test_a_file_that_contradicts_training_is_asked_about(models, folder):
    path = save(folder, HEADER, "1;12.01.2023;Ash;1,1", "2;25.12.2023;Ash;1,1")
    with pytest.raises(InputError, match=r"line 2: '12.01.2023'.*month-first.*dates="):
        models[1].predict(path)
    assert models[1].read(path, dates="day-first").x["sold"].dt.month.tolist() == [1, 12]


def test_an_order_that_training_never_showed_is_not_guessed(plain, folder):
    with pytest.raises(InputError, match="dates="):
        plain.predict(save(folder, "age,sex,day", "30,male,12.01.2023"))


def test_missing_counts_by_value_in_frames_and_arrays():
    x = np.array([[1.5, 1], [-999, 2], [2.5, 3]])
    for source in (x, pd.DataFrame(x), pd.DataFrame(x).astype(str)):
        assert zoo.read((source, [1, 2, 3]), missing=-999).x.iloc[:, 0].isna().tolist() == [0, 1, 0]


LINES = st.sampled_from(["30,male,2023-02-01", "60,female,2023-05-01", "", ",,", "age,sex,day"])


@settings(max_examples=25)
@given(lines=st.lists(LINES, max_size=8))
def test_rows_in_equal_rows_out(plain, folder, lines):
    lines = [*lines, "45,male,2023-03-01"]
    predictions = plain.predict(save(folder, "age,sex,day", *lines))
    assert np.isnan(predictions).tolist() == [not line[:1].isdigit() for line in lines]
    for line, prediction in zip(lines, predictions, strict=True):
        assert np.isnan(prediction) or prediction == plain.predict([line.split(",")])


@pytest.mark.parametrize("target", ["age", "sex"])
def test_the_output_lines_up_in_a_spreadsheet_and_in_pandas(cli, tmp_path, target):
    frame = pd.DataFrame({"a": np.arange(30.0), "b": 1.0 * (np.arange(30) % 7)})
    zoo.train(
        frame.assign(age=np.sqrt(frame["a"]), sex=["m", "f"] * 15),
        **{"target": target, "columns": ["a", "b"], "out": tmp_path / "model", **QUICK},
    )
    path = save(tmp_path, "a,b", ",", "1,2", "", "3,4", ",", "5,6", ",", "")
    printed = cli("predict", tmp_path / "model", path).out
    filled = [bool(line.strip('",')) for line in printed.splitlines()]
    assert filled == [1, 0, 1, 0, 1, 0, 1, 0]
    answers = pd.read_csv(io.StringIO(printed))["prediction"]
    assert answers.isna().tolist() == pd.read_csv(path)["a"].isna().tolist()
    listed = cli("predict", tmp_path / "model", path, "--json").json["predictions"]
    assert [value is not None for value in listed] == filled[1:]


def test_a_workbooks_blank_row_keeps_its_place(plain, tmp_path):
    book = openpyxl.Workbook()
    rows = [["Pets"], [], ["age", "sex", "day"], [30, "male"], [], [40, "male", "2023-02-01"]]
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    assert np.isnan(plain.predict(tmp_path / "book.xlsx")).tolist() == [0, 1, 0]


GOOD = {"age": [30, 40, 50], "sex": ["male", "female", "male"], "day": ["2023-02-01"] * 3}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (GOOD | {"sex": ["M", "F", "M"]}, "No value in column 'sex'.*'M', 'F'.*'female', 'male'"),
        (GOOD | {"sex": ["M", None, "M"]}, "No value in column 'sex'"),
        (GOOD | {"age": [None] * 3}, "Column 'age' .* is blank"),
        (GOOD | {"day": [""] * 3}, "Column 'day' .* is blank"),
        (GOOD | {"age": [30]}, "differ in length: 'age' has 1, 'sex' has 3"),
        ({"agee": 30, "sex": "male", "day": None}, "lacks the model's column 'age'.*'agee'"),
        (
            [{"age": 3, "sex": "male", "day": None}, {"agee": 3, "sex": "male", "day": None}],
            "Row 2 .* 'age'.*'agee'",
        ),
    ],
)
def test_unusable_input_is_refused_by_name(plain, rows, message):
    with pytest.raises(InputError, match=message):
        plain.predict(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sex": ["male", "other", "x"]}, "unseen: 2 in 'sex'"),
        (
            {"sex": ["male", None, "male"], "age": [1, None, None]},
            "missing: 2 in 'age', 1 in 'sex'",
        ),
        ({"age": [30, 400, 50]}, "far-out: 1 in 'age'"),
        ({"day": ["2023-02-01", "2023-02-01", "2040-01-01"]}, "far-out: 1 in 'day'"),
        ({"pet": ["cat", "dog", "dog"]}, "pet is 'cat', and 2 of these 3 rows"),
    ],
)
def test_scattered_faults_are_counted(plain, change, message):
    with pytest.warns(ZooWarning, match=message) as caught:
        assert len(plain.predict(GOOD | change)) == 3
    assert [warning.filename for warning in caught] == [__file__]


def test_the_command_counts_them_on_stderr(cli, models, folder):
    path = save(folder, HEADER, "1;2023-02-01;Ash;1,1", "1;2023-02-01;Oak;1,1")
    outcome = cli("predict", folder / "model", path)
    assert (outcome.status, len(outcome.out.splitlines())) == (0, 3)
    assert outcome.err.startswith("warning: ") and "unseen: 1 in 'town'" in outcome.err


def test_data_like_the_training_data_raises_nothing(models, plain, folder):
    with warnings.catch_warnings(action="error"):
        models[1].evaluate(folder / "homes.csv")
        plain.predict([{"age": 30, "SEX": "Male", "day": "2023-02-01", "note": ""}] * 2)


@pytest.mark.parametrize("shape", [(16, 16), (256,)])
@pytest.mark.parametrize("recipe", ["auto", "textbook"])
@pytest.mark.slow
def test_pixels_on_another_scale_are_refused(shape, recipe):
    pixels = np.random.default_rng(0).integers(0, 256, (40, *shape))
    scales = [pixels.astype(np.uint8), pixels * 1.0, pixels / 255, (pixels - 128) / 64]
    for trained, others in ((0, [2, 3]), (1, [2, 3]), (2, [0, 1, 3]), (3, [0, 1])):
        model = zoo.train((scales[trained], np.arange(40) % 2), recipe=recipe, **QUICK).model
        with warnings.catch_warnings(action="error"):
            model.predict(scales[trained])
        for other in others:
            for rows in (scales[other], scales[other][:1]):
                with pytest.raises(InputError, match="scale"):
                    model.predict(rows)


@pytest.mark.slow
def test_also_in_flat_images_with_blank_borders_and_in_a_table_of_pixels():
    digits = zoo.read("digits")
    padded = np.pad(digits.x.reshape(-1, 8, 8), ((0, 0), (4, 4), (4, 4))).reshape(-1, 256)
    for x in (padded, pd.DataFrame(digits.x).add_prefix("pixel")):
        model = zoo.train((x, digits.y), **QUICK).model
        with pytest.raises(InputError, match="another scale"):
            model.predict(x[:5] / 16)
