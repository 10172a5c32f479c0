"""With a mistake in any one of a generated program's gradients, the verdict is never `correct`."""

import random
from textwrap import indent

import pytest

SLOPES = {
    "np.tanh(z)": "(1 - h**2)",
    "1 / (1 + np.exp(-z))": "h * (1 - h)",
    "np.sin(z)": "np.cos(z)",
}
MISTAKES = ("-({})", "({}) ** 3", "np.abs({})", "np.roll({}, 1)", "({}) + 0.1", "0 * ({})")
"""Each changes a gradient's direction. A mere factor cannot be told from a learning rate."""
UPDATES = (
    "{p} = {p} - 0.05 * {g}",
    "{p} -= 0.05 * {g}",
    "{m} = 0.9 * {m} + {g}; {p} = {p} - 0.05 * {m}",
)
GRADIENTS = {"dW": "X.T @ dz", "db": "dz.sum(0)", "dV": "h.T @ error"}


class Program:
    """Draws a network with one hidden layer. The gradient with the index `wrong` is spoilt."""

    def __init__(self, seed, wrong):
        self.random, self.wrong, self.gradients = random.Random(seed), wrong, 0

    def gradient(self, right):
        mistake = self.random.choice(MISTAKES)
        self.gradients += 1
        return mistake.format(right) if self.gradients - 1 == self.wrong else right

    def data(self):
        rows, inputs, hidden = (self.random.randint(3, 6) for _ in range(3))
        shapes = [(rows, inputs), (rows, 2), (inputs, hidden), (hidden,), (hidden, 2)]
        return f"import numpy as np\nX, Y, W, b, V = (np.random.randn(*s) for s in {shapes})\n"

    def passes(self):
        activation, slope = self.random.choice(list(SLOPES.items()))
        return (
            f"z = X @ W + b[None]\nh = {activation}\nerror = h @ V - Y\n"
            f"loss = np.sum(error**2) / 2\ndz = error @ V.T * {slope}\n"
        ) + "".join(f"{name} = {self.gradient(right)}\n" for name, right in GRADIENTS.items())

    def updates(self, prefix=""):
        form = self.random.choice(UPDATES)
        return "".join(
            form.format(p=prefix + p, g=f"d{p}", m=f"{prefix}m{p}") + "\n" for p in "WbV"
        )

    def loop(self):
        body = block(self.passes() + self.updates())
        return f"{self.data()}mW = mb = mV = 0\nfor step in range(999):\n{body}"

    def functions(self):
        return (
            f"{self.data()}def gradients(W, b, V):\n{block(self.passes())}    return dW, db, dV\n"
            "params = [W, b, V]\nfor step in range(999):\n"
            "    params = [p - 0.05 * g for p, g in zip(params, gradients(*params))]\n"
        )

    def classes(self):
        start = "self.W, self.b, self.V = W, b, V\nself.mW = self.mb = self.mV = 0\n"
        step = f"W, b, V = self.W, self.b, self.V\n{self.passes()}{self.updates('self.')}"
        methods = f"def __init__(self):\n{block(start)}def step(self):\n{block(step)}"
        training = "model = Model()\nfor step in range(999):\n    model.step()\n"
        return f"{self.data()}class Model:\n{block(methods)}{training}"

    def two_models(self):
        return self.loop() + self.functions()

    def beside_one_with_no_cost(self):
        hidden = self.loop().replace("loss = ", "# ").replace("- Y", "- Y * np.sign(h[:, :2])")
        return self.loop() + hidden.replace(
            "h @ V", "np.frombuffer((h @ V).tobytes()).reshape(-1, 2)"
        )

    def minimize(self):
        unpack = "W, b, V = (p.reshape(q.shape) for p, q in zip(np.split(flat, ends), start))\n"
        result = "return loss, np.concatenate([dW.ravel(), db, dV.ravel()])\n"
        return (
            f"{self.data()}from scipy.optimize import minimize\n"
            "start, ends = (W, b, V), [W.size, W.size + b.size]\n"
            f"def objective(flat):\n{block(unpack + self.passes() + result)}"
            "minimize(objective, np.concatenate([p.ravel() for p in start]), jac=True)\n"
        )

    def hessian(self):
        first, second = map(self.gradient, ("X.T @ np.sinh(X @ w)", "X.T * np.cosh(X @ w) @ X"))
        return (
            f"{self.data()}from scipy.optimize import minimize\n"
            f"first = lambda w: {first}\nsecond = lambda w: {second}\n"
            "minimize(lambda w: np.cosh(X @ w).sum(), W[:, 0], (), 'Newton-CG', first, second)\n"
        )

    def jit(self, training="for i in range(99):\n    params = step(params)\n"):
        update = "return jax.tree.map(lambda p, g: p - 0.05 * g, params, dict(W=dW, b=db, V=dV))\n"
        step = f"W, b, V = map(params.get, 'WbV')\n{self.passes()}{update}".replace("np.", "jnp.")
        return (
            f"{self.data()}import jax\nimport jax.numpy as jnp\n"
            "X, Y, params = jax.tree.map(jnp.asarray, (X, Y, dict(W=W, b=b, V=V)))\n"
            f"@jax.jit\ndef step(params):\n{block(step)}{training}"
        )

    def beside_a_scan(self):
        return self.loop() + self.jit("jax.lax.scan(lambda p, _: (step(p), 0), params, length=4)\n")


def block(text):
    return indent(text, "    ")


FOLLOWED = ("loop", "functions", "classes", "two_models", "minimize", "hessian", "jit")
FOLLOWED += ("beside_a_scan",)
NOT_FOLLOWED = ("beside_one_with_no_cost",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "seed"),
    [
        (style, seed)
        for style in FOLLOWED + NOT_FOLLOWED
        for seed in range(1 if style in ("jit", "beside_a_scan") else 3)
    ],
)
def test_a_planted_mistake_is_never_correct(check, monkeypatch, style, seed):
    monkeypatch.setattr("zoo.check.repair.diagnosis._SECONDS_OF_SEARCH", 0)
    right = Program(f"{style} {seed}", wrong=None)
    result = check(getattr(right, style)())
    assert result.verdict == ("correct" if style in FOLLOWED else "inconclusive"), result
    for wrong in range(right.gradients):
        text = getattr(Program(f"{style} {seed}", wrong), style)()
        assert check(text).verdict in ("wrong", "inconclusive"), text
