"""Programs run as their owners run them: in packages, with prompts, plots and magics."""

import json
import sys
import time
from pathlib import Path

import pytest

import zoo
from zoo.check.files.checking import check_script
from zoo.check.files.magics import as_python
from zoo.check.files.scripts import read_script

DATA = """\
import numpy as np
X, y, w = np.random.randn(20, 3), np.random.randn(20), np.random.randn(3)
"""
SLOPE = """\
def slope(w, X, y):
    return 2 * X.T @ (X @ w - y)
"""
TRAIN = """\
def train(w):
    for step in range(100):
        loss = np.sum((X @ w - y) ** 2)
        w = w - 0.01 * slope(w, X, y)
    return w
"""
WRONG_SLOPE = SLOPE.replace("- y", "+ y")
MODEL = DATA + SLOPE + TRAIN
RIGHT = MODEL + "train(w)\n"

pytestmark = pytest.mark.usefixtures("own_folder")


def run(name):
    return check_script(read_script(Path(name).resolve(), name), time.monotonic() + 300)


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})


def places(result):
    return [(each.file, each.cell, each.line) for each in result.findings]


@pytest.mark.parametrize("init", [None, "", "from .deep.fit import train\nVERSION = 1"])
@pytest.mark.parametrize("imports", ["from ..parts import slope", "from pack.parts import slope"])
def test_a_file_in_a_package_imports_it_and_runs_once(write, init, imports):
    once = "import pack.parts\npack.parts.RUNS.append(1)\nassert pack.parts.RUNS == [1]\n"
    main = "if __name__ == '__main__':\n    train(w)\n"
    write({"pack/parts.py": WRONG_SLOPE + "RUNS = []"})
    write({"pack/deep/fit.py": f"{imports}\n{once}{DATA}{TRAIN}{main}"})
    if init is not None:
        write({"pack/__init__.py": init, "pack/deep/__init__.py": ""})
    assert places(run("pack/deep/fit.py")) == [("pack/parts.py", None, 2)]
    assert not [name for name in sys.modules if name.partition(".")[0] == "pack"]


@pytest.mark.parametrize("is_installed", [False, True])
def test_code_on_the_path_is_followed_unless_it_is_installed(write, monkeypatch, is_installed):
    write({"lib/on_path.py": WRONG_SLOPE, "lib/a-1.dist-info/RECORD" if is_installed else "x": ""})
    write({"bin/fit.py": f"from on_path import slope\n{DATA}{TRAIN}train(w)"})
    monkeypatch.syspath_prepend("lib")
    files = [each.file for each in run("bin/fit.py").findings]
    assert ("lib/on_path.py" in files) != is_installed
    sys.modules.pop("on_path", None)


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        (MODEL + "def main():\n    train(w)\nraise SystemExit(main())", "correct"),
        (RIGHT + "raise SystemExit(0)\nfor i in range(9): w += w * w", "correct"),
        ("raise SystemExit(2)\n" + RIGHT, "error"),
        ("input('Ready?')\n" + RIGHT + "while input('> ') != 'quit': pass", "correct"),
    ],
)
def test_exits_and_prompts(check, program, verdict):
    assert check(program).verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize("data", ["rows.txt", "bin/rows.txt"])
def test_data_is_found_from_the_programs_folder_or_the_current_one(write, data):
    write({data: "", "bin/fit.py": "open('rows.txt')\n" + RIGHT})
    assert zoo.check_file("bin/fit.py").verdict == "correct"
    write({"bin/fit.py": "open('rows.txt')\n1 / 0"})
    assert "ZeroDivisionError" in zoo.check_file("bin/fit.py").summary


@pytest.mark.slow
def test_a_module_runs_from_the_current_folder_with_its_arguments(write, cli):
    start = "import sys\nopen(sys.argv[1])\nfrom .numpy import slope\n"
    write({"pack/__main__.py": f"{start}{DATA}{TRAIN}train(w)", "pack/numpy.py": WRONG_SLOPE})
    write({"pack/__init__.py": "open('ran', 'w')", "rows.txt": ""})
    (finding,) = cli("check", "-m", "pack", "--json", "--", "rows.txt").json["findings"]
    assert (finding["file"], finding["line"], Path("ran").exists()) == ("pack/numpy.py", 2, False)


@pytest.mark.slow
def test_plots_are_real_and_made_once(check, monkeypatch):
    from matplotlib import pyplot

    made, subplots = [], pyplot.subplots

    def counted(*args):
        made.append(args)
        return subplots(*args)

    counted.__module__ = subplots.__module__
    monkeypatch.setattr(pyplot, "subplots", counted)
    plots = """\
import matplotlib, matplotlib.pyplot as plt, os, wandb, mpl_toolkits.absent
matplotlib.use("TkAgg"); plt.style.use("removed-long-ago"); wandb.init().log({})
figure, panels = plt.subplots(2)
assert len(panels) == 2
(line,) = panels[0].plot(range(100), [1, 2])
plt.pause(600); plt.show(); plt.savefig("plot.png", dpi=9000)
assert plt.imread("plot.png").ndim == 3
os.remove("plot.png")
"""
    result = check(plots + RIGHT.replace(SLOPE, WRONG_SLOPE))
    assert (places(result), made, pyplot.get_fignums()) == ([("mine.py", None, 12)], [(2,)], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%time f(x)", "f(x)"),
        ("a, b = %time f('x', \"y\")", "a, b = f('x', \"y\")"),
        ("for i in x:\n    %timeit -n 10 -r3 -o f(i)", "for i in x:\n    f(i)"),
        ("\n%%time\n%time f(\\\n1)\ng()", "\n\nf( 1)\n\ng()"),
        ("%%timeit -n1 x = 1\nf(x)", "x = 1\nf(x)"),
        ("%time s = 7\nt = (s\n% 2)\nu = '''\n!x'''", "s = 7\nt = (s\n% 2)\nu = '''\n!x'''"),
        ("x = get_ipython().run_line_magic('time', 'f()')", "x = f()"),
    ],
)
def test_timed_code_keeps_its_lines(cell, python):
    assert as_python(cell) == python


@pytest.mark.slow
@pytest.mark.parametrize("call", ["w = %time train(w)", "%timeit train(w)", "%%time\ntrain(w)"])
def test_a_notebook_with_magics(write, call):
    write({"sub dir/data.py": DATA + "import sys\nassert sys.argv[1:] == ['7']"})
    write({"first.py": ""})
    cells = [
        "%pylab inline\n%matplotlib inline\n%pip install x\npip install x\n!touch ran\nsin?",
        "%%bash\ntouch ran",
        "import os\nassert sin(pi) < 1 and not os.path.exists('ran')",
        "folder = 'sub dir'\nfiles = !ls\n%cd $folder\n%run ../first\n%run data.py 7",
        "%%writefile written.py\n" + WRONG_SLOPE,
        "from written import slope\n" + TRAIN,
        call,
    ]
    write({"a.ipynb": notebook(*cells)})
    result = zoo.check_file("a.ipynb")
    assert (places(result), result.notes) == ([("sub dir/written.py", None, 2)], ())


@pytest.mark.parametrize(
    "program",
    [
        "get_ipython().magic('run fit')",
        f"{MODEL}get_ipython().run_cell_magic('time', '', 'a = 1\\ntrain(w)')",
        f"{MODEL}get_ipython().system('exit 1')\nget_ipython().run_line_magic('time', 'train(w)')",
    ],
)
def test_training_under_a_magic_of_an_exported_script_is_recorded(write, check, program):
    write({"fit.py": RIGHT})
    assert check(program).verdict == "correct"
