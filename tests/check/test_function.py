from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo

random = np.random.default_rng(0)
x5, W44, big = random.normal(size=5), random.normal(size=(4, 4)), random.normal(size=(60, 70))
data = random.normal(size=(5, 9))


def sines(x):
    return np.sin(x).sum()


def f32(x):
    return np.asarray(x, np.float32)


def relu_cost(w):
    return np.maximum(w @ data, 0).sum()


def overwriting(x):
    x *= x
    return x.sum()


def positive_only(x):
    assert (x > 0).all()
    return np.log(x).sum()


def shifted(p):
    z = p["w"] + p["b"]
    return np.log(np.exp(z).sum()) - z[0]


def shifted_gradient(p):
    dz = np.exp(p["w"] + p["b"]) / np.exp(p["w"] + p["b"]).sum() - np.eye(5)[0]
    return {"w": dz, "b": dz.sum()}


def cancelling(x):
    return np.cos(x) - [1 + 1e-6, 0]


def chance(w):
    return 1 / (1 + np.exp(-1e3 * w @ data))


def guarded(w):
    return -np.log(chance(w) + 1e-8).sum()


RIGHT = {
    "smooth": (sines, np.cos, x5),
    "large": (sines, np.cos, big),
    "a Python number": (lambda x: x**3, lambda x: 3 * x**2, 2),
    "integers": (sines, np.cos, np.arange(4)),
    "float32 params": (sines, np.cos, f32(x5)),
    "float32 inside": (lambda x: sines(f32(x)), lambda x: np.cos(f32(x)), x5),
    "float32 cast up": (lambda x: sines(f32(x).astype(float)), np.cos, W44),
    "a float16 gradient": (sines, lambda x: np.cos(x.astype(np.float16)), x5),
    "an entry that cancels": (lambda x: sines(x) - x[0], cancelling, np.array([0.0, 1])),
    "a guard and raw features": (guarded, lambda w: 1e3 * data @ (chance(w) - 1), np.zeros(5)),
    "near a clip": (lambda p: np.log(p.clip(0, 1)).sum(), lambda p: 1 / p, 1 - x5**2 / 1e2),
    "fast wiggles": (lambda x: sines(1e3 * x), lambda x: 1e3 * np.cos(1e3 * x), x5),
    "tiny cost": (lambda x: 1e-30 * sines(x), lambda x: 1e-30 * np.cos(x), x5),
    "huge cost": (lambda x: 1e30 * sines(x), lambda x: 1e30 * np.cos(x), x5),
    "an offset": (lambda x: 1e8 + sines(x), np.cos, x5),
    "tiny params": (sines, np.cos, 1e-12 * x5),
    "mixed sizes": (positive_only, lambda x: 1 / x, np.array([1e-9, 1, 1e6])),
    "at a minimum": (lambda x: (x**2).sum(), lambda x: 2 * x, np.zeros(3)),
    "left of a kink": (relu_cost, lambda w: data @ (w @ data > 0), np.zeros(5)),
    "right of a kink": (relu_cost, lambda w: data @ (w @ data >= 0), np.zeros(5)),
    "JAX's other slope": (lambda x: jnp.abs(x).sum(), jnp.sign, jnp.array([0.0, 1, -2])),
    "overwrites": (overwriting, lambda x: np.multiply(x, 2, out=x), x5),
    "an unused leaf": (lambda p: sines(p[0]), lambda p: [np.cos(p[0]), 0 * p[1]], (x5, x5)),
    "a leaf that cancels": (shifted, shifted_gradient, {"w": x5, "b": 0.3}),
}


@pytest.mark.parametrize("case", RIGHT)
def test_right_gradients_are_correct(case):
    assert zoo.check_function(*RIGHT[case]).verdict == "correct"


@pytest.mark.parametrize("case", RIGHT)
def test_the_same_gradients_are_wrong_when_two_percent_off(case):
    cost, gradient, params = RIGHT[case]
    result = zoo.check_function(
        cost, lambda p: jax.tree.map(lambda g: 1.02 * g, gradient(p)), params, lines=False
    )
    assert result.verdict == "wrong"


@pytest.mark.parametrize("x", [W44, big[:, :60]], ids=["small", "large"])
@pytest.mark.parametrize(
    ("gradient", "kind", "says"),
    [
        (lambda x: 2 * np.cos(x), "scale", "2 times"),
        (lambda x: 1.001 * np.cos(x), "scale", "1.001 times"),
        (lambda x: -np.cos(x), "sign", "wrong sign"),
        (lambda x: np.cos(x).T, "operand", "transposed"),
        (lambda x: np.cos(x) + 0.1 * x, "penalty", "extra 0.1 times"),
        (lambda x: np.cos(x).ravel(), "shape", "has shape"),
        (lambda x: np.cos(x) * np.nan, "non-finite", "NaN"),
        (lambda x: None, "missing", "missing"),
        (np.zeros_like, "missing", "is 0"),
        (lambda x: np.cos(x) + (x == x[2, 3]), "unknown", "Entry [2, 3]"),
        (lambda x: random.normal(size=x.shape), "unknown", "from call to call"),
    ],
)
def test_mistakes_are_named(x, gradient, kind, says):
    params = {"layer": {"W": x}, "b": x5}
    result = zoo.check_function(
        lambda p: sines(p["layer"]["W"]) + sines(p["b"]),
        lambda p: {"layer": {"W": gradient(p["layer"]["W"])}, "db": np.cos(p["b"])},
        params,
        lines=False,
    )
    (finding,) = result.findings
    assert (result.verdict, finding.leaf, finding.kind) == ("wrong", "layer.W", kind)
    assert says in finding.message
    assert list(result.to_frame().verdict) == ["correct", "wrong"]


@pytest.mark.parametrize(
    ("cost", "gradient", "params"),
    [(lambda x: (x**3).sum(), lambda x: 3 * x, np.ones(3)), (sines, np.ones_like, np.zeros(3))],
)
def test_a_gradient_that_is_right_only_at_a_round_number_is_wrong(cost, gradient, params):
    (finding,) = zoo.check_function(cost, gradient, params).findings
    assert finding.message.startswith("Near this point")


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_a_large_entry_does_not_hide_a_wrong_one(array):
    weights = np.array([1e6, 1, 1])
    result = zoo.check_function(
        lambda x: (weights * x**2).sum(),
        lambda x: 2 * weights * x * array([1, 1, -1]),
        x5[:3],
        lines=False,
    )
    assert "Entry [2]" in result.findings[0].message


@pytest.mark.parametrize("seed", range(5))
def test_a_fresh_minibatch_in_every_call_is_not_a_mistake(seed):
    draws = np.random.default_rng(seed)
    rows = draws.normal(size=(200, 5))

    def batch():
        return rows[draws.choice(200, 32)]

    result = zoo.check_function(
        lambda w: ((w - batch()) ** 2).sum(), lambda w: 2 * (w - batch()).sum(axis=0), x5
    )
    assert result.verdict == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_faint_float32_network_raises_no_false_alarm(seed):
    draws = np.random.default_rng(seed)
    X, v = f32(30 * draws.normal(size=(4, 12))), f32(0.002 * draws.normal(size=5))
    y = f32(draws.choice([-1, 1], 12))

    def margins(W):
        return y * (v @ np.maximum(f32(W) @ X, 0))

    def gradient(W):
        return np.outer(v, -y / (1 + np.exp(margins(W))) / 12) * (f32(W) @ X > 0) @ X.T

    W = 2e-4 * draws.normal(size=(5, 4))
    result = zoo.check_function(lambda W: np.logaddexp(0, -margins(W)).mean(), gradient, W)
    assert result.verdict != "wrong"


def test_a_backward_pass_may_use_what_the_forward_pass_kept():
    kept = {}

    def forward(x):
        kept["a"] = np.tanh(x)
        return kept["a"].sum()

    assert zoo.check_function(forward, lambda _: 1 - kept["a"] ** 2, x5).verdict == "correct"
    assert zoo.check_function(forward, lambda _: 2 - 2 * kept["a"] ** 2, x5).findings[0].factor == 2


def test_one_number_is_not_called_a_factor_unless_it_holds_elsewhere():
    assert zoo.check_function(np.sin, np.exp, 0.5).findings[0].kind == "unknown"
    assert zoo.check_function(np.sin, lambda x: 3 * np.cos(x), 0.5).findings[0].factor == 3


@pytest.mark.parametrize("factor", [0, 1, 2])
@pytest.mark.parametrize(
    "cost",
    [
        lambda x: 1e20 + sines(x),
        lambda x: sines(x) + 10 * random.normal(),
        lambda x: np.nan,
    ],
    ids=["swamped", "random", "NaN"],
)
def test_numbers_that_cannot_decide_are_inconclusive(cost, factor):
    assert zoo.check_function(cost, lambda x: factor * np.cos(x), x5).verdict == "inconclusive"


def test_a_leaf_too_faint_to_measure_is_not_passed():
    result = zoo.check_function(
        lambda p: sines(p[0]) + 1e-20 * sines(p[1]),
        lambda p: (np.cos(p[0]), 2e-20 * np.cos(p[1])),
        (x5, x5),
    )
    assert [leaf.verdict for leaf in result.gradients] == ["correct", "inconclusive"]


def test_autodiff_sees_what_differences_cannot():
    def cost(x):
        return 1e20 + jnp.sin(x).sum()

    result = zoo.check_function(cost, jnp.cos, jnp.asarray(x5))
    assert (result.verdict, result.gradients[0].reference) == ("correct", "autodiff")
    assert zoo.check_function(cost, jnp.sin, jnp.asarray(x5), lines=False).verdict == "wrong"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "correct"), (2, "wrong")])
def test_a_custom_vjp_is_not_its_own_reference(factor, verdict):
    sin = jax.custom_vjp(lambda x: jnp.sin(x))
    sin.defvjp(lambda x: (jnp.sin(x), x), lambda x, up: (factor * up * jnp.cos(x),))
    Params = namedtuple("Params", "w")
    cost = jax.jit(lambda p: sin(p.w).sum())
    result = zoo.check_function(cost, jax.grad(cost), Params(jnp.asarray(x5)), lines=False)
    assert (result.verdict, result.gradients[0].reference) == (verdict, "differences")
    assert not jax.config.read("jax_enable_x64")


def test_autodiff_that_is_wrong_at_zero_is_caught():
    def softplus(z):
        return jnp.maximum(z, 0) * 2 - jnp.abs(z)  # it is z

    assert zoo.check_function(softplus, jax.grad(softplus), 0.0, lines=False).verdict == "wrong"


def test_code_tied_to_float32_gets_float32():
    def cost(x):
        return jax.lax.dot(jnp.sin(x), jnp.ones(5, "float32")) + jax.lax.add(x, f32(x5))[0]

    assert zoo.check_function(cost, jax.grad(cost), jnp.asarray(x5)).verdict == "correct"


def test_assert_gradient_passes_only_what_is_correct():
    zoo.assert_gradient(sines, np.cos, x5)
    with pytest.raises(AssertionError, match="wrong sign"):
        zoo.assert_gradient(sines, lambda x: -np.cos(x), x5)
    with pytest.raises(AssertionError, match="inconclusive"):
        zoo.assert_gradient(lambda x: 1e20 + sines(x), np.cos, x5)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ((np.sin, np.cos, x5), "Sum it to one number"),
        ((sines, np.cos, {}), "contains no numbers"),
        ((sines, np.cos, {"name": "text"}), "name is a str"),
        ((sines, np.cos, x5 + 1j), "real numbers"),
        ((sines, x5, x5), "must be a function"),
        ((sines, lambda x: x[99], x5), r"(?s)test_function.py.*IndexError"),
    ],
)
def test_bad_input(arguments, says):
    with pytest.raises(zoo.InputError, match=says):
        zoo.check_function(*arguments)


def test_a_leaf_name_stays_text_in_a_notebook():
    result = zoo.check_function(lambda p: sines(p["<b>"]), lambda p: p, {"<b>": x5})
    assert "<b>" not in result._repr_html_()
    assert "&lt;b&gt;" in result._repr_html_()
