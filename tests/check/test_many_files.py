"""Several paths, patches, and a class's submissions."""

import csv
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from zoo.check.files.patches import patch_of
from zoo.check.results import Finding

SLOPE = "def gradient(w, X, y):\n    return 2 * X.T @ (X @ w - y)\n"
WRONG_SLOPE = SLOPE.replace("- y", "+ y")
TRAIN = """\
import numpy as np
X, y, w = np.random.randn(20, 3), np.random.randn(20), np.random.randn(3)
for step in range(100):
    loss = np.sum((X @ w - y) ** 2)
    w = w - 0.01 * gradient(w, X, y)
"""
DRIVER = "from parts import gradient\n" + TRAIN

pytestmark = pytest.mark.usefixtures("own_folder")


def verdicts(results):
    return {name: each["verdict"] for name, each in results.items()}


def apply(patch):
    subprocess.run(["git", "apply", "-"], input=patch, check=True)


@pytest.mark.slow
def test_files_with_nothing_to_check_do_not_fail(write, cli):
    write({"src/fit.py": DRIVER, "src/parts.py": SLOPE, "src/old/x.py": "1 / 0"})
    write({"plain.py": "def add(a, b):\n    return a + b", "test_x.py": "1 / 0"})
    command = "src --exclude old plain.py ./plain.py test_x.py --exclude test_*.py --json"
    outcome = cli("check", *command.split())
    found = verdicts(outcome.json["files"])
    assert found.pop("src/parts.py") in ("skipped", "correct")
    assert (outcome.status, found) == (0, {"src/fit.py": "correct", "plain.py": "skipped"})
    assert not Path("zoo-check.csv").exists()
    assert cli("check", "plain.py").status == 3


@pytest.mark.slow
def test_the_hook_passes_one_plain_file_but_not_a_gradient_without_a_verdict(write, cli):
    hooks = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
    hook = shlex.split(hooks.partition("entry: zoo ")[2].partition("\n")[0])
    write({"plain.py": "x = 1", "lone.py": "def backward(graph):\n    return graph.unknown * 2"})
    assert [cli(*hook, name).status for name in ("plain.py", "lone.py")] == [0, 3]
    assert cli(*hook, "lone.py", "--exclude", "lone.py").status == 0


@pytest.mark.slow
def test_the_patch_of_a_folder_fixes_it(write, cli):
    cells = [{"cell_type": "code", "source": x.splitlines(True)} for x in (WRONG_SLOPE, TRAIN)]
    write({"my src/a.py": DRIVER, "my src/b.py": DRIVER, "my src/parts.py": WRONG_SLOPE})
    write({"my src/c.ipynb": (notebook := json.dumps({"cells": cells}, indent=1) + "\n")})
    outcome = cli("check", "my src", "--diff")
    assert outcome.status == 1 and "wrong" in outcome.err
    apply(outcome.out.encode())
    assert Path("my src/parts.py").read_text() == SLOPE
    assert Path("my src/c.ipynb").read_text() == notebook.replace("+ y", "- y")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_patch_changes_only_the_fixed_lines(write, start, ending):
    def fix(line, source, fix, file="a.py"):
        return Finding(
            kind="sign", message="", file=file, fix_lines=(line, line), source=source, fix=fix
        )

    write({"a.py": start + ending.join(["a = 1", "é = 2", "\fc = 3", "d = 4"])})
    misfits = [fix(2, "not this", "b"), fix(1, "a", "b", "absent.py")]
    fixes = [fix(1, "a = 1", "a = 0\na += 1"), fix(4, "d = 4", "d = -4")]
    patch, left_out = patch_of([*fixes, *fixes, *misfits], Path())
    apply(patch)
    expected = start + ending.join(["a = 0", "a += 1", "é = 2", "\fc = 3", "d = -4"])
    assert (Path("a.py").read_bytes(), left_out) == (expected.encode(), misfits)


@pytest.mark.slow
def test_a_class_has_a_row_and_a_page_for_each_submission(write, cli):
    driver = "import course\nopen('data/rows.txt', 'r+').write('x')\n" + DRIVER
    blank = "def gradient(w, X, y):\n    raise NotImplementedError\n"
    write({"class/given/course.py": "", "class/given/data/rows.txt": "rows"})
    write({"class/given/fit.py": driver, "class/given/parts.py": blank})
    for student, parts in {
        "ada": SLOPE,
        "ben": WRONG_SLOPE,
        "cy": blank,
        "di": blank + "#",
    }.items():
        write({f"class/{student}/fit.py": driver, f"class/{student}/parts.py": parts})
    write({"class/ada/data/own.txt": "", "class/ed/notes.pdf": ""})
    write({"class/=flo.py": "raise ValueError('\\x1b[2J<b>')"})
    command = ["check", "class", "--shared", "class/given", "--feedback", "pages"]
    assert cli(*command).status == 1
    with Path("zoo-check.csv").open(newline="") as file:
        rows = [(x["submission"], x["verdict"], x["file"], x["line"]) for x in csv.DictReader(file)]
    assert rows == [
        ("'=flo.py", "error", "", ""),
        ("ada", "correct", "", ""),
        ("ben", "wrong", "ben/parts.py", "2"),
        *((student, "not attempted", "", "") for student in ("cy", "di", "ed")),
    ]
    pages = {path.stem: path.read_text() for path in Path("pages").iterdir()}
    assert len(pages) == 6 and "\\x1b[2J<b>" in pages["=flo.py"]
    assert pages["ben"].count("+   return 2 * X.T @ (X @ w - y)") == 1 and "ada" not in pages["ben"]
    assert Path("class/given/data/rows.txt").read_text() == "rows"
    assert not Path("class/ada/course.py").exists()
    outcome = cli(*command, "--out", "other.csv")
    assert (outcome.status, "pages already exists" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("a.py absent.py", "no file 'absent.py'"),
        ("a.py -m a", "on its own"),
        ("a.py a.py:f", "on its own"),
        ("-m absent.a", "no module 'absent.a'"),
        ("-m .a", "no module '.a'"),
        ("a.py --diff --json", "leave out --json"),
        ("--exclude a", "need a FILE"),
        ("a.py --exclude .", "is empty"),
        ("a.py --class", "one FOLDER"),
        (". --shared absent", "no shared folder absent"),
        (". --feedback a.py --overwrite", "Cannot write"),
    ],
)
def test_bad_arguments(cli, arguments, says):
    Path("a.py").touch()
    outcome = cli("check", *arguments.split())
    assert (outcome.status, says in outcome.err) == (2, True)
