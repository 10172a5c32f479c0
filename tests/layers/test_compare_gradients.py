"""`compare_gradients` names each wrong layer, wherever it is, and no other."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from zoo import layers as L

X = np.random.default_rng(0).normal(size=(2, 3, 4))
DENSE = L.dense(4, 4)


def own(name, function, backward):
    return L.Layer(lambda key: {}, lambda p, x, key: (function(x), x), backward, name)


def sine(name="sine", derivative=jnp.cos):
    return own(name, jnp.sin, lambda p, x, dy: ({}, dy * derivative(x)))


def bad(name="bad"):
    return sine(name, derivative=jnp.sin)


def gate(inner, is_right=True):
    """A user's combinator: y = x * inner(x)."""

    def forward(params, x, key):
        g, cache = inner.forward(params, x, key)
        return x * g, (x, g, cache)

    def backward(params, cache, dy):
        x, g, cache = cache
        dparams, dx = inner.backward(params, cache, dy * x)
        return dparams, dx + dy * g if is_right else dx

    return L.Layer(inner.init, forward, backward, "gate")


def mapped(inner):
    """A user's combinator that hides its layer behind `jit` and `vmap`."""
    forward = jax.jit(jax.vmap(inner.forward, (None, 0, None)))
    return L.Layer(inner.init, forward, jax.vmap(inner.backward, (None, 0, 0)), "mapped")


def in_cell(inner):
    return L.recurrent(L.chain(L.add(), L.branches(inner, merge=L.chain())), 4)


def blamed(result):
    rows = [row.name.split()[-1] for row in result.gradients if row.verdict == "wrong"]
    assert len(result.findings) == len(set(rows))
    for name, finding in zip(dict.fromkeys(rows), result.findings, strict=True):
        assert f"of {name} " in finding.message
    return rows


def test_only_the_wrong_layer_is_blamed():
    result = zoo.compare_gradients(L.chain(sine(), L.residual(bad()), sine()), X)
    assert [(row.name, row.verdict) for row in result.gradients] == [
        ("chain", "inherited"),
        ("[0] sine", "correct"),
        ("[1] residual", "inherited"),
        ("[1][0] bad", "wrong"),
        ("[2] sine", "correct"),
    ]
    (finding,) = result.findings
    assert result.verdict == "wrong" and "bad at [1][0]" in finding.message
    assert finding.file == __file__ and "derivative(x)" in finding.source
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
@pytest.mark.parametrize(
    "around",
    [
        lambda inner: L.branches(DENSE, inner),
        lambda inner: L.chain(DENSE, gate(L.residual(inner)), L.dropout(0.5)),
        lambda inner: in_cell(L.chain(L.dropout(0.2), inner)),
        lambda inner: L.chain(mapped(inner), DENSE),
    ],
    ids=["branches", "own combinator", "cell", "jit and vmap"],
)
def test_a_layer_is_found_inside_anything(around):
    assert zoo.compare_gradients(around(sine()), X).verdict == "correct"
    assert blamed(zoo.compare_gradients(around(bad()), X)) == ["bad"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "names"),
    [
        (L.residual(gate(DENSE, is_right=False)), ["gate"]),
        (L.residual(gate(L.chain(DENSE, bad()), is_right=False)), ["gate", "bad"]),
        (L.chain(bad("first"), DENSE, bad("second")), ["first", "second"]),
        (L.chain(*[bad()] * 2), ["bad", "bad"]),
        (L.chain(*[sine(derivative=lambda x: (1 + 4e-6) * jnp.cos(x))] * 8), []),
    ],
    ids=["combinator", "combinator and its layer", "two", "used twice", "small errors add up"],
)
def test_each_mistake_is_reported_once(model, names):
    assert blamed(zoo.compare_gradients(model, X)) == names


@pytest.mark.slow
def test_two_mistakes_that_cancel_are_both_found():
    def negated(name):
        return sine(name, derivative=lambda x: -jnp.cos(x))

    result = zoo.compare_gradients(L.chain(negated("a"), negated("b")), X)
    assert blamed(result) == ["a", "b"] and result.gradients[0].verdict == "correct"


def with_backward(change):
    return replace(DENSE, backward=lambda *a: change(*DENSE.backward(*a)), name="mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kind", "text"),
    [
        (lambda d, dx: (d | {"b": d["b"] / 6}, dx), "scale", "dparams['b'] is 1/6 times"),
        (lambda d, dx: (d, -dx), "sign", "dx is -1 times"),
        (lambda d, dx: (d | {"W": d["W"].T}, dx), "unknown", "dparams['W'] has a relative error"),
        (lambda d, dx: (d, dx[0]), "shape", "instead of (2, 3, 4)"),
        (lambda d, dx: ({"W": d["W"]}, dx), "missing", "dparams['b'] is missing"),
        (lambda d, dx: (d, dx * jnp.nan), "non-finite", "NaN"),
        (lambda d, dx: (d["gamma"], dx), "unknown", "raises KeyError"),
    ],
)
def test_the_finding_says_what_is_wrong(change, kind, text):
    result = zoo.compare_gradients(L.residual(L.chain(DENSE, with_backward(change))), X)
    assert blamed(result) == ["mine"]
    assert result.findings[0].kind == kind and text in result.findings[0].message


@pytest.mark.slow
def test_a_mistake_that_the_initial_parameters_hide_is_found():
    forgets_gamma = L.Layer(
        lambda key: jnp.ones(()),
        lambda gamma, x, key: (gamma * x, x),
        lambda gamma, x, dy: (jnp.sum(dy * x), dy),
    )
    assert zoo.compare_gradients(forgets_gamma, X).verdict == "wrong"
    assert zoo.compare_gradients(forgets_gamma, X, params=1.0).verdict == "correct"


@pytest.mark.slow
def test_a_kink_and_a_gradient_of_zero_are_not_mistakes():
    relu = own("relu", lambda x: jnp.maximum(x, 0), lambda p, x, dy: ({}, dy * (x > 0)))
    model = L.chain(relu, relu, DENSE, L.batch_norm(4))
    assert zoo.compare_gradients(model, X.round()).verdict == "correct"


@pytest.mark.slow
def test_layers_that_cannot_be_compiled_are_checked():
    in_numpy = sine("in_numpy", derivative=np.cos)
    branching = own("branching", lambda x: x if x.sum() > -99 else -x, lambda p, x, dy: ({}, -dy))
    assert blamed(zoo.compare_gradients(L.chain(in_numpy, branching), X)) == ["branching"]


@pytest.mark.slow
def test_the_inputs_of_inner_layers_keep_their_precision():
    fine = own("fine", lambda x: jnp.log(x - 1), lambda p, x, dy: ({}, dy / (x - 1)))
    assert zoo.compare_gradients(L.chain(fine), 1e60 * np.abs(X)).verdict == "correct"


@pytest.mark.slow
@pytest.mark.parametrize("function", [np.sin, jnp.sqrt], ids=["NumPy", "NaN"])
def test_without_a_reference_there_is_no_verdict(function):
    result = zoo.compare_gradients(L.chain(DENSE, own("mine", function, sine().backward)), X)
    assert result.verdict == "inconclusive" and not result.findings
    assert [each.name for each in result.unchecked] == ["chain", "[1] mine"]


@pytest.mark.slow
def test_a_layer_that_never_runs_is_not_called_correct():
    inner = bad()

    def forward(params, x, key):
        return jax.lax.cond(x.sum() > 99, lambda: inner.forward({}, x, key), lambda: (x, x))

    skipping = L.Layer(inner.init, forward, lambda params, cache, dy: ({}, dy))
    result = zoo.compare_gradients(skipping, X)
    assert result.verdict == "inconclusive" and result.unchecked[0].name == "[0] bad"


@pytest.mark.slow
def test_the_built_in_layers_pass():
    embed = L.keep_mask(L.chain(L.embedding(3, 4), L.lstm(4, 4)))
    model = L.chain(embed, L.transformer_block(4, 2, masked=True), L.mean_over_time())
    tokens = np.array([[1, 1, 0], [2, 1, 2]])
    result = zoo.compare_gradients(model, (tokens, tokens > 0))
    assert result.verdict == "correct"
    assert max(row.relative_error for row in result.gradients) < 1e-10
    assert {"lstm_cell", "scaled_dot_product"} < {row.name.split()[-1] for row in result.gradients}
