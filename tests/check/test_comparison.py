from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from zoo import nn
from zoo.check import compare, models


def point(net, m=7):
    random = np.random.default_rng(0)
    params = {key: random.normal(size=shape) for key, shape in net.shapes.items()}
    return params, random.normal(size=(net.sizes[0], m)), random.integers(2, size=(1, m))


def disagreeing(result):
    return [tensor.name for tensor in result.tensors if not tensor.agrees]


@pytest.mark.slow
def test_every_model_agrees_three_ways(cli):
    outcome = cli("check", "--json")
    assert (outcome.status, outcome.json["verdict"]) == (0, "correct")
    comparisons = outcome.json["comparisons"]
    assert len(comparisons) >= 8
    for comparison in comparisons:
        assert set(comparison["seconds"]) == {"manual", "autodiff", "differences"}
        for tensor in comparison["tensors"]:
            assert tensor["against_autodiff"] <= comparison["tolerance"]
            assert tensor["against_differences"] <= max(1e-7, comparison["tolerance"])


@pytest.fixture
def one_model(monkeypatch):
    monkeypatch.setattr(models, "_CASES", {"two-layer": models._CASES["two-layer, squared"]})


@pytest.mark.slow
def test_a_second_device_is_checked_in_float32(one_model):
    result = zoo.check_models(float32_on=jax.devices("cpu")[1])
    assert result.verdict == "correct"
    assert [c.dtype for c in result.comparisons] == ["float64", "float32"]
    assert max(t.against_differences for t in result.comparisons[1].tensors) > 1e-9
    assert "0.0001 in float32" in repr(result)
    assert len(result.to_frame()) == 8


def test_the_checks_run_where_jax_has_no_cpu_backend(cli, monkeypatch, one_model, tmp_path):
    """As under JAX_PLATFORMS=cuda, where asking for the CPU raises."""
    devices = jax.local_devices()

    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
        return devices

    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert cli("check", "--json").json["verdict"] == "correct"
    (tmp_path / "mine.py").write_text(cli("check", "--starter").out)
    assert cli("check", f"{tmp_path / 'mine.py'}:gradients", "--sizes", "3,2,1").status == 0

    devices = [SimpleNamespace(platform="tpu")]
    outcome = cli("check")
    assert outcome.status == 2 and "JAX_PLATFORMS=tpu,cpu" in outcome.err


def test_a_planted_mistake_fails_the_command(cli, monkeypatch, one_model):
    tanh = nn.ACTIVATIONS["tanh"]
    slightly_off = replace(tanh, g_prime=lambda Z: tanh.g_prime(Z) * (1 + 1e-8))
    monkeypatch.setitem(nn.ACTIVATIONS, "tanh", slightly_off)
    outcome = cli("check")
    assert outcome.status == 1
    assert "Verdict: wrong (two-layer)" in outcome.out


@pytest.mark.slow
def test_differences_catch_what_manual_and_autodiff_share(monkeypatch):
    def forgetful(Z):
        return Z + jax.lax.stop_gradient(jnp.sin(Z))

    monkeypatch.setitem(nn.ACTIVATIONS, "odd", nn.Activation(forgetful, jnp.ones_like, "", ""))
    net = nn.two_layer(3, 2, activation="odd")
    assert disagreeing(compare(net, *point(net))) == ["dW1", "db1"]


def test_nan_never_passes():
    net = nn.logistic(3)
    params, X, Y = point(net)
    X[0, 0] = np.nan
    assert disagreeing(compare(net, params, X, Y)) == ["dW1", "db1"]


@pytest.mark.slow
def test_a_kink_is_not_held_against_a_wide_model():
    net = nn.age(300)
    params, X, Y = point(net)
    assert compare(net, jax.tree.map(np.zeros_like, params), X, Y).verdict == "correct"
