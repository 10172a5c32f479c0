"""Measurements of a trained network. `health` turns them into advice."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from zoo import nn
from zoo.model.predictor import HostParams, logits_of, numerics
from zoo.nn import heads
from zoo.training.encoded import EncodedData, Examples
from zoo.training.initializers import mean_target

_SAMPLE_ROWS = 256


class GradientFlow(NamedTuple):
    """How well the gradient gets from the output back to the first layer."""

    dead: dict[int, int]
    """For each layer, the number of units whose value and slope are 0 on every row."""
    norm_ratio: float
    """The norm of dZ[1] divided by the norm of dZ[L]."""


def baseline_loss(net: nn.Architecture, train: Examples, scored: Examples) -> float:
    """The mean loss of the best constant prediction. For cross-entropy, the labels' entropy."""
    _, y, weights = scored
    with numerics(y.dtype.name):
        is_mean = net.loss in ("cross-entropy", "squared")
        constant = mean_target(train) if is_mean else np.asarray(_best_constant(net, train))
        Z = np.tile(logits_of(constant, net.output)[:, None], len(y)).astype(y.dtype)
        return float(jax.jit(nn.mean_loss)(net, Z, y.T, None if weights is None else weights.T))


def penalty(params: HostParams, net: nn.Architecture, l2: float) -> float:
    return l2 / 2 * sum(float(np.linalg.norm(params[name])) ** 2 for name in net.weights)


@jax.jit
def _best_constant(net: nn.Architecture, examples: Examples) -> Float[Array, " nL"]:
    """The constant with the lowest loss, found by bisection on the derivative of the loss."""
    _, y, weights = examples
    slope = heads.distance(net.loss, net.huber_delta).dA

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        slopes = slope(middle[None] - y)
        is_above = jnp.sum(slopes if weights is None else weights * slopes, axis=0) > 0
        return jnp.where(is_above, ends[0], middle), jnp.where(is_above, middle, ends[1])

    low: Array = jax.lax.fori_loop(0, 50, halve, (y.min(axis=0), y.max(axis=0)))[0]
    return low


def distinct_units(params: HostParams, l: int) -> int:
    """Counts the units of layer l that differ by more than rounding, by a random projection."""
    W, b = params[f"W{l}"], params.get(f"b{l}", params.get(f"beta{l}"))
    assert b is not None
    direction = np.random.default_rng(0).standard_normal(W.shape[1:]).astype(W.dtype)
    projections = np.sort(W @ direction + b[:, 0])
    return 1 + int(np.sum(np.diff(projections) > 1e-5 * np.abs(projections[1:])))


def is_unscaled(encoded: EncodedData) -> bool:
    """Whether the inputs or the target are far from the unit scale that the defaults assume."""
    sample = _sample(encoded)
    inputs, target = (np.abs(a).mean(axis=0).max() for a in (encoded.inputs_of(sample), sample.y))
    return not (0.1 < inputs < 10 and target < 10)


def has_extreme_targets(encoded: EncodedData) -> bool:
    """Whether 1% of the rows hold over half of the target's squared distance from its median."""
    y = encoded.train.y
    squares = np.sort(np.sum((y - np.median(y, axis=0)) ** 2, axis=1))
    largest = squares[-1 - encoded.m // 100 :]
    return encoded.target.task == "quantity" and bool(largest.sum() > squares.sum() / 2)


def gradient_flow(params: HostParams, net: nn.Architecture, encoded: EncodedData) -> GradientFlow:
    sample = _sample(encoded)
    dtype = sample.y.dtype
    with numerics(dtype.name):
        X = encoded.inputs_of(sample).T.astype(dtype)
        dead, norm_ratio = jax.device_get(_gradient_flow(params, net, X, sample.y.T))
    return GradientFlow({l: int(count) for l, count in dead.items()}, float(norm_ratio))


@jax.jit
def _gradient_flow(
    params: nn.Params, net: nn.Architecture, X: Float[Array, "n0 m"], Y: Float[Array, "nL m"]
) -> tuple[dict[int, Array], Array]:
    values, caches = nn.stack.forward(params, net, X, jax.random.key(0))
    Z = {l: values[f"Z{l}"] for l in net.layers}
    dZL = net.head.dZ(Z[net.L], Y)
    units = {l: net.activation(l) for l in net.layers[:-1]}
    off = {l: (unit.g(Z[l]) == 0) & (unit.g_prime(Z[l]) == 0) for l, unit in units.items()}
    if net.output == "relu":
        off[net.L] = (net.head.g(Z[net.L]) == 0) & (dZL == 0)
    dead = {l: jnp.sum(rows.all(axis=1)) for l, rows in off.items()}
    dZ1 = nn.stack.backward(params, net, caches, dZL)["dZ1"]
    return dead, jnp.linalg.norm(dZ1) / jnp.linalg.norm(dZL)


def _sample(encoded: EncodedData) -> Examples:
    rows = np.random.default_rng(0).choice(encoded.m, min(encoded.m, _SAMPLE_ROWS), replace=False)
    return encoded.train.take(rows)
