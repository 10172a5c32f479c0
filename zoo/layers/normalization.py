"""Layer norm and batch norm. Both standardise, then scale by γ and shift by β.

They differ in the axes of the mean and the variance: one example's features, or one feature's
values over the batch.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from zoo.errors import InputError
from zoo.layers.base import Cache, Key, Layer, Params, Tensor, broadcast_axes, check_shape, sum_like

EPSILON = 1e-5
"""Batch norm's default, added to the variance."""
MOMENTUM = 0.9
"""The decay of batch norm's running averages per batch."""

Axes = int | tuple[int, ...]


def layer_norm(width: int, *, epsilon: float = 1e-6) -> Layer:
    """Standardises the features of each example, or of each time step.

    Args:
        width: The number of features.
        epsilon: Added to the variance.

    Returns:
        A layer with the parameters `gamma` and `beta`.

    Examples:
        >>> norm = layers.layer_norm(2)
        >>> y, _ = norm.forward(norm.init(jax.random.key(0)), np.array([[10.0, 30.0]]), None)
        >>> y.round().tolist()
        [[-1.0, 1.0]]
    """

    def init(key: PRNGKeyArray) -> Params:
        return {"gamma": jnp.ones(width), "beta": jnp.zeros(width)}

    def forward(params: Params, x: Tensor, key: Key) -> tuple[Tensor, Cache]:
        check_shape("layer_norm", x, "examples", width)
        mean, variance = _moments(x, axes=-1)
        std = jnp.sqrt(variance + epsilon)
        n = (x - mean) / std
        return _scaled_and_shifted(params, n), (n, std)

    def backward(params: Params, cache: Cache, dy: Tensor) -> tuple[Params, Tensor]:
        n, std = cache
        dn = dy * jnp.broadcast_to(params["gamma"], dy.shape)
        return _dgamma_and_dbeta(params, dy, n), _through_moments(dn, n, axes=-1) / std

    return Layer(init, forward, backward, "layer_norm")


def batch_norm(width: int, *, columns: bool = False) -> Layer:
    """Standardises each feature over the batch, and over any time steps or pixels.

    In inference mode, when `key` is None, it uses running averages of the batch statistics.
    [`zoo.as_task`][zoo.as_task] keeps them up to date. In your own training loop, call
    [`update_running_averages`][zoo.layers.update_running_averages] after each step.

    Args:
        width: The number of features or channels.
        columns: If True, examples are columns, as in `zoo.nn`.

    Returns:
        A layer with the parameters `gamma` and `beta`, and with `running_mean` and
        `running_variance`, whose gradients are 0.

    Examples:
        >>> norm, key = layers.batch_norm(1), jax.random.key(0)
        >>> norm.forward(norm.init(key), np.array([[10.0], [30.0]]), key)[0].round().tolist()
        [[-1.0], [1.0]]
    """
    shape = (width, 1) if columns else (width,)

    def init(key: PRNGKeyArray) -> Params:
        zeros, ones = jnp.zeros(shape), jnp.ones(shape)
        return {"gamma": ones, "beta": zeros, "running_mean": zeros, "running_variance": ones}

    def forward(params: Params, x: Tensor, key: Key) -> tuple[Tensor, Cache]:
        check_shape("batch_norm", x, *((width, "examples") if columns else ("examples", width)))
        if key is None:
            running = jax.lax.stop_gradient([params["running_mean"], params["running_variance"]])
            mean, variance = (jnp.broadcast_to(average, x.shape) for average in running)
            batch = {}
        else:
            mean, variance = _moments(x, broadcast_axes(params["gamma"], x))
            batch = {"mean": mean, "variance": variance}
        std = jnp.sqrt(variance + EPSILON)
        n = (x - mean) / std
        return _scaled_and_shifted(params, n), batch | {"n": n, "std": std}

    def backward(params: Params, cache: Cache, dy: Tensor) -> tuple[Params, Tensor]:
        n, gamma = cache["n"], params["gamma"]
        dparams = jax.tree.map(jnp.zeros_like, params) | _dgamma_and_dbeta(params, dy, n)
        dx = _through_moments(dy, n, broadcast_axes(gamma, dy)) if "mean" in cache else dy
        return dparams, jnp.broadcast_to(gamma, dy.shape) / cache["std"] * dx

    return Layer(init, forward, backward, "batch_norm")


def update_running_averages(params: Params, cache: Cache) -> Params:
    """Moves each running average in a model towards the statistic of the last batch.

    An entry `running_NAME` of any layer's parameters is the average of `NAME` in its cache. So a
    combinator of your own must arrange its layers' caches as it arranges their parameters.

    Args:
        params: The parameters of a model.
        cache: The cache of its forward pass in training mode.

    Returns:
        The parameters, with each running average moved a tenth of the way.

    Examples:
        >>> norm, key = layers.batch_norm(1), jax.random.key(0)
        >>> _, cache = norm.forward(norm.init(key), np.array([[10.0], [30.0]]), key)
        >>> layers.update_running_averages(norm.init(key), cache)["running_mean"].tolist()
        [2.0]
    """
    statistics = {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(cache)}

    def updated(path: Any, value: Tensor) -> Tensor:
        if not is_running_average(path):
            return value
        place = f"{jax.tree_util.keystr(path[:-1])}[{path[-1].key.removeprefix('running_')!r}]"
        if place not in statistics:
            raise InputError(
                f"A running average needs cache{place}. Run the forward pass with a key, and in "
                "your own combinators, arrange the caches in the same way as the parameters."
            )
        # In a recurrent cell, there is a statistic for each time step.
        return running_average(value, statistics[place].reshape(-1, *value.shape).mean(axis=0))

    return jax.tree.map_with_path(updated, params)


def is_running_average(path: Any) -> bool:
    return bool(path) and str(getattr(path[-1], "key", "")).startswith("running_")


def running_average(average: Tensor, latest: Tensor, share: float = 1.0) -> Tensor:
    """`share` is the size of the latest batch, as a fraction of the usual batch size."""
    weight = (1 - MOMENTUM) * share
    return (1 - weight) * average + weight * latest


def _moments(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    mean = jnp.mean(x, axes, keepdims=True)
    return mean, jnp.mean((x - mean) ** 2, axes, keepdims=True)


def _through_moments(dn: Tensor, n: Tensor, axes: Axes) -> Tensor:
    """An input affects the cost directly, through the mean, and through the variance."""
    return dn - jnp.mean(dn, axes, keepdims=True) - n * jnp.mean(dn * n, axes, keepdims=True)


def _scaled_and_shifted(params: Params, n: Tensor) -> Tensor:
    gamma, beta = (jnp.broadcast_to(params[name], n.shape) for name in ("gamma", "beta"))
    return gamma * n + beta


def _dgamma_and_dbeta(params: Params, dy: Tensor, n: Tensor) -> Params:
    return {"gamma": sum_like(params["gamma"], dy * n), "beta": sum_like(params["beta"], dy)}
