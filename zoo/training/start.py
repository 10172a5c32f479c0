"""Where a training starts: drawn from the seed, fitted to the data, or given by the user."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from zoo import nn
from zoo.errors import InputError, unknown
from zoo.model.predictor import HostParams, logits_of, numerics
from zoo.model.store import checked_parameters, read_parameters
from zoo.training.encoded import EncodedData, Examples
from zoo.training.ridge import Line

_UNITS_AN_OUTPUT = 8
"""A narrower layer cannot spare two units to carry a straight line."""


@dataclass(frozen=True)
class Drawn:
    scheme: str | None
    """None gives each layer the scheme that suits its activation."""

    def params(self, net: nn.Architecture, encoded: EncodedData, seed: int) -> HostParams:
        with numerics(encoded.dtype):
            drawn = nn.init(net, seed, self.scheme, encoded.dtype)
        return {name: np.array(value) for name, value in drawn.items()}


@dataclass(frozen=True)
class Fitted:
    """Drawn, and then placed on the training rows, so that it begins as a simple answer.

    That is the trivial one or, for a quantity, the linear regression.

    A scheme that the user names keeps its weights, and only the output's bias is set.
    """

    scheme: str | None

    def params(self, net: nn.Architecture, encoded: EncodedData, seed: int) -> HostParams:
        params, L = Drawn(self.scheme).params(net, encoded, seed), net.L
        if self.scheme is None:
            for l in () if net.batch_norm else net.layers[:-1]:  # batch norm would undo it
                params[f"W{l}"] *= _gain(net.activation(l))
                bends = 0 if net.conv and l == 1 else _bends(net, l, encoded, seed)
                params[f"b{l}"][:, 0] = -np.sum(params[f"W{l}"] * bends, axis=1)
            params[f"W{L}"][:] = 0
            if line := line_for(net, encoded):
                params = _with_linear_path(params, net, line)
        elif net.output == "relu":
            # Z then averages the mean target, so it is above 0 somewhere and cannot start dead.
            with numerics(encoded.dtype):
                X = _rows(encoded, 256, seed).T.astype(encoded.dtype)
                Z = nn.forward(jax.device_put(params), net, X).Z[L]
            params[f"b{L}"] -= np.mean(np.asarray(Z), axis=1, keepdims=True)
        params[f"b{L}"][:, 0] += trivial_logits(net, encoded.train)
        return params


def line_for(net: nn.Architecture, encoded: EncodedData) -> Line | None:
    """The regression that this network can start from, if there is one."""
    least, hidden = _UNITS_AN_OUTPUT * net.sizes[-1], net.layers[:-1]
    has_room = all(net.sizes[l] >= least and _odd_gain(net.activation(l)) for l in hidden)
    return encoded.line if hidden and has_room and net.is_plain and not net.wiring else None


def _with_linear_path(params: HostParams, net: nn.Architecture, line: Line) -> HostParams:
    """Makes a network whose output weights are 0 compute the linear regression.

    Random units can approximate a straight line, but nothing constrains them beyond the training
    rows, so they extrapolate badly. As relu(u) - relu(-u) = u, two units in each layer can carry
    the line exactly. The others then have only the residual to learn.
    """
    params = {name: value.copy() for name, value in params.items()}
    k, (W, b, _) = net.sizes[-1], line
    for l in net.layers:
        signs = np.eye(k) if l == net.L else np.vstack([np.eye(k), -np.eye(k)])
        units = slice(len(signs))
        params[f"W{l}"][units] = 0
        params[f"W{l}"][units, : W.shape[1]] = signs @ W
        if l < net.L:
            params[f"b{l}"][units] = signs @ b
            W, b = signs.T / _odd_gain(net.activation(l)), np.zeros((k, 1))
    return params


@cache
def _odd_gain(activation: nn.Activation) -> float:
    """The c for which g(u) - g(-u) = c·u, or 0 if there is none."""
    u = np.array([[0.5, 2.0, 8.0]], np.float32)
    gains = np.asarray(jax.jit(lambda u: (activation.g(u) - activation.g(-u)) / u)(u))
    return float(gains[0, 0]) if np.allclose(gains, gains[0, 0]) else 0.0


def _bends(
    net: nn.Architecture, l: int, encoded: EncodedData, seed: int
) -> Float[np.ndarray, "n k"] | float:
    """The input at which each unit of layer l has Z = 0."""
    if l > 1:
        return _at_zero(net.activation(l - 1))[0]  # a sigmoid's ½ would push Z off centre
    # With zero biases they would all bend at the origin, so each gets a training row. A narrow
    # layer can spare no unit for the edge of the data, and its rows are drawn inwards.
    rows = _rows(encoded, max(net.sizes[1], 64), seed)
    centre, reach = rows.mean(axis=0), min(1, net.sizes[1] / 64)
    return np.asarray(centre + reach * (rows[: net.sizes[1]] - centre))


def _rows(encoded: EncodedData, count: int, seed: int) -> Float[np.ndarray, "count n0"]:
    rows = np.random.default_rng(seed).integers(encoded.m, size=count)
    return encoded.inputs_of(encoded.train.take(rows))


def flatness(net: nn.Architecture) -> float:
    """How many times larger than usual its flattest hidden layer's weights have to be."""
    return max((_gain(net.activation(l)) for l in net.layers[:-1]), default=1)


def _gain(activation: nn.Activation) -> float:
    """What makes up for a slope below 1 around 0, which Xavier's init assumes: 4 for a sigmoid."""
    slope = _at_zero(activation)[1]
    return 1 / slope if activation.init == "xavier" and 0.1 < slope < 1 else 1.0


@cache
def _at_zero(activation: nn.Activation) -> tuple[float, float]:
    both = jax.jit(lambda Z: (activation.g(Z), activation.g_prime(Z)))
    value, slope = both(np.zeros((1, 1), np.float32))
    return value.item(), slope.item()


def trivial_logits(net: nn.Architecture, examples: Examples) -> Float[np.ndarray, " nL"]:
    """The last Z that answers the mean of y for every row."""
    return logits_of(mean_target(examples), net.output, 0.5 / len(examples.y))


def mean_target(examples: Examples) -> Float[np.ndarray, " nL"]:
    _, y, weights = examples
    weights = np.broadcast_to(1.0 if weights is None else weights, y.shape)
    total = np.sum(weights, axis=0, dtype=np.float64)
    return np.asarray(np.sum(weights * y, axis=0, dtype=np.float64) / np.where(total, total, 1))


@dataclass(frozen=True)
class Given:
    digest: str
    values: HostParams = field(compare=False, repr=False)

    def params(self, net: nn.Architecture, encoded: EncodedData, seed: int) -> HostParams:
        params = {name: value.astype(encoded.dtype) for name, value in self.values.items()}
        if net.wiring:
            params["W1"] = np.where(net.wiring.edges, params["W1"], 0)
        return params


Start = Drawn | Fitted | Given


def choose_start(
    init: str | PathLike[str] | Mapping[str, ArrayLike] | None,
    net: nn.Architecture,
    textbook: bool,
) -> Start:
    if init is not None and not (isinstance(init, str) and init in nn.INITS):
        return _given(init, net)
    if textbook:
        # With no hidden layer there is no symmetry to break, but a ReLU has no slope at 0.
        return Drawn(
            init or ("zeros" if net.L == 1 and net.is_plain and net.output != "relu" else None)
        )
    return Fitted(init)


def _given(init: str | PathLike[str] | Mapping[str, ArrayLike], net: nn.Architecture) -> Given:
    if isinstance(init, Mapping):
        values = checked_parameters(init, net, "The starting parameters")
    elif not isinstance(init, str | PathLike):
        raise InputError(f"init is a scheme, an .npz file or a dict of arrays, not {init!r}.")
    elif Path(init).suffix or Path(init).exists():
        values = read_parameters(Path(init), net)
    else:
        raise unknown("init", init, [*nn.INITS, "FILE.npz"])
    digest = hashlib.sha256(b"".join(value.tobytes() for value in values.values()))
    return Given(digest.hexdigest(), values)
