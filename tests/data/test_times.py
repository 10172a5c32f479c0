"""Time zones, durations and units are read one way for a column, in training and afterwards."""

import datetime
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import zoo
from tests.data.fitted import fit_inputs
from zoo import InputError
from zoo.data import fit_target, read, read_like

WINTER = ["2024-01-05T09:00:00-08:00", "2024-01-09T13:30:00-08:00"]
ALL_YEAR = ["2024-01-05T09:00:00-08:00", "2024-07-09T13:30:00-07:00"]
WORLDWIDE = ["2024-01-05T09:00:00-08:00", "2024-01-09T13:30:00+05:30"]
UTC = ["2024-01-05T09:00:00Z", "2024-01-09 13:30 UTC"]
NAIVE = ["2024-01-05 09:00", "2024-01-09 13:30"]
NAMED = pd.to_datetime(NAIVE).tz_localize("America/Los_Angeles")


def table(cells):
    return pd.DataFrame({"a": cells, "y": np.arange(len(cells)) + 0.5})


def trained_on(cells):
    return fit_inputs(read(table(cells), target="y"), scale=True)


def read_new(cells, inputs):
    return read_like(table(cells), inputs, None)


def as_in_format_2(inputs, **changes):
    (field,) = inputs.schema.fields
    return replace(inputs, schema=replace(inputs.schema, fields=(replace(field, **changes),)))


@pytest.mark.parametrize("cells", [WINTER, ALL_YEAR, WORLDWIDE, UTC, NAIVE, NAMED])
def test_training_times_keep_their_local_time_of_day(cells):
    assert read(table(cells), target="y").x["a"].dt.strftime("%H:%M").tolist() == ["09:00", "13:30"]


@pytest.mark.parametrize(
    ("training", "new", "local", "warning"),
    [
        (WINTER, "2024-01-06 13:00", "2024-01-06 13:00", None),
        (WINTER, "2024-01-07T03:00:00Z", "2024-01-06 19:00", "converted"),
        (WINTER, "Sun, 07 Jan 2024 06:00:00 +0900", "2024-01-06 13:00", "converted"),
        (WINTER, "Jan 6 2024 23:00 GMT+2", "2024-01-06 13:00", "converted"),
        (WINTER, pd.Timestamp("2024-01-06 16:00-05:00"), "2024-01-06 13:00", "converted"),
        (WINTER, "2024-07-06T13:00-07:00", "2024-07-06 12:00", "daylight saving"),
        (ALL_YEAR, "2024-07-06T13:00-07:00", "2024-07-06 13:00", None),
        (ALL_YEAR, "2024-07-06 13:00", "2024-07-06 13:00", None),
        (WORLDWIDE, "2024-01-06T13:00+05:30", "2024-01-06 13:00", None),
        (NAMED, "2024-01-06T21:00Z", "2024-01-06 13:00", None),
        (NAMED, "2024-07-06T20:00Z", "2024-07-06 13:00", None),
        (NAMED, pd.Timestamp("2024-07-06 13:00"), "2024-07-06 13:00", None),
        (UTC, "2024-01-06T14:00+01:00", "2024-01-06 13:00", None),
        (UTC, "2024-01-06 13:00", "2024-01-06 13:00", "assumed to be in UTC"),
        (["2024-01-05", "2024-01-09"], "2024-01-06T00:00+09:00", "2024-01-06", None),
    ],
)
def test_a_new_time_is_read_on_the_training_clock(training, new, local, warning):
    dataset = read_new([new], trained_on(training))
    assert dataset.x["a"].tolist() == [pd.Timestamp(local)]
    messages = [advice.message for advice in dataset.advice if advice.kind == "time-zone"]
    assert [warning in message for message in messages] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (NAIVE, "2024-01-06T21:00Z"),
        (NAIVE, pd.Timestamp("2024-01-06 13:00", tz="Asia/Tokyo")),
        (ALL_YEAR, "2024-03-06T21:00Z"),
        (WORLDWIDE, "2024-01-06T21:00Z"),
        (WORLDWIDE, "2024-01-06T13:00+09:00"),
    ],
)
def test_a_time_with_no_known_local_time_is_refused(training, new):
    with pytest.raises(InputError, match=r"row 1: .* cannot be converted to the local time"):
        read_new([new], trained_on(training))


def test_training_times_of_one_place_that_are_partly_in_utc_become_local():
    x = read(table([*WINTER, "2024-01-10T21:00Z"]), target="y").x
    assert x["a"].dt.hour.tolist() == [9, 13, 13]
    london = read(table(["2024-01-10T13:00Z", "2024-07-10T13:00+01:00"]), target="y").x
    assert london["a"].dt.hour.tolist() == [13, 13]
    (warning,) = read(table([*WORLDWIDE, "2024-03-10T21:00Z"]), target="y").advice
    assert "1 time in UTC among other offsets" in warning.message


def test_an_arff_file_declares_the_order_of_its_dates(tmp_path):
    header = '@relation r\n@attribute a date "MM.dd.yyyy"\n@attribute y real\n@data\n'
    (tmp_path / "a.arff").write_text(header + "03.01.2024,1\n04.01.2024,2\n")
    assert read(tmp_path / "a.arff", target="y").x["a"].dt.month.tolist() == [3, 4]


def test_parquet_and_arrow_columns_keep_their_zone(tmp_path):
    table(NAMED).to_parquet(tmp_path / "a.parquet")
    arrow = pd.read_parquet(tmp_path / "a.parquet", dtype_backend="pyarrow")
    for source in (tmp_path / "a.parquet", arrow):
        dataset = read(source, target="y")
        assert dataset.x["a"].tolist() == pd.to_datetime(NAIVE).tolist()
        assert "local time in America/Los_Angeles" in fit_inputs(dataset, True).summary()[0][1]


def test_the_latest_rows_are_the_latest_instants():
    clocks_go_back = ["2024-11-03T01:50-07:00", "2024-11-03T01:10-08:00"]
    times = read(table(clocks_go_back), target="y", time="a").times
    np.testing.assert_allclose(np.diff(times) * 24 * 60, [20], atol=1e-3)


def test_a_dataset_that_was_read_in_another_zone_is_refused():
    inputs = trained_on(WINTER)
    assert read_like(read(table(WINTER), target="y"), inputs, None).x["a"][0].hour == 9
    assert not read_like(read(table(UTC), target="y"), trained_on(UTC), None).advice
    with pytest.raises(InputError, match=r"was read in UTC\+00:00"):
        read_like(read(table(UTC), target="y"), inputs, None)


def test_a_model_with_no_saved_clock_reads_times_in_utc():
    old = as_in_format_2(trained_on(WINTER), clock=None)
    assert read_new([WINTER[0], NAIVE[0]], old).x["a"].dt.hour.tolist() == [17, 9]
    assert read_new(NAMED, old).x["a"].dt.hour.tolist() == [17, 21]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["4:35", "6:20", "N/A"], [275, 380, np.nan]),
        (["4:35", "1:23:45", "27:10:05"], [275, 5025, 97805]),
        (["4:35", "1:23:45"], [275, 5025]),
        (["4:35.2", "04:35,25", "125:00"], [275.2, 275.25, 7500]),
        (["-0:30", "+1:05", "0"], [-30, 65, 0]),
        (["0 days 00:04:35", "1 day, 3:10:05", "-1 days +23:59:00"], [275, 97805, -60]),
        (["18.00.00", "09.15.00", "10.11.12"], [64800, 33300, 36672]),
        (["13.30.00", "14.30.00"], [48600, 52200]),
        (["12:05 AM", "6:30 pm", "12:00:30 PM", "13:00"], [300, 66600, 43230, 46800]),
        ([datetime.time(18), datetime.time(0, 4, 35)], [64800, 275]),
        (pd.to_timedelta([275.2, 97805, None], "s"), [275.2, 97805, np.nan]),
    ],
)
def test_durations_and_times_of_day_are_seconds(cells, seconds):
    np.testing.assert_allclose(read(table(cells), target="y").x["a"], seconds)
    as_target = read(table(cells), target="a")
    np.testing.assert_allclose(as_target.y, [value for value in seconds if not np.isnan(value)])
    target = fit_target(as_target, None, False)
    assert target.task == "quantity"
    assert "in seconds" in target.reason
    assert "in seconds" in trained_on(cells).summary()[0][1]


def test_workbooks_parquet_and_pairs_give_the_same_seconds(tmp_path):
    seconds = [275.5, 5025, 97805]
    durations = [datetime.timedelta(seconds=value) for value in seconds]
    table(durations).to_parquet(tmp_path / "a.parquet")
    book = openpyxl.Workbook()
    for row in [("a", "y"), *zip(durations, range(3), strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for name in ("a.parquet", "a.xlsx"):
        assert read(tmp_path / name, target="y").x["a"].tolist() == seconds
        assert read(tmp_path / name, target="a").y.tolist() == seconds
    assert read((np.eye(3), pd.Series(durations))).y.tolist() == seconds


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["18.01.24", "10.11.23"], "2024-01-18"),
        (["31.01.2024 18.00.00", "1.2.2024 9.05"], "2024-01-31 18:00"),
    ],
)
def test_dotted_dates_stay_dates(cells, first):
    assert read(table(cells), target="y").x["a"][0] == pd.Timestamp(first)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["4:35", "4:50", "5:10", "DNF"], "'DNF' .* not a duration"),
        (["4:35", "4:50", "5:10", "4:75"], "'4:75' .* not a duration"),
        (["4:35", "4:50", "5"], "'5' .* not a duration"),
        (["4.5", "4.7", "5", "4:35"], "'4:35' .* not a number"),
        (["3:44:10", "3:50:02", "3:45"], "'3:45' .* could start with hours or with minutes"),
    ],
)
def test_a_stray_or_ambiguous_duration_is_named(cells, message):
    with pytest.raises(InputError, match=message):
        read(table(cells), target="y")


@pytest.mark.parametrize(
    ("training", "new", "seconds"),
    [
        (["44:35", "56:20"], "1:02:03", 3723),
        (["4:35", "6:20"], "1:02:03", None),
        (["4:35", "6:20"], "275", 275),
        (["4:35", "6:20"], pd.Timedelta(minutes=5), 300),
        (["4:35", "1:23:45"], "5:10", 310),
        (["0:04:35", "0:06:20"], "5:10", None),
        (["1:04:35", "1:26:20"], "0:59:10", 3550),
        (pd.to_timedelta([275, 380], "s"), "0:05:10", 310),
        (["18.00.00", "09.15.00"], "10.11.12", 36672),
        (["18.00.00", "09.15.00"], "10:11", 36660),
        (["18:00", "09:15"], "18:00:00", None),
        (["18:00:00", "09:15:00"], "18:00", None),
    ],
)
def test_a_new_duration_is_read_as_in_training_or_refused(training, new, seconds):
    if seconds is None:
        with pytest.raises(InputError, match="could start with hours or with minutes"):
            read_new([new], trained_on(training))
    else:
        assert read_new([new], trained_on(training)).x["a"].tolist() == [seconds]


def test_durations_that_a_model_took_as_categories_stay_so():
    frame = pd.DataFrame({"a": ["4:35", "6:20"], "slot": ["09:00", "12:00"]})
    dataset = read(frame, target="slot", categories=["a", "slot"])
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    again = read_like(frame, inputs, target)
    assert inputs.expanded(again).tolist() == [[1, 0], [0, 1]]
    assert again.y.tolist() == ["09:00", "12:00"]
    assert read(frame, target="slot", positive="12:00").y.tolist() == ["09:00", "12:00"]


def test_new_numbers_in_another_unit_are_reported():
    assert read_new(["USD 7"], trained_on(["$5", "$12"])).x["a"].tolist() == [7]
    with pytest.raises(InputError, match=r"mixes currencies \(\$, €\)"):
        read_new(["€7"], trained_on(["$5", "$12"]))
    assert not read_new(["12%"], trained_on(["5%", "40%"])).advice
    (warning,) = read_new(["12%"], trained_on([5, 40])).advice
    assert "12% is read as 0.12" in warning.message


def test_a_class_of_the_model_is_a_class_in_every_file():
    dataset = read(table(["EU", "NA", "AS"]), target="a")
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    assert read_like(table(["NA", "NA"]), inputs, target).y.tolist() == ["NA", "NA"]


@pytest.mark.slow
def test_a_saved_model_keeps_its_zone_and_its_durations(tmp_path):
    hours = pd.date_range("2024-02-01", periods=600, freq="199min", tz="America/Los_Angeles")
    is_busy = (hours.hour >= 9) & (hours.hour < 17)
    frame = pd.DataFrame({"when": hours.map(str), "wait": np.where(is_busy, "12:30", "0:45")})
    zoo.train(frame, target="wait", hidden=32, out=tmp_path)
    model = zoo.load(tmp_path)
    new = {"when": ["2024-02-20 13:00", "2024-04-02 13:00", "2024-04-02 21:00"]}
    np.testing.assert_allclose(model.predict(new), [750, 750, 45], atol=100)
    assert model.evaluate(frame)["r2"] > 0.9
