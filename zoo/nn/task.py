"""A composed model as a `Task`, with the loss functions of `heads.py`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from zoo.engine.task import MEAN_WEIGHT, Batch, Optimizer, Settings, Task
from zoo.errors import InputError, unknown
from zoo.layers.base import Cache, Key, Layer, Params, Tensor
from zoo.layers.basic import rows
from zoo.layers.normalization import is_running_average, update_running_averages
from zoo.nn.architecture import Architecture
from zoo.nn.propagation import Scalar


def as_task(
    model: Layer | Callable[[Settings], Layer],
    loss: str = "cross-entropy",
    *,
    output: str | None = None,
    padding: int | None = None,
    optimizer: Optimizer = lambda h: optax.adam(h["lr"]),
    gradients: str = "manual",
) -> Task:
    """Makes a task that trains a composed model on `(x, y)` data, for `zoo.sweep_task`.

    `y` has the shape of the model's output, or that shape without its last axis: a class number
    or a single target for each example or time step. Class numbers count from 0, and one that is
    out of range makes the cost NaN.

    Args:
        model: A layer, or a function that builds one from a trial's settings `h`. For
            classification it returns logits.
        loss: One of [`LOSSES`][zoo.nn.LOSSES].
        output: The function between the model and the loss, one of [`OUTPUTS`][zoo.nn.OUTPUTS].
            For cross-entropy the default is a softmax, or a sigmoid if there is one output. For
            the other losses it is linear.
        padding: A value of `y`, such as -1, that marks the examples or time steps to ignore.
        optimizer: A function from `h` to an optax optimizer. The default is Adam, with `h["lr"]`.
        gradients: `"manual"` for the layers' own backward passes, or `"autodiff"` for `jax.grad`.

    Returns:
        A task whose parameters are the model's. It evaluates the `cost` in inference mode, and
        for classification the `accuracy`. It also updates any running averages.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(200, 2))
        >>> model = layers.chain(layers.dense(2, 8), layers.activation("tanh"), layers.dense(8, 2))
        >>> data = x, (x[:, 0] * x[:, 1] > 0).astype(int)
        >>> result = zoo.sweep_task(zoo.as_task(model), data, {"lr": [0.05]}, steps=200)
        >>> result.best["train_accuracy"] > 0.9
        True
    """
    if gradients not in ("manual", "autodiff"):
        raise unknown("gradients", gradients, ("manual", "autodiff"))

    def layer(h: Settings) -> Layer:
        return model if isinstance(model, Layer) else model(h)

    def forward(params: Params, batch: Batch, key: Key, h: Settings) -> tuple[Scalar, Any]:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise InputError("The data of a composed model must be a pair (x, y).")
        z, cache = layer(h).forward(params, batch[0], key)
        metrics, dz = _metrics_and_gradient(z, jnp.asarray(batch[1]), loss, output, padding)
        return metrics["cost"], (metrics, dz, cache)

    def cost_and_gradients(params: Params, batch: Batch, key: PRNGKeyArray, h: Settings) -> Any:
        if gradients == "manual":
            cost, (_, dz, cache) = forward(params, batch, key, h)
            dparams, _ = layer(h).backward(params, cache, dz)
        else:
            differentiated = jax.value_and_grad(forward, has_aux=True)
            (cost, (_, _, cache)), dparams = differentiated(params, batch, key, h)
        return cost, _with_running_changes(dparams, params, cache)

    return Task(
        init=lambda key, h: layer(h).init(key),
        loss=lambda params, batch, key, h: forward(params, batch, key, h)[0],
        optimizer=lambda h: optax.multi_transform({0: optimizer(h), 1: optax.identity()}, _running),
        evaluate=lambda params, batch, h: forward(params, batch, None, h)[1][0],
        gradients=cost_and_gradients,
    )


def _metrics_and_gradient(
    z: Tensor, y: Array, loss: str, output: str | None, padding: int | None
) -> tuple[dict[str, Scalar], Tensor]:
    """Returns the mean loss and any accuracy, and the gradient of that loss with respect to z."""
    shape, z = z.shape, z[:, None] if z.ndim == 1 else z  # one output for each example
    y = y.astype(int) if jnp.issubdtype(y.dtype, jnp.integer) else y  # 256 overflows a byte
    n = z.shape[-1]
    default = "linear" if loss != "cross-entropy" else "softmax" if n > 1 else "sigmoid"
    net = Architecture((n, n), (), output or default, loss)
    Z, Y = rows(z).T, rows(_targets(y, z, net.output)).T
    is_real = jnp.ones(y.shape, bool) if padding is None else y != padding
    is_real = is_real.reshape(Z.shape[1], -1).any(axis=1)[None]
    Y, weights = jnp.where(is_real, Y, 0), is_real.astype(z.dtype) / is_real.sum().clip(1)
    metrics = {"cost": jnp.sum(weights * net.head.loss(Z, Y))}
    if padding is not None:
        metrics[MEAN_WEIGHT] = is_real.sum() / z.shape[0]
    if net.output == "softmax":
        metrics["accuracy"] = jnp.sum(weights[0] * (Z.argmax(axis=0) == Y.argmax(axis=0)))
    elif net.output == "sigmoid":
        metrics["accuracy"] = jnp.sum(weights * ((Z > 0) == (Y > 0.5))) / n
    return metrics, (weights * net.head.dZ(Z, Y)).T.reshape(shape)


def _targets(y: Array, z: Tensor, output: str) -> Tensor:
    """Returns y in the shape of z, with class numbers as one-hot vectors."""
    n, is_classifier = z.shape[-1], output in ("softmax", "sigmoid")
    if y.shape == z.shape[:-1] and is_classifier and n > 1:
        is_class = (y >= 0) & (y < n) & (y == y.astype(int))
        y = jnp.where(is_class[..., None], jax.nn.one_hot(y.astype(int), n), jnp.nan)
    if y.shape != z.shape and (*y.shape, 1) != z.shape:
        raise InputError(f"y has shape {y.shape}, which does not fit outputs of shape {z.shape}.")
    y = y.reshape(z.shape).astype(z.dtype)
    return jnp.where((y < 0) | (y > 1), jnp.nan, y) if is_classifier else y


def _running(params: Params) -> Params:
    """Labels each running average 1, and each trained parameter 0."""
    return jax.tree.map_with_path(lambda path, _: int(is_running_average(path)), params)


def _with_running_changes(dparams: Params, params: Params, cache: Cache) -> Params:
    """A running average has no gradient. Its place holds its change, which is applied as it is."""
    trees = _running(params), dparams, update_running_averages(params, cache), params
    return jax.tree.map(lambda is_running, d, new, old: new - old if is_running else d, *trees)
