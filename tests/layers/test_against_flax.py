"""Each layer's output equals that of flax's layer with the same parameters."""

import jax
import numpy as np
import pytest
from flax import linen

from zoo import layers as L

pytestmark = pytest.mark.usefixtures("float64")

F64 = {"param_dtype": np.float64}
X = np.random.default_rng(1).normal(size=(2, 5, 4))
IMAGES = np.random.default_rng(2).normal(size=(2, 5, 6, 2))
IS_REAL = np.arange(5) < np.array([[3], [5]])


def dense(p):
    return {"kernel": p["W"], "bias": p["b"]}


def norm(p):
    return {"scale": p["gamma"], "bias": p["beta"]}


def gates(params, names):
    """Splits our two dense layers by gate. Flax leaves out one of each two biases that add."""
    from_x, (from_h, _) = params
    for index, name in enumerate(names):
        x, h = (
            {key: np.split(value, len(names), axis=-1)[index] for key, value in dense(p).items()}
            for p in (from_x, from_h)
        )
        yield name, x, h, x["bias"] + h["bias"]


def rnn(params):
    ((_, x, h, bias),) = gates(params, "h")
    return {"cell": {"i": x | {"bias": bias}, "h": {"kernel": h["kernel"]}}}


def gru(params):
    cell = {}
    for name, x, h, bias in gates(params, "rzn"):
        merged = x | {"bias": bias}, {"kernel": h["kernel"]}
        cell[f"i{name}"], cell[f"h{name}"] = (x, h) if name == "n" else merged
    return {"cell": cell}


def lstm(params):
    cell = {}
    for name, x, h, bias in gates(params, "ifgo"):
        cell[f"i{name}"] = {"kernel": x["kernel"]}
        cell[f"h{name}"] = h | {"bias": bias + (name == "f")}
    return {"cell": cell}


def attention(params):
    before, _, after = params
    W, b = before["W"].reshape(4, 3, 2, 2), before["b"].reshape(3, 2, 2)
    names = enumerate(["query", "key", "value"])
    out = {"kernel": after["W"].reshape(2, 2, 4), "bias": after["b"]}
    return {name: {"kernel": W[:, i], "bias": b[i]} for i, name in names} | {"out": out}


def block(params):
    (first, attend), (second, up, _, down) = params
    return {
        "LayerNorm_0": norm(first),
        "MultiHeadAttention_0": attention(attend),
        "LayerNorm_1": norm(second),
        "Dense_0": dense(up),
        "Dense_1": dense(down),
    }


class CausalBlock(linen.Module):
    @linen.compact
    def __call__(self, x):
        mask = linen.make_causal_mask(x[..., 0])
        x += linen.MultiHeadAttention(2, **F64)(linen.LayerNorm(**F64)(x), mask=mask)
        hidden = linen.Dense(16, **F64)(linen.LayerNorm(**F64)(x))
        return x + linen.Dense(4, **F64)(linen.gelu(hidden, approximate=False))


CASES = {
    "dense": (L.dense(4, 3), linen.Dense(3), dense, X),
    "layer_norm": (L.layer_norm(4), linen.LayerNorm(), norm, X),
    "embedding": (
        L.embedding(3, 4),
        linen.Embed(3, 4),
        lambda p: {"embedding": p["table"]},
        np.array([[2, 0, 2]]),
    ),
    "convolution": (L.convolution(2, 3, 5), linen.Conv(3, (5, 5)), dense, IMAGES),
    "rnn": (L.rnn(4, 3), linen.RNN(linen.SimpleCell(3, **F64)), rnn, X),
    "gru": (L.gru(4, 3), linen.RNN(linen.GRUCell(3, **F64)), gru, X),
    "lstm": (L.lstm(4, 3), linen.RNN(linen.LSTMCell(3, **F64)), lstm, X),
    "attention": (L.attention(4, 2), linen.MultiHeadAttention(2), attention, X),
    "transformer_block": (L.transformer_block(4, 2, causal=True), CausalBlock(), block, X),
}


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(("ours", "theirs", "convert", "x"), CASES.values(), ids=CASES)
def test_the_outputs_agree(ours, theirs, convert, x, random, draw_params, jit):
    params = draw_params(ours, random)
    expected = jit(theirs.apply)({"params": convert(params)}, x)
    assert_close(jit(ours.forward)(params, x, None)[0], expected)


def test_a_padding_mask_agrees(random, draw_params, jit):
    ours = L.attention(4, 2, masked=True)
    params = draw_params(ours, random)
    (y, mask), _ = jit(ours.forward)(params, (X, IS_REAL), None)
    variables = {"params": attention([params[0][0], {}, params[2][0]])}
    assert_close(
        y, jit(linen.MultiHeadAttention(2).apply)(variables, X, mask=IS_REAL[:, None, None])
    )
    assert (mask == IS_REAL).all()


def test_padding_does_not_change_the_result(random, draw_params, jit):
    model = L.chain(L.transformer_block(4, 2, masked=True), L.mean_over_time())
    params = draw_params(model, random)
    padded, _ = jit(model.forward)(params, (X, IS_REAL), None)
    alone, _ = jit(model.forward)(params, (X[:1, :3], IS_REAL[:1, :3]), None)
    assert_close(padded[:1], alone)


def test_max_pool_agrees(jit):
    expected = linen.max_pool(IMAGES, (2, 2), (2, 2))
    assert_close(jit(L.max_pool().forward)({}, IMAGES, None)[0], expected)


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_and_its_running_averages_agree(is_training, random, draw_params, jit):
    ours, key = L.batch_norm(2), jax.random.key(0) if is_training else None
    params = draw_params(ours, random)
    theirs = linen.BatchNorm(not is_training, momentum=0.9, force_float32_reductions=False, **F64)
    running = {"mean": params["running_mean"], "var": params["running_variance"]}
    variables = {"params": norm(params), "batch_stats": running}
    expected, state = jit(lambda: theirs.apply(variables, IMAGES, mutable=["batch_stats"]))()
    y, cache = jit(ours.forward)(params, IMAGES, key)
    assert_close(y, expected)
    if is_training:
        updated = jit(L.update_running_averages)(params, cache)
        assert_close(updated["running_mean"], state["batch_stats"]["mean"])
        assert_close(updated["running_variance"], state["batch_stats"]["var"])
