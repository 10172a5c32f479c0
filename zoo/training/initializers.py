"""Initial parameters: random, adapted to the training data, or given by the user."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from zoo import nn
from zoo.errors import InputError, unknown
from zoo.model.predictor import HostParams, logits_of, numerics
from zoo.model.store import checked_parameters, read_parameters
from zoo.training.encoded import EncodedData, Examples, is_given_init
from zoo.training.ridge import LinearFit

_MIN_UNITS_PER_OUTPUT = 8
"""A narrower layer cannot spare two units per output for the linear fit."""


@dataclass(frozen=True)
class RandomInit:
    scheme: str | None
    """None gives each layer the scheme that suits its activation."""

    def params(self, net: nn.Architecture, encoded: EncodedData, seed: int) -> HostParams:
        with numerics(encoded.dtype):
            params = nn.init(net, seed, self.scheme, encoded.dtype)
        return {name: np.array(value) for name, value in params.items()}


@dataclass(frozen=True)
class DataDependentInit:
    """Random parameters, adjusted so that the network begins as a simple baseline.

    The baseline is a ridge regression where `linear_fit_for` gives one, and otherwise a constant.
    If the user names a scheme, its weights are kept and only the output bias is set.
    """

    scheme: str | None

    def params(self, net: nn.Architecture, encoded: EncodedData, seed: int) -> HostParams:
        params, L = RandomInit(self.scheme).params(net, encoded, seed), net.L
        if self.scheme is None:
            for l in () if net.batch_norm else net.layers[:-1]:  # batch norm would undo this
                params[f"W{l}"] *= _gain(net.activation(l))
                kinks = 0 if net.conv and l == 1 else _kink_locations(net, l, encoded, seed)
                params[f"b{l}"][:, 0] = -np.sum(params[f"W{l}"] * kinks, axis=1)
            params[f"W{L}"][:] = 0
            if linear := linear_fit_for(net, encoded):
                params = _with_linear_path(params, net, linear)
        elif net.output == "relu":
            # Centre Z on the mean target, so that the ReLU is active for some rows.
            with numerics(encoded.dtype):
                X = _sample_inputs(encoded, 256, seed).T.astype(encoded.dtype)
                Z = nn.forward(jax.device_put(params), net, X).Z[L]
            params[f"b{L}"] -= np.mean(np.asarray(Z), axis=1, keepdims=True)
        params[f"b{L}"][:, 0] += constant_logits(net, encoded.train)
        return params


@dataclass(frozen=True)
class GivenInit:
    digest: str
    values: HostParams = field(compare=False, repr=False)

    def params(self, net: nn.Architecture, encoded: EncodedData, seed: int) -> HostParams:
        params = {name: value.astype(encoded.dtype) for name, value in self.values.items()}
        if net.wiring:
            params["W1"] = np.where(net.wiring.edges, params["W1"], 0)
        return params


Initializer = RandomInit | DataDependentInit | GivenInit


def choose_initializer(init: Any, net: nn.Architecture, textbook: bool) -> Initializer:
    """`init` is the user's option: None, a scheme, the path of an .npz file, or a dict."""
    if is_given_init(init):
        return _read_given(init, net)
    if not textbook:
        return DataDependentInit(init)
    # With no hidden layer there is no symmetry to break, but a ReLU output has no slope at 0.
    can_be_zeros = net.L == 1 and net.is_plain and net.output != "relu"
    return RandomInit(init or ("zeros" if can_be_zeros else None))


def _read_given(init: object, net: nn.Architecture) -> GivenInit:
    if isinstance(init, Mapping):
        values = checked_parameters(init, net, "The initial parameters")
    elif not isinstance(init, str | PathLike):
        raise InputError(f"init must be a scheme, an .npz file or a dict of arrays, not {init!r}.")
    elif Path(init).suffix or Path(init).exists():
        values = read_parameters(Path(init), net)
    else:
        raise unknown("init", init, [*nn.INITS, "FILE.npz"])
    digest = hashlib.sha256(b"".join(value.tobytes() for value in values.values()))
    return GivenInit(digest.hexdigest(), values)


def linear_fit_for(net: nn.Architecture, encoded: EncodedData) -> LinearFit | None:
    """The ridge regression of the data, if this network can represent it exactly."""
    min_width, hidden = _MIN_UNITS_PER_OUTPUT * net.sizes[-1], net.layers[:-1]
    has_room = all(net.sizes[l] >= min_width and _pair_slope(net.activation(l)) for l in hidden)
    return encoded.linear_fit if hidden and has_room and net.is_plain and not net.wiring else None


def _with_linear_path(params: HostParams, net: nn.Architecture, linear: LinearFit) -> HostParams:
    """Makes a network whose output weights are 0 compute the linear fit.

    Random units can approximate a linear function, but they extrapolate badly beyond the training
    rows. Since relu(u) - relu(-u) = u, two units in each layer can represent it exactly. The other
    units then only have to learn the residual.
    """
    params = {name: value.copy() for name, value in params.items()}
    k, (W, b, _) = net.sizes[-1], linear
    for l in net.layers:
        signs = np.eye(k) if l == net.L else np.vstack([np.eye(k), -np.eye(k)])
        units = slice(len(signs))
        params[f"W{l}"][units] = 0
        params[f"W{l}"][units, : W.shape[1]] = signs @ W
        if l < net.L:
            params[f"b{l}"][units] = signs @ b
            W, b = signs.T / _pair_slope(net.activation(l)), np.zeros((k, 1))
    return params


@cache
def _pair_slope(activation: nn.Activation) -> float:
    """The c for which g(u) - g(-u) = c·u, or 0 if there is none."""
    u = np.array([[0.5, 2.0, 8.0]], np.float32)
    slopes = np.asarray(jax.jit(lambda u: (activation.g(u) - activation.g(-u)) / u)(u))
    return float(slopes[0, 0]) if np.allclose(slopes, slopes[0, 0]) else 0.0


def _kink_locations(
    net: nn.Architecture, l: int, encoded: EncodedData, seed: int
) -> Float[np.ndarray, "n k"] | float:
    """The input at which each unit of layer l should have Z = 0."""
    if l > 1:
        return _at_zero(net.activation(l - 1))[0]  # a sigmoid outputs ½ there, which would shift Z
    # With zero biases every kink would be at the origin, so each is placed on a training row. In a
    # narrow layer they are pulled towards the mean, so that no unit is wasted on an outlying row.
    rows = _sample_inputs(encoded, max(net.sizes[1], 64), seed)
    centre, spread = rows.mean(axis=0), min(1, net.sizes[1] / 64)
    return np.asarray(centre + spread * (rows[: net.sizes[1]] - centre))


def _sample_inputs(encoded: EncodedData, count: int, seed: int) -> Float[np.ndarray, "count n0"]:
    rows = np.random.default_rng(seed).integers(encoded.m, size=count)
    return encoded.inputs_of(encoded.train.take(rows))


def max_gain(net: nn.Architecture) -> float:
    """The largest factor by which a hidden layer's initial weights need to be scaled up."""
    return max((_gain(net.activation(l)) for l in net.layers[:-1]), default=1)


def _gain(activation: nn.Activation) -> float:
    """Xavier initialisation assumes a slope of 1 at 0. This corrects for less: 4 for a sigmoid."""
    slope = _at_zero(activation)[1]
    return 1 / slope if activation.init == "xavier" and 0.1 < slope < 1 else 1.0


@cache
def _at_zero(activation: nn.Activation) -> tuple[float, float]:
    value_and_slope = jax.jit(lambda Z: (activation.g(Z), activation.g_prime(Z)))
    value, slope = value_and_slope(np.zeros((1, 1), np.float32))
    return value.item(), slope.item()


def constant_logits(net: nn.Architecture, examples: Examples) -> Float[np.ndarray, " nL"]:
    """The Z[L] that predicts the mean of y for every row."""
    return logits_of(mean_target(examples), net.output, 0.5 / len(examples.y))


def mean_target(examples: Examples) -> Float[np.ndarray, " nL"]:
    _, y, weights = examples
    weights = np.broadcast_to(1.0 if weights is None else weights, y.shape)
    total = np.sum(weights, axis=0, dtype=np.float64)
    return np.asarray(np.sum(weights * y, axis=0, dtype=np.float64) / np.where(total, total, 1))
