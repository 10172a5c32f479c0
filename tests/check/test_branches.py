"""A branch that the judged step does not take is not covered by its verdict."""

import pytest

LOOP = """\
import numpy as np
A, t = np.random.randn(12, 3), np.sign(np.random.randn(12))
w, b, rate = np.zeros(3), 0.3, 0.1
for step in range(900):
    x, label = A[step % 12], t[step % 12]
{}
"""
HINGE = """\
    margin = label * (x @ w)
    loss = max(0, 1 - margin) + 0.05 * w @ w
    if margin >= 1:
        slope = {}
    else:
        slope = 0.1 * w - label * x
    w = w - 0.5 * slope
"""
SQUARES = """\
    error = x @ w + b - label
    loss = error**2 / 2
    w = w - rate * error * x
"""


@pytest.mark.parametrize(
    "body",
    [
        HINGE.format("-0.1 * w"),
        HINGE.format("np.zeros(3)"),
        SQUARES + "    if step > 700:\n        b = b + rate * error",
    ],
    ids=["rescaled", "constant", "late"],
)
def test_a_wrong_branch_is_never_correct(check, body):
    result = check(LOOP.format(body))
    assert result.verdict == "wrong" or (result.verdict == "inconclusive" and result.unchecked)


@pytest.mark.parametrize(
    "extra",
    [
        "if step % 300 == 299:\n        rate *= 0.5",
        "if step % 300 == 299:\n        rate -= 0.01",
        "if rate > 1:\n        w -= rate * w",
        "if step > 700:\n        shown = loss + 1\n    else:\n        shown = loss",
    ],
    ids=["decay", "linear decay", "unused option", "logging"],
)
def test_schedules_and_logging_stay_correct(check, extra):
    assert check(LOOP.format(f"{SQUARES}    {extra}")).verdict == "correct"
