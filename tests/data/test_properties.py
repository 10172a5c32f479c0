"""Seeded property tests of the parsers, the splits and the fitted preprocessing."""

import contextlib
import csv
import dataclasses
import datetime
import json

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.data.fitted import fit_inputs
from zoo.data import Dataset, fit_target, folds, read, read_like, split
from zoo.errors import InputError

quick = settings(max_examples=60)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table.csv"


def read_column(path, cells, delimiter):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["x", "y"], *([c, 1] for c in cells)])
    return read(path, target="y", columns="x").x["x"]


def stored(fitted):
    text = json.dumps(dataclasses.asdict(fitted), allow_nan=False)
    return pydantic.TypeAdapter(type(fitted)).validate_json(text)


@quick
@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=6),
    marks=st.sampled_from([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ","), ("", ".")]),
    dress=st.sampled_from(["{}", "${}", "{} €", "CHF {}", " {} "]),
    delimiter=st.sampled_from(",;\t"),
)
def test_written_numbers_read_back(path, cents, marks, dress, delimiter):
    spelling = str.maketrans({",": marks[0], ".": marks[1]})
    cells = [dress.format(f"{c / 100:,.2f}".translate(spelling)) for c in cents]
    assert read_column(path, cells, delimiter).tolist() == [c / 100 for c in cents]


@quick
@given(
    dates=st.lists(st.dates(datetime.date(1950, 1, 1), datetime.date(2049, 1, 1)), min_size=1),
    layout=st.sampled_from(
        ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d-%b-%y"]
    ),
)
@example(dates=[datetime.date(2030, 1, 2)], layout="%m/%d/%y")
def test_written_dates_read_back_or_are_truly_ambiguous(path, dates, layout):
    cells = [date.strftime(layout) for date in dates]
    two_ways = all(d.day <= 12 for d in dates) and any(d.day != d.month for d in dates)
    causes = ["dates="] * (two_ways and layout in ("%d/%m/%Y", "%m/%d/%y"))
    causes += ["century"] * ("%y" in layout and any(d.year >= 2030 for d in dates))
    if causes:  # where both apply, the message names one
        with pytest.raises(InputError, match="|".join(causes)):
            read_column(path, cells, ",")
    else:
        assert read_column(path, cells, ",").dt.date.tolist() == dates


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*',,,;\t\n\n\n\r" .-%$(e', "1", "23", "x", "y", "é", "NA", "1/2/03"])
    ),
    st.sampled_from(["", "x,y\n", "x;y\n1;2\n"]),
    st.sampled_from(["y", "2"]),
)
def test_any_text_is_read_or_refused_with_a_message(path, pieces, start, target):
    path.write_text(start + "".join(pieces), encoding="utf-8", newline="")
    known = fit_inputs(Dataset(pd.DataFrame({"x": [1.0, 2.0]})), True)
    with contextlib.suppress(InputError):
        assert np.isfinite(known.expanded(read_like(path, known, None))).all()
    with contextlib.suppress(InputError):
        dataset = read(path, target=target)
        assert np.isfinite(fit_inputs(dataset, True).expanded(dataset)).all()


NUMBERS = st.floats(-1e30, 1e30) | st.just(np.nan)
WORDS = st.sampled_from(["red", "=1+1", "é,\n", '"', "3 ft", None])


@quick
@given(st.lists(st.tuples(NUMBERS, WORDS, st.booleans()), min_size=2, max_size=20), st.booleans())
def test_a_stored_model_encodes_each_row_alone_as_it_did_in_training(rows, scale):
    frame = pd.DataFrame(rows, columns=["n", "word", "truth"]).assign(k=np.arange(len(rows)) * 2)
    dataset = read((frame, np.arange(len(rows))))
    fitted = fit_inputs(dataset, scale)
    inputs, x = stored(fitted), fitted.expanded(dataset)
    assert inputs == fitted
    assert x.shape == (len(rows), inputs.width) == (len(rows), len(inputs.names))
    assert np.abs(x).max() <= (1 + len(rows) ** 0.5 if scale else 1e30)
    np.testing.assert_array_equal(inputs.expanded(read_like(frame[-1:], inputs, None)), x[-1:])


@quick
@given(
    st.sampled_from([st.text("ab=é", min_size=1), st.integers(-9, 9), st.booleans()]).flatmap(
        lambda labels: st.lists(labels, min_size=2)
    ),
    st.booleans(),
)
def test_classes_come_back_as_they_were_given(labels, one_hot):
    assume(len(set(labels)) > 1)
    dataset = read((np.zeros(len(labels)), labels))
    target = stored(fit_target(dataset, "classes", one_hot))
    decoded = target.decode(target.encode(dataset)).tolist()
    assert decoded == target.values(dataset).tolist() == labels
    assert type(decoded[0]) is type(labels[0])
    assert target.width == (1 if len(set(labels)) == 2 and not one_hot else len(set(labels)))


@quick
@given(st.lists(st.floats(0, 1e9), min_size=1), st.booleans())
def test_quantities_come_back_in_their_own_units(values, centre):
    dataset = read((np.zeros(len(values)), values))
    target = stored(fit_target(dataset, "quantity", False).scaled(dataset, centre))
    y = target.encode(dataset)
    np.testing.assert_allclose(target.decode(y), values, atol=1e-12 * max(values))
    assert centre or y.min() >= 0  # a ReLU output can reach them all


@settings(max_examples=150)
@given(
    sizes=st.lists(st.integers(1, 30), min_size=1, max_size=6),
    fraction=st.floats(0.05, 0.5),
    seed=st.integers(0, 9),
)
def test_a_stratified_split_shares_out_every_class(sizes, fraction, seed):
    assume(max(sizes) > 1)
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    train, held_out = split(Dataset(np.arange(len(y)), y), fraction, True, seed)
    assert sorted([*train.x, *held_out.x]) == list(range(len(y)))
    assert len(held_out) > 0
    assert set(train.y) == set(y)
    shares = np.bincount(held_out.y, minlength=len(sizes)) - fraction * np.array(sizes)
    assert np.abs(shares).max() < 2


@quick
@given(groups=st.integers(10, 30), k=st.integers(2, 5), stratify=st.booleans())
def test_folds_hold_out_each_row_once_and_keep_groups_whole(groups, k, stratify):
    group = np.repeat(np.arange(groups), np.arange(groups) % 3 + 1)
    dataset = Dataset(np.arange(len(group)), group % 2, groups=group)
    pairs = [tuple(map(dataset.take, sides)) for sides in folds(dataset, k, stratify)]
    assert sorted(row for _, held_out in pairs for row in held_out.x) == list(range(len(group)))
    for train, held_out in pairs:
        assert len(train) + len(held_out) == len(group)
        assert set(train.groups).isdisjoint(held_out.groups)
