"""A table as people save it reads like the clean one, or is refused with the cause."""

import csv
import datetime
import gzip
import io
import os
import threading

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.data.fitted import fit_inputs
from zoo.data import fit_target, read, read_like
from zoo.errors import InputError

HEADER = ["town", "area", "baths", "garden", "sold", "price"]
ROWS = [
    ["Zürich", 1180, 1.5, True, datetime.date(2014, 10, 13), 221900.5],
    ["Reno, NV", 770, 2.25, False, datetime.date(2015, 2, 25), 1538000.0],
    ["Zürich", 2570, None, False, datetime.date(2014, 12, 9), 180000.25],
    ["St. John's", 1960, -3.0, True, datetime.date(2015, 1, 2), 604000.0],
    [None, 680, 1.125, True, datetime.date(2014, 6, 27), 510000.0],
]


def table(number=str, date=str, truth=str, text=str, missing="", header=HEADER, **dialect):
    spell = {int: number, float: number, datetime.date: date, bool: truth, str: text}
    out = io.StringIO()
    writer = csv.writer(out, **{"lineterminator": "\n", **dialect})
    writer.writerow(header)
    writer.writerows([missing if c is None else spell[type(c)](c) for c in row] for row in ROWS)
    return out.getvalue()


def continental(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


CLEAN = table()
SPELLINGS = {
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "pipes": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "crlf": table(lineterminator="\r\n"),
    "cr": table(lineterminator="\r"),
    "bom": "\ufeff" + CLEAN,
    "no last newline": CLEAN.rstrip(),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "title": "Sales, 2014 to 2015\n\n" + CLEAN,
    "padded title": "Sales,,,,,\nBy,price,,,,\n,,,,,\n" + CLEAN,
    "comments": "# town, area, price, and so on\n# price\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "delimiter ends lines": CLEAN.replace("\n", ",\n"),
    "delimiter ends rows": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "header repeated": CLEAN.replace("\nSt.", f"\n{','.join(HEADER)}\nSt."),
    "index column": "".join(f"{i or ''},{x}\n" for i, x in enumerate(CLEAN.splitlines())),
    "spaces": table(number=" {} ".format, text="{}\xa0".format),
    "header case": table(header=[f" {name.upper()} " for name in HEADER]),
    "decimal commas": table(number=lambda n: str(n).replace(".", ","), delimiter=";"),
    "numbers in single quotes": table(number="'{}'".format),
    "row names": "".join(
        f'"{i}" ' * (i > 0) + x + "\n"
        for i, x in enumerate(table(delimiter=" ", quoting=csv.QUOTE_ALL).splitlines())
    ),
    "thousands": table(number="{:,}".format),
    "continental thousands": table(number=continental, delimiter=";"),
    "spaced thousands": table(number=lambda n: f"{n:,}".replace(",", "\u202f")),
    "swiss thousands": table(number=lambda n: f"{n:,}".replace(",", "'"), delimiter=";"),
    "dollars": table(number=lambda n: f"{'-' * (n < 0)}${abs(n):,}"),
    "euros": table(number=lambda n: f"{continental(n)} €", delimiter=";"),
    "accounting": table(number=lambda n: f"({-n})" if n < 0 else str(n)),
    "minus sign": table(number=lambda n: str(n).replace("-", "−")),
    "exponents": table(number="{:.10E}".format),
    "percent": table(number=lambda n: f"{n * 100}%"),
    "us dates": table(date=lambda d: f"{d.month}/{d.day}/{d.year}"),
    "british dates": table(date="{:%d/%m/%y}".format),
    "dotted dates": table(date="{:%d.%m.%Y}".format),
    "named months": table(date="{:%d-%b-%Y}".format),
    "long dates": table(date="{:%B %d, %Y}".format),
    "compact dates": table(date="{:%Y%m%d}".format),
    "timestamps": table(date="{:%Y-%m-%dT00:00:00+01:00}".format),
    "rule of dashes": CLEAN.replace("price\n", "price\n" + ",".join(["----"] * 6) + "\n"),
    "twelve hours": table(date="{:%m/%d/%Y} 12:00 AM".format),
    "yes and no": table(truth=lambda t: "Yes" if t else "No"),
    "ones and zeros": table(truth=int),
    "german truths": table(truth=lambda t: "WAHR" if t else "FALSCH"),
    "n/a": table(missing="N/A"),
    "question marks": table(missing="?"),
    "typography": table(text=lambda t: t.upper().replace("'", "’").replace("Ü", "U\u0308")),
}


def save(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    dataset = read(save(tmp_path_factory.mktemp("clean"), CLEAN), target="price")
    return dataset, fit_inputs(dataset, scale=True), fit_target(dataset, None, False)


def assert_like_clean(source, clean, **reading):
    dataset, inputs, target = clean
    trained_on = read(source, target="price", **reading)
    tested_on = read_like(source, inputs, target, **reading)
    for encoded in (fit_inputs(trained_on, True).expanded(trained_on), inputs.expanded(tested_on)):
        np.testing.assert_allclose(encoded, inputs.expanded(dataset), rtol=1e-12, atol=1e-12)
    for y in (trained_on.y, tested_on.y):
        np.testing.assert_allclose(y, dataset.y, rtol=1e-15)


def test_the_clean_file_has_the_values_written(clean):
    x, y = clean[0].x, clean[0].y
    assert x["town"].tolist()[:4] == ["Zürich", "Reno, NV", "Zürich", "St. John's"]
    assert x["area"].tolist() == [1180, 770, 2570, 1960, 680]
    np.testing.assert_array_equal(x["baths"], [1.5, 2.25, np.nan, -3, 1.125])
    assert x["garden"].tolist() == [1, 0, 0, 1, 1]
    assert x["sold"].dt.date.tolist() == [row[4] for row in ROWS]
    assert y.tolist() == [row[5] for row in ROWS]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_everyday_spelling_reads_like_the_clean_file(spelling, clean, tmp_path):
    assert_like_clean(save(tmp_path, SPELLINGS[spelling]), clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_asked_for_and_then_read(encoding, clean, tmp_path):
    path = save(tmp_path, CLEAN.encode(encoding))
    with pytest.raises(InputError, match="encoding="):
        read(path, target="price")
    assert_like_clean(path, clean, encoding=encoding)


def test_gzip_parquet_and_frames_read_like_the_clean_file(clean, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet(tmp_path / "table.parquet")
    assert_like_clean(save(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz"), clean)
    assert_like_clean(tmp_path / "table.parquet", clean)
    frame.set_index("town").to_parquet(tmp_path / "indexed.parquet")
    assert_like_clean(tmp_path / "indexed.parquet", clean)
    assert_like_clean(frame, clean)
    assert_like_clean(frame.convert_dtypes().set_index(np.array([7, 7, 3, 1, 0])), clean)
    zoned = pd.to_datetime(frame["sold"]).dt.tz_localize("Asia/Tokyo")
    assert_like_clean(frame.assign(sold=zoned, town=frame["town"].astype("category")), clean)


def test_a_workbook_with_a_title_and_a_page_of_notes(clean, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Sales")
    for row in [["Sales"], [], HEADER, *ROWS[:2], [], *ROWS[2:]]:
        sheet.append([None, *row])
    book.save(tmp_path / "book.xlsx")
    assert_like_clean(tmp_path / "book.xlsx", clean)

    book.copy_worksheet(sheet).title = "Old"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match=r"several sheets: Sales, Old.*book.xlsx@Sales"):
        read(tmp_path / "book.xlsx", target="price")
    assert_like_clean(f"{tmp_path}/book.xlsx@sales", clean)


REFUSALS = {
    "stray cell": (CLEAN.replace("2570", "25 7O"), r"line 4: '25 7O' in column 'area'"),
    "error cell": (CLEAN.replace("2570", "#DIV/0!"), r"missing='#DIV/0!'"),
    "infinity": (CLEAN.replace("2570", "1e999"), "line 4.*finite"),
    "two marks": (CLEAN.replace("2.25", '"2,25"'), r"line 3: '2,25'.*decimal mark"),
    "no such day": (CLEAN.replace("2015-02-25", "2015-02-30"), "line 3.*not a date"),
    "stray date": (CLEAN.replace("2015-02-25", "soon"), "'soon'.*not a date"),
    "long first row": (CLEAN.replace("1180", "1,180"), "line 2 has 7 cells where the table has 6"),
    "every row long": (table(header=HEADER[1:]), "line 2 has 6 cells where the table has 5"),
    "cut short": (CLEAN[:-25], "line 6 has 4 cells"),
    "open quote": (CLEAN.replace("604000.0", '"604000.0'), "line 5: a quotation mark"),
    "totals": (CLEAN + "Total,7160,,,,3053900\n", "line 7 is a row of totals"),
    "units row": (
        CLEAN.replace("price\n", "price\n,,,,,$\n"),
        "line 2 is .* row of units",
    ),
    "units": ("a,price\n" + "".join(f"{n} m2,1\n" for n in range(20)), "'0 m2'.* not a number"),
    "ditto marks": ('a,b,price\n1,x,1\n2,",2\n3,x,3\n4,",4\n', "line 3: .* down to line 5"),
    "millions": ("a,price\n" + "".join(f"{i},${i}.5M\n" for i in range(20)), "not a number"),
    "some percent": ("a,price\n12%,1\n0.5,2\n15,3\n", "line 4: '15'.* not a percentage"),
    "bare totals": ("a,price\n" + "x,2.5\n" * 8 + ",20\n", "line 10 is a row of totals"),
    "remarks": ("a,price\n" + "".join(f"{n},1\n<{n % 5},2\n" for n in range(20)), "'<0'.* number"),
    "no targets": ("a,price\n1,\n2,NA\n", "No row of .* has a price"),
    "currencies": (CLEAN.replace("770", "$770").replace("680", "€680"), "mixes currencies"),
    "twice named": (CLEAN.replace("baths", "area"), "2 columns are named 'area'"),
    "misspelt": (CLEAN.replace("price", "prize"), "Did you mean 'prize'"),
    "padded after quotes": (CLEAN.replace('",', '"  ,'), "line 3: a quotation mark"),
    "each line quoted": ('"a,price"\n"1,2"\n"3,4"\n', "Unknown column 'price'"),
    "only a header": (",".join(HEADER), "no rows"),
    "empty": ("\n\n", "is empty"),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_a_fault_is_named(fault, tmp_path):
    content, message = REFUSALS[fault]
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, content), target="price")


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_thousand_or_a_fraction_is_asked_unless_the_file_tells(delimiter, tmp_path):
    path = save(tmp_path, "a;y\n1.234;1\n2.500;2\n".replace(";", delimiter))
    with pytest.raises(InputError, match=r"line 2: '1.234'.*decimal="):
        read(path, target="y")
    assert read(path, target="y", decimal="comma").x["a"].tolist() == [1234, 2500]
    assert read(path, target="y", decimal="point").x["a"].tolist() == [1.234, 2.5]
    told = save(tmp_path, "a;y\n1.234;1,5\n2.500;2\n")
    assert read(told, target="y").x["a"].tolist() == [1234, 2500]


def test_decimal_commas_between_commas_train_alike_but_are_asked_about_later(clean, tmp_path):
    """Alone, its "1,125" would be read as in training, and so the file cannot be trusted."""
    path = save(tmp_path, table(number=lambda n: str(n).replace(".", ",")))
    pd.testing.assert_frame_equal(read(path, target="price").x, clean[0].x)
    with pytest.raises(InputError, match=r"'1,125'.*decimal="):
        read_like(path, clean[1], None)
    assert_like_clean(path, clean, decimal="comma")


def test_a_date_that_lost_its_format_is_still_a_date(tmp_path):
    x = read(save(tmp_path, "SaleDate,area,y\n45322.5,45322,1\n,45000,2\n"), target="y").x
    assert x["SaleDate"].tolist() == [pd.Timestamp("2024-01-31 12:00"), pd.NaT]
    assert x["area"].tolist() == [45322, 45000]


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["y", "town"], [1, "Reno"], [2], [3], [4, "Bern"], [], [5, "Oslo"]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active.merge_cells("B5:B6")
    book.save(tmp_path / "book.xlsx")
    towns = read(tmp_path / "book.xlsx", target="y").x["town"]
    assert towns.tolist() == ["Reno", "Reno", np.nan, "Bern", "Oslo"]


def test_a_formula_with_no_result_is_not_a_missing_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "y"], [1, 1], [None, 2], [3, 3]]:
        book.active.append(row)
    book.active["A3"].number_format = "0.0"
    book.save(tmp_path / "book.xlsx")
    np.testing.assert_array_equal(read(tmp_path / "book.xlsx", target="y").x["a"], [1, np.nan, 3])
    book.active["A4"] = "=A2*3"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="formula in A4 has never been calculated"):
        read(tmp_path / "book.xlsx", target="y")


def test_a_pipe_loses_no_row(clean, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    np.testing.assert_array_equal(read(pipe, target="price").y, clean[0].y)


def test_too_much_text_is_refused_unparsed(tmp_path):
    os.truncate(path := save(tmp_path, CLEAN), 2**31 + 1)  # a sparse file takes no room
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read(path, target="price")


def test_one_slip_does_not_change_the_decimal_mark_of_its_column(tmp_path):
    path = save(tmp_path, "a;y\n1.234;1,5\n2.500;2,5\n3.100;3,5\n12.5;4\n")
    with pytest.raises(InputError, match="decimal="):
        read(path, target="y")


def test_the_order_of_day_and_month_is_asked(tmp_path):
    path = save(tmp_path, "when,y\n01/02/2024,1\n03/04/2024,2\n")
    with pytest.raises(InputError, match=r"'01/02/2024'.*dates="):
        read(path, target="y")
    assert read(path, target="y", dates="day-first").x["when"].dt.month.tolist() == [2, 4]
    assert read(path, target="y", dates="month-first").x["when"].dt.month.tolist() == [1, 3]


@pytest.mark.parametrize(
    "content",
    [
        "M,0.5,15\nF,0.25,7\n",
        "M;0,5;15\nF;0,25;7\n",
        "  M  0.5  15\n  F 0.25   7\n",
        "M,0.5,15,\nF,0.25,7,\n",
    ],
)
def test_a_file_with_no_header_keeps_its_first_row(content, tmp_path):
    dataset = read(save(tmp_path, content), target=3)
    assert dataset.x.to_dict("list") == {"1": ["M", "F"], "2": [0.5, 0.25]}
    assert dataset.y.tolist() == [15, 7]


def test_a_first_row_that_could_be_either_is_asked_about(tmp_path):
    path = save(tmp_path, "7,9,3\n4,5,6\n1,2,8\n")
    with pytest.raises(InputError, match="header=False"):
        read(path, target=3)
    assert read(path, target=3, header=False).y.tolist() == [3, 6, 8]
    assert read(path, target=3, header=True).y.tolist() == [6, 8]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npz", "a.h5", "a.csv.gz", "a.png"])
def test_a_file_that_is_not_what_its_name_says_is_named(name, tmp_path):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read(save(tmp_path, CLEAN, name))
