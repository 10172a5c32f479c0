"""Computes one step of gradient descent in float64, with manual and autodiff derivatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from zoo import nn
from zoo.check.numeric.device import float64_device
from zoo.nn.description import backward_equations, forward_equations
from zoo.nn.shapes import checked_labels

NamedArrays = dict[str, np.ndarray]

_LEARNING_RATES = tuple(10.0**-power for power in range(1, 9))
_MAX_DRAWS = 20


class Step(NamedTuple):
    params: NamedArrays
    values: NamedArrays
    """X, Y, each value of the forward pass, and J."""
    manual: NamedArrays
    autodiff: NamedArrays
    lr: float
    updated: NamedArrays
    cost_after: float


def take_step(
    net: nn.Architecture,
    params: NamedArrays,
    X: Float[np.ndarray, "n0 m"],
    Y: Float[np.ndarray, "nL m"],
    lr: float | None,
    l2: float,
    seed: int,
) -> Step:
    """If `lr` is None, uses the largest of 0.1, 0.01, … that does not increase the cost."""
    params, X, Y = jax.tree.map(lambda a: np.asarray(a, np.float64), (dict(params), X, Y))
    with jax.enable_x64(True), jax.default_device(float64_device()):
        key = jax.random.key(seed)
        values, manual, autodiff = jax.device_get(_manual_and_autodiff(params, net, X, Y, l2, key))
        for step_size in _LEARNING_RATES if lr is None else (lr,):
            updated = {
                name: params[name] - step_size * manual[f"d{name}"] for name in net.parameters
            }
            after = float(_cost(params | updated, net, X, Y, l2, None, key))
            if after <= values["J"]:
                break
    order = backward_equations(net)
    values = {name: values[name] for name in ("X", "Y", *forward_equations(net))}
    manual, autodiff = ({name: d[name] for name in order} for d in (manual, autodiff))
    return Step(
        {n: params[n] for n in net.parameters}, values, manual, autodiff, step_size, updated, after
    )


def random_example(
    net: nn.Architecture, m: int, seed: int
) -> tuple[NamedArrays, np.ndarray, np.ndarray]:
    """Draws parameters, X and Y with few digits, so that the step can be followed on paper.

    It draws again while most of dW1 is zero, as happens behind inactive ReLUs.
    """
    random, nL = np.random.default_rng(seed), net.sizes[-1]
    for _ in range(_MAX_DRAWS):
        with jax.enable_x64(True):
            drawn = nn.init(net, int(random.integers(2**32)), dtype=np.float64)
        params = {name: np.round(np.asarray(value), 2) for name, value in drawn.items()}
        for name in (f"b{l}" for l in net.layers if f"b{l}" in params):
            params[name] = random.uniform(0, 0.5, params[name].shape).round(1)
        X = random.normal(size=(net.sizes[0], m)).round(1)
        Y = random.uniform(0, 3, (nL, m)).round(1)
        if net.output == "softmax":
            Y = np.eye(nL)[:, random.integers(nL, size=m)]
        elif net.output == "sigmoid":
            Y = random.integers(2, size=(nL, m)).astype(float)
        if np.mean(take_step(net, params, X, Y, 0.0, 0.0, seed).manual["dW1"] != 0) >= 0.5:
            break
    return params, X, Y


_cost = jax.jit(nn.cost)


@jax.jit
def _manual_and_autodiff(
    params: nn.Params, net: nn.Architecture, X: Any, Y: Any, l2: float, key: PRNGKeyArray
) -> tuple[nn.stack.Values, nn.stack.Values, nn.stack.Values]:
    values, caches = nn.stack.forward(params, net, X, key)
    ZL = values[f"Z{net.L}"]
    Y, m = checked_labels(Y, ZL), ZL.shape[1]
    manual = nn.stack.backward(params, net, caches, net.head.dZ(ZL, Y), l2)

    def cost(params: nn.Params, added: nn.stack.Values) -> jax.Array:
        ZL = nn.stack.forward(params, net, X, key, added).values[f"Z{net.L}"]
        return nn.mean_loss(net, ZL, Y) + nn.penalty(params, net, l2)

    zeros = {layer.output: jnp.zeros_like(values[layer.output]) for layer in net.stack}
    J, (by_parameter, by_value) = jax.value_and_grad(cost, (0, 1))(params, zeros)
    # A value's derivative is that of its example's loss, and J is the mean of m of those.
    autodiff = {f"d{name}": m * gradient for name, gradient in by_value.items()}
    autodiff |= {f"d{name}": gradient for name, gradient in by_parameter.items()}
    return values | {"Y": Y, f"A{net.L}": net.head.g(ZL), "J": J}, manual, autodiff
