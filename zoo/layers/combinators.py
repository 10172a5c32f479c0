"""Layers made of other layers. Each applies the chain rule to one way of connecting them.

A value that is used twice receives the sum of both gradients, and each term of a sum receives the
whole gradient. So copying and adding are each other's backward pass.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate

import jax
import jax.numpy as jnp

from zoo.errors import InputError
from zoo.layers.base import Cache, Key, Layer, Params, Tensor, Tree, no_params


def chain(*layers: Layer, name: str = "chain") -> Layer:
    """Applies layers one after another. The backward pass visits them in reverse.

    Args:
        *layers: The layers, from the input to the output. With none, the chain is the identity.
        name: What reports call the chain.

    Returns:
        A layer whose parameters are a list with one entry per layer.

    Examples:
        >>> model = layers.chain(layers.dense(2, 8), layers.activation("tanh"), layers.dense(8, 1))
        >>> params = model.init(jax.random.key(0))
        >>> y, cache = model.forward(params, np.ones((5, 2)), None)
        >>> dparams, dx = model.backward(params, cache, np.ones((5, 1)))
        >>> dparams[0]["W"].shape, dx.shape
        ((2, 8), (5, 2))
    """

    def forward(params: Params, x: Tree, key: Key) -> tuple[Tree, Cache]:
        caches = []
        for layer, p, k in zip(layers, params, _keys(key, layers), strict=True):
            x, cache = layer.forward(p, x, k)
            caches.append(cache)
        return x, caches

    def backward(params: Params, caches: Cache, dy: Tree) -> tuple[Params, Tree]:
        dparams = []
        for layer, p, cache in zip(layers[::-1], params[::-1], caches[::-1], strict=True):
            dp, dy = layer.backward(p, cache, dy)
            dparams.append(dp)
        return dparams[::-1], dy

    return Layer(init_each(layers), forward, backward, name)


def residual(layer: Layer) -> Layer:
    """Adds a skip connection: y = x + layer(x).

    Args:
        layer: A layer whose output has the shape of its input.

    Returns:
        A layer with the parameters of `layer`.

    Examples:
        >>> block = layers.residual(layers.activation("relu"))
        >>> block.forward({}, np.array([[-1.0, 2.0]]), None)[0].tolist()
        [[-1.0, 4.0]]
    """

    def forward(params: Params, x: Tree, key: Key) -> tuple[Tree, Cache]:
        y, cache = layer.forward(params, x, key)
        return total(x, y), cache

    def backward(params: Params, cache: Cache, dy: Tree) -> tuple[Params, Tree]:
        dparams, dx = layer.backward(params, cache, dy)
        return dparams, total(dy, dx)

    return Layer(layer.init, forward, backward, "residual")


def parallel(*layers: Layer) -> Layer:
    """Applies each layer to its own input.

    Args:
        *layers: One layer per input.

    Returns:
        A layer from a tuple of inputs to a tuple of outputs, with a list of parameters.

    Examples:
        >>> both = layers.parallel(layers.embedding(10, 4), layers.dense(3, 2))
        >>> inputs = np.array([7, 1]), np.ones((2, 3))
        >>> [y.shape for y in both.forward(both.init(jax.random.key(0)), inputs, None)[0]]
        [(2, 4), (2, 2)]
    """

    def forward(params: Params, xs: Tree, key: Key) -> tuple[Tree, Cache]:
        if not isinstance(xs, tuple | list) or len(xs) != len(layers):
            raise InputError(f"This layer needs a tuple of {len(layers)} inputs.")
        calls = zip(layers, params, xs, _keys(key, layers), strict=True)
        ys, caches = zip(*(layer.forward(p, x, k) for layer, p, x, k in calls), strict=True)
        return ys, caches

    def backward(params: Params, caches: Cache, dys: Tree) -> tuple[Params, Tree]:
        calls = zip(layers, params, caches, dys, strict=True)
        dparams, dxs = zip(*(layer.backward(p, c, dy) for layer, p, c, dy in calls), strict=True)
        return list(dparams), dxs

    return Layer(init_each(layers), forward, backward, "parallel")


def branches(*layers: Layer, merge: Layer | None = None) -> Layer:
    """Gives the same input to several layers, and merges their outputs.

    Args:
        *layers: The branches.
        merge: A layer that takes the tuple of outputs, such as [`add()`][zoo.layers.add]. The
            default is [`concatenate()`][zoo.layers.concatenate].

    Returns:
        The chain of a layer that copies the input, `parallel(*layers)` and `merge`.

    Examples:
        >>> wide = layers.branches(layers.dense(3, 4), layers.dense(3, 2))
        >>> wide.forward(wide.init(jax.random.key(0)), np.ones((5, 3)), None)[0].shape
        (5, 6)
    """
    copy = Layer(
        no_params,
        forward=lambda params, x, key: ((x,) * len(layers), None),
        backward=lambda params, cache, dys: ({}, total(*dys)),
        name="copy",
    )
    return chain(copy, parallel(*layers), merge or concatenate(), name="branches")


def add() -> Layer:
    """Adds a tuple of inputs of the same shape.

    Returns:
        A layer without parameters.

    Examples:
        >>> layers.add().forward({}, (np.ones((1, 2)), np.ones((1, 2))), None)[0].tolist()
        [[2.0, 2.0]]
    """
    return Layer(
        no_params,
        forward=lambda params, xs, key: (total(*xs), xs),
        backward=lambda params, xs, dy: ({}, (dy,) * len(xs)),
        name="add",
    )


def concatenate() -> Layer:
    """Joins a tuple of inputs along the feature axis. Each receives its slice of the gradient.

    Returns:
        A layer without parameters.

    Examples:
        >>> layers.concatenate().forward({}, (np.ones((5, 2)), np.ones((5, 1))), None)[0].shape
        (5, 3)
    """

    def forward(params: Params, xs: tuple[Tensor, ...], key: Key) -> tuple[Tensor, Cache]:
        return jnp.concatenate(xs, axis=-1), xs

    def backward(params: Params, xs: tuple[Tensor, ...], dy: Tensor) -> tuple[Params, Tree]:
        boundaries = list(accumulate(x.shape[-1] for x in xs[:-1]))
        return {}, tuple(jnp.split(dy, boundaries, axis=-1))

    return Layer(no_params, forward, backward, "concatenate")


def total(*trees: Tree) -> Tree:
    """Adds pytrees. A boolean mask that is added to itself is unchanged."""
    shapes = [[jnp.shape(leaf) for leaf in jax.tree.leaves(tree)] for tree in trees]
    if any(each != shapes[0] for each in shapes):  # broadcasting would need another backward pass
        raise InputError(f"A residual connection or a sum needs equal shapes, not {shapes}.")
    return reduce(partial(jax.tree.map, jnp.add), trees)


def init_each(layers: tuple[Layer, ...]) -> Callable[[Key], Params]:
    """Returns the `init` of a combinator whose parameters are a list."""
    for layer in layers:
        if not isinstance(layer, Layer):
            raise InputError(f"Each part of a model must be a Layer, but one is {layer!r}.")
    return lambda key: [layer.init(k) for layer, k in zip(layers, _keys(key, layers), strict=True)]


def _keys(key: Key, layers: tuple[Layer, ...]) -> list[Tree]:
    return [None] * len(layers) if key is None else list(jax.random.split(key, len(layers)))
