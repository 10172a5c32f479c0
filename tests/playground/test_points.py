import numpy as np
import pytest

from zoo import InputError
from zoo.playground.points import BUILT_IN, MAX_POINTS, load_points


@pytest.fixture
def table(tmp_path):
    def load(header, rows):
        (tmp_path / "table.csv").write_text("\n".join([header, *rows]))
        return load_points(str(tmp_path / "table.csv"))

    return load


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_shapes_are_standardised_and_of_one_size(name):
    points = load_points(name)
    assert (points.train[0].shape, points.test[0].shape) == ((300, 2), (100, 2))
    np.testing.assert_allclose(points.train[0].mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(points.train[0].std(axis=0), 1, atol=1e-5)
    assert 0.4 < points.train[1].mean() < 0.6


def test_a_table_gives_its_first_two_numeric_columns_and_its_last(table):
    rows = [f"{'xy'[i % 2]};{i},5;{i * 7 % 11};{i % 5};{'abc'[i % 3]}" for i in range(24)]
    points = table("site;mass;depth;age;kind", [*rows, "x;;3;1;a"])
    assert (points.axes, points.classes, points.source_rows) == (["mass", "depth"], [*"abc"], 25)
    x, y = map(np.concatenate, zip(points.train, points.test, strict=True))
    found = sorted(zip(*(x * points.std + points.mean).round(3).T, y, strict=True))
    assert found == [(i + 0.5, i * 7 % 11, i % 3) for i in range(24)]


def test_a_large_table_is_sampled(table):
    points = table("a,b,c", [f"{i / 7},{i % 13 / 2},{i // 1500}" for i in range(3000)])
    assert len(points.train[1]) + len(points.test[1]) == MAX_POINTS
    assert points.classes == ["0", "1"]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("a,b", "{half},{parity}", "two columns of numbers"),
        ("a,b,c", "{half},w{parity},{parity}", "two columns of numbers"),
        ("a,b,c", "{half},{square},{half}", "2 to 6 classes, not 20"),
        ("a,b,c", "{half},{square},same", "2 to 6 classes, not 1"),
        ("a,b,c", "", "no rows"),
    ],
)
def test_an_unsuitable_table_is_refused(table, header, row, message):
    rows = [row.format(half=i / 2, square=i * i / 4, parity=i % 2) for i in range(20)]
    with pytest.raises(InputError, match=message):
        table(header, rows)
