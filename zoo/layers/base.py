"""The contract that every layer follows: `init`, `forward` and `backward`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from zoo.errors import InputError

Tensor: TypeAlias = Float[Array, "..."]
Tree: TypeAlias = Any
"""An array, or any pytree of arrays."""
Params: TypeAlias = Tree
Cache: TypeAlias = Tree
Key: TypeAlias = PRNGKeyArray | None
"""A random key in training mode, and None in inference mode."""


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """A function with parameters, and its hand-derived gradient. A whole model is also a layer.

    Args:
        init: `key -> params`, which is any pytree, and `{}` if there are none.
        forward: `(params, x, key) -> (y, cache)`. The cache is a pytree of whatever `backward`
            needs. `key` is a random key in training mode, and None in inference mode.
        backward: `(params, cache, dy) -> (dparams, dx)`. Given the gradient of the cost with
            respect to `y`, it returns the gradients with respect to `params` and `x`. The gradient
            of an integer or boolean array is None.
        name: What reports call the layer.

    Examples:
        >>> scale = layers.Layer(
        ...     init=lambda key: {"a": jnp.array(2.0)},
        ...     forward=lambda params, x, key: (params["a"] * x, x),
        ...     backward=lambda params, x, dy: ({"a": jnp.sum(dy * x)}, params["a"] * dy),
        ...     name="scale",
        ... )
        >>> zoo.compare_gradients(scale, np.ones((4, 3))).verdict
        'correct'
    """

    init: Callable[[PRNGKeyArray], Params]
    forward: Callable[[Params, Tree, Key], tuple[Tree, Cache]]
    backward: Callable[[Params, Cache, Tree], tuple[Params, Tree]]
    name: str = "layer"

    def __post_init__(self) -> None:
        # This lets `compare_gradients` find the layers inside any other layer, even a user's own.
        for method in ("forward", "backward"):
            object.__setattr__(self, method, _Interceptable(self, method))

    def __repr__(self) -> str:
        return f"<Layer {self.name}>"


def no_params(key: PRNGKeyArray) -> Params:
    return {}


def normal(key: PRNGKeyArray, shape: tuple[int, ...], std: float) -> Tensor:
    """Always draws in float32, so that a key gives the same weights in either precision."""
    return std * jax.random.normal(key, shape, jnp.float32).astype(float)


def broadcast_axes(parameter: Tensor, values: Tensor) -> tuple[int, ...]:
    """The axes of `values` along which a parameter is repeated."""
    shape = (1,) * (values.ndim - parameter.ndim) + parameter.shape
    return tuple(axis for axis, size in enumerate(shape) if size == 1)


def sum_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The backward pass of broadcasting: a parameter receives the gradients of all its copies."""
    return gradient.sum(broadcast_axes(parameter, gradient)).reshape(parameter.shape)


def check_shape(name: str, x: Tree, *axes: int | str) -> None:
    """Checks the last axes of a layer's input. An axis that is given by name may have any size."""
    shape = getattr(x, "shape", None)
    last = zip(axes[::-1], (shape or ())[::-1], strict=False)
    if len(shape or ()) < len(axes) or any(isinstance(a, int) and a != b for a, b in last):
        got = f"a {type(x).__name__}" if shape is None else shape
        raise InputError(
            f"{name} needs an array of shape ({', '.join(map(str, axes))}), not {got}."
        )


Function: TypeAlias = Callable[..., Any]
Interceptor: TypeAlias = Callable[[Layer, str, Function], Function]
"""Given a layer, a method's name and its function, returns the function to call instead."""

intercepted = jax.make_user_context(lambda layer, method, function: function)
"""`with intercepted(interceptor)` applies to every layer. `jit` does not reuse traces across it."""


class _Interceptable:
    def __init__(self, layer: Layer, method: str) -> None:
        function = getattr(layer, method)
        is_borrowed = isinstance(function, _Interceptable)
        self.layer, self.__name__ = layer, method
        self.__wrapped__: Function = function.__wrapped__ if is_borrowed else function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return intercepted.value(self.layer, self.__name__, self.__wrapped__)(*args, **kwargs)
