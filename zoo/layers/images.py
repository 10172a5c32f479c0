"""Convolution and pooling, for images of shape (examples, height, width, channels)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from zoo.errors import InputError
from zoo.layers.base import Cache, Key, Layer, Params, check_shape, no_params, normal, sum_like

SIDE = 3

Images = Float[Array, "m height width channels"]
Kernels = Float[Array, "side side inputs outputs"]


def convolution(inputs: int, outputs: int, side: int = SIDE, *, bias: bool = True) -> Layer:
    """A convolution with "same" padding: each output pixel is a dense layer on its window.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        side: The height and width of the window, an odd number.
        bias: Whether to add `b`.

    Returns:
        A layer with the parameters `W`, of shape (side, side, inputs, outputs), and `b`.

    Examples:
        >>> conv = layers.convolution(3, 16)
        >>> conv.forward(conv.init(jax.random.key(0)), np.ones((5, 8, 8, 3)), None)[0].shape
        (5, 8, 8, 16)
    """
    if side % 2 == 0:
        raise InputError(f"A convolution's window needs an odd side, not {side}.")

    def slide(x: Images, W: Kernels) -> Images:
        """Applies W to each window of the padded x. Both gradients are sums of the same form."""
        dtype, padding = jnp.result_type(x, W), [(side // 2, side // 2)] * 2
        x, W, layout = x.astype(dtype), W.astype(dtype), ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, W, (1, 1), padding, dimension_numbers=layout)

    def init(key: PRNGKeyArray) -> Params:
        W = normal(key, (side, side, inputs, outputs), (side * side * inputs) ** -0.5)
        return {"W": W, "b": jnp.zeros(outputs)} if bias else {"W": W}

    def forward(params: Params, x: Images, key: Key) -> tuple[Images, Images]:
        check_shape("convolution", x, "examples", "height", "width", inputs)
        y = slide(x, params["W"])
        return y + jnp.broadcast_to(params["b"], y.shape) if bias else y, x

    def backward(params: Params, x: Images, dy: Images) -> tuple[Params, Images]:
        # A pixel is in its neighbours' windows at the opposite offset, so W is rotated by 180°.
        dx = slide(dy, params["W"][::-1, ::-1].swapaxes(2, 3))
        # A weight is used at every pixel of every example, so dy slides over x, and the examples
        # take the place of the channels that are summed.
        dW = jnp.moveaxis(slide(x.swapaxes(0, 3), jnp.moveaxis(dy, 0, 2)), 0, 2)
        return {"W": dW, "b": sum_like(params["b"], dy)} if bias else {"W": dW}, dx

    return Layer(init, forward, backward, "convolution")


def max_pool() -> Layer:
    """Takes the maximum of each 2×2 window. Only that pixel receives the gradient.

    Ties go to the first pixel in row-major order. An odd last row or column is ignored.

    Returns:
        A layer without parameters.

    Examples:
        >>> layers.max_pool().forward({}, np.ones((5, 8, 9, 3)), None)[0].shape
        (5, 4, 4, 3)
    """

    def forward(params: Params, x: Images, key: Key) -> tuple[Images, Cache]:
        check_shape("max_pool", x, "examples", "height", "width", "channels")
        m, height, width, channels = x.shape
        rows, columns = height // 2, width // 2
        windows = x[:, : 2 * rows, : 2 * columns].reshape(m, rows, 2, columns, 2, channels)
        in_row, is_right = _larger(windows[:, :, :, :, 0], windows[:, :, :, :, 1])
        y, is_lower = _larger(in_row[:, :, 0], in_row[:, :, 1])
        return y, (x, is_lower, is_right)

    def backward(params: Params, cache: Cache, dy: Images) -> tuple[Params, Images]:
        x, is_lower, is_right = cache
        m, height, width, channels = x.shape
        dwindows = _routed(_routed(dy, is_lower, axis=2), is_right, axis=4)
        dx = dwindows.reshape(m, height // 2 * 2, width // 2 * 2, channels)
        return {}, jnp.pad(dx, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)])

    return Layer(no_params, forward, backward, "max_pool")


def _larger(first: Array, second: Array) -> tuple[Array, Bool[Array, "..."]]:
    is_second = (second > first) | jnp.isnan(second)
    return jnp.where(is_second, second, first), is_second


def _routed(dy: Array, is_second: Bool[Array, "..."], axis: int) -> Array:
    """The backward pass of `_larger`: the selected input gets the gradient, and the other 0."""
    first_and_second = jnp.array([False, True]).reshape([1] * axis + [2] + [1] * (dy.ndim - axis))
    was_taken = jnp.expand_dims(is_second, axis) == first_and_second
    return jnp.where(was_taken, jnp.expand_dims(dy, axis), 0)
