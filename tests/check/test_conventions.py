"""`check_backprop` on code whose conventions were not declared, and on code that it can read."""

import runpy
from functools import partial

import numpy as np
import pytest

import zoo

SIZES = [5, 4, 3, 1]
DB, TOP = "dZ.sum(axis=1, keepdims=True) / m", "-(Y / AL - (1 - Y) / (1 - AL))"


@pytest.fixture
def check(course, tmp_path):
    def run(edits, hidden="relu", ending="", **options):
        (tmp_path / "mine.py").write_text(course(edits, hidden) + ending)
        return zoo.check_backprop(
            runpy.run_path(tmp_path / "mine.py")["gradients"], SIZES, **options
        )

    return run


FLAT = {"W.dot(A) + b": "W.dot(A) + b[:, None]", DB: "dZ.mean(axis=1)"}
RESHAPED = {"W.dot(A) + b": "W.dot(A) + b.reshape(-1, 1)", DB: "dZ.mean(axis=1)"}
IGNORED = {"W.dot(A) + b": "W.dot(A)", '"db" + str(l)': '"unused"'}
ABSENT = IGNORED | {"len(parameters) // 2": "len(parameters)", 'parameters["b" + str(l)]': "0"}
SUMMED = {"L, m = dict(), len(caches), Y.shape[1]": "L = dict(), len(caches)"}
SUMMED |= {"A_prev.T / m": "A_prev.T", DB: "dZ.sum(axis=1, keepdims=True)"}


@pytest.mark.parametrize(
    ("edits", "hidden", "says"),
    [
        (FLAT, "relu", "flat biases"),
        (RESHAPED, "relu", "flat biases"),
        (IGNORED, "relu", "no biases"),
        (ABSENT, "relu", "no biases"),
        ({}, "tanh", "are tanh"),
        (SUMMED, "relu", "summed loss"),
    ],
)
def test_a_convention_is_a_note_and_hides_no_mistake(check, edits, hidden, says):
    result = check(edits, hidden)
    assert result.verdict == "correct" and says in result.notes[0]
    result = check(edits | {"dA = W.T @ dZ": "dA = abs(W.T) @ dZ"}, hidden, lines=False)
    assert result.verdict == "wrong" and any(finding.layer == 2 for finding in result.findings)


def test_a_count_that_is_taken_and_not_used_is_a_mistake_unless_the_update_divides(check):
    edits = {"A_prev.T / m": "A_prev.T", DB: "dZ.sum(axis=1, keepdims=True)"}
    assert check(edits, lines=False).findings[0].kind == "scale"
    assert (
        check(edits, ending="def step(W, dW, lr, m):\n    W -= lr / m * dW\n").verdict == "correct"
    )


def test_a_loss_that_was_not_declared_is_not_called_a_mistake(check):
    result = check({TOP: "AL - Y"})
    assert (result.verdict, result.findings) == ("inconclusive", ())
    assert "--loss squared" in result.summary
    assert check({TOP: "AL - Y"}, loss="squared").verdict == "correct"


@pytest.mark.slow
def test_each_finding_has_its_line_and_its_fix(check):
    result = check({"dA * (1 - A**2)": "dA * (1 - Z**2)", DB: f"{DB} * 4"}, "tanh")
    assert {(f.kind, f.line, f.fix.strip()) for f in result.findings} == {
        ("activation-derivative", 18, "return dA * (1 - A**2)"),
        ("scale", 43, f"db = {DB}"),
    }


@pytest.mark.slow
def test_a_proven_fix_names_a_mistake_that_the_numbers_do_not(check):
    edits = {"dZ @ A_prev.T / m": "dZ @ np.sign(A_prev).T / m"}
    assert [finding.kind for finding in check(edits, lines=False).findings] == ["unknown"]
    (finding,) = check(edits).findings
    assert (finding.kind, finding.fix.strip()) == ("operand", "dW = dZ @ A_prev.T / m + L2 * W")


def one_at_a_time(params, X, Y, carries_on):
    grads = {name: np.zeros_like(P) for name, P in params.items()}
    for i in range(X.shape[1]):
        W1, b1, W2, b2 = (P if carries_on else P.copy() for P in params.values())
        x, y = X[:, [i]], Y[:, [i]]
        a = np.tanh(W1 @ x + b1)
        top = 1 / (1 + np.exp(-(W2 @ a + b2))) - y
        W2 -= 0.1 * top @ a.T
        below = W2.T @ top * (1 - a**2)
        W1 -= 0.1 * below @ x.T
        for name, each in zip(params, (below @ x.T, below, top @ a.T, top), strict=True):
            grads[name] += each / X.shape[1]
    return grads


def test_an_early_update_made_one_example_at_a_time():
    def check(carries_on, **options):
        function = partial(one_at_a_time, carries_on=carries_on)
        (finding,) = zoo.check_backprop(function, [3, 4, 1], "tanh", **options).findings
        assert finding.kind == "operand"
        return finding

    assert "updated by the same example" in check(False, lines=False).message
    finding = check(True)
    assert "W2 after the update" in finding.message
    assert finding.line == one_at_a_time.__code__.co_firstlineno + 8
