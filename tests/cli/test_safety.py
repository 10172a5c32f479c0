"""The command never writes over its data, hides no column, and stops when it is told to."""

import gc
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.cli.interrupts import reliable_interrupts

X = np.random.default_rng(0).normal(size=(30, 3))
QUICK = ("--hidden", 2, "--epochs", 1)


@pytest.mark.parametrize("role", ["training", "test", "linked"])
def test_overwrite_never_replaces_the_data(cli, tmp_path, role):
    (out := tmp_path / "out").mkdir()
    data, other = out / "history.csv", tmp_path / "other.csv"
    pd.DataFrame(X, columns=list("aby")).to_csv(data, index=False)
    content = data.read_bytes()
    other.symlink_to(data) if role == "linked" else other.write_bytes(content)
    sources = {"training": [data], "test": [other, "--test", data], "linked": [other]}[role]
    outcome = cli("train", *sources, "--target", "y", *QUICK, "--out", out, "--overwrite")
    assert (outcome.status, "write over the data" in outcome.err) == (2, True)
    assert data.read_bytes() == content


@pytest.mark.slow
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["predict model rows.csv", "check --starter", "--help"])
def test_output_that_does_not_fit_on_the_disk_is_an_error(tmp_path, command, unbuffered):
    pytest.importorskip("resource")
    if "predict" in command:
        table = pd.DataFrame(X, columns=list("aby"))
        table.to_csv(tmp_path / "rows.csv", index=False)
        zoo.train(table, target="y", hidden=2, epochs=1).save(tmp_path / "model")
    program = (
        "import resource, sys; from zoo.cli.main import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)); sys.exit(main())"
    )
    with (tmp_path / "out.txt").open("wb") as out:
        done = subprocess.run(
            [sys.executable, "-B", "-c", program, *command.split()],
            stdout=out,
            stderr=subprocess.PIPE,
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            text=True,
        )
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].endswith("File too large")


def test_nor_does_saving_a_run(tmp_path):
    np.savez(tmp_path / "parameters.npz", x=X, y=X[:, 0])
    run = zoo.train(zoo.read(tmp_path / "parameters.npz"), hidden=2, epochs=1)
    with pytest.raises(zoo.InputError, match="write over the data"):
        run.save(tmp_path, overwrite=True)


def test_every_column_of_a_wide_table_can_be_seen(cli, tmp_path):
    frame = pd.DataFrame(np.tile(X, 50)).add_prefix("m").assign(style=np.arange(30) % 3)
    frame.assign(y=X.sum(axis=1)).to_csv(tmp_path / "wide.csv", index=False)
    trained = cli("train", tmp_path / "wide.csv", "--target", "y", *QUICK, "--out", tmp_path / "m")
    assert "m99, … (151 in total; `zoo describe`" in " ".join(trained.out.split())
    lines = [line.split() for line in cli("describe", tmp_path / "m").out.splitlines()]
    assert all([name, "number"] in lines for name in frame)


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored, and children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def wait_for_interrupt():
    for _ in range(1000):
        time.sleep(0.01)


def test_ctrl_c_ends_an_import_that_would_swallow_it(tmp_path):
    (tmp_path / "swallowing.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\nexcept:\n    pass"
    )
    program = "from zoo.cli.interrupts import *\nwith reliable_interrupts(): import swallowing"
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (ended.returncode, ended.stderr.strip()) == (130, b"Interrupted.")


def test_ctrl_c_arrives_after_a_garbage_collection():
    def interrupt_once(phase, info):
        gc.callbacks.remove(interrupt_once)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), reliable_interrupts():
        gc.callbacks.append(interrupt_once)
        gc.collect()
        wait_for_interrupt()


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process")
def test_ctrl_c_while_jax_is_imported(tmp_path):
    words = [
        "-X",
        "importtime",
        "-m",
        "zoo",
        "train",
        "digits",
        "--epochs",
        "9999",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen([sys.executable, *words], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "jaxlib" in line)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().count("Interrupted.") == 1
        assert process.wait() == 130
