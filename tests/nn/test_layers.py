"""Each layer's backward pass, alone and in stacks, against jax.grad and against flax."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import zoo
from zoo import layers, nn
from zoo.flax import from_flax, to_flax
from zoo.layers.base import intercepted
from zoo.nn import heads, sparsity, stages

KEY = jax.random.key(3)
EVERYTHING = nn.convolutional((7, 5, 2), (3, 2), (4, 3), "gelu", dropout=0.3, batch_norm=True)


@pytest.fixture(autouse=True, scope="module")
def float64():
    with jax.enable_x64(True):
        yield


def gap(ours, theirs):
    """The largest relative error of any one tensor."""
    errors = jax.tree.map(
        lambda a, b: np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-4), ours, theirs
    )
    return max(jax.tree.leaves(errors))


def point(net, m, seed):
    """Inputs of few values, so that pooling meets ties, and a random upstream gradient."""
    random = np.random.default_rng(seed)
    params = {name: random.normal(0.1, 0.5, shape) for name, shape in net.shapes.items()}
    params |= {name: np.abs(params[name]) for name in net.running}
    X = random.integers(-1, 2, (net.sizes[0], m)).astype(float)
    return params, X, random.normal(size=(net.sizes[-1], m))


def both_ways(params, net, X, upstream):
    def projected(params, X):
        values, caches = nn.stack.forward(params, net, X, KEY)
        return jnp.sum(upstream * values[f"Z{net.L}"]), caches

    m = X.shape[1]
    by_parameter, dX = jax.grad(lambda *at: projected(*at)[0], (0, 1))(params, X)
    theirs = {f"d{name}": by_parameter[name] / m for name in net.parameters} | {"dX": dX}
    ours = nn.stack.backward(params, net, projected(params, X)[1], upstream)
    return {name: ours[name] for name in theirs}, theirs


@st.composite
def stacks(draw):
    channels = draw(st.lists(st.integers(1, 3), max_size=2))
    sizes = draw(st.lists(st.integers(1, 5), min_size=2 - bool(channels), max_size=3))
    activation = draw(st.sampled_from(list(nn.ACTIVATIONS)))
    extras = {"dropout": draw(st.sampled_from([0.0, 0.4])), "batch_norm": draw(st.booleans())}
    if not channels:
        return nn.deep((3, *sizes), activation, **extras)
    side = st.integers(2 ** len(channels), 9)
    image = draw(side), draw(side), draw(st.integers(1, 3))
    return nn.convolutional(image, channels, sizes, activation, **extras)


@pytest.mark.slow
@settings(max_examples=40)
@given(net=stacks(), m=st.integers(1, 5), seed=st.integers(0, 99))
@example(net=EVERYTHING, m=1, seed=0)
def test_any_stack_agrees_with_autodiff(net, m, seed):
    params, X, upstream = point(net, m, seed)
    assert gap(*jax.jit(both_ways)(params, net, X, upstream)) < 1e-10


def test_the_cost_and_gradients_of_every_layer_together():
    params, X, _ = point(EVERYTHING, 5, 0)
    at = params, EVERYTHING, X, np.eye(3)[:, [0, 2, 1, 1, 0]], 0.1, np.arange(1.0, 6), KEY
    ours, theirs = jax.jit(nn.cost_and_gradients)(*at), jax.jit(jax.value_and_grad(nn.cost))(*at)
    assert gap(ours, theirs) < 1e-10


@pytest.mark.parametrize(
    "net",
    [replace(EVERYTHING, dropout=0.0), nn.convolutional((6, 7, 1), (2,), (2,), "relu")],
    ids=["batch norm", "ties"],
)
def test_flax_agrees_in_training(net):
    params, X, upstream = point(net, 3, 1)
    net = replace(net, output="linear", loss="squared")
    if not net.batch_norm:  # whole numbers give equal sums of unequal windows
        params["K1"] = np.round(2 * params["K1"])
    module, variables = to_flax(params, net)

    def projected(trained):
        Z, state = module.apply(variables | trained, X.T, train=True, mutable=["batch_stats"])
        return jnp.sum(upstream * Z.T) / 3, state

    gradients, state = jax.jit(jax.grad(projected, has_aux=True))({"params": variables["params"]})
    theirs, _ = from_flax(module, gradients | state)

    @jax.jit
    def by_hand():
        values, caches = nn.stack.forward(params, net, X)
        d = nn.stack.backward(params, net, caches, upstream)
        running = nn.stack.running_averages(params, net, values)
        return {name: d[f"d{name}"] for name in net.parameters} | running

    assert gap(by_hand(), theirs) < 1e-10


def test_flax_agrees_in_prediction_and_converts_back():
    params, X, _ = point(EVERYTHING, 4, 2)
    module, variables = to_flax(params, EVERYTHING)
    predicted = jax.jit(nn.predict)(params, EVERYTHING, X)
    assert gap(predicted, jax.jit(module.apply)(variables, X.T).T) < 1e-10
    assert gap(predicted[:, :1], jax.jit(nn.predict)(params, EVERYTHING, X[:, :1])) < 1e-10
    back, net = from_flax(module, variables)
    assert net == EVERYTHING and gap(back, params) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convolution", "batch_norm", "max_pool", "dropout", "dense"])
def test_a_mistake_planted_in_a_layer_shows_in_the_stack(name):
    def plant(layer, method, function):
        if (layer.name, method) != (name, "backward"):
            return function
        return lambda params, cache, dy: function(params, cache, dy * (1 + 1e-8))

    params, X, upstream = point(EVERYTHING, 4, 0)
    with intercepted(plant):
        assert gap(*jax.jit(lambda *at: both_ways(*at))(params, EVERYTHING, X, upstream)) > 1e-9


def test_of_equal_pixels_the_first_gets_the_derivative_and_an_odd_edge_gets_none():
    R = np.array([[1.0, 5, 2, 2, 9], [5, 5, 2, 2, 9], [9, 9, 9, 9, 9]]).reshape(1, 3, 5, 1)
    P, cache = layers.max_pool().forward({}, R, None)
    _, dR = layers.max_pool().backward({}, cache, jnp.array([3.0, 4]).reshape(P.shape))
    assert P.ravel().tolist() == [5, 2]
    assert dR[0, :, :, 0].tolist() == [[0, 3, 4, 0, 0], [0] * 5, [0] * 5]


def test_dropout_drops_its_share_keeps_the_mean_and_needs_a_key():
    A, _ = layers.dropout(0.3).forward({}, jnp.ones((100, 100)), KEY)
    assert float(np.mean(A == 0)) == pytest.approx(0.3, abs=0.02)
    assert float(A.mean()) == pytest.approx(1, abs=0.03)
    net = nn.deep((2, 3, 1), dropout=0.5)
    with pytest.raises(zoo.InputError, match="key"):
        nn.cost(nn.init(net, 0), net, np.ones((2, 1)), np.ones(1))


def test_a_column_is_an_image_in_reading_order():
    images = np.arange(24).reshape(2, 2, 3, 2)
    layer = stages.to_images("X", "P0", (2, 3, 2)).layer
    assert (layer.forward({}, images.reshape(2, -1).T, None)[0] == images).all()


def test_gelu_softplus_and_huber_have_their_usual_values():
    Z = jnp.array([[-40, -1.5, 0, 0.3, 2, 40]])
    assert gap(nn.ACTIVATIONS["gelu"].g(Z), jax.nn.gelu(Z, approximate=False)) < 1e-14
    assert gap(nn.ACTIVATIONS["softplus"].g(Z), np.logaddexp(0, Z)) < 1e-14
    head = heads.head("linear", "huber", huber_delta=2.0)
    assert head.loss(Z, 0 * Z).tolist() == [[78, 1.125, 0, 0.045, 2, 78]]
    assert gap(head.dZ(Z, 0 * Z), jax.grad(lambda Z: head.loss(Z, 0 * Z).sum())(Z)) < 1e-14


@pytest.mark.parametrize("group", [None, np.array([0, 0, 1, 2, 1])])
def test_the_group_lassos_gradient(group):
    W = np.random.default_rng(0).normal(size=(3, 5)) * [1, 1, 1, 0, 1]
    theirs = jax.jit(jax.grad(sparsity.group_lasso))(W, group)
    assert gap(jax.jit(sparsity.group_lasso_gradient)(W, group), theirs) < 1e-10


def test_parameters_are_counted_and_every_one_is_described():
    described = nn.describe(EVERYTHING)
    assert described.parameters == (54 + 6) + (54 + 4) + (8 + 8) + (12 + 3)
    assert described.parameters == sum(
        row["parameters"] for row in (*described.convolutions, *described.layers)
    )
    derived = {line.partition(" = ")[0] for line in described.backward}
    assert derived >= {f"d{name}" for name in EVERYTHING.parameters}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.convolutional((6, 9, 1), (2, 2, 2), (1,)), "at most 2"),
        (lambda: nn.deep((3, 1), dropout=0.5), "has none"),
        (lambda: nn.deep((3, 2, 1), dropout=1.0), "below 1"),
    ],
)
def test_a_stack_that_cannot_be_is_refused(build, message):
    with pytest.raises(zoo.InputError, match=message):
        build()
