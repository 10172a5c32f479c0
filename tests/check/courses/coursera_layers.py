"""Convolution, pooling and recurrent layers, in Coursera's conventions."""

import numpy as np


def windows(side, f, stride):
    """For each output position, its indices and those of the input that it sees."""
    steps = range((side - f) // stride + 1)
    spans = [slice(i * stride, i * stride + f) for i in steps]
    return len(steps), [(i, j, np.s_[:, spans[i], spans[j]]) for i in steps for j in steps]


def conv_forward(A, W, b, hparameters):
    pad = hparameters["pad"]
    padded = np.pad(A, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    side, places = windows(padded.shape[1], len(W), hparameters["stride"])
    Z = np.zeros((len(A), side, side, W.shape[3]))
    for i, j, window in places:
        Z[:, i, j] = np.einsum("mhwc,hwcn->mn", padded[window], W)
    return Z + b, (padded, W, pad, places)


def conv_backward(dZ, cache):
    padded, W, pad, places = cache
    dpadded, dW = np.zeros_like(padded), np.zeros_like(W)
    for i, j, window in places:
        dpadded[window] += np.einsum("mn,hwcn->mhwc", dZ[:, i, j], W)
        dW += np.einsum("mn,mhwc->hwcn", dZ[:, i, j], padded[window])
    return dpadded[:, pad:-pad, pad:-pad], dW, dZ.sum(axis=(0, 1, 2), keepdims=True)


def pool_forward(A, hparameters, mode="max"):
    side, places = windows(A.shape[1], hparameters["f"], hparameters["stride"])
    out = np.zeros((len(A), side, side, A.shape[3]))
    for i, j, window in places:
        out[:, i, j] = A[window].max(axis=(1, 2)) if mode == "max" else A[window].mean(axis=(1, 2))
    return out, (A, hparameters["f"], places)


def pool_backward(dout, cache, mode="max"):
    A, f, places = cache
    dA = np.zeros_like(A)
    for i, j, window in places:
        upstream = dout[:, i, j][:, None, None]
        if mode == "max":
            dA[window] += upstream * (A[window] == A[window].max(axis=(1, 2), keepdims=True))
        else:
            dA[window] += upstream / f**2
    return dA


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def rnn_cell_forward(xt, a_prev, p):
    a = np.tanh(p["Wax"] @ xt + p["Waa"] @ a_prev + p["ba"])
    return a, p["Wya"] @ a + p["by"], (a, a_prev, xt, p)


def rnn_cell_backward(da, cache):
    a, a_prev, xt, p = cache
    dz = da * (1 - a**2)
    return {
        "dxt": p["Wax"].T @ dz,
        "da_prev": p["Waa"].T @ dz,
        "dWax": dz @ xt.T,
        "dWaa": dz @ a_prev.T,
        "dba": dz.sum(axis=1, keepdims=True),
    }


def rnn_forward(x, a0, parameters):
    a, states, caches = a0, [], []
    for t in range(x.shape[2]):
        a, _, cache = rnn_cell_forward(x[:, :, t], a, parameters)
        states.append(a)
        caches.append(cache)
    return np.stack(states, axis=2), None, caches


def rnn_backward(da, caches):
    steps, da_prev = [], 0
    for t in reversed(range(len(caches))):
        steps.insert(0, rnn_cell_backward(da[:, :, t] + da_prev, caches[t]))
        da_prev = steps[0]["da_prev"]
    return over_time(steps)


def over_time(steps):
    grads = {name: sum(step[name] for step in steps) for name in steps[0] if name[1] in "Wb"}
    dx = np.stack([step["dxt"] for step in steps], axis=2)
    return grads | {"dx": dx, "da0": steps[0]["da_prev"]}


def lstm_cell_forward(xt, a_prev, c_prev, p):
    both = np.concatenate([a_prev, xt])
    f, i, o = (sigmoid(p["W" + gate] @ both + p["b" + gate]) for gate in "fio")
    g = np.tanh(p["Wc"] @ both + p["bc"])
    c = f * c_prev + i * g
    a = o * np.tanh(c)
    return a, c, p["Wy"] @ a + p["by"], (both, c_prev, c, f, i, o, g, p)


def lstm_cell_backward(da, dc, cache):
    both, c_prev, c, f, i, o, g, p = cache
    dc = dc + da * o * (1 - np.tanh(c) ** 2)
    dz = {
        "f": dc * c_prev * f * (1 - f),
        "i": dc * g * i * (1 - i),
        "c": dc * i * (1 - g**2),
        "o": da * np.tanh(c) * o * (1 - o),
    }
    dboth = sum(p["W" + gate].T @ dz[gate] for gate in dz)
    grads = {"da_prev": dboth[: len(c)], "dxt": dboth[len(c) :], "dc_prev": dc * f}
    for gate in dz:
        grads["dW" + gate] = dz[gate] @ both.T
        grads["db" + gate] = dz[gate].sum(axis=1, keepdims=True)
    return grads


def lstm_forward(x, a0, parameters):
    a, c, states, caches = a0, np.zeros_like(a0), [], []
    for t in range(x.shape[2]):
        a, c, _, cache = lstm_cell_forward(x[:, :, t], a, c, parameters)
        states.append(a)
        caches.append(cache)
    return np.stack(states, axis=2), None, None, caches


def lstm_backward(da, caches):
    steps, da_prev, dc_prev = [], 0, 0
    for t in reversed(range(len(caches))):
        steps.insert(0, lstm_cell_backward(da[:, :, t] + da_prev, dc_prev, caches[t]))
        da_prev, dc_prev = steps[0]["da_prev"], steps[0]["dc_prev"]
    return over_time(steps)
