import subprocess
import sys
from contextvars import copy_context
from types import SimpleNamespace

import pytest

SIZES = ("--sizes", "5,4,3,1")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("zoo.check.dense.lines.locate", lambda *_, **__: [])  # see test_conventions
    monkeypatch.setattr("zoo.check.dense.files.run_isolated", in_this_process)


def in_this_process(job, project, **options):
    """A process for each test would be slow. test_isolation covers the real one."""
    here = SimpleNamespace(restore=lambda: None, path=lambda original: original)
    return copy_context().run(job, here)[0]


@pytest.fixture
def check(cli, tmp_path):
    def run(source, *options):
        (tmp_path / "mine.py").write_text(source, "utf-8")
        return cli("check", "mine.py:gradients", *options)

    return run


def test_the_starter_is_right_until_it_is_broken(cli, check):
    starter = cli("check", "--starter").out
    outcome = check(starter, *SIZES)
    assert (outcome.status, outcome.err) == (0, "")
    assert "Verdict: correct" in outcome.out

    outcome = check(starter.replace("dZ = dA * (Z[l - 1] > 0)", "dZ = dA"), *SIZES)
    assert outcome.status == 1
    assert "Layer 2: dZ2 leaves out relu′" in outcome.out
    assert all(f"d{P}{l} " in outcome.out for P in "Wb" for l in (1, 2, 3))


def test_json_is_strict_even_for_nan(check, course):
    outcome = check(course({"dA = W.T @ dZ": "dA = W.T @ dZ * np.nan"}), *SIZES, "--json")
    assert (outcome.status, outcome.json["verdict"]) == (1, "wrong")
    (finding,) = outcome.json["findings"]
    assert (finding["layer"], finding["kind"]) == (2, "non-finite")
    assert "NaN" in finding["message"]


def test_the_options_describe_the_network(check, course):
    edits = {"-(Y / AL - (1 - Y) / (1 - AL))": "AL - Y"}
    options = "--sizes 4,3,3,2 --activation tanh,tanh --output sigmoid --loss squared --l2 0.3"
    outcome = check(course(edits, "tanh", 0.3), *options.split(), "--json")
    assert (outcome.status, outcome.json["verdict"], outcome.json["findings"]) == (0, "correct", [])


def test_inconclusive_exits_with_3(check, course):
    outcome = check(course({"= dW, db, dA": "= dW.round(3), db, dA"}), *SIZES, "--json")
    assert (outcome.status, outcome.json["verdict"]) == (3, "inconclusive")


@pytest.mark.slow
def test_a_whole_process_keeps_the_codes_printing_off_stdout(tmp_path, course):
    noisy = {"    AL, caches =": "    print('called'); os.write(1, b'raw')\n    AL, caches ="}
    (tmp_path / "parts.py").write_text("import os\nprint('loaded')\n" + course(noisy))
    script = "from parts import gradients\nif __name__ == '__main__':\n    raise SystemExit(9)\n"
    (tmp_path / "mine.py").write_text(script)
    command = [sys.executable, "-m", "zoo", "check", "mine.py:gradients", *SIZES, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout.startswith('{"verdict": "correct"') and done.stdout.count("\n") == 1
    assert (done.stderr.count("loaded"), done.stderr.count("called")) == (1, 1)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (
            "def gradients(params, X, Y):\n    pass\n    return X @ params['W1']\n",
            ['mine.py", line 3', "return X @ params['W1']", "ValueError", "X (5, 7)"],
        ),
        ("import sys\ndef gradients(params, X, Y):\n    sys.exit(0)\n", ["line 3", "SystemExit"]),
        ("def gradients(X, Y): pass\n", ["(params, X, Y)", "TypeError"]),
        ("def gradients(params, X, Y): pass\n", ["returned NoneType"]),
        ("x = 1\ndef gradients(:\n", ["line 2", "SyntaxError"]),
        ("\nimport no_such_module\n", ["line 2", "ModuleNotFoundError"]),
        ("def gradient(params, X, Y): pass\n", ["Did you mean 'gradient'"]),
        ("x = 1\n", ["defines no function"]),
    ],
)
def test_code_that_fails_is_bad_input(check, source, says):
    outcome = check(source, *SIZES, "--json")
    assert outcome.status == 2
    if "line" in says[0] or "Error" in says[-1]:
        assert outcome.json["verdict"] == "error"
        assert [outcome.json[key] for key in ("findings", "checked", "unchecked")] == [[], [], []]
    assert all(text in outcome.err for text in says)
    assert "Traceback" not in outcome.err and "calls.py" not in outcome.err


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("absent.py:gradients --sizes 2,1", "no file 'absent.py'"),
        ("mine.py --sizes 2,1", "FILE.py:FUNCTION"),
        ("mine.py:gradients", "--sizes 5,4,3,1"),
        ("mine.py:gradients --sizes 2,x", "not a list of widths"),
        ("mine.py:gradients --sizes 2,0", "1 or more"),
        ("mine.py:gradients --sizes 2,1 --l2 nan", "finite"),
        ("mine.py:gradients --sizes 2,1 --output softmax", "Use a sigmoid"),
        ("--sizes 2,1", "Name the function too"),
        ("mine.py:gradients --starter", "only prints a file"),
    ],
)
def test_bad_arguments(cli, tmp_path, course, arguments, says):
    (tmp_path / "mine.py").write_text(course())
    outcome = cli("check", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert says in outcome.err
