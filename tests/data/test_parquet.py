"""Parquet files give their values, and a small file cannot take much memory unchecked."""

import datetime
import json
import subprocess
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from zoo.data.readers.tables.parquet import parquet_frame
from zoo.errors import InputError

MIB = 2**20
WORDS = ["b", None, "é", "", "b"]
COLUMNS = {
    "int": pa.array([1, 2, 3, 4, 5]),
    "float": pa.array([1.5, None, 3, 4, 5]),
    "half": pa.array(np.arange(5, dtype=np.float16)),
    "bool": pa.array([True, None, False, True, True]),
    "null": pa.nulls(5),
    "date": pa.array([datetime.date(2020, 1, day) for day in range(1, 6)]),
    "time": pa.array(range(5), pa.timestamp("us", "Europe/Paris")),
    "decimal": pa.array([Decimal("1.10"), None, Decimal(2), Decimal(3), Decimal(4)]),
    "text": pa.array(WORDS),
    "text.with.dots": pa.array(WORDS, pa.large_string()),
    "no text": pa.array([None] * 5, pa.string()),
    "category": pa.array(WORDS).dictionary_encode(),
    "large category": pa.array(WORDS, pa.large_string()).dictionary_encode(),
    "bytes": pa.array([b"\xff", None, b"", b"a", b"a"]),
    "fixed": pa.array([b"ab", None, b"cd", b"ab", b"ab"], pa.binary(2)),
    "numbers": pa.array([[1, 2], None, [], [3], [4]]),
    "words": pa.array([["a", "b"], None, [], ["a"], [None]]),
    "struct": pa.array([{"n": n, "word": word, "more": [word]} for n, word in enumerate(WORDS)]),
    "map": pa.array([[("k", word)] for word in WORDS], pa.map_(pa.string(), pa.string())),
    "last": pa.array(WORDS),
}
if int(pa.__version__.split(".")[0]) >= 21:  # older ones cannot write all of these
    COLUMNS |= {
        "view": pa.array(WORDS, pa.string_view()),
        "uuid": pa.array([uuid.UUID(int=n).bytes for n in range(5)], pa.uuid()),
        "json": pa.array(["1", None, "{}", "[]", "1"], pa.json_()),
    }


def cells(frame):
    return [
        (
            name,
            [
                None if cell is None or cell is pd.NA or str(cell) == "nan" else str(cell)
                for cell in column
            ],
        )
        for name, column in frame.items()
    ]


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize("options", [{}, {"row_group_size": 2}, {"use_dictionary": False}])
def test_every_type_has_the_values_of_a_plain_read(tmp_path, options, rows):
    parquet.write_table(pa.table(COLUMNS)[:rows], tmp_path / "a.parquet", **options)
    frame = parquet_frame(tmp_path / "a.parquet")
    assert cells(frame) == cells(parquet.read_table(tmp_path / "a.parquet").to_pandas())
    assert list(frame.select_dtypes("category")) == ["category", "large category"]


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_is_read_in_any_encoding(tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": encoding, "row_group_size": 7}
    parquet.write_table(pa.table({"a": WORDS * 4}), tmp_path / "a.parquet", **options)
    assert cells(parquet_frame(tmp_path / "a.parquet")) == [("a", WORDS * 4)]


@pytest.mark.parametrize("index", [["town"], ["price", "size", "town"], []])
def test_what_pandas_saved_comes_back(tmp_path, index):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "Int64"),
            "town": ["x", "y", "x"],
            "note": pd.array(["a", None, "a"], "string"),
            "size": pd.Categorical(["S", "L", "S"], ["S", "M", "L"], ordered=True),
            "price": [Decimal(1), Decimal(2), Decimal(3)],
            "cost": pd.array([Decimal(1), None, Decimal(3)], pd.ArrowDtype(pa.decimal128(5, 0))),
            "tags": [["a"], ["b"], ["a"]],
            "month": pd.period_range("2020-01", periods=3, freq="M"),
        },
        index=["unnamed", "so", "left out"],
    )
    (frame.set_index(index) if index else frame).to_parquet(tmp_path / "a.parquet")
    loaded = parquet_frame(tmp_path / "a.parquet")
    assert cells(loaded) == cells(pd.read_parquet(tmp_path / "a.parquet").reset_index(index))
    assert list(loaded.select_dtypes("category")) == ["size"]
    for name in ("count", "size", "month"):
        assert loaded[name].dtype == frame[name].dtype


@pytest.mark.parametrize(
    ("index", "first"),
    [
        (pd.RangeIndex(2000, 2004, 2, name="year"), [("year", ["2000", "2002"])]),
        (pd.RangeIndex(5, 7), []),
        (pd.Index([7, 3], name="a"), []),
    ],
)
def test_an_index_is_a_column_if_it_has_a_name_of_its_own(tmp_path, index, first):
    pd.DataFrame({"a": ["x", "y"], "b": [1, 2]}, index).to_parquet(tmp_path / "a.parquet")
    expected = [*first, ("a", ["x", "y"]), ("b", ["1", "2"])]
    assert cells(parquet_frame(tmp_path / "a.parquet")) == expected


def test_columns_of_one_name_stay_apart(tmp_path):
    parquet.write_table(pa.table([["a"], ["b"]], names=["x", "x"]), tmp_path / "a.parquet")
    assert cells(parquet_frame(tmp_path / "a.parquet")) == [("x", ["a"]), ("x", ["b"])]


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "a.parquet").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=r"Cannot read .*a\.parquet as Parquet"):
        parquet_frame(tmp_path / "a.parquet")


def write_packed(path, kind):
    """A small file of 1 GiB, written without ever holding that much."""
    long, rows = "x" * 2**14, 2**16
    repeated = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [long])
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    column, copies, options = {
        "text": lambda: (repeated, 1, {}),
        "delta": lambda: (pa.array([long] * 256), 256, delta),
        "fixed": lambda: (pa.array([long.encode()] * 256, pa.binary(len(long))), 256, {}),
        "lists": lambda: (pa.ListArray.from_arrays(np.arange(0, rows + 1, 4), repeated), 1, {}),
        "structs": lambda: (pa.StructArray.from_arrays([repeated], ["text"]), 1, {}),
        "one list": lambda: (pa.ListArray.from_arrays([0, rows], repeated), 1, {}),
        "delta lists": lambda: (pa.array([[long] * 256]), 256, delta),
        "constant": lambda: (pa.array(np.zeros(2**20, np.int64)), 128, {}),
        "null": lambda: (pa.nulls(2**20, pa.float64()), 128, {}),
        "number lists": lambda: (pa.array([np.zeros(2**20, np.int64)]), 128, {}),
        "empty lists": lambda: (pa.array([[]] * 2**16, pa.list_(pa.int8())), 128, {}),
        "decimals": lambda: (pa.array([Decimal(1)] * 2**16), 128, {}),
    }[kind]()
    table = pa.table({"a": pa.chunked_array([column] * copies)})
    parquet.write_table(table, path, compression="zstd", store_schema=False, **options)
    assert path.stat().st_size < MIB


MEASURE = """
import json, re, sys
from pathlib import Path
from zoo.data import limits
from zoo.data.readers.tables.parquet import parquet_frame

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

limits.MAX_BYTES, before = int(sys.argv[2]), peak()
try:
    outcome = len(parquet_frame(Path(sys.argv[1])))
except limits.InputError as error:
    outcome = str(error)
print(json.dumps([outcome, peak() - before]))
"""


def outcome_and_memory(path, limit):
    if sys.platform != "linux":
        pytest.skip("peak memory is read from /proc")
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path, str(limit)]))


REPEATED = ["text", "delta", "fixed", "lists", "structs"]
OTHERS = ["one list", "delta lists", "constant", "null", "number lists", "empty lists", "decimals"]


@pytest.mark.parametrize("kind", REPEATED + OTHERS)
def test_past_the_limit_the_refusal_comes_before_the_memory_is_taken(tmp_path, kind):
    write_packed(tmp_path / "a.parquet", kind)
    outcome, memory = outcome_and_memory(tmp_path / "a.parquet", limit=900 * MIB)
    assert "a.parquet, unpacked, would take" in outcome
    assert memory < 256 * MIB
