"""The gradients that the tape computes for NumPy code match finite differences."""

import time
from pathlib import Path

import numpy as np
import pytest

from zoo.check.files.scripts import Script
from zoo.check.tape.adjoints import Adjoints
from zoo.check.tape.recording import RunPlan
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Code, Source

START = "import copy, math\nimport numpy as np\nx = np.sin(np.arange(1.0, 13)).reshape(3, 4)\n"
SNIPPETS = [
    "y = x.T @ x / x[0] - x[1] @ x.T @ x",
    "y = np.dot(x.reshape(3, 2, 2), x[:2]) ** 2",
    "y = np.einsum('...i,ji', x, x) * np.tensordot(x, x, (1, 1))",
    "y = np.outer(x[0], x[:, 1]) + np.var(x, 0, ddof=1)[:, None] * x.std(axis=1)",
    "y = np.where(x > 0, x.max(0), np.clip(x, -0.5, 1)) * np.maximum(x, 0.1) + abs(x).min()",
    "y = np.cumsum(np.arctan(x), axis=1) * np.linalg.norm(x, axis=0)",
    "y = np.convolve(x[0], x[1]) * np.vectorize(math.cos)(x[2]).sum()",
    "y = np.pad(np.c_[np.ones(3), x], 1, constant_values=2)[::-1] ** 2",
    "y = np.lib.stride_tricks.sliding_window_view(x, (2, 2)) ** 3",
    "y = x[[0, 2, 0]] * x[x > 0].sum() * np.hstack(np.split(x, 2, 1)[::-1])",
    "y = np.zeros((3, 4)); row = y[1]; row[1:] += x[0, :3]; y.T[0] = x[:, 2]; y *= x",
    "y = x.copy(); old = y * y; y[0] = 0; np.exp(y, out=y); y += old",
    "y = np.ones(3); np.add.at(y, [0, 0, 2, 0], x[1] ** 2)",
    "y = np.array([math.tanh(a) * max(a, b, 0) + sum(x[0]) for a, b in zip(*x[1:].tolist())])",
    "y = copy.deepcopy({'x': x.T * 2})['x'].astype('float32').flatten() ** 2",
    "y = np.asarray(np.asmatrix(x) * np.asmatrix(x).T)",
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_the_gradient_matches_finite_differences(code):
    text = f"{START}x = x * 1.0\n{code}\nJ = np.sum(np.cos(y + 0.3))"
    runner = Runner(
        Script(Path("/nowhere/a.py"), (Source("a.py", text),)), Code(), time.monotonic() + 300
    )
    run = runner.run(RunPlan())
    assert run.failures == []
    x = next(n for n in run.tape.nodes if n.site >= 0 and runner.code.sites[n.site].line == 4)
    actual = Adjoints(run.tape, [(run.tape.nodes[-1], 1.0)], run.tape.descendants([x]), {x}).of(x)

    def cost(step):
        names = {"step": step}
        exec(text.replace("x * 1.0", "x + step").replace("float32", "float64"), names)
        return names["J"]

    steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
    expected = [(cost(step) - cost(-step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(actual.ravel(), expected, rtol=1e-5, atol=1e-7)
