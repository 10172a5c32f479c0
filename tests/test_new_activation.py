"""One entry in one file is all that a new activation needs."""

import runpy

import jax
import pytest

import zoo
from zoo import nn

BACKPROP = """
import numpy as np

def gradients(params, X, Y):
    m, Z1 = X.shape[1], params["W1"] @ X + params["b1"]
    A1 = np.logaddexp(0, Z1)
    dZ2 = 1 / (1 + np.exp(-params["W2"] @ A1 - params["b2"])) - Y
    dZ1 = params["W2"].T @ dZ2 / (1 + np.exp(-{at}))
    return dict(
        dW1=dZ1 @ X.T / m, db1=dZ1.mean(1, keepdims=True),
        dW2=dZ2 @ A1.T / m, db2=dZ2.mean(1, keepdims=True),
    )
"""


@pytest.fixture(autouse=True)
def smooth(monkeypatch):
    entry = nn.Activation(jax.nn.softplus, jax.nn.sigmoid, "log(1 + exp({Z}))", "σ({Z})")
    monkeypatch.setitem(nn.ACTIVATIONS, "smooth", entry)


def test_it_is_swept_trained_by_hand_saved_and_described(cli, tmp_path):
    options = ["--activation", "smooth", "--hidden", "8", "--gradients", "manual"]
    assert cli("sweep", "iris", *options, "--lr", "0.01,0.03", "--out", tmp_path).status == 0
    assert cli("evaluate", tmp_path / "best", "iris", "--json").json["accuracy"] > 0.9
    assert "dZ1 = dA1 * σ(Z1)" in cli("describe", tmp_path / "best").out


@pytest.mark.parametrize(("at", "kinds"), [("Z1", []), ("A1", ["activation-derivative"])])
def test_a_users_backprop_through_it_is_checked(tmp_path, at, kinds):
    """From Python, since the command's worker process would not see the patched table."""
    (tmp_path / "mine.py").write_text(BACKPROP.format(at=at))
    gradients = runpy.run_path(str(tmp_path / "mine.py"))["gradients"]
    result = zoo.check_backprop(gradients, sizes=(4, 3, 1), activation="smooth")
    assert result.verdict == ("wrong" if kinds else "correct")
    assert [finding.kind for finding in result.findings] == kinds
