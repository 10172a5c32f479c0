"""A start at which a network of ReLUs is the linear regression of its target.

Random units can approximate a straight line, but nothing constrains them beyond the training rows,
so they extrapolate badly. As relu(u) - relu(-u) = u, two units a layer can carry the line exactly.
The others then have only the rest to learn.
"""

from functools import cache

import jax
import numpy as np

from zoo import nn
from zoo.model.predictor import HostParams
from zoo.training.encoded import EncodedData
from zoo.training.ridge import Line

_UNITS_AN_OUTPUT = 8
"""A narrower layer cannot spare two."""


def line_for(net: nn.Architecture, encoded: EncodedData) -> Line | None:
    """The regression that this network can start from, if there is one."""
    least, hidden = _UNITS_AN_OUTPUT * net.sizes[-1], net.layers[:-1]
    has_room = all(net.sizes[l] >= least and _odd_gain(net.activation(l)) for l in hidden)
    return encoded.line if hidden and has_room and net.is_plain and not net.wiring else None


def with_linear_path(params: HostParams, net: nn.Architecture, line: Line) -> HostParams:
    """For parameters whose output weights are 0."""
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
