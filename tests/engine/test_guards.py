"""Settings that a task compares with constants still share a compilation."""

import math

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import zoo
from zoo.engine import Data, Trial
from zoo.engine.probe import Programs
from zoo.engine.step import step_key

X = np.random.default_rng(0).normal(size=(12, 3))


def loss(w, batch, key, h):
    x = linen.Dropout(h["dropout"], deterministic=False).apply({}, batch, rngs={"dropout": key})
    return jnp.mean((x @ w - 1) ** 2) * (2 if h["lr"] > 0.25 else 1)


def optimizer(h):
    schedule = optax.warmup_cosine_decay_schedule(0, h["lr"], 2, 6, h["lr"] / 10)
    return optax.adamw(schedule, b1=h.get("b1", 0.9))


TASK = zoo.Task(lambda key, h: jnp.zeros(3), loss, optimizer)


def program_count(task, settings):
    programs = Programs(task, Data(X))
    return len({programs.of(Trial("", h, 0, 6)).program for h in settings})


@pytest.mark.parametrize("more", [{}, {"b1": 0.8}], ids=["alone", "beside a jitted setting"])
def test_a_warm_up_and_a_dropout_rate_share_one_program(more):
    settings = [{"lr": 0.01 * n, "dropout": 0.1 * n} | more for n in range(1, 6)]
    assert program_count(TASK, settings) == 1


def test_values_that_take_another_branch_get_another_program():
    pairs = [(0.1, 0.2), (0.2, 0.3), (0.3, 0.3), (0.4, 0.5), (0.1, 0.0), (0.0, 0.2)]
    assert program_count(TASK, [{"lr": lr, "dropout": rate} for lr, rate in pairs]) == 4


@pytest.mark.slow
def test_each_trial_equals_a_plain_loop(float64):
    result = zoo.sweep_task(TASK, X, {"lr": [0.1, 0.0, 0.2, 0.3], "dropout": [0.3, 0.0]}, steps=6)
    for h in result.trials:
        w = jnp.zeros(3)
        state = optimizer(h).init(w)
        for t in range(6):
            updates, state = optimizer(h).update(jax.grad(loss)(w, X, step_key(0, t), h), state, w)
            w += updates
        np.testing.assert_allclose(result.params(h), w, 1e-9, 1e-12)


@pytest.mark.parametrize(
    "use", [math.sqrt, lambda lr: 2.0 if lr in {0.1, 0.2} else 1.0], ids=["math", "set"]
)
def test_a_setting_that_needs_its_value_is_named_with_the_cure(use):
    task = zoo.Task(TASK.init, lambda w, *_: w @ w, lambda h: optax.sgd(use(h["lr"]) * h["scale"]))
    with pytest.warns(zoo.ZooWarning, match="concrete value of lr, so.*only in JAX operations"):
        assert program_count(task, [{"lr": n / 10, "scale": 1.0} for n in range(1, 7)]) == 6
