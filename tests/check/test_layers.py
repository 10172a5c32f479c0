import cProfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo

random = np.random.default_rng(0)
x, W, b = random.normal(size=(5, 4)), random.normal(size=(4, 3)), random.normal(size=3)
TYPES = ["float64", "float32", "float16", "bfloat16"]


def affine(inputs, weights, bias, scale=1):
    out = np.tanh(scale * (inputs @ weights + bias))
    return out, (inputs, weights, out, scale)


def affine_backward(upstream, cache):
    inputs, weights, out, scale = cache
    dz = scale * upstream * (1 - out**2)
    return dz @ weights.T, inputs.T @ dz, dz.sum(axis=0)


def averaging_backward(upstream, cache):
    inputs, weights, out, scale = cache
    dz = scale * upstream * (1 - out**2)
    dbias = dz.mean(axis=0)
    return dz @ weights.T, inputs.T @ dz, dbias


def with_rule(backward, forward=jnp.sin):
    function = jax.custom_vjp(lambda angle: forward(angle))
    function.defvjp(lambda angle: (forward(angle), angle), backward)
    return function


def verdicts(result):
    return {leaf.name: leaf.verdict for leaf in result.gradients}


def test_leaves_have_the_arguments_names_and_settings_are_passed_on():
    result = zoo.check_layer(affine, affine_backward, x, W, b, 0.5)
    assert verdicts(result) == dict.fromkeys(["inputs", "weights", "bias"], "correct")


def test_a_mistake_has_its_line_and_its_fix():
    code, before = averaging_backward.__code__, (x.copy(), W.copy())
    with cProfile.Profile():  # the search for source uses the profiler's hook too
        (finding,) = zoo.check_layer(affine, averaging_backward, x, W, b).findings
    assert (finding.leaf, finding.kind, finding.file) == ("bias", "scale", __file__)
    assert (finding.line, finding.fix) == (code.co_firstlineno + 3, "    dbias = dz.sum(axis=0)")
    assert averaging_backward.__code__ is code
    assert np.array_equal(x, before[0]) and np.array_equal(W, before[1])


def test_with_no_source_a_finding_has_no_place():
    backward = eval("lambda up, cache: 2 * up")
    (finding,) = zoo.check_layer(eval("lambda x: (x, None)"), backward, x).findings
    assert (finding.factor, finding.file, finding.line, finding.fix) == (2, None, None, None)


@pytest.mark.parametrize("spread", [False, True], ids=["in a tuple", "as arguments"])
@pytest.mark.parametrize(("weight", "verdict"), [(1, "correct"), (0, "wrong")])
def test_several_outputs(spread, weight, verdict):
    def pull(dsin, dcos, angle):
        return dsin * np.cos(angle) - weight * dcos * np.sin(angle)

    if spread:
        pair = lambda angle: (np.sin(angle), np.cos(angle), angle), pull
    else:
        pair = lambda angle: ((np.sin(angle), np.cos(angle)), angle), lambda up, a: pull(*up, a)
    assert zoo.check_layer(*pair, x, lines=False).verdict == verdict


class Dropped:
    def __init__(self, factor):
        self.W, self.dW, self.factor = W.copy(), np.zeros_like(W), factor

    def forward(self, rows):
        self.rows = rows * (mask := np.random.rand(*rows.shape) < 0.7)
        self.mask = mask
        return self.rows @ self.W

    def backward(self, upstream):
        self.dW += self.factor * self.rows.T @ upstream
        return upstream @ self.W.T * self.mask


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "verdict"), [(1, "correct"), (2, "wrong")])
def test_an_object_has_its_parameters_checked_and_is_left_as_it_was(factor, verdict):
    layer = Dropped(factor)
    for given in ((layer, None), (layer.forward, layer.backward)):
        result = zoo.check_layer(*given, x, lines=False)
        assert verdicts(result) == {"rows": "correct", "self.W": verdict}
    assert not layer.dW.any() and not hasattr(layer, "mask")


@pytest.mark.slow
def test_integers_are_passed_on():
    def overwriting(upstream, rows):
        table = np.zeros_like(W)
        table[rows] += upstream
        return None, table

    result = zoo.check_layer(lambda rows, E: (E[rows], rows), overwriting, np.array([0, 2, 0]), W)
    assert result.findings[0].fix.strip() == "np.add.at(table, rows, upstream)"


@pytest.mark.slow
def test_a_custom_vjp_that_ignores_its_upstream_gradient():
    def backward(angle, upstream):
        return (jnp.cos(angle),)

    sin, angles = with_rule(backward), jnp.asarray(x)
    (finding,) = zoo.check_layer(sin, None, angles).findings
    assert "whatever the upstream gradient" in finding.message
    assert finding.line == backward.__code__.co_firstlineno + 1 and "upstream" in finding.fix

    def cost(angles):
        return sin(angles).sum()

    (finding,) = zoo.check_function(cost, jax.grad(cost), angles).findings
    assert "whatever the upstream gradient" in finding.message


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES[1:])
@pytest.mark.parametrize("factor", [1, 1.1])
def test_narrow_types_in_jax(dtype, factor):
    def backward(angle, up):
        return ((factor * up * jnp.cos(angle.astype(dtype))).astype(angle.dtype),)

    sin = with_rule(backward, lambda angle: jnp.sin(angle.astype(dtype)))
    result = zoo.check_layer(sin, None, jnp.asarray(x, dtype), lines=False)
    assert [f.factor for f in result.findings] == [pytest.approx(1.1, 0.01)] * (factor != 1)
    assert result.verdict == ("correct" if factor == 1 else "wrong")


@pytest.mark.parametrize("dtype", TYPES[2:])
@pytest.mark.parametrize("factor", [1, 1.1])
def test_a_half_precision_gradient_with_no_source(dtype, factor):
    names = {"np": np, "dtype": jnp.dtype(dtype), "factor": factor}
    gradient = eval("lambda x: (factor * np.cos(x)).astype(dtype)", names)
    result = zoo.check_function(eval("lambda x: np.sin(x).sum()", names), gradient, x.astype(dtype))
    assert [f.factor for f in result.findings] == [pytest.approx(1.1, 0.01)] * (factor != 1)
    assert result.verdict == ("correct" if factor == 1 else "wrong")


def test_a_mistake_that_only_the_narrow_type_has():
    def backward(up, cache):
        return up * np.exp(cache + 12) / np.exp(12).astype(cache.dtype)

    result = zoo.check_layer(lambda z: (np.exp(z), z), backward, x.astype("float16"), lines=False)
    assert result.findings[0].message.startswith("In float16")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("factor", "verdict"), [(1, "correct"), (1.01, "wrong")])
def test_a_float32_network(seed, factor, verdict):
    draws = np.random.default_rng(seed)
    X, y = draws.normal(size=(32, 20)).astype(np.float32), draws.integers(3, size=32)
    params = [0.1 * draws.normal(size=shape).astype(np.float32) for shape in ((20, 30), (30, 3))]

    def forward(params):
        W1, W2 = (np.asarray(each, dtype=np.float32) for each in params)
        hidden = np.maximum(X @ W1, 0)
        scores = np.exp(hidden @ W2)
        return hidden, W2, scores / scores.sum(axis=1, keepdims=True)

    def gradient(params):
        hidden, W2, p = forward(params)
        dz = (p - np.eye(3, dtype="f")[y]) / 32
        return [factor * X.T @ (dz @ W2.T * (hidden > 0)), hidden.T @ dz]

    def cost(params):
        return -np.log(forward(params)[2][range(32), y]).mean()

    assert zoo.check_function(cost, gradient, params, lines=False).verdict == verdict


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ((affine, 3, x), "Pass a forward function"),
        ((np.sin, affine_backward, x), r"\(output, cache\)"),
        ((lambda n: (n, n), lambda up, cache: up, np.arange(3)), "None of the inputs holds floats"),
        ((affine, affine_backward, x, x, b), r"(?s)test_layers.py.*ValueError"),
    ],
)
def test_bad_input(arguments, says):
    with pytest.raises(zoo.InputError, match=says):
        zoo.check_layer(*arguments)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("factor", [1, 1.1])
def test_a_torch_function(torch, dtype, factor):
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, rows, weights):
            ctx.save_for_backward(rows, weights)
            return (rows.float() @ weights.float()).to(rows.dtype)

        @staticmethod
        def backward(ctx, up):
            rows, weights = ctx.saved_tensors
            return up @ weights.T, factor * rows.T @ up

    inputs = (torch.tensor(each, dtype=getattr(torch, dtype)) for each in (x, W))
    result = zoo.check_layer(Scaled.apply, None, *inputs, lines=False)
    assert verdicts(result) == {"rows": "correct", "weights": "correct" if factor == 1 else "wrong"}


@pytest.mark.slow
def test_a_torch_function_that_ignores_its_upstream_gradient(torch):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, up):
            (z,) = ctx.saved_tensors
            return 2 * z

    (finding,) = zoo.check_layer(Square.apply, None, torch.tensor(x)).findings
    assert (finding.leaf, finding.fix.strip()) == ("z", "return 2 * z * up")

    def cost(z):
        return Square.apply(z).sum()

    z = torch.tensor(x, requires_grad=True)
    result = zoo.check_function(cost, lambda z: torch.autograd.grad(cost(z), z)[0], z)
    assert "upstream" in result.findings[0].message


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_float32_torch_module(torch, seed):
    torch.manual_seed(seed)
    net = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 3))
    X, y = torch.randn(16, 8), torch.randint(3, (16,))

    def cost(params):
        return torch.nn.functional.cross_entropy(torch.func.functional_call(net, params, X), y)

    def gradient(params):
        return dict(zip(params, torch.autograd.grad(cost(params), [*params.values()]), strict=True))

    assert zoo.check_function(cost, gradient, dict(net.named_parameters())).verdict == "correct"
    assert zoo.check_layer(net, None, X).verdict == "correct"
