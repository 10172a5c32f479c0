"""Equinox modules train as in Equinox's own loop, and reload exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import zoo
from zoo.engine.step import step_key

eqx = pytest.importorskip("equinox", exc_type=(ImportError, AttributeError))

X = np.random.default_rng(0).normal(3, 2, (12, 4))


class Network(eqx.Module):
    mlp: eqx.nn.MLP
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    order: jax.Array

    def __init__(self, key, rate, width=5):
        self.mlp = eqx.nn.MLP(4, 4, width, 1, lambda x: jnp.tanh(x), key=key)
        self.norm = eqx.nn.BatchNorm(4, "batch", momentum=0.5, mode="batch")
        self.dropout, self.order = eqx.nn.Dropout(rate), jnp.array([3, 0, 1, 2])

    def __call__(self, x, state, key):
        x, state = self.norm(self.mlp(x)[self.order], state)
        return self.dropout(x, key=key), state


def init(key, h):
    return eqx.nn.make_with_state(Network)(key, h["dropout"], h.get("width", 5))


def loss(params, batch, key, h):
    model = jax.vmap(params[0], (0, None, 0), (0, None), axis_name="batch")
    outputs, state = model(batch, params[1], jax.random.split(key, len(batch)))
    return jnp.mean((outputs - batch) ** 2), state


def evaluate(params, batch, h):
    return {"cost": loss(eqx.nn.inference_mode(params), batch, jax.random.key(0), h)[0]}


TASK = zoo.Task(
    init,
    loss,
    lambda h: optax.chain(optax.add_decayed_weights(0.5), optax.sgd(0.05, 0.9)),
    evaluate,
)


def arrays(tree):
    return jax.tree.leaves(eqx.filter(tree, eqx.is_inexact_array))


@pytest.mark.slow
def test_batch_norm_and_a_swept_dropout_rate_match_a_plain_loop_and_reload(tmp_path, float64):
    over = {"dropout": [0.1, 0.2, 0.3, 0.4]}
    result = zoo.sweep_task(TASK, X, over, steps=6, validation=X[:5], halving=True, out=tmp_path)

    h = result.best
    (model, state), optimizer = init(jax.random.key(0), h), TASK.optimizer(h)
    moments = optimizer.init(eqx.filter(model, eqx.is_inexact_array))
    differentiate = eqx.filter_jit(
        eqx.filter_grad(lambda m, s, k: loss((m, s), X, k, h), has_aux=True)
    )
    for t in range(6):
        gradients, state = differentiate(model, state, step_key(0, t))
        weights = eqx.filter(model, eqx.is_inexact_array)
        updates, moments = optimizer.update(gradients, moments, weights)
        model = eqx.apply_updates(model, updates)

    reloaded = zoo.load_sweep(tmp_path).params(h, like=init(jax.random.key(9), {"dropout": 0.9}))
    assert reloaded[0].dropout.p == h["dropout"]
    for actual, expected in zip(arrays(reloaded), arrays((model, state)), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-9)
    for params in (reloaded, result.params(h), result.best_params):
        assert evaluate(params, X[:5], h)["cost"] == pytest.approx(h["validation_cost"], 1e-9)
    with pytest.raises(zoo.InputError, match=r"0.mlp.layers.0.weight of shape \(6, 4\)"):
        result.params(h, like=init(jax.random.key(0), {"dropout": 0.1, "width": 6}))


def test_stored_leaves_keep_their_order(tmp_path):
    task = zoo.Task(
        lambda key, h: eqx.nn.LayerNorm(4),
        lambda model, batch, key, h: jnp.mean((jax.vmap(model)(batch) - 3) ** 2),
        lambda h: optax.sgd(0.1),
    )
    live = zoo.sweep_task(task, X, steps=3, out=tmp_path).params(0)
    stored = zoo.load_sweep(tmp_path)
    np.testing.assert_array_equal(jax.tree.leaves(stored.params(0)), [live.weight, live.bias])
    with pytest.raises(zoo.InputError, match="array bias, but `like` has no place"):
        stored.params(0, like=eqx.nn.LayerNorm(4, use_bias=False))


@pytest.mark.slow
def test_manual_gradients_may_be_filtered():
    def cost(model, batch, key, h):
        return jnp.mean(jax.vmap(model)(batch) ** 2)

    parts = lambda key, h: eqx.nn.MLP(4, 1, 3, 1, key=key), cost, lambda h: optax.sgd(0.1)
    tasks = zoo.Task(*parts), zoo.Task(*parts, gradients=eqx.filter_value_and_grad(cost))
    autodiff, manual = (zoo.sweep_task(task, X, steps=3).params(0) for task in tasks)
    assert eqx.tree_equal(autodiff, manual, rtol=1e-6)


def test_state_that_the_loss_does_not_return_is_refused():
    task = zoo.Task(init, lambda *args: loss(*args)[0], TASK.optimizer)
    with pytest.raises(zoo.InputError, match="would never be updated"):
        zoo.sweep_task(task, X, {"dropout": [0.1]}, steps=1)


class Static(eqx.Module):
    w: jax.Array
    gain: float = eqx.field(static=True)

    def __call__(self):
        return self.gain * self.w


class Closure(eqx.Module):
    w: jax.Array
    scale: object

    def __call__(self):
        return self.scale(self.w)


@pytest.mark.parametrize(
    ("build", "jit_init"),
    [
        (lambda gain: Static(jnp.ones(()), gain), True),
        (lambda gain: Closure(jnp.ones(()), lambda w: gain * w), True),
        (lambda gain: Static(jnp.ones(()), gain), False),
    ],
    ids=["static field", "closure", "not jitted"],
)
def test_each_trial_has_its_own_value_of_a_setting_inside_the_model(build, jit_init):
    task = zoo.Task(
        lambda key, h: build(h["gain"]),
        lambda model, *_: model(),
        lambda h: optax.adam(0.5),
        jit_init=jit_init,
    )
    result = zoo.sweep_task(task, None, {"gain": [2.0, 3.0]}, steps=1)
    assert [result.params(n)() for n in (0, 1)] == pytest.approx([2 * 0.5, 3 * 0.5], 1e-4)
