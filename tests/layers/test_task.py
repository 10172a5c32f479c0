"""A composed model as a `Task`."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import zoo
from zoo import layers as L

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(6, 2, 3))
LABELS = np.arange(12).reshape(6, 2) % 3
TARGETS = np.random.default_rng(1).random((6, 2, 3))


def cross_entropy(z, y):
    return optax.softmax_cross_entropy_with_integer_labels(z, y)


@pytest.mark.parametrize(
    ("outputs", "y", "options", "reference"),
    [
        (3, LABELS, {}, lambda z, y: cross_entropy(z, y).mean()),
        (
            3,
            LABELS - 1,
            {"padding": -1},
            lambda z, y: cross_entropy(z, y.clip(0)).mean(where=y >= 0),
        ),
        (1, LABELS > 0, {}, lambda z, y: optax.sigmoid_binary_cross_entropy(z[..., 0], y).mean()),
        (3, TARGETS, {"loss": "squared"}, lambda z, y: optax.l2_loss(z, y).sum(-1).mean()),
    ],
    ids=["classes", "padding", "binary", "regression"],
)
def test_the_cost_and_gradients(outputs, y, options, reference, float64, random, draw_params, jit):
    model = L.dense(3, outputs)
    params = draw_params(model, random)
    tasks = [zoo.as_task(model, gradients=kind, **options) for kind in ("manual", "autodiff")]

    def results(params, y):
        expected = jax.value_and_grad(lambda p: reference(model.forward(p, X, None)[0], y))(params)
        return expected, [task.gradients(params, (X, y), KEY, {}) for task in tasks]

    expected, actual = jit(results)(params, y)
    for each in actual:
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-10), each, expected)


def test_only_manual_gradients_use_the_backward_pass(random, draw_params, jit):
    broken = replace(L.dense(3, 3), backward=lambda p, x, dy: (jax.tree.map(lambda a: 0 * a, p), x))
    at = draw_params(broken, random), (X, LABELS), KEY, {}
    assert not jit(zoo.as_task(broken).gradients)(*at)[1]["W"].any()
    assert jit(zoo.as_task(broken, gradients="autodiff").gradients)(*at)[1]["W"].all()


@pytest.mark.parametrize(("outputs", "y"), [(3, LABELS + 1), (3, LABELS - 1), (1, LABELS - 1)])
def test_a_class_out_of_range_is_not_ignored(outputs, y, random, draw_params, jit):
    model = L.dense(3, outputs)
    assert np.isnan(jit(zoo.as_task(model).loss)(draw_params(model, random), (X, y), KEY, {}))


@pytest.mark.parametrize(
    ("options", "batch", "message"),
    [
        ({}, (X, LABELS[:, 0]), "does not fit"),
        ({"loss": "squared"}, (X, LABELS), "does not fit"),
        ({}, {"x": X, "y": LABELS}, "pair"),
        ({"loss": "hinge"}, (X, LABELS), "hinge"),
        ({"gradients": "numeric"}, (X, LABELS), "numeric"),
    ],
)
def test_bad_input_is_refused(options, batch, message):
    with pytest.raises(zoo.InputError, match=message):
        task = zoo.as_task(L.dense(3, 3), **options)
        jax.eval_shape(lambda: task.loss(task.init(KEY, {}), batch, KEY, {}))


def test_a_combinator_that_hides_the_batch_statistics_is_refused():
    norm = L.batch_norm(3)
    hiding = replace(norm, forward=lambda *a: (norm.forward(*a)[0], None))
    task = zoo.as_task(hiding, gradients="autodiff")
    with pytest.raises(zoo.InputError, match="running average"):
        jax.eval_shape(lambda: task.gradients(task.init(KEY, {}), (X, LABELS), KEY, {}))


@pytest.mark.slow
@pytest.mark.parametrize("gradients", ["manual", "autodiff"])
def test_a_stored_sweep_with_batch_norm_and_dropout(gradients, random, tmp_path):
    def model(h):
        hidden = L.chain(L.dense(2, h["width"]), L.activation("relu"), L.dropout(0.1))
        return L.chain(L.residual(L.batch_norm(2)), hidden, L.dense(h["width"], 2))

    x = random.normal(3, 2, size=(200, 2)).astype(np.float32)
    y = (x[:, 0] > x[:, 1]).astype(int)
    decaying = lambda h: optax.adamw(h["lr"], weight_decay=0.1)  # noqa: E731
    task = zoo.as_task(model, gradients=gradients, optimizer=decaying)
    over = {"lr": [1e-6, 0.03], "width": [8]}
    result = zoo.sweep_task(task, (x, y), over, steps=150, out=tmp_path)
    assert result.best["lr"] == 0.03 and result.best["train_accuracy"] > 0.95
    params = zoo.load_sweep(tmp_path).params(result.best["trial"])
    np.testing.assert_allclose(params[0]["running_mean"], x.mean(axis=0), 1e-4)
    np.testing.assert_allclose(params[0]["running_variance"], x.var(axis=0), 1e-4)
    logits, _ = model({"width": 8}).forward(params, x, None)
    assert np.mean(logits.argmax(axis=1) == y) == pytest.approx(result.best["train_accuracy"])


def test_padding_is_left_out_of_a_mean_over_several_batches():
    X = np.random.default_rng(0).integers(5, size=(128, 4))
    Y = X.copy()
    Y[:64, 0], Y[:64, 1:] = (X[:64, 0] + 1) % 5, -1
    task = zoo.as_task(L.embedding(5, 5), padding=-1)
    sweep = zoo.sweep_task(task, (X, Y), {"lr": [0.3]}, steps=30, batch_size=2, validation=(X, Y))
    whole = task.evaluate(sweep.params(sweep.best), (X, Y), {})
    assert "validation_mean_weight" not in sweep.best
    assert sweep.best["validation_cost"] == pytest.approx(float(whole["cost"]), rel=1e-5)


def test_an_output_vector_has_one_output_for_each_example():
    X, y, key = np.eye(3, dtype=np.float32), np.array([0, 1, 1]), jax.random.key(0)
    models = L.chain(L.dense(3, 1), L.reshape()), L.chain(L.dense(3, 1), L.reshape(1))
    flat, column = (zoo.as_task(x).loss(x.init(key), (X, y), key, {}) for x in models)
    assert flat == pytest.approx(float(column))


def test_bytes_can_be_classes():
    model, y = L.embedding(2, 256), np.array([0, 255], np.uint8)
    params = {"table": np.zeros((2, 256), np.float32)}
    cost = zoo.as_task(model).loss(params, (np.arange(2), y), None, {})
    assert cost == pytest.approx(np.log(256))


@pytest.mark.slow
@pytest.mark.parametrize("token", [-1, 9])
def test_a_token_outside_the_vocabulary_gets_no_layer_blamed(token):
    wrong = replace(L.activation("tanh"), backward=lambda params, cache, dy: ({}, dy))
    result = zoo.compare_gradients(L.chain(L.embedding(4, 2), wrong), np.array([[1, token]]))
    assert result.verdict != "correct"
    assert not any("embedding" in x.message or "chain" in x.message for x in result.findings)
