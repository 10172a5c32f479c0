import numpy as np
import pandas as pd
import pytest

from tests.data.fitted import fit_inputs
from zoo.data import Dataset, fit_target, folds, read, read_like, split
from zoo.errors import InputError


def labelled(y):
    return read((np.arange(len(y)) / 2, y))


def test_the_textbook_recipe_scales_only_pixels():
    x = np.array([[1, 200], [3, 40]])
    numbers, pixels = (fit_inputs(Dataset(x.astype(kind)), False) for kind in (int, np.uint8))
    np.testing.assert_array_equal(numbers.encode(Dataset(x)), x)
    assert numbers.encode(Dataset(x), np.float32).dtype == np.float32
    assert pixels.expansion(float).pixels.tolist() == [0, 255]


def test_pixels_are_standardised_together_and_stay_bytes():
    dataset = Dataset(np.random.default_rng(0).integers(0, 99, (20, 4, 4, 3), dtype=np.uint8))
    inputs = fit_inputs(dataset, True)
    x = inputs.encode(dataset)
    assert (x.dtype, x.shape) == (np.uint8, (20, 48))
    assert np.shares_memory(x, dataset.x)
    scaled = inputs.expanded(dataset)
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1))


def test_a_pixel_that_is_almost_always_dark_is_not_magnified():
    digits = read("digits")
    x = fit_inputs(digits, True).encode(digits)
    rarely_lit = np.ptp(digits.x, axis=0) == 1
    assert rarely_lit.any()
    assert np.ptp(x[:, rarely_lit], axis=0).max() < 0.1 * np.ptp(x)


def test_held_out_rows_leave_no_trace_in_the_fit():
    frame = pd.DataFrame({"n": [1, 2, 3, 900], "word": ["a", "b", "a", "secret"], "y": 1})
    fits = [
        fit_inputs(dataset, True)
        for dataset in (read(frame, target="y").take([0, 1, 2]), read(frame[:3], target="y"))
    ]
    assert fits[0] == fits[1]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(100), "quantity"),
        (np.arange(100.0), "quantity"),
        (np.arange(100.0) % 3, "classes"),
        (np.arange(100) % 3 / 2, "quantity"),
        (np.array([0.0, 1.0]), "classes"),
        (np.eye(3), "classes"),
        (np.array([[1, 1], [0, 1]]), "labels"),
        (np.array([[1, 5], [0, 1]]), "quantity"),
    ],
)
def test_the_task_follows_from_the_values(y, task):
    assert fit_target(labelled(y), None, False).task == task


def test_the_positive_class_is_predicted_above_a_half():
    target = fit_target(read(([1, 2, 3], [7, 3, 7]), positive=3), None, False)
    assert target.decode(np.array([[0.5], [0.51]])).tolist() == [7, 3]


def test_targets_that_cannot_be_learnt_or_scored():
    with pytest.raises(InputError, match="the same class, 'a'"):
        fit_target(labelled(["a", "a"]), None, False)
    with pytest.raises(InputError, match="text such as 'a'"):
        fit_target(labelled(["a", "b"]), "quantity", False)
    with pytest.raises(InputError, match=r"3,000 classes.*output='linear'"):
        fit_target(labelled(np.arange(3000)), "classes", False)
    with pytest.raises(InputError, match=r"no labels.*`target`"):
        fit_target(read(np.eye(2)), None, False)
    dataset = labelled(["cat", "dog"])
    inputs, target = fit_inputs(dataset, True), fit_target(dataset, None, False)
    with pytest.raises(InputError, match="Unknown label 'dogs'"):
        read_like(labelled(["cat", "dogs"]), inputs, target)


def test_a_split_depends_on_the_seed_and_not_on_how_labels_are_spelt():
    y = np.arange(50) % 3
    rows = [
        split(labelled(labels), 0.2, True, seed)[1].x.tolist()
        for labels, seed in ((y, 0), (np.array(["z", "y", "x"])[y], 0), (y, 1))
    ]
    assert rows[0] == rows[1] != rows[2]
    assert len(rows[0]) == 10


def test_too_few_rows_to_hold_out():
    with pytest.raises(InputError, match="too few rows"):
        split(labelled([0, 1]), 0.2, stratify=True)
    with pytest.raises(InputError, match="`folds` must be from 2 to the number of rows, 3"):
        folds(labelled([0, 1, 0]), 4, stratify=False)
