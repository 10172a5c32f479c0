"""Positions, masks and pooling, for sequences of shape (examples, time, features).

A masked sequence is a pair `(x, mask)`. The mask is boolean, and false at padding.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from zoo.errors import InputError
from zoo.layers.base import Cache, Key, Layer, Params, Tensor, Tree, check_shape, no_params, normal
from zoo.layers.combinators import chain, parallel

Sequences = Float[Array, "m time features"]
Mask = Bool[Array, "..."]


def positions(length: int, width: int) -> Layer:
    """Adds a learned vector to each time step. Attention alone cannot tell the steps apart.

    Args:
        length: The largest number of time steps.
        width: The number of features.

    Returns:
        A layer with the parameter `table`, of shape (length, width).

    Examples:
        >>> model = layers.chain(layers.embedding(10, 4), layers.positions(64, 4))
        >>> model.forward(model.init(jax.random.key(0)), np.array([[3, 3]]), None)[0].shape
        (1, 2, 4)
    """

    def init(key: PRNGKeyArray) -> Params:
        return {"table": normal(key, (length, width), width**-0.5)}

    def forward(params: Params, x: Sequences, key: Key) -> tuple[Sequences, None]:
        check_shape("positions", x, "examples", "time", width)
        if x.shape[1] > length:
            raise InputError(f"There are {x.shape[1]} time steps, but only {length} positions.")
        return x + params["table"][None, : x.shape[1]], None

    def backward(params: Params, cache: None, dy: Sequences) -> tuple[Params, Sequences]:
        return {"table": jnp.pad(dy.sum(axis=0), [(0, length - dy.shape[1]), (0, 0)])}, dy

    return Layer(init, forward, backward, "positions")


def last_step() -> Layer:
    """Keeps only the last time step, to make one prediction from a recurrent layer.

    Returns:
        A layer from (examples, time, features) to (examples, features).

    Examples:
        >>> layers.last_step().forward({}, np.array([[[1.0], [2.0]]]), None)[0].tolist()
        [[2.0]]
    """
    return Layer(
        no_params,
        forward=lambda params, x, key: (x[:, -1], x),
        backward=lambda params, x, dy: ({}, jnp.zeros_like(x, dy.dtype).at[:, -1].set(dy)),
        name="last_step",
    )


def mean_over_time() -> Layer:
    """Averages the time steps. If the input is `(x, mask)`, it leaves out the padding.

    Returns:
        A layer from (examples, time, features) to (examples, features).

    Examples:
        >>> x, mask = np.array([[[1.0], [3.0], [99.0]]]), np.array([[True, True, False]])
        >>> layers.mean_over_time().forward({}, (x, mask), None)[0].tolist()
        [[2.0]]
    """

    def weights(x: Sequences, mask: Mask | None) -> Float[Array, "m time 1"]:
        is_real = jnp.ones(x.shape[:2], bool) if mask is None else mask
        check_shape("The mask of mean_over_time", is_real, *x.shape[:2])
        return is_real[..., None].astype(x.dtype) / is_real.sum(axis=1).clip(1)[:, None, None]

    def forward(params: Params, inputs: Tree, key: Key) -> tuple[Tensor, Cache]:
        x, mask = unpacked(inputs)
        return jnp.sum(weights(x, mask) * x, axis=1), (x, mask)

    def backward(params: Params, cache: Cache, dy: Tensor) -> tuple[Params, Tree]:
        x, mask = cache
        dx = weights(x, mask) * dy[:, None]
        return {}, dx if mask is None else (dx, None)

    return Layer(no_params, forward, backward, "mean_over_time")


def keep_mask(layer: Layer) -> Layer:
    """Carries a mask past a layer that does not use it.

    Args:
        layer: Any layer.

    Returns:
        A layer from `(x, mask)` to `(layer(x), mask)`.

    Examples:
        >>> embed, tokens = layers.keep_mask(layers.embedding(10, 4)), np.array([[3, 7, 0]])
        >>> (x, mask), _ = embed.forward(embed.init(jax.random.key(0)), (tokens, tokens > 0), None)
        >>> x.shape, mask.tolist()
        ((1, 3, 4), [[True, True, False]])
    """
    return parallel(layer, chain(name="mask"))


def drop_mask() -> Layer:
    """Discards the mask, to make a prediction at every time step.

    Returns:
        A layer from `(x, mask)` to `x`.

    Examples:
        >>> x, mask = np.ones((1, 2, 4)), np.array([[True, False]])
        >>> layers.drop_mask().forward({}, (x, mask), None)[0].shape
        (1, 2, 4)
    """
    return Layer(
        no_params,
        forward=lambda params, inputs, key: (inputs[0], None),
        backward=lambda params, cache, dy: ({}, (dy, None)),
        name="drop_mask",
    )


def unpacked(inputs: Tree) -> tuple[Sequences, Mask | None]:
    """Returns the sequences, and their mask if they have one."""
    x, mask = inputs if isinstance(inputs, tuple) else (inputs, None)
    check_shape("A sequence layer", x, "examples", "time", "features")
    if mask is not None and mask.dtype != bool:
        raise InputError(f"A mask must be boolean, and false at padding. It is {mask.dtype}.")
    return x, mask
