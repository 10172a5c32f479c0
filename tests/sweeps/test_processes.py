"""Whole processes: kills, other numbers of devices, and two hosts on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import joblib
import pandas as pd
import pytest

import zoo

pytestmark = pytest.mark.slow

SWEEP = [
    *("sweep", "flower", "--recipe", "textbook", "--hidden", "8", "--activation", "tanh"),
    *("--lr", "1e-3..0.3:48", "--l2", "0,1e-4,1e-3,1e-2", "--steps", "1200", "--batch-size", "64"),
    *("--validation", "0.2", "--dtype", "float64", "--json"),
]


def start(out, *more, devices=1, env=None, first=""):
    """`first` is Python to run before the command."""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"} | (env or {})
    program = f"{first}\nimport runpy; runpy.run_module('zoo', run_name='__main__')"
    command = [sys.executable, "-c", program, *SWEEP, "--out", str(out), *more]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def start_hosts(out, first=("", "")):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    by_hand = ("--coordinator", address, "--hosts", "2", "--host-index")
    return [start(out, *by_hand, str(i), first=first[i]) for i in (0, 1)]


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return json.loads(b"".join(out for out, _ in outputs))


def wait_for_results(out, *processes):
    deadline = time.monotonic() + 300
    while not list(out.glob("results/*.json")) and time.monotonic() < deadline:
        assert all(process.poll() is None for process in processes)
        time.sleep(0.005)


def ends(*processes):
    """Each one's status and stderr. JAX's own wait for a host that has left is 300 s."""
    try:
        errors = [process.communicate(timeout=120)[1].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, text) for process, text in zip(processes, errors, strict=True)]


def kill_once_it_has_results(out, *processes):
    wait_for_results(out, *processes)
    for process in processes:
        process.kill()
        process.communicate()
    return len(zoo.load_sweep(out).trials)


def assert_same_trials(out, expected):
    pd.testing.assert_frame_equal(pd.read_csv(out / "trials.csv"), expected, rtol=1e-9, atol=0)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    out = tmp_path_factory.mktemp("one-device")
    assert finish(start(out))["devices"] == joblib.cpu_count()  # a thread for each core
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


def test_two_hosts_choose_the_same_settings_in_an_adaptive_search(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SWEEP", [*SWEEP, "--adaptive", "24"])
    assert finish(*start_hosts(tmp_path / "two"))["trials"] == 24
    finish(start(tmp_path / "one"))
    assert_same_trials(tmp_path / "two", pd.read_csv(tmp_path / "one" / "trials.csv"))


def test_hosts_stop_at_sigterm_and_resume(tmp_path, one_device):
    hosts = start_hosts(tmp_path)
    wait_for_results(tmp_path, *hosts)
    for host in hosts:
        host.send_signal(signal.SIGTERM)
    first, second = ends(*hosts)
    assert first == (143, "Interrupted.\n") and second[0] != 0
    assert finish(start(tmp_path))["reused"] > 0
    assert_same_trials(tmp_path, one_device)


BEFORE_READING = """
import zoo.training.plan as plan
read = plan.read
def patched(*args, **keywords):
    {}
    return read(*args, **keywords)
plan.read = patched
"""


def test_when_one_host_cannot_read_its_data_the_other_does_not_hang(tmp_path):
    failing = BEFORE_READING.format("raise FileNotFoundError('no data here')")
    first, second = ends(*start_hosts(tmp_path, first=("", failing)))
    assert second == (2, "error: no data here\n") and first[0] != 0


def test_a_host_that_stops_in_the_sweep_tells_the_other_why(tmp_path):
    full = """
from zoo.sweeps.store import ResultStore
import os, time
def add(*args): raise OSError('the disk is full')
ResultStore.add = add
os._exit = lambda status: time.sleep(600)  # as a Python program would live on
"""
    waiting, failing = start_hosts(tmp_path, first=("", full))
    try:
        assert ends(waiting) == [(2, "error: Host 1 has stopped: the disk is full\n")]
    finally:
        failing.kill()
        failing.communicate()


def test_hosts_may_be_far_apart_in_loading_their_data(tmp_path, one_device):
    """JAX allows two minutes for the exchange of topologies. Here one host waits for the other's
    results before it reads, which would be a deadlock if that exchange came after the reading."""
    pattern = f"{tmp_path}/results/*.json"
    late = f"import glob, time\n    while not glob.glob({pattern!r}): time.sleep(0.1)"
    finish(*start_hosts(tmp_path, first=("", BEFORE_READING.format(late))))
    assert_same_trials(tmp_path, one_device)


def test_hosts_find_each_other_under_open_mpi_5(tmp_path, one_device):
    launch = {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": "prterun-node-1@1"}
    envs = [launch | {"OMPI_COMM_WORLD_RANK": rank} for rank in "01"]
    result = finish(*(start(tmp_path, "--distributed", env=env) for env in envs))
    assert result["model_steps"] == 96 * 1200
    assert_same_trials(tmp_path, one_device)
