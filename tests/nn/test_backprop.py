"""The hand-derived gradients against two oracles: jax.grad, and a flax.linen model."""

from dataclasses import replace
from functools import partial

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from zoo import nn

HEADS = [
    (output, loss)
    for output in nn.OUTPUTS
    for loss in nn.LOSSES
    if loss != "cross-entropy" or output in ("sigmoid", "softmax")
]


@pytest.fixture(autouse=True, scope="module")
def float64():
    with jax.enable_x64(True):
        yield


@jax.jit
def both(*args):
    return nn.cost_and_gradients(*args), jax.value_and_grad(nn.cost)(*args)


def assert_agree(ours, theirs):
    """Relative, and tensor by tensor: a small tensor cannot hide behind a large one."""
    (cost, gradients), (their_cost, their_gradients) = ours, theirs
    assert gradients.keys() == their_gradients.keys()
    for name, b in (their_gradients | {"cost": their_cost}).items():
        a, b = np.asarray(gradients.get(name, cost)), np.asarray(b)
        assert a.shape == b.shape and a.dtype == np.float64, name
        assert np.linalg.norm(a - b) <= 1e-10 * np.linalg.norm(b), name


def problem(net, m, seed):
    random = np.random.default_rng(seed)
    params = {k: random.normal(size=s) / np.sqrt(s[1] + 1) for k, s in net.shapes.items()}
    outputs = net.sizes[-1]
    if net.output == "softmax":
        Y = np.eye(outputs)[random.integers(outputs, size=m)].T
    elif net.output == "sigmoid":
        Y = random.integers(2, size=(outputs, m)).astype(float)
    else:
        Y = random.uniform(0, 3, (outputs, m))
    return params, random.normal(size=(net.sizes[0], m)), Y


@st.composite
def networks(draw):
    output, loss = draw(st.sampled_from(HEADS))
    inner = draw(st.lists(st.integers(1, 9), min_size=1, max_size=6, unique=True))
    sizes = [*inner, draw(st.integers(2 if output == "softmax" else 1, 4))]
    activations = [draw(st.sampled_from(list(nn.ACTIVATIONS))) for _ in inner[1:]]
    net = nn.Architecture(tuple(sizes), tuple(activations), output, loss, draw(st.integers(0, 1)))
    if not draw(st.booleans()):
        return net
    inputs = [f"x{i}" for i in range(sizes[0])]
    sources = st.lists(st.sampled_from(inputs), min_size=1, unique=True)
    units = {f"unit{i}": draw(sources) for i in range(sizes[1])}
    return replace(net, wiring=nn.Wiring.of(inputs, units))


@settings(max_examples=60)
@given(
    net=networks(),
    m=st.sampled_from([1, 2, 11]),
    l2=st.sampled_from([0.0, 0.3]),
    weighted=st.sampled_from([None, "examples", "entries"]),
    seed=st.integers(0, 1000),
)
@example(nn.deep((3, 5, 2), "tanh", "sigmoid"), 1, 0.3, "entries", 0)
def test_manual_gradients_equal_autodiff(net, m, l2, weighted, seed):
    params, X, Y = problem(net, m, seed)
    shape = Y.shape if weighted == "entries" and net.output != "softmax" else (m,)
    weights = np.random.default_rng(seed).uniform(0.1, 3, shape) if weighted else None
    assert_agree(*both(params, net, X, Y, l2, weights))


@pytest.mark.parametrize("slope", [0, 1])
@pytest.mark.parametrize(("output", "loss"), HEADS)
def test_they_agree_where_every_z_is_exactly_zero(output, loss, slope):
    net = nn.deep((3, 4, 5, 2), ("relu", "leaky-relu"), output, loss, slope)
    params, X, Y = problem(net, 7, 0)
    params |= {name: 0 * params[name] for name in ("W1", "b1", "b2", "b3")}
    assert all((Z == 0).all() for Z in nn.forward(params, net, X).Z.values())
    manual, autodiff = both(params, net, X, Y)
    assert_agree(manual, autodiff)
    assert bool(manual[1]["W1"].any()) == bool(slope)


@pytest.mark.parametrize(("output", "loss"), HEADS)
def test_they_agree_at_logits_of_a_thousand(output, loss):
    net = nn.deep((2, 2), output=output, loss=loss)
    params = {"W1": np.eye(2), "b1": np.zeros((2, 1))}
    Z = 1000.0 * np.array([[1, 1, -1, -1], [-1, -1, 1, 1]])
    Y = np.array([[1.0, 0, 1, 0], [0, 1, 0, 1]])
    manual, autodiff = both(params, net, Z, Y)
    assert_agree(manual, autodiff)
    if loss == "cross-entropy":  # two of the four are wrong, each by 2000
        assert manual[0] == pytest.approx(1000)


@pytest.mark.parametrize(("output", "loss"), HEADS)
def test_a_flax_model_with_the_same_weights_agrees(output, loss):
    net = nn.deep((4, 7, 6, 5, 8, 2, 3), ("relu", "tanh", "leaky-relu", "sigmoid", "linear"))
    net = replace(net, output=output, loss=loss)
    params, X, Y = problem(net, 9, 1)
    dense = partial(linen.Dense, param_dtype=jnp.float64)
    hidden = (linen.relu, linen.tanh, linen.leaky_relu, linen.sigmoid)
    layers = [dense(7), hidden[0], dense(6), hidden[1], dense(5), hidden[2], dense(8), hidden[3]]
    model = linen.Sequential([*layers, dense(2), dense(3)])
    names = dict(zip(net.layers, [f"layers_{i}" for i in (0, 2, 4, 6, 8, 9)], strict=True))

    def flax_cost(variables):
        z, y = model.apply({"params": variables}, X.T), Y.T
        error = (z if output == "linear" else getattr(linen, output)(z)) - y
        if loss != "cross-entropy":
            losses = {"squared": optax.l2_loss, "absolute": jnp.abs, "huber": optax.huber_loss}[
                loss
            ](error)
        elif output == "sigmoid":
            losses = optax.sigmoid_binary_cross_entropy(z, y)
        else:
            losses = optax.softmax_cross_entropy(z, y)
        kernels = sum(jnp.sum(layer["kernel"] ** 2) for layer in variables.values())
        return losses.sum() / len(y) + 0.05 * kernels

    variables = {
        name: {"kernel": params[f"W{l}"].T, "bias": params[f"b{l}"][:, 0]}
        for l, name in names.items()
    }
    cost, found = jax.jit(jax.value_and_grad(flax_cost))(variables)
    theirs = {f"W{l}": found[name]["kernel"].T for l, name in names.items()}
    theirs |= {f"b{l}": found[name]["bias"][:, None] for l, name in names.items()}
    assert_agree(jax.jit(nn.cost_and_gradients)(params, net, X, Y, 0.1), (cost, theirs))


def test_a_planted_mistake_fails_the_comparison(monkeypatch):
    tanh = nn.ACTIVATIONS["tanh"]
    slightly_off = replace(tanh, g_prime=lambda Z: tanh.g_prime(Z) * (1 + 1e-8))
    monkeypatch.setitem(nn.ACTIVATIONS, "planted", slightly_off)
    net = nn.two_layer(3, 4, activation="planted")
    params, X, Y = problem(net, 5, 0)
    with pytest.raises(AssertionError, match="W1"):
        assert_agree(*both(params, net, X, Y))


def test_the_manual_pass_uses_no_autodiff(monkeypatch):
    """An activation that JAX cannot differentiate is no obstacle."""

    def opaque(Z):
        return jax.pure_callback(np.tanh, jax.ShapeDtypeStruct(Z.shape, Z.dtype), Z)

    monkeypatch.setitem(nn.ACTIVATIONS, "opaque", replace(nn.ACTIVATIONS["tanh"], g=opaque))
    net, plain = (nn.two_layer(3, 4, activation=name) for name in ("opaque", "tanh"))
    params, X, Y = jax.tree.map(np.float32, problem(net, 5, 0))
    with pytest.raises(ValueError, match="JVP"):
        jax.grad(nn.cost)(params, net, X, Y)
    manual = nn.cost_and_gradients(params, net, X, Y)[1]
    np.testing.assert_allclose(manual["W1"], jax.grad(nn.cost)(params, plain, X, Y)["W1"], 1e-4)


def test_dZ_from_logits_is_the_chain_rule_through_the_probabilities():
    Z, Y = np.linspace(-8, 8, 20)[None], np.arange(20)[None] % 2
    A = 1 / (1 + np.exp(-Z))
    dA = -Y / A + (1 - Y) / (1 - A)
    head = nn.logistic(1).head
    np.testing.assert_allclose(head.dZ(Z, Y), dA * A * (1 - A), 1e-10)
    np.testing.assert_allclose(head.loss(Z, Y), -Y * np.log(A) - (1 - Y) * np.log(1 - A), 1e-10)
