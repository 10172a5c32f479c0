"""The programs that the engine is compared with: `jax.vmap` over a `scan` of an optax step."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import SingleDeviceSharding
from jax.stages import Lowered

from gpu_compilation.hlo import STEP_SCOPE

STEPS = 128


def lower_sweep(
    device: jax.Device,
    loss: Callable[[Any, Any, Any], jax.Array],
    optimizer: Callable[[Any], optax.GradientTransformation],
    params: Any,
    data: Any,
    settings: Any,
    batch_size: int | None,
    seeds: int = 1,
) -> Lowered:
    """Maps over the first axis of `settings`, and then over the batch orders of the seeds."""

    def train(h, params, data, orders):
        def step(carry, rows):
            with jax.named_scope(STEP_SCOPE):
                batch = data if rows is None else jax.tree.map(lambda a: a[rows], data)
                cost, gradients = jax.value_and_grad(loss)(carry[0], batch, h)
                updates, state = optimizer(h).update(gradients, carry[1], carry[0])
                return (optax.apply_updates(carry[0], updates), state), cost

        return jax.lax.scan(step, (params, optimizer(h).init(params)), orders, STEPS)

    sweep, shape = jax.vmap(train, (0, None, None, None)), (STEPS, batch_size)
    if seeds > 1:
        sweep, shape = jax.vmap(sweep, (None, None, None, 0)), (seeds, *shape)
    arguments = settings, params, data, batch_size and np.zeros(shape, np.int32)
    sharding = SingleDeviceSharding(device)
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding),
        jax.eval_shape(lambda *arguments: arguments, *arguments),
    )
    return jax.jit(sweep).lower(*shapes)


def network_params(sizes: tuple[int, ...], channels: tuple[int, ...] = ()) -> Any:
    """The weights and biases of the convolutions, and those of the dense layers."""
    kernels = [(np.zeros((3, 3, k, n)), np.zeros(n)) for k, n in pairwise(channels)]
    return kernels, [(np.zeros((k, n)), np.zeros(n)) for k, n in pairwise(sizes)]


def network_loss(params: Any, batch: Any, h: Any) -> jax.Array:
    (kernels, layers), (x, y) = params, batch
    for K, c in kernels:
        layout, pool = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
        x = jax.lax.conv_general_dilated(x, K, (1, 1), "SAME", dimension_numbers=layout) + c
        x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, pool, pool, "VALID")
    x = x.reshape(len(x), -1)
    for W, b in layers[:-1]:
        x = jax.nn.relu(x @ W + b)
    z = x @ layers[-1][0] + layers[-1][1]
    loss = optax.sigmoid_binary_cross_entropy if z.shape[1] == 1 else optax.softmax_cross_entropy
    return loss(z, y).mean()
