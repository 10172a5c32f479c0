"""Manual gradients equal autodiff's for any composition, and do not come from autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.interpreters import ad

import zoo
from zoo import layers as L
from zoo import nn

pytestmark = pytest.mark.usefixtures("float64")

WIDTH, TIME, VOCABULARY = 4, 5, 3  # so every sequence repeats a token


def cell_of(layer):
    """A cell with parameters and a second state: h, c ← layer(x + u + h + c), tanh(…)."""
    return L.chain(L.add(), L.branches(layer, L.activation("tanh"), merge=L.chain()))


def as_images(layer):
    return L.chain(L.reshape(TIME, 2, 2), layer, L.reshape(TIME, WIDTH))


STEPWISE = [
    lambda r: L.dense(WIDTH, WIDTH, bias=bool(r.integers(2))),
    lambda r: L.activation(str(r.choice(list(nn.ACTIVATIONS)))),
    lambda r: L.layer_norm(WIDTH),
    lambda r: L.batch_norm(WIDTH),
    lambda r: L.dropout(0.3),
]
LEAVES = [
    *STEPWISE,
    lambda r: L.positions(TIME + 2, WIDTH),
    lambda r: L.rnn(WIDTH, WIDTH),
    lambda r: L.gru(WIDTH, WIDTH),
    lambda r: L.lstm(WIDTH, WIDTH),
    lambda r: L.attention(WIDTH, int(r.choice([1, 2, 4])), causal=bool(r.integers(2))),
    lambda r: L.transformer_block(WIDTH, 2, causal=bool(r.integers(2))),
    lambda r: as_images(L.convolution(2, 2, int(r.choice([1, 3, 5])))),
    lambda r: L.recurrent(cell_of(r.choice(STEPWISE)(r)), WIDTH, states=2),
]
COMBINATORS = [
    lambda a, b: L.chain(a, b),
    lambda a, b: L.chain(L.residual(a), b),
    lambda a, b: L.residual(L.chain(a, b)),
    lambda a, b: L.branches(a, b, merge=L.add()),
    lambda a, b: L.chain(L.branches(a, b), L.dense(2 * WIDTH, WIDTH)),
]
ENDINGS = [
    L.chain(),
    L.last_step(),
    L.mean_over_time(),
    L.chain(L.reshape(TIME, WIDTH, 1), L.max_pool()),
]


def composition(random, makers):
    """Joins the layers in a random tree, between an embedding and a random ending."""
    parts = [make(random) for make in makers]
    while len(parts) > 1:
        at = random.integers(len(parts) - 1)
        parts[at : at + 2] = [random.choice(COMBINATORS)(*parts[at : at + 2])]
    return L.chain(L.embedding(VOCABULARY, WIDTH), parts[0], random.choice(ENDINGS))


def masked_model(ending):
    block = L.transformer_block(WIDTH, 2, causal=True, masked=True)
    return L.chain(L.keep_mask(L.embedding(VOCABULARY, WIDTH)), block, ending)


@pytest.fixture
def largest_error(jit, draw_params):
    def measure(model, x, random, key):
        params = draw_params(model, random)
        dy = random.normal(size=jax.eval_shape(model.forward, params, x, key)[0].shape)

        def both(params, x, dy):
            _, vjp, cache = jax.vjp(lambda p: model.forward(p, x, key), params, has_aux=True)
            return model.backward(params, cache, dy)[0], vjp(dy)[0]

        manual, autodiff = jax.device_get(jit(both)(params, x, dy))
        assert np.any(jax.tree.leaves(autodiff)[0])
        # Some gradients are truly 0, such as that of a bias before batch norm.
        errors = jax.tree.map(
            lambda a, b: np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-3), manual, autodiff
        )
        return np.max(jax.tree.leaves(errors))

    return measure


@pytest.mark.parametrize("group", range(5))
def test_every_layer_in_a_random_composition(group, largest_error):
    random = np.random.default_rng(group)
    model = composition(random, random.permutation(LEAVES[group::5]))
    tokens = random.integers(VOCABULARY, size=(3, TIME))
    assert largest_error(model, tokens, random, jax.random.key(group)) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 112))
def test_more_random_compositions_in_either_mode(seed, largest_error):
    random = np.random.default_rng(seed)
    model = composition(random, random.choice(LEAVES, 5))
    tokens = random.integers(VOCABULARY, size=(3, TIME))
    assert largest_error(model, tokens, random, jax.random.key(seed) if seed % 2 else None) < 1e-10


@pytest.mark.parametrize(
    ("ending", "shape"),
    [
        (L.mean_over_time(), (3, TIME)),
        pytest.param(L.drop_mask(), (3, TIME, TIME), marks=pytest.mark.slow),
    ],
)
def test_masks_even_one_that_hides_everything(ending, shape, random, largest_error):
    tokens, mask = random.integers(VOCABULARY, size=(3, TIME)), random.random(shape) < 0.6
    mask[0] = False
    assert largest_error(masked_model(ending), (tokens, mask), random, None) < 1e-10


def test_no_backward_uses_autodiff(monkeypatch, random):
    def refuse(*args, **kwargs):
        raise RuntimeError("autodiff")

    for trace in (ad.JVPTrace, ad.LinearizeTrace):
        monkeypatch.setattr(trace, "__init__", refuse)
    monkeypatch.setattr(ad, "backward_pass", refuse)
    with pytest.raises(RuntimeError, match="autodiff"):
        jax.grad(jnp.sin)(1.0)

    def step(model, x):
        params = jax.tree.map(jnp.zeros_like, jax.eval_shape(model.init, jax.random.key(0)))
        y, cache = model.forward(params, x, jax.random.key(0))
        assert jax.tree.structure(model.backward(params, cache, y)[0]) == jax.tree.structure(params)

    body = L.chain(L.embedding(VOCABULARY, WIDTH), *(make(random) for make in LEAVES))
    model = L.chain(body, L.branches(*ENDINGS, merge=L.chain()))
    tokens = np.zeros((2, TIME), int)
    jax.eval_shape(lambda x: step(L.branches(model, model, merge=L.chain()), x), tokens)
    jax.eval_shape(lambda x: step(masked_model(L.drop_mask()), x), (tokens, tokens == 0))


def test_forward_and_backward_can_be_compiled_separately(random, draw_params, jit):
    model = L.chain(L.convolution(1, 2), L.max_pool(), L.branches(L.reshape(-1), L.reshape(-1)))
    params, x = draw_params(model, random), random.normal(size=(2, 3, 5, 1))
    y, cache = jit(model.forward)(params, x, key=None)
    assert jit(model.backward)(params, cache, y)[1].shape == x.shape


def test_a_key_gives_the_same_weights_in_either_precision():
    init = L.dense(4, 4).init
    with jax.enable_x64(False):
        single = np.asarray(init(jax.random.key(0))["W"])
    double = init(jax.random.key(0))["W"]
    assert double.dtype == np.float64
    np.testing.assert_array_equal(single, double)


SEQUENCES = np.ones((2, 3, 4))


@pytest.mark.parametrize(
    ("build", "x", "message"),
    [
        (lambda: L.dense(3, 2), np.ones((5, 4)), r"\(examples, 3\), not \(5, 4\)"),
        (lambda: L.residual(L.dense(4, 1)), np.ones((5, 4)), "equal shapes"),
        (lambda: L.lstm(4, 2), np.ones((5, 4)), "time"),
        (lambda: L.embedding(5, 2), np.ones((5, 4)), "integer"),
        (lambda: L.positions(2, 4), SEQUENCES, "only 2 positions"),
        (lambda: L.attention(4, 3), SEQUENCES, "among 3 heads"),
        (lambda: L.attention(4, 2), (SEQUENCES, np.ones((2, 3), bool)), "not a tuple"),
        (lambda: L.attention(4, 2, masked=True), SEQUENCES, "tuple of 2"),
        (lambda: L.attention(4, 2, masked=True), (SEQUENCES, np.ones((2, 3))), "boolean"),
        (lambda: L.attention(4, 2, masked=True), (SEQUENCES, np.ones((3, 3), bool)), "mask is"),
        (lambda: L.convolution(1, 1, side=2), None, "odd"),
        (lambda: L.dropout(1.0), None, "below 1"),
        (lambda: L.activation("rleu"), None, "relu"),
        (lambda: L.chain(L.dense(2, 2), L.max_pool), None, "must be a Layer"),
    ],
)
def test_bad_input_is_refused(build, x, message):
    with pytest.raises(zoo.InputError, match=message):
        model = build()
        jax.eval_shape(lambda key: model.forward(model.init(key), x, key), jax.random.key(0))


@pytest.mark.parametrize("token", [-1, 3])
def test_a_token_outside_the_vocabulary_is_not_mistaken_for_another(token, jit):
    y, _ = jit(L.embedding(3, 2).forward)({"table": np.ones((3, 2))}, np.array([0, token]), None)
    assert np.isnan(y).tolist() == [[False, False], [True, True]]
