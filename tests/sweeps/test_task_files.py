"""`zoo sweep FILE.py`."""

import functools
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import zoo

TASK = """\
import random
import jax.numpy as jnp, optax, zoo
def loss(w, batch, key, h):
    return (w - 2) ** 2
task = zoo.Task(lambda key, h: jnp.zeros(()), loss, lambda h: optax.sgd(h["lr"]))
over = {"lr": [0.25, 0.5]}
options = {"steps": 3}
"""


@pytest.fixture
def sweep(cli, tmp_path, monkeypatch):
    """Runs the command on TASK, followed by more lines."""
    monkeypatch.chdir(tmp_path)
    Path("code").mkdir()

    def run(lines="", arguments="", name=""):
        Path("code/own.py").write_text(TASK + lines)
        return cli("sweep", f"code/own.py{name}", "--out", "out", *arguments.split())

    return run


@pytest.fixture
def call(sweep, monkeypatch):
    """Returns the `over` and keywords with which the command calls `zoo.sweep_task`."""

    @functools.wraps(zoo.sweep_task)
    def record(task, data, over, *, out, progress, **options):
        calls.append((over, options))
        raise zoo.InputError("Stopped.")

    def run(lines, arguments):
        assert sweep(lines, arguments).err == "error: Stopped.\n"
        return calls.pop()

    calls = []
    monkeypatch.setattr(zoo, "sweep_task", record)
    return run


def test_a_file_is_swept_and_resumed(sweep):
    Path("code/own_neighbour.py").write_text("")
    lines = "import own_neighbour\nprint('hello')\nseed = 7\nassert __name__ != '__main__'"
    path, first = list(sys.path), sweep(lines, "--json")
    assert [row["train_cost"] for row in first.json["leaderboard"]] == [0, 0.0625]
    assert first.json["best"]["seed"] == 0 and "ignores the variable `seed`" in first.err
    assert sys.path == path
    second = sweep("other = task\ndel task", "--set lr=0.25,0.5,1", name=":other")
    assert second.status == 0 and "3 trials: 3 done; 2 reused" in second.out
    assert zoo.load_sweep("out").params(1) == 2


@pytest.mark.parametrize(
    ("lines", "arguments", "over", "options"),
    [
        ("over = {}", "--epochs 2 --seeds 3", {}, {"epochs": 2, "seeds": 3}),
        ("over = {}", "--steps 4,5", {"steps": [4, 5]}, {}),
        ("over = {'steps': [9]}; options = {}", "--steps 4", {"steps": [4]}, {}),
        ("over = {'seed': [1, 2]}; options = {}", "--seeds 3", {}, {"seeds": 3}),
        ("over = {}; options = {'random': 9}", "--adaptive 4", {}, {"adaptive": 4}),
        ("over = {}; options = {'halving': True}", "--no-halving", {}, {"halving": False}),
        ("over = [{'lr': 1}]", "--steps 4", [{"lr": 1}], {"steps": 4}),
    ],
)
def test_the_command_line_overrides_the_file(call, lines, arguments, over, options):
    assert call(lines, arguments) == (over, options)


@pytest.mark.parametrize(
    ("old", "text", "new"),
    [
        ("[0.5]", "1,1e-2", [1.0, 0.01]),
        ("[4]", "8..64:4", [8, 16, 32, 64]),
        ("[0.5]", "1e-4..1e-1", zoo.log_range(1e-4, 1e-1)),
        ("[True]", "false,none", [False, None]),
        ("[(8,)]", "(8,8),(4,)", [(8, 8), (4,)]),
        ("['a']", "b,../c", ["b", "../c"]),
        ("[min, max]", "max", [max]),
    ],
)
def test_set_reads_values_like_those_of_the_file(call, old, text, new):
    assert repr(call(f"over = {{'x': {old}}}", f"--set x={text}")[0]) == repr({"x": new})


@pytest.mark.parametrize(
    ("lines", "arguments", "message"),
    [
        ("", "--lr 0.1", "use --set lr=VALUES"),
        ("", "--test rows.csv", "--test does not apply"),
        ("", "--validation 0.1,0.2", "takes one value"),
        ("", "--set lrr=1", "Did you mean 'lr'?"),
        ("", "--set lr=fast", "Unknown lr 'fast'"),
        ("", "--set lr", "takes NAME=VALUES"),
        ("options = {'step': 3}", "", "Did you mean 'steps'?"),
        ("options = 3", "", "must be a dict"),
        ("over = 3", "", "`over` in code/own.py must be"),
        ("other = task; del task", "", "Choose from: code/own.py:other"),
        ("del task", "", "has no task"),
        ("open('absent')", "", "line 8, in <module>\n    open('absent')"),
        ("def broken(:", "", 'own.py", line 8'),
        ("over = {'rate': [0.1]}", "", "line 5, in <lambda>"),
    ],
)
def test_mistakes_are_explained(sweep, lines, arguments, message):
    outcome = sweep(lines, arguments)
    assert outcome.status == 2 and message in outcome.err and "runpy" not in outcome.err


def test_set_needs_a_file_that_exists(cli, tmp_path):
    assert "--set needs a task" in cli("sweep", "iris", "--set", "lr=1", "--out", tmp_path).err
    assert "There is no file absent.py" in cli("sweep", "absent.py", "--out", tmp_path).err


@pytest.mark.slow
def test_two_hosts_run_a_file_that_starts_jax(tmp_path):
    (tmp_path / "own.py").write_text(TASK + "import jax\nassert jax.process_count() == 2")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        launch = f"--coordinator 127.0.0.1:{probe.getsockname()[1]} --hosts 2 --host-index"
    command = [sys.executable, "-m", "zoo", "sweep", "own.py", "--out", "out", *launch.split()]
    hosts = [subprocess.Popen([*command, index], cwd=tmp_path) for index in "01"]
    try:
        assert [host.wait(timeout=200) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert zoo.load_sweep(tmp_path / "out").summary()["train_cost"].tolist() == [0, 0.0625]
