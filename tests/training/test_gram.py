"""The Gram shortcut gives the iterates of the plain path."""

import jax
import numpy as np
import pytest

import zoo

RANDOM = np.random.default_rng(0)
WIDE = RANDOM.normal(size=(30, 80))
WIDE[1] = WIDE[0]  # so that XᵀX is singular
BADLY_SCALED = (WIDE + 3) * np.geomspace(1e-6, 1e3, 80)
PIXELS = RANDOM.integers(256, size=(30, 5, 5, 3), dtype=np.uint8)
CLASSES = np.arange(30) % 3


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (WIDE, {"hidden": (6, 4), "lr": 0.05}),
        (WIDE, {"model": "softmax", "lr": 0.05, "l2": 0.1, "gradients": "manual"}),
        (WIDE, {"hidden": 6, "optimizer": "momentum", "l2": 0.03, "class_weight": {0: 4}}),
        (WIDE, {"hidden": 6, "optimizer": "momentum", "l2": 0.03, "gradients": "manual"}),
        (PIXELS, {"hidden": 6, "l2": 0.01, "validation": 0.3, "keep": "best", "scale": True}),
        (WIDE, {"hidden": 6, "l2": 0.5, "lr": 0.1, "schedule": "cosine", "validation": 0.3}),
        (BADLY_SCALED, {"hidden": 6, "lr": 1e-8, "l2": 1.0}),
    ],
)
def test_it_changes_nothing(x, options):
    short, plain = (
        zoo.train((x, CLASSES), recipe="textbook", dtype="float64", steps=300, gram=on, **options)
        for on in (True, False)
    )
    assert short.timings.shortcuts and not plain.timings.shortcuts
    for name, expected in plain.history.items():
        np.testing.assert_allclose(short.history[name], expected, rtol=1e-9)
    for name, expected in plain.model.params.items():
        np.testing.assert_allclose(short.model.params[name], expected, rtol=1e-9, atol=1e-12)
    for part, expected in plain.scores.items():
        assert short.scores[part] == pytest.approx(expected, rel=1e-9)


def test_in_float32_it_is_as_close_to_the_truth_as_the_plain_path():
    def costs(**options):
        run = zoo.train(
            (BADLY_SCALED, CLASSES), model="softmax", recipe="textbook", lr=1e-8, **options
        )
        return run.history["cost"]

    truth = costs(dtype="float64", gram=False)
    for gram in (True, False):
        np.testing.assert_allclose(costs(gram=gram), truth, rtol=1e-4)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (WIDE, {"optimizer": "adam"}),
        (WIDE, {"batch_size": 10}),
        (WIDE, {"wire": {"one": ["x1"], "other": ["x2"]}}),
        (WIDE[:, :20], {}),
    ],
)
def test_it_is_not_used_where_it_is_wrong_or_slower(x, options):
    assert not zoo.train(
        (x, CLASSES), recipe="textbook", hidden=2, steps=20, **options
    ).timings.shortcuts


@pytest.mark.parametrize(("gram", "expected"), [(True, "highest"), (False, "default")])
def test_its_products_are_never_rounded(gram, expected):
    """A CPU ignores the precision, so this reads the setting under which the steps run."""
    seen = set()
    zoo.train(
        (WIDE, CLASSES),
        recipe="textbook",
        hidden=2,
        steps=20,
        precision="fast",
        gram=gram,
        progress=lambda *_: seen.add(jax.config.jax_default_matmul_precision),
    )
    assert seen == {expected}
