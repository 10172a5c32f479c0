"""Initial parameters: random, adapted to the training data, or given by the user."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from zoo import nn
from zoo.config import Config
from zoo.errors import InputError, unknown
from zoo.model.predictor import HostParams, numerics
from zoo.model.store import checked_parameters, read_parameters
from zoo.training.baselines import LinearFit, constant_logits, linear_network
from zoo.training.preparation import EncodedData, is_given_init

_MIN_UNITS_PER_OUTPUT = 8
"""A narrower layer cannot spare two units per output for the linear fit."""


@dataclass(frozen=True)
class Initializer:
    scheme: str | None = None
    """None gives each layer the scheme that suits its activation."""
    is_data_dependent: bool = False
    """Whether the network starts as a baseline: a ridge regression, or else a constant."""
    given: HostParams | None = field(default=None, compare=False, repr=False)
    given_digest: str | None = None

    def params(self, net: nn.Architecture, encoded: EncodedData, seed: int) -> HostParams:
        if self.given:
            given = {name: value.astype(encoded.dtype) for name, value in self.given.items()}
            return without_absent_edges(given, net)
        with numerics(encoded.dtype):
            drawn = nn.init(net, seed, self.scheme, encoded.dtype)
        params = {name: np.array(value) for name, value in drawn.items()}
        if not self.is_data_dependent:
            return params
        if self.scheme is None:  # the weights of a scheme that the user chose are kept
            _adapt_in_place(params, net, encoded, seed)
        elif net.output == "relu":
            # Centre Z on the mean target, so that the ReLU is active for some rows.
            with numerics(encoded.dtype):
                X = _sample_inputs(encoded, 256, seed).T.astype(encoded.dtype)
                Z = nn.forward(drawn, net, X).Z[net.L]
            params[f"b{net.L}"] -= np.mean(np.asarray(Z), axis=1, keepdims=True)
        params[f"b{net.L}"] += constant_logits(encoded.train.y, encoded.train.weights, net.output)
        return params


def choose_initializer(options: Config, net: nn.Architecture) -> Initializer:
    """The option `init` is a scheme, the path of an .npz file, or a dict of arrays."""
    init = options.get("init")
    if is_given_init(options):
        given = _read_given(init, net)
        digest = hashlib.sha256(b"".join(value.tobytes() for value in given.values()))
        return Initializer(given=given, given_digest=digest.hexdigest())
    assert init is None or isinstance(init, str)
    if options.get("recipe") != "textbook":
        return Initializer(init, is_data_dependent=True)
    # With no hidden layer there is no symmetry to break, but a ReLU output has no slope at 0.
    can_be_zeros = net.L == 1 and net.is_plain and net.output != "relu"
    return Initializer(init or ("zeros" if can_be_zeros else None))


def _read_given(init: object, net: nn.Architecture) -> HostParams:
    if isinstance(init, Mapping):
        return checked_parameters(init, net, "The initial parameters")
    if not isinstance(init, str | PathLike):
        raise InputError(f"init must be a scheme, an .npz file or a dict of arrays, not {init!r}.")
    if not (Path(init).suffix or Path(init).exists()):
        raise unknown("init", init, [*nn.INITS, "FILE.npz"])
    return read_parameters(Path(init), net)


def without_absent_edges(params: HostParams, net: nn.Architecture) -> HostParams:
    """Sets the first-layer weights that the wiring leaves out to 0."""
    return params | {"W1": np.where(net.wiring.edges, params["W1"], 0)} if net.wiring else params


def _adapt_in_place(
    params: HostParams, net: nn.Architecture, encoded: EncodedData, seed: int
) -> None:
    """Moves each unit's kink into the data, and makes the output 0 or the centred linear fit."""
    hidden = net.layers[:-1]
    for l in () if net.batch_norm else hidden:  # batch norm would undo this
        params[f"W{l}"] *= _gain(net.activation(l))
        kinks = 0 if net.conv and l == 1 else _kink_locations(net, l, encoded, seed)
        params[f"b{l}"][:, 0] = -np.sum(params[f"W{l}"] * kinks, axis=1)
    params[f"W{net.L}"][:] = 0
    # Random units can approximate a linear function, but they extrapolate it badly. So the first
    # units of each layer compute it exactly, and the others only have to learn the residual.
    if linear := linear_fit_for(net, encoded):
        slopes = [_pair_slope(net.activation(l)) for l in hidden]
        for name, block in linear_network(linear.W, linear.b, slopes).items():
            params[name][: len(block)] = 0
            params[name][: len(block), : block.shape[1]] = block


def linear_fit_for(net: nn.Architecture, encoded: EncodedData) -> LinearFit | None:
    """The ridge regression of the data, if this network can represent it exactly."""
    min_width, hidden = _MIN_UNITS_PER_OUTPUT * net.sizes[-1], net.layers[:-1]
    has_room = all(net.sizes[l] >= min_width and _pair_slope(net.activation(l)) for l in hidden)
    return encoded.linear_fit if hidden and has_room and net.is_plain and not net.wiring else None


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
    return encoded.expand(encoded.train.x[rows])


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
