"""A user's own model and optimizer train in a sweep exactly as in a plain optax loop."""

import gc
import signal
import threading
import weakref
from functools import partial
from typing import NamedTuple

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import zoo
from zoo.engine import checkpoint
from zoo.engine.batches import Shuffle
from zoo.engine.group import Group
from zoo.engine.step import step_key

RANDOM = np.random.default_rng(0)
IMAGES = {"x": RANDOM.normal(size=(22, 6, 6, 2)), "y": RANDOM.integers(3, size=22)}
X = RANDOM.normal(size=(30, 4))
ROWS = (X, X @ RANDOM.normal(size=(4, 3)))

pytestmark = pytest.mark.usefixtures("rank_promotion")


@pytest.fixture
def rank_promotion():
    with jax.numpy_rank_promotion("allow"):  # other people's code may rely on it
        yield


def plain_loop(task, data, h, seed, steps, batch_size=None):
    m = len(jax.tree.leaves(data)[0])
    params, optimizer = task.init(jax.random.key(seed), h), task.optimizer(h)
    optimizer = optax.with_extra_args_support(optimizer)

    @jax.jit
    def step(params, state, batch, key):
        loss = partial(task.loss, batch=batch, key=key, h=h)
        cost, gradients = jax.value_and_grad(loss)(params)
        extra = {"value": cost, "grad": gradients, "value_fn": loss}
        updates, state = optimizer.update(gradients, state, params, **extra)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for t, batch in enumerate(batches_of(data, m, seed, steps, batch_size)):
        params, state = step(params, state, batch, step_key(seed, t))
    return params


def batches_of(data, m, seed, steps, size):
    orders = Shuffle(seed, m, size).rows(0, steps) if size else [np.arange(m)] * steps
    return [jax.tree.map(lambda a, rows=rows: a[rows[rows >= 0]], data) for rows in orders]


def assert_close(actual, expected, tolerance=1e-9):
    close = partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance)
    jax.tree.map(close, actual, expected)


class Convolutional(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.relu(linen.Conv(4, (3, 3), param_dtype=float)(x))
        x = linen.avg_pool(x, (2, 2), (2, 2))
        return linen.Dense(3, param_dtype=float)(x.reshape(len(x), -1))


def cross_entropy(logits, y):
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def scheduled_and_clipped(lr):
    schedule = optax.warmup_cosine_decay_schedule(0.0, lr, warmup_steps=3, decay_steps=11)
    return optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(schedule, 0.9, nesterov=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        partial(optax.adamw, weight_decay=0.3),
        optax.adagrad,
        optax.contrib.muon,
        scheduled_and_clipped,
    ],
    ids=["adamw", "adagrad", "muon", "scheduled and clipped"],
)
def test_a_flax_convolutional_model(float64, optimizer):
    model = Convolutional()
    task = zoo.Task(
        init=lambda key, h: model.init(key, IMAGES["x"][:1]),
        loss=lambda params, batch, key, h: cross_entropy(
            model.apply(params, batch["x"]), batch["y"]
        ),
        optimizer=lambda h: optimizer(h["lr"]),
    )
    result = zoo.sweep_task(task, IMAGES, {"lr": [0.1, 0.01]}, steps=11, batch_size=8, seeds=2)
    frame = result.to_frame()
    assert frame["train_cost"].nunique() == 4 and frame["validation_cost"].isna().all()
    for number, row in frame.iloc[[1, 2]].iterrows():
        expected = plain_loop(task, IMAGES, {"lr": row["lr"]}, row["seed"], 11, 8)
        assert_close(result.params(number), expected)
        assert_close(row["train_cost"], task.loss(expected, IMAGES, None, {}))


def linear(optimizer, **more):
    return zoo.Task(
        init=lambda key, h: {"W": jax.random.normal(key, (4, 3)), "b": jnp.ones(3)},
        loss=lambda params, batch, key, h: jnp.mean(
            (batch[0] @ params["W"] + params["b"] - batch[1]) ** 2
        ),
        optimizer=lambda h: optimizer(h["lr"]),
        **more,
    )


OTHERS = (
    "adabelief adadelta adafactor adamax adan amsgrad fromage lamb lars lbfgs lion nadamw novograd "
    "optimistic_gradient_descent polyak_sgd radam rmsprop rprop sign_sgd sm3 yogi"
)


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS.split())
def test_optaxs_other_optimizers(float64, name):
    task = linear(getattr(optax, name))
    result = zoo.sweep_task(task, ROWS, {"lr": [0.1, 0.01, 0.03]}, steps=7)
    assert_close(result.params(1), plain_loop(task, ROWS, {"lr": 0.01}, 0, 7))


class Regularised(linen.Module):
    rate: float

    @linen.compact
    def __call__(self, x, training):
        x = linen.Dense(5, use_bias=False, param_dtype=float)(x)
        x = linen.BatchNorm(
            not training, momentum=0.5, param_dtype=float, force_float32_reductions=False
        )(x)
        return linen.Dense(3, param_dtype=float)(linen.Dropout(self.rate)(x, not training))


@pytest.mark.slow
def test_dropout_and_batch_norm_with_a_short_last_batch(float64):
    def loss(variables, batch, key, h):
        apply = partial(Regularised(h["rate"]).apply, rngs={"dropout": key}, mutable="batch_stats")
        outputs, updates = apply(variables, batch[0], training=True)
        return jnp.mean((outputs - batch[1]) ** 2), updates

    def evaluate(variables, batch, h):
        errors = Regularised(h["rate"]).apply(variables, batch[0], training=False) - batch[1]
        return {"cost": jnp.mean(errors**2), "mae": jnp.mean(abs(errors))}

    def init(key, h):
        return Regularised(h["rate"]).init(key, X[:1], training=False)

    task = zoo.Task(init, loss, lambda h: optax.adamw(h["lr"], weight_decay=0.5), evaluate)
    over, held_out = {"rate": [0.2, 0.5], "lr": [0.01, 0.03]}, (X[:9] + 1, ROWS[1][:9])
    result = zoo.sweep_task(task, ROWS, over, steps=9, batch_size=8, validation=held_out, seed=3)

    h = {"rate": 0.5, "lr": 0.01}
    variables, optimizer = init(jax.random.key(3), h), task.optimizer(h)

    @jax.jit
    def step(variables, state, batch, key):
        params = variables["params"]
        of_params = jax.grad(lambda p: loss(variables | {"params": p}, batch, key, h), has_aux=True)
        gradients, statistics = of_params(params)
        updates, state = optimizer.update(gradients, state, params)
        return {"params": optax.apply_updates(params, updates), **statistics}, state

    state = optimizer.init(variables["params"])
    for t, batch in enumerate(batches_of(ROWS, 30, 3, 9, 8)):
        variables, state = step(variables, state, batch, step_key(3, t))
    assert_close(result.params(2), variables)
    for name, value in evaluate(variables, held_out, h).items():
        assert_close(result.trials[2][f"validation_{name}"], value)


def test_floats_share_a_compilation_unless_the_task_needs_their_values():
    seen = set()

    def optimizer(h):
        seen.add((isinstance(h["lr"], float), h["momentum"] if h["momentum"] > 0 else 0, h["kind"]))
        return optax.sgd(h["lr"], h["momentum"])

    task = zoo.Task(linear(None).init, linear(None).loss, optimizer)
    zoo.sweep_task(
        task, ROWS, {"lr": [0.1, 0.2], "momentum": [0.5, 0.9], "kind": [(1, 2)]}, steps=2
    )
    assert {(False, 0.5, (1, 2)), (False, 0.9, (1, 2))} <= seen


def test_costs_are_means_over_every_row_of_a_long_data_set(float64):
    x = RANDOM.normal(size=(2501, 4))
    data, task = (x, x[:, :3] ** 2), linear(optax.sgd)
    result = zoo.sweep_task(task, data, {"lr": [0.1]}, steps=3, batch_size=10)
    expected = task.loss(result.params(0), data, None, {})
    assert_close(result.best["train_cost"], expected, 1e-12)


class Layer(NamedTuple):
    W: jax.Array
    rest: list


def test_any_pytree_and_dtype_is_checkpointed_stored_and_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    task = zoo.Task(
        init=lambda key, h: Layer(jax.random.normal(key, (4, 3), jnp.bfloat16), [None, {"b": 0.0}]),
        loss=lambda p, batch, key, h: jnp.mean((batch[0] @ p.W + p.rest[1]["b"] - batch[1]) ** 2),
        optimizer=lambda h: optax.noisy_sgd(h["lr"], key=jax.random.key(1)),  # a key in its state
    )
    sweep = partial(zoo.sweep_task, task, ROWS, {"lr": [0.1, 0.01]}, steps=900, batch_size=10)

    def crash(done):
        if done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(out=tmp_path, progress=crash)
    resumed, whole = sweep(out=tmp_path), sweep()
    assert 0 < resumed.timings.resumed_steps < 1800 and resumed.trials == whole.trials
    actual, expected = resumed.params(resumed.to_frame().iloc[1]), whole.params(1)
    assert isinstance(actual, Layer) and actual.W.dtype == jnp.bfloat16
    np.testing.assert_equal(actual.W.astype(float), expected.W.astype(float))

    stored = zoo.load_sweep(tmp_path)
    assert stored.trials == whole.trials and stored.model is None
    assert stored.params(1)[1] == [None, {"b": expected.rest[1]["b"]}]
    np.testing.assert_equal(stored.history(1), whole.history(1))
    assert {"trials.csv", "curves.png", "heat-map.png"} <= {p.name for p in tmp_path.iterdir()}


def test_stored_trials_are_reused_only_by_the_code_and_the_data_that_made_them(tmp_path):
    scale = [1.0]
    task = linear(lambda lr: optax.sgd(lr * scale[0]))
    sweep = partial(zoo.sweep_task, task, steps=5, out=tmp_path)
    first = sweep(ROWS, {"lr": [0.1]})
    more = sweep(ROWS, {"lr": [0.01, 0.1]}, seeds=2)
    assert (more.reused, more.timings.model_steps) == (1, 15)
    with pytest.raises(zoo.InputError, match="different data"):
        sweep((X, -ROWS[1]), {"lr": [0.01, 0.1]}, seeds=2)
    scale[0] = 0.5
    with pytest.raises(zoo.InputError, match="its code"):
        sweep(ROWS, {"lr": [0.01, 0.1]}, seeds=2)
    assert sweep(ROWS, {"lr": [0.1]}, out=None).best["train_cost"] > first.best["train_cost"]


def test_halving_pauses_a_trial_partway_through_its_full_schedule(float64):
    task = linear(None)
    task = zoo.Task(
        task.init,
        task.loss,
        lambda h: optax.sgd(lambda t: h["lr"] * (1 - t / jnp.float64(h["steps"]))),
    )
    heard = []
    over = {"lr": [0.001, 0.01, 0.03, 0.1], "steps": [9]}
    result = zoo.sweep_task(task, ROWS, over, halving=True, callback=heard.append)
    assert [row["status"] for row in heard] == ["partial"] * 4 + ["done"] * 2
    assert [row["status"] for row in result.trials] == ["pruned", "pruned", "done", "done"]
    assert_close(result.params(0), plain_loop(task, ROWS, {"lr": 0.001, "steps": 9}, 0, 3))
    assert_close(result.params(3), plain_loop(task, ROWS, {"lr": 0.1, "steps": 9}, 0, 9))


@pytest.mark.parametrize(
    ("data", "over", "options", "message"),
    [
        ((X, X[:5]), {}, {}, "same number of examples"),
        ([1.0, 2.0], {}, {}, "same number of examples"),
        ((X, np.array(["a"] * 30)), {}, {}, "Encode it as numbers"),
        (ROWS, {}, {"steps": None}, "Give `steps` or `epochs`"),
        (ROWS, {}, {"validation": X}, "a pytree like"),
        (ROWS, {}, {"validation": 0.001}, "an empty split"),
        (ROWS, {}, {"keep": "best"}, "needs validation data"),
        (ROWS, {"status": [1]}, {}, "name of a results column"),
        (ROWS, {"steps": [1]}, {}, "both swept and fixed"),
    ],
)
def test_requests_that_make_no_sense_are_refused(data, over, options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.sweep_task(linear(optax.sgd), data, {"lr": [0.1]} | over, **{"steps": 2} | options)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda params, batch, key, h: batch[0] @ params["W"], "one number"),
        (
            lambda params, batch, key, h: (params["b"].sum(), {"stats": params["b"]}),
            "scalar arrays",
        ),
        (lambda params, batch, key, h: (x := params["b"].sum(), {"step": x}), "Rename it"),
    ],
)
def test_a_loss_that_returns_the_wrong_thing_is_told_so(loss, message):
    task = zoo.Task(linear(None).init, loss, lambda h: optax.sgd(0.1))
    with pytest.raises(zoo.InputError, match=message):
        zoo.sweep_task(task, ROWS, steps=2)


def scalar(loss, optimizer=lambda h: optax.sgd(h["lr"]), **more):
    return zoo.Task(lambda key, h: jnp.zeros(()), loss, optimizer, **more)


def test_no_trial_gets_anothers_float_where_tracing_depends_on_the_settings():
    def optimizer(h):  # with a warm-up, it needs the value of the rate too
        return optax.sgd(round(h["lr"], 3) if h["warm_up"] else h["lr"])

    task = scalar(lambda w, batch, key, h: -w, optimizer)
    result = zoo.sweep_task(task, X, {"warm_up": [0.0, 0.5], "lr": [0.125, 0.25]}, steps=1)
    assert [float(result.params(trial)) for trial in range(4)] == [0.125, 0.25] * 2


def test_a_row_is_known_by_its_columns_however_the_frame_was_sorted():
    task = zoo.Task(
        lambda key, h: jax.random.uniform(key), lambda w, *_: -w, scalar(None).optimizer
    )
    result = zoo.sweep_task(task, X, {"lr": [1.0, 2.0]}, steps=1, seeds=2)
    frame = result.to_frame().sort_values("train_cost", ignore_index=True)
    for rows in (frame.iloc, frame.to_dict("records"), list(frame.itertuples())):
        assert [-result.params(rows[i]) for i in range(4)] == frame["train_cost"].tolist()
    assert result.params(result.leaderboard[0]) == result.params(result.best)
    with pytest.raises(zoo.InputError, match="no such trial"):
        result.params(frame[["lr"]].iloc[0])


def test_hand_written_gradients_get_each_steps_key_and_may_carry_state():
    def loss(params, batch, key, h):
        return params["w"], {"key": jax.random.fold_in(params["key"], 1)}

    task = zoo.Task(
        init=lambda key, h: {"w": jnp.zeros(()), "key": key},
        loss=loss,
        optimizer=lambda h: optax.sgd(1.0),
        gradients=lambda p, batch, key, h: (
            loss(p, batch, key, h),
            p | {"w": jax.random.normal(key)},
        ),
    )
    actual = zoo.sweep_task(task, X, steps=2, seed=5).params(0)
    assert_close(actual["w"], -sum(jax.random.normal(step_key(5, t)) for t in (0, 1)), 1e-6)
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(5), 1), 1)
    np.testing.assert_array_equal(actual["key"], jax.random.key_data(key))


def test_an_easy_first_batch_or_a_skipped_step_is_no_divergence():
    y = pd.DataFrame({"y": np.where(np.arange(200) % 50 == 0, 200.0, 0)})
    rare = scalar(lambda w, batch, key, h: jnp.mean((batch["y"] - w) ** 2), max_cost_growth=100)
    result = zoo.sweep_task(rare, y, {"lr": [1e-3, 9.0]}, steps=13, batch_size=16, seeds=3)
    assert [row["status"] for row in result.trials] == ["done"] * 3 + ["diverged"] * 3
    assert any(result.history(trial)["cost"][0] == 0 for trial in range(3))

    def loss(w, batch, key, h):  # NaN where a batch has only zeros
        return (w - 1) ** 2 * batch["y"].sum() / batch["y"].sum()

    skipping = scalar(loss, lambda h: optax.apply_if_finite(optax.sgd(0.25), 99))
    result = zoo.sweep_task(skipping, y, steps=400, batch_size=100)
    assert np.isnan(result.history(0)["cost"]).any() and result.best["train_cost"] < 1e-9


def test_a_finished_sweep_keeps_nothing_of_its_task_alive():
    frozen = np.ones(3, np.float32)
    task = scalar(partial(lambda frozen, w, *_: jnp.sum((w - frozen) ** 2), frozen))
    zoo.sweep_task(task, X, {"lr": [0.1]}, steps=1)
    reference = weakref.ref(task.loss)
    del task
    gc.collect()
    assert reference() is None


def test_ctrl_c_while_the_state_is_donated_still_leaves_a_checkpoint(tmp_path, monkeypatch):
    inputs, interrupted = Group.inputs, threading.Event()

    def interrupting(self, block, first, shuffles):
        if first == 1:  # this block has taken the state, and ends only after the signal
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(60)
        return inputs(self, block, first, shuffles)

    def handler(*_):
        interrupted.set()
        raise KeyboardInterrupt

    sweep = partial(zoo.sweep_task, linear(optax.adam), ROWS, {"lr": [0.1]}, steps=9, out=tmp_path)
    usual = signal.signal(signal.SIGINT, handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Group, "inputs", interrupting)
            sweep()
    finally:
        signal.signal(signal.SIGINT, usual)
    resumed = sweep()
    assert resumed.timings.resumed_steps >= 2
    assert resumed.trials == sweep(out=None).trials
