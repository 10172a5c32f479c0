"""Nothing is lost: to Ctrl-C, to kill -9, to another sweep, or to another number of devices."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import zoo

SWEEP = [
    *("sweep", "flower", "--recipe", "textbook", "--hidden", "8", "--activation", "tanh"),
    *("--lr", "1e-3..0.3:48", "--l2", "0,1e-4,1e-3,1e-2", "--steps", "1200", "--batch-size", "64"),
    *("--validation", "0.2", "--dtype", "float64", "--json"),
]


def start(out, *more, devices=1):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "zoo", *SWEEP, "--out", str(out), *more]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def start_hosts(out):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [start(out, "--coordinator", address, "--hosts", "2", "--host-index", i) for i in "01"]


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return json.loads(b"".join(out for out, _ in outputs))


def kill_once_it_has_results(out, *processes):
    deadline = time.monotonic() + 300
    while not list(out.glob("results/0-*.json")) and time.monotonic() < deadline:
        assert all(process.poll() is None for process in processes)
        time.sleep(0.005)
    for process in processes:
        process.kill()
        process.communicate()
    return len(zoo.load_sweep(out).trials)


def assert_same_trials(out, expected):
    pd.testing.assert_frame_equal(pd.read_csv(out / "trials.csv"), expected, rtol=1e-9, atol=0)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    out = tmp_path_factory.mktemp("one-device")
    assert finish(start(out))["devices"] == 1
    return pd.read_csv(out / "trials.csv")


def test_killed_on_one_device_and_resumed_on_four(tmp_path, one_device):
    finished = kill_once_it_has_results(tmp_path, start(tmp_path))
    result = finish(start(tmp_path, devices=4))
    assert 0 < result["reused"] == finished < 192
    assert (result["devices"], result["model_steps"]) == (4, (192 - finished) * 1200)
    assert_same_trials(tmp_path, one_device)


def test_two_hosts_killed_and_resumed(tmp_path, one_device):
    finished = kill_once_it_has_results(tmp_path, *reversed(start_hosts(tmp_path)))
    result = finish(*start_hosts(tmp_path))
    assert 0 < finished <= result["reused"] < 192
    assert result["model_steps"] <= 96 * 1200
    assert_same_trials(tmp_path, one_device)


def small(out, data="iris", **options):
    over = {"lr": zoo.log_range(1e-4, 0.1, 10)}
    return zoo.sweep(data, over, out=out, **{"hidden": 3, "epochs": 18} | options)


@pytest.mark.parametrize("moment", [0.2, 0.9])
def test_ctrl_c_loses_no_step_even_under_halving(tmp_path, moment):
    def interrupt(done):
        if done > moment:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small(tmp_path, halving=True, progress=interrupt)
    resumed, whole = small(tmp_path, halving=True), small(None, halving=True)
    assert resumed.effort.model_steps <= (1 - moment) * whole.effort.model_steps
    assert resumed.trials == whole.trials
    np.testing.assert_equal(resumed.model.params, whole.model.params)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_sweep_is_reused_and_any_other_is_refused(tmp_path):
    first, again = small(tmp_path), small(tmp_path)
    assert (again.reused, again.effort.model_steps, again.best) == (10, 0, first.best)

    before = contents(tmp_path)
    others = [
        ({"epochs": 19}, "epochs was 18"),
        ({"data": "wine"}, "data"),
        ({"halving": True}, "halving"),
    ]
    for change, message in others:
        with pytest.raises(zoo.InputError, match=f"different sweep.*{message}"):
            small(tmp_path, **change)
    assert contents(tmp_path) == before
    with FileLock(tmp_path / ".lock-0"), pytest.raises(zoo.InputError, match="Another process"):
        small(tmp_path)
    assert contents(tmp_path).items() >= before.items() - {(tmp_path / ".lock-0", b"")}


def test_a_sweep_differs_by_its_class_weights_and_by_how_its_target_is_read(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 20
    small(tmp_path / "a", (x, y), class_weight={np.int64(1): 1.0})
    with pytest.raises(zoo.InputError, match=r"different sweep.*class_weight"):
        small(tmp_path / "a", (x, y), class_weight={np.int64(1): 50.0})
    small(tmp_path / "b", (x, y), l2=0)
    assert small(tmp_path / "b", (x, pd.Series(y)), l2=0).reused
    with pytest.raises(zoo.InputError, match="different sweep"):
        small(tmp_path / "b", (x, y), l2=0, output="softmax")


def test_another_model_in_best_is_replaced_only_on_request(tmp_path):
    winner = small(tmp_path).model
    zoo.train("iris", hidden=9, steps=5, out=tmp_path / "best", overwrite=True)
    with pytest.raises(zoo.InputError, match="--overwrite"):
        small(tmp_path)
    assert zoo.load(tmp_path / "best").net.sizes == (4, 9, 3)

    (stored,) = tmp_path.glob("results/trial-*.npz")
    stored.write_bytes(stored.read_bytes()[:99])  # and what can be computed again is
    small(tmp_path, overwrite=True)
    np.testing.assert_allclose(zoo.load(tmp_path / "best").params["W1"], winner.params["W1"], 1e-3)


def test_a_users_own_files_are_not_replaced(tmp_path):
    (tmp_path / "trials.csv").write_text("mine")
    with pytest.raises(zoo.InputError, match=r"already holds trials\.csv"):
        small(tmp_path)
    assert contents(tmp_path) == {tmp_path / "trials.csv": b"mine"}
