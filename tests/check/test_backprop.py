import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from zoo import nn

DW, DB, DA = "dZ @ A_prev.T / m", "dZ.sum(axis=1, keepdims=True) / m", "W.T @ dZ"
TANH, RELU, TOP = "dA * (1 - A**2)", "dZ[Z <= 0] = 0", "-(Y / AL - (1 - Y) / (1 - AL))"
PENALTY, FORWARD = "L2 * W", "W.dot(A) + b"


def then(statement):
    """An edit to the finished gradients."""
    return {"Y, caches)\n    return": f"Y, caches)\n    {statement}\n    return"}


def each(expression):
    return then(f"grads = {{key: {expression} for key, g in grads.items()}}")


def defined(source):
    namespace = {}
    exec(source, namespace)
    return namespace["gradients"]


@pytest.fixture
def check(course):
    def run(edits=None, hidden="relu", l2=0.0, sizes=(5, 4, 3, 1), **options):
        function = defined(course(edits, hidden, l2))
        return zoo.check_backprop(function, sizes, **{"activation": hidden, "l2": l2} | options)

    return run


def found(result):
    return [(finding.layer, finding.kind) for finding in result.findings]


@pytest.mark.slow
def test_the_courses_exercise(real_data, course):
    published = json.loads((real_data / "published.json").read_text())["gradient_check"]
    recipe = published["recipe"]
    bugs = [(name, int(by)) for name, _, by in map(str.split, recipe["planted_bugs"])]
    function = defined(course(then("; ".join(f"grads['{name}'] *= {by}" for name, by in bugs))))

    # It is the published exercise: it gives the published difference.
    net, random = nn.deep(recipe["layer_sizes"]), np.random.RandomState(recipe["seed"])
    X, Y = random.randn(4, 3), np.array([recipe["labels"]], float)
    params = {key: random.randn(*shape) for key, shape in net.shapes.items()}
    with jax.enable_x64(True):
        exact = jax.grad(nn.cost)(params, net, X, Y)
    right = np.concatenate([np.ravel(exact[key]) for key in params])
    theirs = np.concatenate([function(params, X, Y)[f"d{key}"].ravel() for key in params])
    difference = np.linalg.norm(theirs - right) / np.linalg.norm([theirs, right], axis=1).sum()
    assert difference == pytest.approx(published["difference_with_bugs"], abs=1e-7)

    findings = zoo.check_backprop(function, net.sizes).findings
    assert [(f.layer, f.kind, f.equations, f.factor) for f in findings] == [
        (2, "scale", ("dW2",), 2),
        (1, "scale", ("db1",), 4),
    ]


# Each is made in every layer, and must give one finding.
MISTAKES = [
    ({"Y.shape[1]": "1"}, 3, "scale", "1/m of the mean over examples is missing"),
    ({DB: "dZ.mean(axis=1, keepdims=True) / m"}, 3, "scale", "applied twice"),
    ({"        dW =": "        m = dZ.size\n        dW ="}, 2, "scale", "a layer's width"),
    ({TOP: f"-{TOP}"}, 3, "sign", "Y − A3"),
    ({TANH: "dA"}, 2, "activation-derivative", "leaves out tanh′"),
    ({TANH: "dA * (1 - np.tanh(A) ** 2)"}, 2, "activation-derivative", "at A2, not at Z2"),
    ({TANH: "sigmoid_backward(dA, Z)"}, 2, "activation-derivative", "uses sigmoid′"),
    ({TANH: "dA * np.cos(Z)"}, 2, "activation-derivative", "something that is not tanh′"),
    ({TANH: "dA * 1 - A**2"}, 2, "activation-derivative", "a function of dA2 and Z2"),
    ({TANH: "dA * (1 - A[::-1] ** 2)"}, 2, "activation-derivative", "something that is not tanh′"),
    ({RELU: "dZ[Z <= 0] *= 0.2"}, 2, "activation-derivative", "only where Z2 is negative"),
    ({RELU: "dZ[Z <= 0] = 0.01"}, 2, "activation-derivative", "only where Z2 is negative"),
    ({TOP: "AL - Y"}, 3, "loss-derivative", "an extra factor of sigmoid′"),
    ({TOP: "-Y / AL"}, 3, "loss-derivative", "only where Y is 0"),
    ({TOP: "AL - (AL * Y).sum()"}, 3, "loss-derivative", "depends on other examples"),
    ({DA: "(W - 0.05 * dW).T @ dZ"}, 2, "operand", "learning rate of 0.05"),
    ({DA: "np.abs(W).T @ dZ"}, 2, "operand", "a matrix that is not W3ᵀ"),
    ({DW: "dA @ A_prev.T / m"}, 3, "operand", "uses dA3 in place of dZ3"),
    (each("params.get(key[1:], 0) - 0.1 * g"), 3, "operand", "Return the gradients"),
    ({DB: "dZ.sum(axis=0, keepdims=True) / m"}, 3, "reduction", "over the units"),
    ({DB: "np.median(dZ, axis=1, keepdims=True)"}, 3, "reduction", "other than their mean"),
    ({DW: "dZ[:, ::2] @ A_prev.T[::2] / m"}, 3, "reduction", "other than their mean"),
    ({PENALTY: "0"}, 3, "penalty", "no penalty term"),
    ({PENALTY: "L2 * W / m"}, 3, "penalty", "not divided by m"),
    ({PENALTY: "L2 * W**3"}, 3, "penalty", "on the parameters and not on the data"),
    ({DB: "dZ.mean(axis=1)"}, 3, "shape", "keepdims"),
    (each("g.T"), 3, "shape", "transposed"),
    ({RELU: "dZ *= np.maximum(Z, 0) / np.maximum(Z, 0)"}, 2, "non-finite", "NaN"),
    ({"range(L, 0, -1)": "range(L, 1, -1)"}, 1, "missing", "dW1 is missing"),
    ({'"dW" +': '"dw" +'}, 3, "missing", "case-sensitive"),
    ({'"dW" + str(l)': '"dW" + str(l - 1)'}, 3, "missing", "Number the layers from 1"),
    ({DB: "np.zeros_like(b)"}, 3, "missing", "that term is 0"),
    # No name reproduces these, so none may be given.
    ({DW: f"np.clip({DW}, -0.02, 0.02)"}, 3, "unknown", "clipped at ±0.02"),
    ({DW: f"{DW} * W"}, 3, "unknown", "It should be dW"),
    ({DW: "dZ @ A_prev.T[::-1] / m"}, 3, "unknown", "right if all the examples are the same"),
    ({DW: f"{DW} + 0.01"}, 3, "unknown", "the same whatever the inputs"),
    ({TANH: f"({TANH}) ** 3"}, 2, "unknown", "It is off by"),
    ({RELU: "dZ *= (Z > 0) * np.random.rand(*Z.shape)"}, 2, "unknown", "random"),
    (then("grads['dW2'][1] = 0"), 2, "unknown", "Only 4 of 12 entries"),
    ({FORWARD: "W.dot(A)"}, 3, "unknown", "leaves out the biases"),
    ({FORWARD: "W.dot(A) + 2 * b"}, 3, "unknown", "forward pass"),
]


@pytest.mark.parametrize(("edits", "layer", "kind", "says"), MISTAKES, ids=[m[3] for m in MISTAKES])
def test_a_mistake_is_placed_and_named(check, edits, layer, kind, says):
    hidden = "tanh" if TANH in edits else "relu"
    result = check(edits, hidden, l2=0.1 * (PENALTY in edits), loss="cross-entropy")
    assert (result.verdict, found(result)) == ("wrong", [(layer, kind)])
    assert says in result.findings[0].message


def test_layers_that_only_inherit_are_not_blamed(check):
    only_layer_3 = {TANH: "dA * (1 - (np.tanh(A) if len(A) == 3 else A) ** 2)"}
    result = check(only_layer_3, "tanh", sizes=(6, 5, 4, 3, 1))
    assert found(result) == [(3, "activation-derivative")]
    assert "Layers 2 and 1 only inherit this" in result.findings[0].message
    statuses = [tensor.verdict for tensor in result.gradients]
    assert statuses == ["correct"] * 2 + ["wrong"] * 2 + ["inherited"] * 4


def test_a_mistake_is_found_below_another(check):
    result = check({TOP: "-Y / AL", RELU: "pass"} | then("grads['db1'] *= -1"))
    assert found(result) == [(3, "loss-derivative"), (2, "activation-derivative"), (1, "sign")]


def test_two_unlisted_mistakes_stay_two(check):
    result = check({TOP: "-Y / AL", TANH: "dA * np.cos(Z)"}, "tanh")
    assert found(result) == [(3, "loss-derivative"), (2, "activation-derivative")]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [3, 10, 200])
def test_a_guard_is_forgiven_however_many_the_classes(classes):
    def gradients(params, X, Y, factor=1):
        E = np.exp(params["W1"] @ X + params["b1"])
        A = E / E.sum(axis=0)
        dA = -Y / (A + 1e-7)
        dZ = factor * A * (dA - (dA * A).sum(axis=0)) / X.shape[1]
        return {"W1": dZ @ X.T, "b1": dZ.sum(axis=1, keepdims=True)}

    assert zoo.check_backprop(gradients, [4, classes]).verdict == "correct"
    result = zoo.check_backprop(partial(gradients, factor=1.005), [4, classes], lines=False)
    assert found(result) == [(1, "scale")]


def test_a_sign_is_told_from_a_factor_above_it(check):
    result = check({TOP: f"{TOP} / m", DA: f"{DA} * (-1 if l == 2 else 1)"})
    assert found(result) == [(3, "scale"), (1, "sign")]


def test_an_untransposed_square_matrix(check):
    result = check({DA: "(W if W.shape == (4, 4) else W.T) @ dZ"}, sizes=(5, 4, 4, 1))
    assert found(result) == [(1, "operand")]
    assert "W2 untransposed" in result.findings[0].message


def test_one_mistake_is_one_finding_though_it_has_two_names_in_layer_2(check):
    result = check({DW: "dZ @ caches[0][0].T / m"}, "tanh", sizes=(4, 4, 4, 1))
    assert [finding.equations for finding in result.findings] == [("dW3", "dW2")]


def test_a_db_that_fits_by_chance_does_not_hide_a_wrong_dZ(check):
    result = check({"dA * s * (1 - s)": "dA * s * (1 - s) + 1"}, "tanh", l2=0.1)
    assert found(result) == [(3, "loss-derivative")]


def test_only_the_diagonal_of_softmax():
    def gradients(params, X, Y):
        E = np.exp(params["W1"] @ X + params["b1"])
        A = E / E.sum(axis=0)
        dZ = -Y / A * A * (1 - A) / X.shape[1]
        return {"W1": dZ @ X.T, "b1": dZ.sum(axis=1, keepdims=True)}

    result = zoo.check_backprop(gradients, [4, 3], lines=False)
    assert found(result) == [(1, "loss-derivative")]
    assert "diagonal" in result.findings[0].message


@pytest.mark.parametrize(
    ("edits", "says"), [({}, "is right for that network"), ({TANH: "dA"}, "can be checked once")]
)
def test_a_forgotten_option_is_suggested(check, edits, says):
    (finding,) = check(edits, "tanh", activation="relu").findings
    assert "pass --activation tanh" in finding.message
    assert says in finding.message


def test_a_tiny_penalty_is_not_lost_in_the_tolerance(check):
    assert found(check({PENALTY: "0"}, l2=1e-7)) == [(3, "penalty")]


FLOAT32 = {
    "    AL, caches =": "    params = {key: p.astype('f4') for key, p in params.items()}\n"
    "    X, Y = X.astype('f4'), Y.astype('f4')\n    AL, caches ="
}
RIGHT = {
    "plain": {},
    "slope 1 at the kink": {RELU: "dZ[Z < 0] = 0"},
    "float32": FLOAT32,
    "float32, cast up": FLOAT32 | each("g.astype(float)"),
    "1/m at the top": {"Y.shape[1]": "1", TOP: f"{TOP} / len(Y.T)"},
    "1/m at the end": {"Y.shape[1]": "1"} | each("g / len(Y.T)"),
    "a guarded division": {TOP: "-(Y / (AL + 1e-8) - (1 - Y) / (1 - AL + 1e-8))"},
    "labels as a mask": {TOP: "np.where(Y == 1, -1 / AL, 1 / (1 - AL))"},
    "prints": then("print(grads)"),
    "overwrites its arguments": then("for x in (X, Y, *params.values()): x[:] = np.nan"),
    "reuses its results": then("globals().setdefault('kept', {}).update(grads); grads = kept"),
    "lists": each("g.tolist()"),
    "keys without the d": then("grads = {key: grads['d' + key] for key in params}"),
}


@pytest.mark.parametrize("style", RIGHT)
def test_right_code_is_correct_and_the_same_code_a_little_off_is_not(check, course, style):
    result = check(RIGHT[style])
    assert (result.verdict, result.findings) == ("correct", ())
    function = defined(course(RIGHT[style]).replace(DB, f"1.002 * {DB}"))
    assert found(zoo.check_backprop(function, [5, 4, 3, 1])) == [(3, "scale")]


@pytest.mark.slow
@pytest.mark.parametrize("hidden", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("edits", [{}, FLOAT32], ids=["float64", "float32"])
def test_a_very_deep_network(check, hidden, edits):
    sizes = [3] * 30 + [1]
    assert check(edits, hidden, sizes=sizes).verdict == "correct"
    result = check(edits | then("grads['dW1'] *= 1.05"), hidden, sizes=sizes)
    assert found(result) == [(1, "scale")]


def test_inputs_wide_enough_to_saturate(check):
    assert check(hidden="sigmoid", sizes=(3000, 7, 1)).verdict == "correct"


@pytest.mark.parametrize("seed", range(4))
def test_coarse_rounding_is_no_mistake(check, seed):
    assert check(each("g.round(3)"), seed=seed).verdict == "inconclusive"
    assert check(each("g.astype('float16')"), seed=seed).verdict == "correct"


@pytest.mark.slow
def test_a_new_activation_needs_only_its_entry(monkeypatch):
    softplus = nn.Activation(jax.nn.softplus, jax.nn.sigmoid, "softplus({Z})", "σ({Z})")
    monkeypatch.setitem(nn.ACTIVATIONS, "softplus", softplus)
    net = nn.deep([4, 3, 2], "softplus")

    def by_hand(params, X, Y):
        with jax.enable_x64(True):
            return jax.jit(nn.cost_and_gradients)(params, net, X, Y)[1]

    assert zoo.check_backprop(by_hand, net.sizes, "softplus").verdict == "correct"

    def at_A(params, X, Y):
        A1 = np.logaddexp(0, params["W1"] @ X + params["b1"])
        dZ2 = (params["W2"] @ A1 + params["b2"] - Y) / len(X.T)
        dZ1 = params["W2"].T @ dZ2 / (1 + np.exp(-A1))
        biases = {"b2": dZ2.sum(1, keepdims=True), "b1": dZ1.sum(1, keepdims=True)}
        return {"W2": dZ2 @ A1.T, "W1": dZ1 @ X.T} | biases

    (finding,) = zoo.check_backprop(at_A, net.sizes, "softplus", "linear", lines=False).findings
    assert "softplus′ evaluated at A1" in finding.message


@pytest.mark.slow
def test_jax_code_in_its_default_float32():
    def cost(params, X, Y):
        Z = params["W2"] @ jnp.tanh(params["W1"] @ X + params["b1"]) + params["b2"]
        return -jnp.sum(Y * jax.nn.log_softmax(Z, axis=0)) / X.shape[1]

    assert zoo.check_backprop(jax.jit(jax.grad(cost)), [4, 5, 3], "tanh").verdict == "correct"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"sizes": [4000, 4000, 1]}, "Give smaller sizes"),
        ({"sizes": [5]}, "inputs and outputs"),
        ({"activation": "tahn"}, "Did you mean 'tanh'"),
        ({"seed": -1}, "seed"),
        ({"edits": then("grads = grads, caches")}, "returned tuple"),
        ({"edits": then("grads['dW1'] = 'text'")}, "dW1 is a str"),
    ],
)
def test_bad_input(check, options, says):
    with pytest.raises(zoo.InputError, match=says):
        check(**options)


def test_a_penalty_that_swamps_the_loss_passes_nothing(check):
    assert check({DW: f"2 * {DW}"}, l2=1e7).verdict == "inconclusive"


def test_a_mistake_that_needs_many_examples_is_found(check):
    (finding,) = check({DW: "dZ[:, :32] @ A_prev[:, :32].T / m"}).findings
    assert (finding.layer, finding.kind) == (3, "reduction")
