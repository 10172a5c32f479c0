"""Out to flax, jax.export and the course's dictionaries, and back."""

import jax
import numpy as np
import pytest
from flax import linen

import zoo
from zoo import nn
from zoo.flax import from_flax, to_flax

pytestmark = pytest.mark.slow

x = np.random.default_rng(1).normal(size=(7, 5)).astype(np.float32)
UNITS = {"a": ["x1", "x2"], "b": ["x5"]}


@pytest.mark.parametrize(
    "net",
    [
        nn.deep((5, 6, 5, 4, 7, 8, 3), ("relu", "tanh", "leaky-relu", "linear", "sigmoid")),
        nn.logistic(5),
        nn.age(5),
        nn.wired([f"x{i + 1}" for i in range(5)], UNITS),
    ],
)
def test_to_flax_and_back(net):
    params = jax.tree.map(lambda a: a + 0.1, nn.init(net, 0))
    expected = nn.predict(params, net, x.T).T
    module, variables = to_flax(params, net)
    np.testing.assert_allclose(module.apply(variables, x), expected, 1e-5)
    shapes = jax.tree.map(np.shape, module.init(jax.random.key(0), x))
    assert shapes == jax.tree.map(np.shape, variables)

    back, found = from_flax(module, variables)
    assert (found.activations, found.output) == (net.activations, net.output)
    np.testing.assert_allclose(nn.predict(back, found, x.T).T, expected, 1e-5)


def test_a_users_stack_is_read_in_the_order_that_it_runs():
    """Sorted by name, layers_10 would come before layers_2."""
    layers = [layer for _ in range(6) for layer in (linen.Dense(5), linen.tanh)]
    module = linen.Sequential([*layers, linen.Dense(2, use_bias=False), linen.softmax])
    variables = module.init(jax.random.key(0), x)
    params, net = from_flax(module, variables)
    assert (net.activations, net.output) == (("tanh",) * 6, "softmax")
    np.testing.assert_allclose(nn.predict(params, net, x.T).T, module.apply(variables, x), 1e-5)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([linen.Dense(4), linen.relu6, linen.Dense(1)], "after Dense layer 1"),
        ([linen.Dense(4), linen.LayerNorm(), linen.Dense(1)], "after Dense layer 1"),
        ([linen.Dense(4), linen.log_softmax], "after the last"),
        ([lambda x: x / 255, linen.Dense(4)], "does not start with"),
    ],
)
def test_anything_else_is_refused(layers, message):
    module = linen.Sequential(layers)
    with pytest.raises(zoo.InputError, match=message):
        from_flax(module, module.init(jax.random.key(0), x))


@pytest.mark.parametrize("pixels", [False, True])
def test_an_exported_model_takes_any_number_of_rows(pixels):
    raw = (x * 40 + 128).astype(np.uint8) if pixels else x
    model = zoo.train((raw, np.arange(7) % 3), hidden=4, steps=5).model
    exported = jax.export.deserialize(model.export(["cpu", "cuda", "tpu"]).serialize())
    for rows in (raw[:1], raw):
        found = exported.call(model.encode(rows))
        np.testing.assert_allclose(found, model.probabilities(rows), 1e-5)


def test_a_courses_dictionary_goes_in_and_comes_out():
    random = np.random.default_rng(0)
    shapes = {"W1": (3, 5), "b1": (3, 1), "W2": (1, 3), "b2": (1, 1)}
    course = {name: random.normal(size=shape) for name, shape in shapes.items()}
    Z2 = course["W2"] @ np.tanh(course["W1"] @ x.T + course["b1"]) + course["b2"]
    net = nn.architecture_of(course, "tanh")
    np.testing.assert_allclose(nn.predict(course, net, x.T), 1 / (1 + np.exp(-Z2)), 1e-5)

    options = {"recipe": "textbook", "hidden": 3, "steps": 1, "lr": 1e-12, "dtype": "float64"}
    trained = zoo.train((x, np.arange(7) % 2), init=course, **options).model.params
    assert list(trained) == list(course)
    np.testing.assert_allclose(trained["W1"], course["W1"], 1e-9)

    with pytest.raises(zoo.InputError, match=r"\(n\[l\], 1\)"):
        nn.architecture_of(course | {"b1": np.zeros(3)})
