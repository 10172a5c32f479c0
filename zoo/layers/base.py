"""The contract that every layer follows: `init`, `forward` and `backward`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jaxtyping import Array, Float, PRNGKeyArray

Tensor: TypeAlias = Float[Array, "..."]
Tree: TypeAlias = Any
"""An array, or any pytree of arrays."""
Params: TypeAlias = Tree
Cache: TypeAlias = Tree
Key: TypeAlias = PRNGKeyArray | None
"""A random key in training mode, and None in inference mode."""

Init: TypeAlias = Callable[[PRNGKeyArray], Params]
Forward: TypeAlias = Callable[[Params, Tree, Key], tuple[Tree, Cache]]
Backward: TypeAlias = Callable[[Params, Cache, Tree], tuple[Params, Tree]]


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """A function with parameters, and its hand-derived gradient. A whole model is also a layer.

    Args:
        init: `key -> params`, which is any pytree, and `{}` if there are none.
        forward: `(params, x, key) -> (y, cache)`. The cache is a pytree of whatever `backward`
            needs. `key` is a random key in training mode, and None in inference mode.
        backward: `(params, cache, dy) -> (dparams, dx)`. Given the gradient of the cost with
            respect to `y`, it returns the gradients with respect to `params` and `x`. The gradient
            of an integer or boolean input is None.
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

    init: Init
    forward: Forward
    backward: Backward
    name: str = "layer"

    def __post_init__(self) -> None:
        # This lets `compare_gradients` find the layers inside any other layer, also a user's own.
        for method in ("forward", "backward"):
            object.__setattr__(self, method, _interceptable(self, method))

    def __repr__(self) -> str:
        return f"<Layer {self.name}>"


def no_params(key: PRNGKeyArray) -> Params:
    return {}


def split(key: Key, count: int) -> list[Any]:
    """Gives each of `count` layers its own key, or None in inference mode."""
    return [None] * count if key is None else list(jax.random.split(key, count))


Interceptor: TypeAlias = Callable[..., Any]
"""`(layer, method name, function, *arguments) -> result`, called in place of the function."""

_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


@contextmanager
def intercepted(interceptor: Interceptor) -> Iterator[None]:
    """Sends every call of a layer's `forward` or `backward` through `interceptor`."""
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)


def _interceptable(layer: Layer, method: str) -> Callable[..., Any]:
    function = getattr(layer, method)
    function = getattr(function, "original", function)  # it may be borrowed from another layer

    def call(params: Params, value: Tree, key_or_dy: Tree) -> Any:
        if interceptor := _interceptor.get():
            return interceptor(layer, method, function, params, value, key_or_dy)
        return function(params, value, key_or_dy)

    call.original = function  # type: ignore[attr-defined]
    return call
