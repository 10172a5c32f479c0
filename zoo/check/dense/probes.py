"""Chooses points at which mistakes are visible and correct code cannot look wrong.

The usual initialization hides mistakes: small weights make tanh′(A) equal to tanh′(Z), and zero
biases hide a term and put ReLUs on their kink. Each layer is therefore scaled to its input.
"""

from itertools import count
from statistics import NormalDist

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.exact import Stack, Values

_POINTS = 6
"""The number of points for each batch size."""
_MAX_GAIN = 10
"""The most by which a layer, or the whole network, may amplify a small change."""
_MAX_LOGIT = 3
_CLEARANCE = 5e-3
"""The minimum distance between any Z and a kink."""


def draw(net: nn.Architecture, seed: int, biased: bool = True) -> list[Values]:
    """Three batches of points, each with its own m, so that a factor of m can be recognized."""
    random = np.random.default_rng(seed)
    taken, batches = set(net.sizes), []
    for least in (7, 13, 37):
        # An m that equals a width would let a sum over the wrong axis have the right shape.
        m = next(m for m in count(least, 2) if m not in taken)
        taken.add(m)
        batches.append(batch(net, m, random, biased))
    return batches


def batch(net: nn.Architecture, m: int, random: np.random.Generator, biased: bool = True) -> Values:
    A = random.normal(size=(_POINTS, net.sizes[0], m))
    v: Values = {"m": m, "A0": A}
    change = random.normal(size=A.shape)
    for l, name in zip(net.layers, (*net.activations, net.output), strict=True):
        name = "linear" if name == "softmax" else name
        W = random.normal(size=(_POINTS, *net.shapes[f"W{l}"]))
        W /= _rms(W) * np.sqrt(net.sizes[l - 1])
        # Z gets a spread of 1, unless that would let depth magnify rounding errors.
        spread = _rms(W @ (A - A.mean(axis=-1, keepdims=True)))
        W /= np.maximum(spread, np.maximum(_rms(W @ change), 1) / _MAX_GAIN)
        if l == net.L:
            # A tiny probability would magnify a harmless guard, as in Y / (A + 1e-8).
            reach = np.abs(W @ (A - A.mean(axis=-1, keepdims=True))).max(axis=(1, 2), keepdims=True)
            W /= np.maximum(reach / _MAX_LOGIT, 1)
        WA = W @ A
        b = _biases(WA, name, _shift(name, net.sizes[l], net.L), random) * biased
        A = exact.g(name, WA + b)
        # Every layer adds rounding errors of its own.
        change = exact.g_prime(name, WA + b) * (W @ change) + random.normal(size=A.shape) / 2
        v[f"W{l}"], v[f"b{l}"] = W, b
    v = exact.forward(net, v)
    return v | {"Y": _labels(net, v[f"A{net.L}"], random)}


def _biases(WA: Stack, activation: str, shift: float, random: np.random.Generator) -> Stack:
    """Biases that center each unit's Z and keep it away from kinks, where any slope is right."""
    centre = WA.mean(axis=-1, keepdims=True)
    b: Stack = np.zeros_like(centre)
    unclear = np.ones_like(centre, bool)
    for _ in range(50):
        b = np.where(unclear, random.normal(shift, 0.6, b.shape) - centre, b)
        left, right = (exact.g_prime(activation, WA + b + side * _CLEARANCE) for side in (-1, 1))
        unclear = (np.abs(right - left) > 10 * _CLEARANCE).any(axis=-1, keepdims=True)
        if not unclear.any():
            break
    return b


def _shift(activation: str, width: int, depth: int) -> float:
    """How far above 0 Z must lie for most examples to get through narrow ReLU layers."""
    left, right = np.abs(exact.g_prime(activation, np.array([[[-1.0, 1.0]]]))).ravel()
    if left > right / 10:
        return 0
    share_off = (2 * depth) ** (-1 / width)
    return max(0, -1.2 * NormalDist().inv_cdf(share_off))


def _labels(net: nn.Architecture, A: Stack, random: np.random.Generator) -> Stack:
    """Realistic labels, since correct code may assume that they are 0/1 or one-hot."""
    noise = random.normal(size=A.shape)
    if net.output == "softmax":
        return np.asarray(noise == noise.max(axis=1, keepdims=True), float)
    if net.output == "sigmoid":
        return np.asarray(noise > 0, float)
    Y = np.abs(noise) if net.output == "relu" else noise
    return np.where(np.abs(A - Y) < 0.05, Y + 0.3, Y)  # the absolute loss has a kink at A = Y


def _rms(x: Stack) -> Stack:
    return np.asarray(np.sqrt(np.mean(x**2, axis=(1, 2), keepdims=True)))
