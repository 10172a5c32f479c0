"""MATLAB, ARFF and LIBSVM files, and text tables as other programs write them."""

import numpy as np
import pytest
from scipy import io, sparse

from tests.data.fitted import fit_inputs
from zoo.data import read, read_like
from zoo.errors import InputError

X, Y = np.array([[1.5, 0, 2], [0, 3, 0], [4, 0, 0]]), [1, -1, 1]


def save(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize("x", [X, sparse.csc_matrix(X)])
def test_matlab(x, tmp_path):
    io.savemat(tmp_path / "xy.mat", {"X": x, "y": Y, "notes": "made up"})
    data = read(tmp_path / "xy.mat")
    assert (data.x.tolist(), data.y.tolist()) == (X.tolist(), Y)


@pytest.mark.parametrize("name", ["a.libsvm", "heart_scale", "a.txt"])
def test_libsvm_keeps_its_width_and_numbering_for_new_data(name, tmp_path):
    data = read(save(tmp_path, name, "+1 1:1.5 3:2\n-1 2:3\n+1 1:4\n"))
    assert (data.x.tolist(), data.y.tolist()) == (X.tolist(), Y)
    inputs = fit_inputs(data, False)
    assert read_like(save(tmp_path, name, "0 2:3\n"), inputs, None).x.tolist() == [[0, 3, 0]]
    new = read_like(save(tmp_path, name, "0 2:3 4:1\n\n0 1:1\n\n"), inputs, None)
    assert (new.x.tolist(), new.blank_rows) == ([[0, 3, 0], [1, 0, 0]], ((1, True),))
    assert "1 value outside features 1 to 3" in new.advice[0].message
    inputs = fit_inputs(read(save(tmp_path, name, "+1 0:1.5 2:2\n-1 1:3\n")), False)
    assert read_like(save(tmp_path, name, "0 2:3\n"), inputs, None).x.tolist() == [[0, 0, 3]]


def test_a_libsvm_file_too_wide_to_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="the limit is 16 GiB"):
        read(save(tmp_path, "wide.svm", "1 2000000000:1\n0 1:1\n"))


@pytest.mark.parametrize("dtype", [str, object])
def test_matlab_labels_as_text(dtype, tmp_path):
    io.savemat(tmp_path / "xy.mat", {"X": X, "y": np.array(["cat", "lizard", "cat"], dtype)})
    assert read(tmp_path / "xy.mat").y.tolist() == ["cat", "lizard", "cat"]


def test_arff_dates(tmp_path):
    text = (
        '@relation r\n@attribute on DATE "yyyy-MM-dd"\n@attribute date real\n@data\n2024-03-01,1\n'
    )
    assert read(save(tmp_path, "a.arff", text), target="date").x["on"][0].month == 3


def test_arff(tmp_path):
    text = (
        "% made up\n@RELATION trees\n@attribute 'trunk girth' REAL\n@attribute plot {1,2}\n"
        "@attribute kind {'old oak',épicéa}\n@data\n2.5,1,'old oak'\n?,2,épicéa\n{0 3, 2 épicéa}\n"
    )
    data = read(save(tmp_path, "trees.arff", text), target="kind")
    np.testing.assert_array_equal(data.x["trunk girth"], [2.5, np.nan, 3])
    assert data.x["plot"].tolist() == ["1", "2", "1"]
    assert data.y.tolist() == ["old oak", "épicéa", "épicéa"]


@pytest.mark.parametrize("name", ["a.mat", "a.arff", "a.libsvm"])
def test_a_file_that_is_not_what_its_name_says_is_named(name, tmp_path):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read(save(tmp_path, name, "a,b\n1,2\n" * 50))


@pytest.mark.parametrize(
    "text",
    [
        ' 1.5   4.5  6\t"red fox"\n 2.5  3.5   7\t"owl"\n',
        "1.5,4.5,6,'red fox'\n2.5,3.5,7,'owl'\n",
        "1.5\t4.5\t6\tred fox\n2.5\t3.5\t7\towl\n",
    ],
)
def test_odd_delimiters_and_quotes(text, tmp_path):
    data = read(save(tmp_path, "a.data", text), target=1, header=False)
    assert data.x.to_dict("list") == {"2": [4.5, 3.5], "3": [6, 7], "4": ["red fox", "owl"]}
    assert data.y.tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    "text",
    [
        '"a" "y"\n"1" 0.5 3\n"2" 1.5 4\n',
        "a\ty\nFiat\t0.5\t3\nLotus\t1.5\t4\n",
        '"a","y"\n"1",.5,3\n"2",1.5,4',
    ],
)
def test_rows_that_start_with_a_name_that_has_no_header(text, tmp_path):
    data = read(save(tmp_path, "r.txt", text), target="y")
    assert (data.x.to_dict("list"), data.y.tolist()) == ({"a": [0.5, 1.5]}, [3, 4])


def test_an_unquoted_thousand_in_every_row_is_no_row_name(tmp_path):
    with pytest.raises(InputError, match="line 2 has 3 cells"):
        read(save(tmp_path, "a.csv", "id,y\n1,1,200\n2,3,400\n"), target="y")
