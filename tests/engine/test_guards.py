"""Settings that a task compares with constants still share a compilation."""

import math
from dataclasses import replace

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
    swept = {name: [h[name] for h in settings] for name in settings[0]}
    programs = Programs(task, Data(X), swept)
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


def clipped(h):
    clip = optax.clip(h["x"]) if isinstance(h["x"], float) else optax.identity()
    return optax.chain(clip, optax.sgd(1.0))


def scheduled(h):
    is_constant = not isinstance(h["x"], float)
    return optax.sgd(h["x"] if is_constant else optax.linear_schedule(h["x"], 0.0, 2))


def if_float(x, otherwise):
    return x if isinstance(x, float) else otherwise


def clipped_above(h):
    clip = optax.clip(h["x"]) if if_float(h["x"], 0) > 0.5 else optax.identity()
    return optax.chain(clip, optax.sgd(1.0))


def warmed_up(h):
    steps = 10 * h["x"] if isinstance(h["x"], float) else h["x"]
    return optax.sgd(lambda step: 0.1 * jnp.minimum(1, (step + 1) / steps))


def decayed_from_zero(w, batch, key, h):
    def step(state, _):
        return if_float(h["x"], 0.5) * state + w, None

    return jax.lax.scan(step, 0.0, length=3)[0] ** 2 / 10


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": clipped},
        {"optimizer": scheduled},
        {"optimizer": lambda h: optax.sgd(2 * h["x"] if type(h["x"]) is float else h["x"])},
        {"optimizer": lambda h: optax.sgd({"0.25": 0.5}.get(str(h["x"]), 0.125))},
        {"init": lambda key, h: jax.random.normal(key) * (3 if isinstance(h["x"], float) else 1)},
        {"loss": lambda w, _, key, h: (w - (h["x"] if isinstance(h["x"], float) else 1)) ** 2},
        {"optimizer": clipped_above},
        {"optimizer": lambda h: optax.sgd(0.1, momentum=if_float(h["x"], 0.25))},
        {"optimizer": warmed_up},
        {"optimizer": lambda h: optax.sgd(h["x"] * (1.001 if isinstance(h["x"], float) else 1))},
        {"init": lambda key, h: jnp.full((), if_float(h["x"], 0.0))},
        {"loss": decayed_from_zero},
    ],
    ids=[
        *("clipping", "schedule", "arithmetic", "str", "init", "loss", "last value only"),
        *("first value is the default", "step count", "small change", "constant init", "scan"),
    ],
)
def test_a_task_that_tells_floats_from_tracers_equals_a_plain_loop(change):
    parts = {"init": lambda key, h: jnp.ones(()), "loss": lambda w, *_: (w - 4) ** 2 / 2}
    task = zoo.Task(**parts | {"optimizer": lambda h: optax.sgd(h["x"])} | change)
    result = zoo.sweep_task(task, None, {"x": [0.25, 0.75]}, steps=2)
    for h in result.trials:
        w, optimizer = task.init(jax.random.key(0), h), task.optimizer(h)
        state = optimizer.init(w)
        for _ in range(2):
            updates, state = optimizer.update(jax.grad(task.loss)(w, None, None, h), state)
            w += updates
        np.testing.assert_allclose(result.params(h), w, 1e-6)


@pytest.mark.filterwarnings("ignore:The task needs the concrete value of x")
@pytest.mark.parametrize("singled_out", [0.2, 0.4])
def test_a_value_within_a_list_that_the_task_singles_out_is_trained_as_written(singled_out):
    def optimizer(h):
        return optax.sgd(h["scale"] * (1.0 if str(h["x"]) == str(singled_out) else 0.5))

    task = zoo.Task(lambda key, h: jnp.zeros(()), lambda w, *_: -w, optimizer)
    result = zoo.sweep_task(task, None, {"x": [0.1, 0.2, 0.3, 0.4, 0.5], "scale": [1.0]}, steps=1)
    trained = {h["x"]: float(result.params(h)) for h in result.trials}
    assert trained == dict.fromkeys(trained, 0.5) | {singled_out: 1.0}


@pytest.mark.parametrize("decays", [[0.0, 1e-3, 1e-2, 0.1], [1e-2, 0.1, 0.0, 1e-3]])
def test_only_a_weight_decay_of_zero_is_compiled_separately(decays):
    task = zoo.Task(
        TASK.init, lambda w, *_: w @ w, lambda h: optax.adamw(h["lr"], weight_decay=h["decay"])
    )
    assert program_count(task, [{"lr": lr, "decay": x} for lr in (0.1, 0.2) for x in decays]) == 2


def test_a_range_that_changes_branch_is_served_only_where_it_was_compared():
    task = zoo.Task(TASK.init, lambda w, *_: w @ w, clipped_above)
    program = Programs(task, Data(X), {"x": [0.1, 0.9]}).of(Trial("", {"x": 0.3}, 0, 6)).program
    assert [program.serves({"x": x}) for x in (0.1, 0.3, 0.6, 0.9)] == [True, True, False, False]


def recurrent(w, batch, key, h):
    return jax.lax.scan(lambda state, x: ((1 - h["x"]) * state + x @ w, None), 0.0, batch)[0]


def integrated(w, batch, key, h):
    def step(state, t):
        return state + h["x"] * (t * np.ones(3)) @ w, None

    return jax.lax.scan(step, 0.0, np.linspace(0, 1, 5))[0]


def iterated(w, batch, key, h):
    limit = jnp.abs(batch).sum()
    return w @ w * jax.lax.while_loop(lambda s: s < limit, lambda s: s + h["x"], 0.0)


@pytest.mark.parametrize(
    "change",
    [
        {"loss": recurrent},
        {"loss": lambda w, *rest: w @ jnp.array([rest[-1]["x"], 1, abs(rest[-1]["x"])])},
        {"loss": lambda w, *rest: w @ w * rest[-1]["x"].astype(w.dtype)},
        {"optimizer": lambda h: optax.inject_hyperparams(optax.adamw)(h["x"], b2=1 - h["x"] ** 2)},
        {"optimizer": lambda h: optax.lamb(optax.cosine_decay_schedule(h["x"], 6), eps=h["x"])},
        {"init": lambda key, h: linen.initializers.normal(h["x"])(key, (3,))},
        {"loss": lambda w, *rest: w @ (np.linspace(0, 0.2, 3) - rest[-1]["x"])},
        {"loss": lambda w, *rest: jnp.sum(w.astype(jnp.bfloat16) * rest[-1]["x"] ** 2)},
        {"loss": lambda w, *rest: w @ jnp.where(rest[-1]["x"] > 0.15, w, -w)},
        {"loss": iterated},
        {"loss": integrated},
        {"loss": lambda w, *rest: -jnp.asarray(X[0] > 0).astype(w.dtype) @ w * rest[-1]["x"]},
        {"loss": lambda w, *rest: jnp.sum(rest[-1]["x"] * np.ones((40, 3)) * X[:1] @ w)},
    ],
    ids=[
        *("scan", "array", "array method", "injected", "schedule", "initializer", "numpy"),
        *("bfloat16", "comparison", "while", "scan over constants", "mask", "long array"),
    ],
)
def test_arithmetic_on_a_setting_shares_one_program(change):
    task = replace(zoo.Task(TASK.init, lambda w, *_: w @ w, lambda h: optax.sgd(0.1)), **change)
    assert program_count(task, [{"x": 0.1}, {"x": 0.2}]) == 1
