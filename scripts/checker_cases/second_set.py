"""Wrong and right backward passes, model-written without sight of the diagnoser.

A wrong case is one plain backward pass with a step or two replaced. Each mistake lists the kinds
that fairly describe it; `unknown` is among them only where no named kind fits well. The labels are
the same model's.
"""

from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import numpy as np

from checker_cases import Case
from zoo import nn

Net = namedtuple("Net", "sizes activation output loss l2")
CE, LEAKY = "cross-entropy", "leaky-relu"
NETS = {
    "binary": Net((5, 4, 3, 1), ("relu", "tanh"), "sigmoid", CE, 0.0),
    "shallow": Net((4, 6, 3), ("tanh",), "softmax", CE, 0.0),
    "regress": Net((3, 5, 4, 6, 2), ("sigmoid", LEAKY, "tanh"), "linear", "squared", 0.0),
    "square": Net((4, 4, 4, 4, 4), ("tanh", "tanh", "tanh"), "softmax", CE, 0.05),
    "deep": Net((3, 5, 5, 5, 5, 2), ("relu", "tanh", LEAKY, "sigmoid"), "sigmoid", "squared", 0.0),
    "flat": Net((6, 3), (), "softmax", CE, 0.1),
    "positive": Net((4, 5, 3, 2), ("tanh", "linear"), "relu", "absolute", 0.0),
    "brier": Net((5, 4, 4, 3), ("sigmoid", "sigmoid"), "softmax", "squared", 0.02),
    "votes": Net((3, 5, 4), ("relu",), "softmax", "squared", 0.0),
    "median": Net((3, 6, 4, 2), (LEAKY, LEAKY), "linear", "absolute", 0.01),
    "tags": Net((4, 5, 5, 3), ("relu", "relu"), "sigmoid", CE, 0.3),
}


def act(g, Z):
    if g == "softmax":
        E = np.exp(Z - Z.real.max(0))
        return E / E.sum(0)
    if g in ("sigmoid", "tanh"):
        return np.tanh(Z) if g == "tanh" else (1 + np.tanh(Z / 2)) / 2
    return np.where(Z.real > 0, Z, Z * {"relu": 0, LEAKY: 0.01, "linear": 1}[g])


def prime(g, Z):
    if g in ("sigmoid", "tanh"):
        A = act(g, Z)
        return A * (1 - A) if g == "sigmoid" else 1 - A**2
    return np.where(Z > 0, 1.0, {"relu": 0, LEAKY: 0.01, "linear": 1}[g])


def pull(g, Z, dA):
    A = act(g, Z)
    return A * (dA - (A * dA).sum(0)) if g == "softmax" else dA * prime(g, Z)


def dloss(net, A, Y):
    if net.loss == CE:
        return -Y / A if net.output == "softmax" else (1 - Y) / (1 - A) - Y / A
    return A - Y if net.loss == "squared" else np.sign(A - Y)


def output_delta(net, Z, Y):
    A = act(net.output, Z)
    return A - Y if net.loss == CE else pull(net.output, Z, dloss(net, A, Y))


def forward(net, params, X):
    """Return the activations' names, W, b, Z and A, as lists indexed by layer."""
    g, W, b, Z, A = [None, *net.activation, net.output], [None], [None], [None], [X]
    for k in range(1, len(g)):
        W.append(params[f"W{k}"])
        b.append(params[f"b{k}"])
        Z.append(W[k] @ A[-1] + b[k])
        A.append(act(g[k], Z[k]))
    return g, W, b, Z, A


def rows(M):
    return M.sum(1, keepdims=True)


# In a step, s.g, s.W, s.b, s.Z, s.A and s.P (the layer's input) belong to layer s.k; s.gs, s.Ws,
# s.Zs and s.As hold every layer's. Until a step has run, its name holds the layer above's result.
STEPS = {
    "top": lambda s: output_delta(s.net, s.Z, s.Y),
    "dZ": lambda s: s.dA * prime(s.g, s.Z),
    "dW": lambda s: s.dZ @ s.P.T / s.m,
    "reg": lambda s: s.dW + s.net.l2 * s.W,
    "db": lambda s: rows(s.dZ) / s.m,
    "dA": lambda s: s.W.T @ s.dZ,
}


def backward(net, changes, params, X, Y):
    """Backpropagate, with `changes[step, layer]` in place of the usual step."""
    gs, Ws, bs, Zs, As = forward(net, params, X)
    s = SimpleNamespace(net=net, gs=gs, Ws=Ws, Zs=Zs, As=As, Y=Y, m=X.shape[1])
    grads, L = {}, len(gs) - 1
    for k in range(L, 0, -1):
        s.k, s.g, s.W, s.b, s.Z, s.A, s.P = k, gs[k], Ws[k], bs[k], Zs[k], As[k], As[k - 1]
        for step in ("top" if k == L else "dZ", "dW", "reg", "db", "dA"):
            value = changes.get((step, k), STEPS[step])(s)
            setattr(s, "dZ" if step == "top" else step, value)
        grads[f"dW{k}"], grads[f"db{k}"] = s.reg, s.db
    return {key: value for key, value in grads.items() if value is not None}


def masked_by_quotient(s):
    with np.errstate(invalid="ignore"):
        return s.dA * (s.A / s.A)


def decay_in_place(s):
    W = s.W = s.W.copy()
    W *= s.net.l2  # the weights that dA is about to use
    return s.dW + W


def dropout_in_backward_only(s):
    keep = np.random.default_rng(1).random(s.Z.shape) < 0.7
    return s.dA * keep / 0.7 * prime(s.g, s.Z)


ACT, LOSS, OP, RED = "activation-derivative", "loss-derivative", "operand", "reduction"
PEN, UNK = "penalty", "unknown"

# name: (step, replacement, kinds, places). A place is "net" (every layer that has the step) or
# "net:layers". A mistake in a layer's dA first shows in the gradients of the layer below.
# fmt: off
MISTAKES = {
    # The commonly reported ones.
    "mean-left-out-of-dW": ("dW", lambda s: s.dZ @ s.P.T, ["scale"], "binary flat regress:2"),
    "mean-also-in-dA": ("dA", lambda s: s.W.T @ s.dZ / s.m, ["scale"], "shallow deep"),
    "target-minus-output": ("top", lambda s: -output_delta(s.net, s.Z, s.Y), ["sign"],
                            "regress tags"),
    "derivative-left-out": ("dZ", lambda s: s.dA, [ACT], "binary deep:2"),
    "derivative-at-A": ("dZ", lambda s: s.dA * prime(s.g, s.A), [ACT], "brier regress:1"),
    "leaky-as-relu": ("dZ", lambda s: s.dA * (s.Z > 0), [ACT], "median deep:3"),
    "extra-output-derivative": ("top", lambda s: (s.A - s.Y) * s.A * (1 - s.A), [LOSS, ACT],
                                "binary tags"),
    "W-untransposed": ("dA", lambda s: s.W @ s.dZ, [OP], "square deep:3"),
    "updated-before-use": ("dA", lambda s: (s.W - 0.1 * s.reg).T @ s.dZ, [OP], "shallow regress"),
    "db-over-units": ("db", lambda s: s.dZ.sum(0, keepdims=True) / s.m, [RED, "shape"],
                      "shallow median:2"),
    "penalty-over-m": ("reg", lambda s: s.dW + s.net.l2 / s.m * s.W, [PEN], "flat tags"),
    "db-never-stored": ("db", lambda s: None, ["missing"], "binary:1 regress:4"),
    "mask-is-zero-over-zero": ("dZ", masked_by_quotient, ["non-finite"], "binary:1 tags"),
    # Caches and stale variables.
    "Z-of-layer-below": ("dZ", lambda s: s.dA * prime(s.g, s.Zs[s.k - 1]), [ACT, OP],
                         "square:23 deep:3"),
    "activation-list-shifted": ("dZ", lambda s: s.dA * prime(s.gs[s.k + 1], s.Z), [ACT],
                                "regress:12 deep:123"),
    "Z-cached-before-bias": ("dZ", lambda s: s.dA * prime(s.g, s.Z - s.b), [ACT, OP],
                             "shallow brier"),
    "dW-from-own-output": ("dW", lambda s: s.dZ @ s.A.T / s.m, [OP], "square brier:2"),
    "dW-from-previous-Z": ("dW", lambda s: s.dZ @ s.Zs[s.k - 1].T / s.m, [OP],
                           "binary:23 regress:3"),
    "W-of-layer-above": ("dA", lambda s: s.Ws[s.k + 1].T @ s.dZ, [OP], "square:23 deep:3"),
    "db-of-layer-above": ("db", lambda s: s.db, [OP], "square:2 tags:1"),
    "dW-buffer-not-cleared": ("dW", lambda s: s.dW + s.dZ @ s.P.T / s.m, [OP, UNK],
                              "square:123 deep:2"),
    "dA-skips-dZ": ("dA", lambda s: s.W.T @ s.dA, [OP, ACT], "binary:2 regress:23"),
    "db-from-dA": ("db", lambda s: rows(s.dA) / s.m, [OP, ACT], "shallow:1 deep:1234"),
    # Swapped arguments and misplaced brackets.
    "dA-and-Z-swapped": ("dZ", lambda s: s.Z * prime(s.g, s.dA), [ACT, OP], "shallow tags"),
    "derivative-of-the-product": ("dZ", lambda s: prime(s.g, s.dA * s.Z), [ACT], "brier binary:2"),
    "relu-applied-to-gradient": ("dZ", lambda s: np.maximum(s.dA, 0), [ACT], "tags binary:1"),
    "relu-mask-inverted": ("dZ", lambda s: s.dA * (s.Z <= 0), [ACT], "tags deep:1"),
    "relu-mask-A-nonnegative": ("dZ", lambda s: s.dA * (s.A >= 0), [ACT], "tags:2 binary:1"),
    "tanh-square-misplaced": ("dZ", lambda s: s.dA * (1 - s.A) ** 2, [ACT], "square positive:1"),
    "sigmoid-brackets-lost": ("dZ", lambda s: s.dA * s.A * 1 - s.A, [ACT], "brier regress:1"),
    "leak-not-multiplied": ("dZ", lambda s: np.where(s.Z > 0, s.dA, 0.01), [ACT],
                            "median regress:2"),
    "reshape-for-transpose": ("dW", lambda s: s.dZ @ s.P.reshape(s.m, -1) / s.m, [OP],
                              "flat binary regress:1"),
    "outer-product-swapped": ("dW", lambda s: s.P @ s.dZ.T / s.m, [OP, "shape"], "square tags:2"),
    # Reductions, broadcasting and normalisers.
    "divided-by-fan-in": ("dW", lambda s: s.dZ @ s.P.T / len(s.P), ["scale"], "shallow deep:3"),
    "mean-over-outputs-too": ("top", lambda s: output_delta(s.net, s.Z, s.Y) / len(s.Y), ["scale"],
                              "regress tags"),
    "db-one-scalar": ("db", lambda s: np.full_like(s.b, s.dZ.sum() / s.m), [RED],
                      "regress binary:2"),
    "db-rank-one-broadcast": ("db", lambda s: np.zeros_like(s.b) + s.dZ.mean(1), ["shape"],
                              "flat positive:1"),
    "last-example-only": ("dW", lambda s: np.outer(s.dZ[:, -1], s.P[:, -1]) / s.m, [RED],
                          "shallow median:2"),
    "loop-starts-at-one": ("db", lambda s: rows(s.dZ[:, 1:]) / s.m, [RED], "flat deep"),
    "product-of-means": ("dW", lambda s: np.outer(s.dZ.mean(1), s.P.mean(1)), [RED, OP],
                         "binary brier:1"),
    # The output.
    "logits-minus-target": ("top", lambda s: s.Z - s.Y, [LOSS, OP], "binary flat"),
    "thresholded-prediction": ("top", lambda s: (s.A > 0.5) - s.Y, [LOSS, OP], "binary tags"),
    "one-sided-cross-entropy": ("top", lambda s: s.Y * (s.A - 1), [LOSS], "shallow tags"),
    "residual-for-its-sign": ("top", lambda s: pull(s.g, s.Z, s.A - s.Y), [LOSS],
                              "median positive"),
    "softmax-sum-over-examples": ("top", lambda s: s.A * (s.A - s.Y - rows(s.A * (s.A - s.Y))),
                                  [LOSS, ACT, RED], "brier votes"),
    # Casts, clipping and leftovers.
    "integer-derivative-buffer": ("dZ", lambda s: s.dA * prime(s.g, s.Z).astype(int), [ACT],
                                  "median positive:1"),
    "gradient-clipped": ("dW", lambda s: np.clip(s.dZ @ s.P.T / s.m, -0.02, 0.02), [UNK],
                         "shallow median:3"),
    "gradient-normalised": ("dW", lambda s: (G := s.dZ @ s.P.T) / (np.linalg.norm(G) + 1e-12),
                            ["scale", UNK], "flat regress:2"),
    "dropout-in-backward-only": ("dZ", dropout_in_backward_only, [ACT, UNK], "shallow regress:2"),
    # The penalty.
    "biases-penalised": ("db", lambda s: rows(s.dZ) / s.m + s.net.l2 * s.b, [PEN], "flat brier"),
    "l1-for-l2": ("reg", lambda s: s.dW + s.net.l2 * np.sign(s.W), [PEN], "square median:1"),
    "penalty-cost-added": ("reg", lambda s: s.dW + s.net.l2 / 2 * (s.W**2).sum(), [PEN],
                           "flat tags:2"),
    "decay-overwrites-W": ("reg", decay_in_place, ["scale", OP], "tags brier:2"),
}
# fmt: on

PAIRS = [
    ("regress", "dW-from-previous-Z:4", "derivative-at-A:1"),
    ("tags", "one-sided-cross-entropy", "l1-for-l2:1"),
    ("square", "W-untransposed:4", "db-from-dA:1"),
    ("deep", "loop-starts-at-one", "tanh-square-misplaced:2"),
    ("binary", "target-minus-output", "relu-applied-to-gradient:1"),
    ("brier", "biases-penalised", "Z-cached-before-bias:2"),
    ("median", "residual-for-its-sign", "reshape-for-transpose:2"),
    ("shallow", "mean-left-out-of-dW:1", "db-one-scalar:1"),
    ("deep", "derivative-left-out:4", "relu-mask-inverted:1"),
    ("positive", "last-example-only:3", "db-never-stored:1"),
]


def case(name, function, net, mistakes=()):
    return Case(name, function, nn.deep(*net[:-1]), net.l2, tuple(mistakes))


def wrong(net_name, *mistakes):
    net, changes, expected = NETS[net_name], {}, []
    L = len(net.sizes) - 1
    for mistake in mistakes:
        name, _, where = mistake.partition(":")
        step, replacement, kinds, _ = MISTAKES[name]
        every = {"top": [L], "dZ": range(1, L)}.get(step, range(1, L + 1))
        layers = [int(k) for k in where] or every
        changes |= {(step, k): replacement for k in layers}
        shows_below = step == "dA" or replacement is decay_in_place
        expected.append((max(layers) - shows_below, set(kinds)))
    name = f"{' + '.join(mistakes)} [{net_name}]"
    return case(name, partial(backward, net, changes), net, expected)


def restyled(**steps):
    def function(net, params, X, Y):
        changes = {(step, k): f for step, f in steps.items() for k in range(1, len(net.sizes))}
        return backward(net, changes, params, X, Y)

    return function


plain = restyled()


def one_example_at_a_time(net, params, X, Y):
    each = [plain(net, params, x[:, None], y[:, None]) for x, y in zip(X.T, Y.T, strict=True)]
    return {key: np.mean([grads[key] for grads in each], 0) for key in each[0]}


def single_precision(net, params, X, Y):
    params = {key: value.astype(np.float32) for key, value in params.items()}
    rounded = {step: lambda s, f=f: f(s).astype(np.float32) for step, f in STEPS.items()}
    return restyled(**rounded)(net, params, X.astype(np.float32), Y.astype(np.float32))


def bias_as_a_column(net, params, X, Y):
    g, W, _, Z, A = forward(net, params, X)
    grads, D = {}, output_delta(net, Z[-1], Y).T  # examples as rows
    for k in range(len(g) - 1, 0, -1):
        G = D.T @ np.c_[A[k - 1].T, np.ones(len(D))] / len(D)
        grads[f"W{k}"], grads[f"b{k}"] = G[:, :-1] + net.l2 * W[k], G[:, -1:]
        if k > 1:
            D = (D @ W[k]) * prime(g[k - 1], Z[k - 1].T)
    return grads


def overwrites_arguments(net, params, X, Y):
    grads = plain(net, params, X, Y)
    for key, value in params.items():
        value[...] = grads[f"d{key}"]
    X[...], Y[...] = 0, 0
    return params


def mean_first_with_intermediates(net, params, X, Y):
    g, W, _, Z, A = forward(net, params, X)
    grads, dA = {}, dloss(net, A[-1], Y) / X.shape[1]
    for k in range(len(g) - 1, 0, -1):
        dZ = pull(g[k], Z[k], dA)
        grads |= {f"dA{k}": dA, f"dZ{k}": dZ, f"db{k}": rows(dZ)}
        grads[f"dW{k}"], dA = dZ @ A[k - 1].T + net.l2 * W[k], W[k].T @ dZ
    return grads | {"dA0": dA}


def complex_step(net, params, X, Y):
    grads, dA = {}, dloss(net, forward(net, params, X)[-1][-1], Y) / X.shape[1]
    for key, value in params.items():
        grads[key] = net.l2 * value * key.startswith("W")
        for index in np.ndindex(value.shape):
            moved = value.astype(complex)
            moved[index] += 1e-30j
            A = forward(net, params | {key: moved}, X)[-1][-1]
            grads[key][index] += (dA * A.imag).sum() * 1e30
    return grads


def shuffled_chunks(net, params, X, Y):
    order, total = np.random.default_rng().permutation(X.shape[1]), {}
    for part in np.split(order, range(3, len(order), 3)):
        for key, value in plain(net, params, X[:, part], Y[:, part]).items():
            total[key] = total.get(key, 0) + value * len(part) / len(order)
    return total


def full_jacobians(s):
    pairs = zip(prime(s.g, s.Z).T, s.dA.T, strict=True)
    return np.column_stack([np.diag(slope) @ dA for slope, dA in pairs])


def from_outputs(s):
    slopes = {"tanh": (1 - s.A) * (1 + s.A), "sigmoid": s.A - s.A**2, "relu": np.sign(s.A)}
    return s.dA * (slopes | {LEAKY: 0.01 + 0.99 * (s.A >= 0), "linear": 1})[s.g]


# fmt: off
STYLES = {
    "one-example-at-a-time": (one_example_at_a_time, "binary brier median"),
    "single-precision": (single_precision, "deep square positive"),
    "bias-as-a-column": (bias_as_a_column, "flat regress tags"),
    "overwrites-arguments": (overwrites_arguments, "shallow median deep"),
    "mean-first-with-intermediates": (mean_first_with_intermediates, "binary square positive"),
    "complex-step": (complex_step, "flat shallow positive"),
    "shuffled-chunks": (shuffled_chunks, "tags regress brier"),
    "full-jacobians": (restyled(dZ=full_jacobians), "brier deep regress"),
    "derivatives-from-outputs": (restyled(dZ=from_outputs), "deep median binary"),
    "einsum": (restyled(dW=lambda s: np.einsum("im,jm->ijm", s.dZ, s.P).mean(2),
                        dA=lambda s: np.einsum("ij,im->jm", s.W, s.dZ)), "square tags flat"),
    "descent-direction-negated": (restyled(
        top=lambda s: -output_delta(s.net, s.Z, s.Y), dW=lambda s: -s.dZ @ s.P.T / s.m,
        db=lambda s: -rows(s.dZ) / s.m), "shallow regress tags"),
    "loss-scaling": (restyled(
        top=lambda s: 1024 * output_delta(s.net, s.Z, s.Y), db=lambda s: rows(s.dZ) / s.m / 1024,
        reg=lambda s: s.dW / 1024 + s.net.l2 * s.W), "binary brier median"),
}
# fmt: on


def cases():
    for name, (*_, places) in MISTAKES.items():
        for net, colon, layers in (place.partition(":") for place in places.split()):
            yield wrong(net, name + colon + layers)
    for pair in PAIRS:
        yield wrong(*pair)
    for name, (function, nets) in STYLES.items():
        for net in nets.split():
            yield case(f"{name} [{net}]", partial(function, NETS[net]), NETS[net])
