"""A lane's state crosses to the host in pieces, for initial weights, checkpoints and results."""

import shutil
import tracemalloc
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding

import zoo
from zoo.engine import Data, Tracker, Trial, checkpoint, lanes, train_all, transfer
from zoo.engine.checkpoint import Checkpoint
from zoo.errors import ZooWarning


def state_on(devices):
    state = {
        "W": np.arange(60, dtype=jnp.bfloat16).reshape(10, 2, 3),
        "empty": np.zeros((10, 0), np.float32),
        "flag": np.arange(10) % 3 == 0,
        "key": jax.random.split(jax.random.key(0), 10),
    }
    mesh = Mesh(jax.devices()[:devices], ("trials",))
    return jax.device_put(state, NamedSharding(mesh, lanes.BY_TRIAL))


@pytest.mark.parametrize("piece_bytes", [45, 10_000])
def test_a_checkpoint_loads_onto_another_number_of_devices(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(transfer, "_MAX_PIECE_BYTES", piece_bytes)
    Checkpoint(tmp_path, "run").save([np.arange(3)], state_on(1))
    (array,), state = Checkpoint(tmp_path, "run").load(1, state_on(2))
    assert array.tolist() == [0, 1, 2] and state["key"].dtype == state_on(1)["key"].dtype
    expected, read = jax.device_get(transfer.without_keys(state_on(1))), transfer.reader(state)
    for slot in range(10):
        np.testing.assert_equal(read(slot), {name: a[slot] for name, a in expected.items()})


def test_a_damaged_checkpoint_is_ignored(tmp_path):
    saved, state = Checkpoint(tmp_path, "run"), state_on(2)
    saved.save([], state)
    (path,) = tmp_path.iterdir()
    content, last_key = path.read_bytes(), np.asarray(jax.random.key_data(state["key"]))[-1]
    for damaged in (content[:-30], content.replace(last_key.tobytes(), bytes(8)), b""):
        path.write_bytes(damaged)
        assert saved.load(0, state) is None


def test_a_checkpoint_never_fills_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=300))
    with pytest.warns(ZooWarning, match="half of the free space"):
        Checkpoint(tmp_path, "run").save([], state_on(2))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("bytes_per_second", [2e8, 2e7])
def test_slow_checkpoints_are_rare(tmp_path, monkeypatch, bytes_per_second):
    clock, size = SimpleNamespace(now=0.0, writing=0.0), 3.3e9

    def slow_pieces(state):
        clock.now += size / bytes_per_second
        clock.writing += size / bytes_per_second
        return []

    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(transfer, "pieces", slow_pieces)
    saved = Checkpoint(tmp_path, "run")
    while clock.now < 20_000:
        clock.now += 10
        if saved.is_due(size):
            saved.save([], {})
    assert 0.02 < clock.writing / clock.now < 0.05


@pytest.mark.slow
def test_the_host_never_holds_a_lanes_state(tmp_path, monkeypatch):
    monkeypatch.setattr(lanes, "on_accelerator", lambda: True)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(transfer, "_MAX_PIECE_BYTES", 1 << 20)
    task = zoo.Task(
        init=lambda key, h: np.full(100_000, h["start"], np.float32),
        loss=lambda w, *_: jnp.sum(w),
        optimizer=lambda h: optax.sgd(1.0),
        jit_init=False,
    )
    trials = {n: Trial(str(n), {"start": float(n)}, 0, 2) for n in range(200)}  # 80 MB
    tracemalloc.start()
    try:
        for resumed_steps in (0, 400):
            outcomes = next(train_all(task, Data(None), trials, tracker := Tracker(tmp_path)))
            assert tracker.timings.resumed_steps == resumed_steps
            assert all(outcomes[n].params()[-1] == n - 2 for n in trials)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
