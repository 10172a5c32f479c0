import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo import nn
from zoo.model import store

X = np.random.default_rng(0).normal(size=(30, 3))


@pytest.fixture(scope="module")
def model():
    return zoo.train((X, X[:, 0] > 0), hidden=4, epochs=2).model


@pytest.fixture(scope="module")
def other(model):
    return replace(model, params={name: value + 1 for name, value in model.params.items()})


@pytest.fixture
def saved(model, tmp_path):
    store.save(model, tmp_path / "model", False, {})
    return tmp_path / "model"


@settings(max_examples=25)
@given(
    hidden=st.lists(
        st.tuples(st.integers(1, 5), st.sampled_from(list(nn.ACTIVATIONS))), max_size=3
    ),
    classes=st.sampled_from([st.text(), st.integers(), st.booleans(), st.floats(-9, 9)]).flatmap(
        lambda label: st.lists(label, min_size=2, max_size=2, unique=True)
    ),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_what_is_saved_is_what_is_loaded(model, tmp_path_factory, hidden, classes, dtype):
    net = nn.Architecture(
        (3, *(n for n, _ in hidden), 1), tuple(g for _, g in hidden), "sigmoid", "squared"
    )
    random = np.random.default_rng(0)
    params = {
        name: random.normal(size=shape[::-1]).astype(dtype).T for name, shape in net.shapes.items()
    }
    made = replace(
        model, net=net, params=params, target=replace(model.target, classes=tuple(classes))
    )
    folder = tmp_path_factory.mktemp("model")
    store.save(made, folder, False, {})
    loaded = zoo.load(folder)
    assert repr((loaded.net, loaded.target, loaded.inputs)) == repr((net, made.target, made.inputs))
    for name, value in params.items():
        np.testing.assert_array_equal(loaded.params[name], value, strict=True)


def test_a_model_is_replaced_only_on_request_and_other_files_stay(saved, other):
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(zoo.InputError, match="overwrite=True"):
        store.save(other, saved, False, {})
    store.save(other, saved, True, {})
    np.testing.assert_equal(zoo.load(saved).params, other.params)
    assert sorted(path.name for path in saved.iterdir()) == [
        "architecture.json",
        "notes.txt",
        "parameters.npz",
    ]


def test_a_kill_at_any_moment_leaves_the_old_model_or_the_new(
    saved, model, other, tmp_path, monkeypatch
):
    """Each copy is the folder as kill -9 would leave it, just before a file is renamed."""
    moments = []

    def copy_first(rename):
        def renaming(*args):
            moments.append(shutil.copytree(saved, tmp_path / str(len(moments))))
            return rename(*args)

        return renaming

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(Path, name, copy_first(getattr(Path, name)))
        store.save(other, saved, True, {"history.csv": b"step,cost"})
    found = [float(zoo.load(folder).params["b2"][0, 0]) for folder in moments]
    old, new = (float(m.params["b2"][0, 0]) for m in (model, other))
    assert found == sorted(found) and set(found) == {old, new}
    for folder in moments:
        store.save(model, folder, True, {})
        np.testing.assert_equal(zoo.load(folder).params, model.params)


def test_a_full_disk_leaves_the_old_model(saved, model, other, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(zoo.InputError, match="No space left"):
        store.save(other, saved, True, {})
    np.testing.assert_equal(zoo.load(saved).params, model.params)
    assert sorted(path.name for path in saved.iterdir()) == ["architecture.json", "parameters.npz"]


@pytest.mark.parametrize("name", ["architecture.json", "parameters.npz"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_file_cut_short_is_refused(saved, name, share):
    content = (saved / name).read_bytes()
    (saved / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(zoo.InputError, match=f"{name} is.* damaged"):
        zoo.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p | {"b1": p["b1"] + 1}, "do not belong together"),
        (lambda p: p | {"W1": p["W1"].T}, r"W1 has shape \(3, 4\)"),
        (lambda p: {"W1": p["W1"]}, "needs W1, b1, W2, b2"),
        (lambda p: p | {"W1": np.array([print], dtype=object)}, "not an .npz of numbers"),
    ],
)
def test_other_parameters_are_refused(saved, model, change, message):
    np.savez(saved / "parameters.npz", **change(model.params))
    with pytest.raises(zoo.InputError, match=message):
        zoo.load(saved)


def test_a_newer_format_is_refused(saved):
    newer = store.FORMAT_VERSION + 1
    (saved / "architecture.json").write_text(json.dumps({"format_version": newer, "new": "things"}))
    with pytest.raises(zoo.InputError, match=rf"format version {newer}.*Upgrade"):
        zoo.load(saved)
