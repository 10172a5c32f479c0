"""Convolution, batch norm, dropout and the optimizers' constants, through the whole product."""

import jax
import numpy as np
import optax
import pytest

import zoo
from zoo import nn
from zoo.engine.batches import Shuffle
from zoo.flax import to_flax
from zoo.training import objective

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (45, 6, 5, 3), dtype=np.uint8)
PHOTOS = IMAGES, (IMAGES[:, :3].mean(axis=(1, 2, 3)) > 127.5).astype(int)
X = RANDOM.normal(size=(21, 3))
ROWS = X, X[:, 0] + X[:, 1] ** 2
EVERYTHING = {"conv": 2, "hidden": 4, "dropout": 0.2, "batch_norm": True, "augment": "both"}
EVERYTHING |= {"optimizer": "adamw", "activation": "gelu", "steps": 30, "batch_size": 16}
EVERYTHING |= {"dtype": "float64"}


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], 1e-7, 1e-10, err_msg=name)


@pytest.mark.slow
def test_by_hand_by_autodiff_in_a_sweep_and_after_an_interruption_it_is_one_training(tmp_path):
    by_hand = zoo.train(PHOTOS, gradients="manual", weight_decay=0.3, **EVERYTHING).model.params
    assert not np.allclose(by_hand["running_variance1"], 1)
    swept = zoo.sweep(PHOTOS, {"weight_decay": [0.0, 0.3]}, **EVERYTHING)
    assert_close(swept.params(1), by_hand)
    assert not np.allclose(swept.params(0)["K1"], by_hand["K1"])

    def interrupt(done):
        raise KeyboardInterrupt

    again = {"gradients": "manual", "weight_decay": 0.3, "out": tmp_path, **EVERYTHING}
    with pytest.raises(KeyboardInterrupt):
        zoo.train(PHOTOS, progress=interrupt, **again)
    assert zoo.train(PHOTOS, **again).timings.resumed_steps > 0
    model = zoo.load(tmp_path)
    np.testing.assert_equal(model.params, by_hand)

    rows, probabilities = model.encode(IMAGES), model.probabilities(IMAGES)[:, 1:]
    with jax.enable_x64(True):
        module, variables = to_flax(model.params, model.net)
        np.testing.assert_allclose(module.apply(variables, rows), probabilities, 1e-10)
        exported = jax.export.deserialize(model.export().serialize())
        np.testing.assert_allclose(exported.call(rows[:7]), probabilities[:7], 1e-10)


@pytest.mark.parametrize(
    ("options", "optimizer"),
    [
        (
            {"optimizer": "rmsprop", "beta2": 0.8, "epsilon": 1e-3, "batch_norm": True},
            optax.rmsprop(0.01, 0.8, 1e-3, eps_in_sqrt=False),
        ),
        (
            {"optimizer": "adamw", "beta1": 0.7, "weight_decay": 0.5, "loss": "huber"},
            optax.adamw(0.01, 0.7, weight_decay=0.5, mask=lambda p: {n: "W" in n for n in p}),
        ),
    ],
    ids=["rmsprop, batch norm", "adamw, huber"],
)
def test_a_training_is_a_plain_loop_whose_short_batches_have_no_padding(options, optimizer):
    how = {"recipe": "textbook", "dtype": "float64", "lr": 0.01, "batch_size": 8, "steps": 9}
    model = zoo.train(ROWS, hidden=4, gradients="manual", **how, **options).model
    with jax.enable_x64(True):
        net, params = model.net, nn.init(model.net, 0)
        running = {name: params.pop(name) for name in net.running}
        state, gradient = optimizer.init(params), jax.jit(jax.grad(nn.cost))
        for rows in (batch[batch >= 0] for batch in Shuffle(0, 21, 8).rows(0, 9)):
            d = gradient(params | running, net, X[rows].T, ROWS[1][rows])
            U, rate = params["W1"] @ X[rows].T, 0.1 * len(rows) / 8
            for name, statistic in zip(running, (np.mean, np.var), strict=False):
                running[name] += rate * (statistic(U, axis=1, keepdims=True) - running[name])
            updates, state = optimizer.update({name: d[name] for name in params}, state, params)
            params = optax.apply_updates(params, updates)
        assert_close(model.params, params | running)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("diabetes", {"conv": 4}, "this is a table"),
        (ROWS[0][:, :2], {"conv": 4}, r"shape \(2,\)"),
        (PHOTOS, {"conv": (2, 2, 2)}, "at most 2"),
        (ROWS, {"weight_decay": 0.1}, "optimizer='adamw'"),
        (ROWS, {"batch_norm": True, "batch_size": 1}, "batch of one"),
        (ROWS, {"huber_delta": 2}, "loss='huber'"),
        (ROWS, {"augment": "flip"}, "conv"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(data, options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.train((data, ROWS[1]) if isinstance(data, np.ndarray) else data, **options)


def test_a_swept_optimizer_takes_only_the_constants_that_it_has():
    over = {"optimizer": ["adam", "adamw"]}
    swept = zoo.sweep(ROWS, over, hidden=2, steps=5, weight_decay=9.0, recipe="textbook")
    assert np.linalg.norm(swept.params(1)["W1"]) < 0.9 * np.linalg.norm(swept.params(0)["W1"])


@pytest.mark.parametrize(
    ("augment", "places"),
    [
        ("flip", {(5, 4), (5, 11)}),
        ("shift", {(row, column) for row in (4, 5, 6) for column in range(2, 7)}),
    ],
)
def test_where_a_dot_may_go(augment, places):
    images = np.zeros((300, 10, 16, 1), np.uint8)
    images[:, 5, 4] = 1
    how = objective.augmentation_settings(augment)
    moved = objective.augmented(images.reshape(300, -1), (10, 16, 1), jax.random.key(0), **how)
    assert {divmod(int(place), 16) for place in np.argmax(moved, axis=1)} == places


def shapes(kind, m=400):
    """Noisy 16×16 pictures of a bar with a stub, or of a dot."""
    random = np.random.default_rng(0)
    x, y = random.uniform(0, 90, (m, 16, 16)), random.integers(2, size=m)
    for image, label, (top, left) in zip(x, y, random.integers(3, 9, (m, 2)), strict=True):
        if kind == "place":
            image[7 + label, left + 2] = 255
            continue
        image[top : top + 5, left + 2] = 255
        if kind == "side":
            image[top, left + 3 * label : left + 3 * label + 2] = 255
        else:
            image[top + 4 * label, left : left + 5] = 255
    return x.astype(np.uint8), y


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "chosen"), [("end", "both"), ("side", "shift"), ("place", "flip")]
)
def test_only_changes_that_keep_the_label_are_made(kind, chosen):
    assert zoo.train(shapes(kind), conv=4, steps=2).hyperparameters.augment == chosen


def test_digits_are_not_mirrored_and_a_network_trained_by_hand_reads_them(real_data):
    digits = zoo.read(real_data / "mnist" / "t10k-images-idx3-ubyte.gz")
    tested = np.arange(len(digits)) % 5 == 4
    run = zoo.train(
        digits.take(~tested), test=digits.take(tested), conv=(16, 32), gradients="manual"
    )
    assert run.hyperparameters.augment in ("none", "shift")
    assert run.scores["test"]["accuracy"] >= 0.98
