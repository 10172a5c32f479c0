"""Launchers, addresses and caches. `tests/sweeps/test_processes.py` runs real hosts."""

import os
import socket
import subprocess
import sys

import pytest

from zoo.cli import hosts

SLURM = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": "a@1"}


def test_launchers():
    assert hosts.detect_launch({}, SLURM)[1:] == (0, 4)
    assert hosts.detect_launch({}, SLURM | OPEN_MPI)[1:] == (1, 2)
    assert hosts.detect_launch({}, {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0"}) is None
    requeued = SLURM | {"SLURM_RESTART_COUNT": "1"}
    assert hosts.detect_launch({}, requeued).name != hosts.detect_launch({}, SLURM).name


@pytest.mark.parametrize(
    ("nodes", "env", "expected"),
    [
        ("abc", {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),  # alone on its node: all of them
        ("aab", {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [1, 3]),
        ("abb", {}, [0, 2, 4]),
        ("abb", {"CUDA_VISIBLE_DEVICES": ""}, None),
        ("aab", {"CUDA_VISIBLE_DEVICES": "5"}, None),
        ("aab", {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, None),
    ],
)
def test_the_gpus_of_host_1(nodes, env, expected, tmp_path, monkeypatch):
    listing = "".join(f"GPU {n}: NVIDIA H100\n  MIG 1g.10gb Device 0\n" for n in range(6))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'")
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hosts.own_gpus(list(nodes), 1, env) == expected


def test_no_gpus_are_assumed_without_a_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hosts.own_gpus(list("abb"), 1, {}) is None


@pytest.mark.parametrize(("given", "expected"), [({}, "false"), ({PREALLOCATE: "true"}, "true")])
def test_prediction_does_not_reserve_a_gpus_memory(cli, tmp_path, monkeypatch, given, expected):
    others = {name: value for name, value in os.environ.items() if name != PREALLOCATE}
    monkeypatch.setattr(os, "environ", others | given)
    cli("predict", tmp_path, "iris")
    assert os.environ[PREALLOCATE] == expected


def test_the_coordinator_listens_where_the_other_hosts_can_reach_it(monkeypatch):
    known = {"debian": "127.0.1.1", "node0": "192.0.2.5", "localhost": "127.0.0.1"}
    monkeypatch.setattr(socket, "gethostbyname", lambda name: known.get(name, name))
    assert hosts.bind_address("debian:7") == "[::]:7"
    for address in ("node0:7", "localhost:7", "127.0.0.1:7", "192.0.2.5:7"):
        assert hosts.bind_address(address) == address


@pytest.mark.slow
def test_a_damaged_cache_of_compilations_mends_itself(tmp_path):
    def train():
        options = ["--hidden", "2", "--steps", "2", "--out", tmp_path / "model", "--overwrite"]
        command = [sys.executable, "-X", "importtime", "-m", "zoo", "train", "iris", *options]
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        env.pop("JAX_COMPILATION_CACHE_DIR", None)
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr

    assert "sklearn.datasets" in train()
    entries = list(tmp_path.glob("backprop-zoo/compiled-*/*-cache"))
    assert entries
    for entry in entries:
        entry.write_bytes(b"damaged")
    again = train()
    assert "Warning" not in again and "sklearn.datasets" not in again
    assert all(not entry.exists() or entry.read_bytes() != b"damaged" for entry in entries)
