"""Multi-head attention and the transformer block.

Only the scaled dot product needs a derivation. The rest is dense layers, norms and combinators.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from zoo.errors import InputError
from zoo.layers.base import Cache, Key, Layer, Params, Tree, no_params
from zoo.layers.basic import activation, dense
from zoo.layers.combinators import chain, residual
from zoo.layers.normalization import layer_norm
from zoo.layers.sequences import Mask, Sequences, keep_mask, unpacked

Heads = Float[Array, "m heads time features"]


def attention(width: int, heads: int, causal: bool = False, *, masked: bool = False) -> Layer:
    """Multi-head self-attention: each time step takes a weighted mean over the steps it may see.

    Args:
        width: The number of features, a multiple of `heads`.
        heads: The number of heads.
        causal: Whether to hide later steps from earlier ones.
        masked: If True, the layer maps `(x, mask)` to `(y, mask)`. A boolean mask of shape
            (examples, time) hides the steps where it is false, such as padding. With the shape
            (examples, time, time), `mask[e, i, j]` says whether step i may see step j.

    Returns:
        A layer that preserves the shape (examples, time, width). It is the chain of a dense layer
        for the queries, keys and values, their scaled dot product, and a dense output layer.

    Examples:
        >>> model = layers.attention(8, heads=2, causal=True)
        >>> model.forward(model.init(jax.random.key(0)), np.ones((2, 5, 8)), None)[0].shape
        (2, 5, 8)
    """
    if heads < 1 or width % heads:
        raise InputError(f"A width of {width} cannot be divided among {heads} heads.")
    before, after = dense(width, 3 * width), dense(width, width)
    if masked:
        before, after = keep_mask(before), keep_mask(after)
    return chain(before, _scaled_dot_product(width, heads, causal), after, name="attention")


def transformer_block(
    width: int, heads: int, causal: bool = False, *, masked: bool = False
) -> Layer:
    """Attention, then a GELU network four times as wide. Each is a residual with layer norm first.

    Args:
        width: The number of features, a multiple of `heads`.
        heads: The number of attention heads.
        causal: Whether to hide later steps from earlier ones.
        masked: Whether the layer maps `(x, mask)` to `(y, mask)`, as in
            [`attention`][zoo.layers.attention].

    Returns:
        A layer that preserves the shape (examples, time, width).

    Examples:
        >>> block = layers.transformer_block(8, heads=2)
        >>> block.forward(block.init(jax.random.key(0)), np.ones((2, 5, 8)), None)[0].shape
        (2, 5, 8)
    """
    norm = layer_norm(width)
    network = chain(norm, dense(width, 4 * width), activation("gelu"), dense(4 * width, width))
    if masked:
        norm, network = keep_mask(norm), keep_mask(network)
    attend = chain(norm, attention(width, heads, causal, masked=masked))
    return chain(residual(attend), residual(network), name="transformer_block")


def _scaled_dot_product(width: int, heads: int, causal: bool) -> Layer:
    """Maps the queries, keys and values, side by side, to softmax(q·kᵀ / √d)·v for each head."""
    scale = (width // heads) ** -0.5

    def by_head(x: Sequences) -> Heads:
        return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    def joined(x: Heads) -> Sequences:
        return x.swapaxes(1, 2).reshape(len(x), -1, width)

    def forward(params: Params, inputs: Tree, key: Key) -> tuple[Tree, Cache]:
        x, mask = unpacked(inputs)
        q, k, v = map(by_head, jnp.split(x, 3, axis=-1))
        p = jax.nn.softmax(scale * q @ k.mT, where=_visible(x, causal, mask))
        y = joined(p @ v)
        return y if mask is None else (y, mask), (q, k, v, p)

    def backward(params: Params, cache: Cache, upstream: Tree) -> tuple[Params, Tree]:
        (q, k, v, p), dy = cache, by_head(unpacked(upstream)[0])
        dp, dv = dy @ v.mT, p.mT @ dy
        dscores = scale * p * (dp - jnp.sum(dp * p, axis=-1, keepdims=True))  # 0 where p is hidden
        dq, dk = dscores @ k, dscores.mT @ q
        dx = jnp.concatenate([joined(dq), joined(dk), joined(dv)], axis=-1)
        return {}, (dx, None) if isinstance(upstream, tuple) else dx

    return Layer(no_params, forward, backward, "scaled_dot_product")


def _visible(x: Sequences, causal: bool, mask: Mask | None) -> Mask | None:
    """Which steps each step may see, broadcastable to (m, heads, time, time). None means all."""
    m, time, _ = x.shape
    visible = jnp.tri(time, dtype=bool)[None, None] if causal else None
    if mask is None:
        return visible
    if mask.shape not in ((m, time), (m, time, time)):
        raise InputError(f"The mask is {mask.shape}, not {(m, time)} or {(m, time, time)}.")
    mask = mask.reshape(m, 1, -1, time)
    return mask if visible is None else mask & visible
