"""Rewrites convolutions to channels-last, the only layout that is fast in an XLA CPU loop.

XLA converts to that layout itself, but only outside loops. Inside one, the convolutions of the
backward pass, whose axes are always permuted, would take five times as long.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.lax import ConvDimensionNumbers
from jaxtyping import Array

_MAX_MATMUL_WINDOW = 32
"""A matrix product is faster for kernel windows of up to this many values, as in a first layer."""


def has_convolution(jaxpr: core.Jaxpr) -> bool:
    return any(
        equation.primitive is jax.lax.conv_general_dilated_p
        or any(map(has_convolution, core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def with_channels_last(function: Callable[..., Any]) -> Callable[..., Any]:
    def rewritten(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = core.jaxpr_as_fun(_rewritten(closed))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewritten(value: Any) -> Any:
    """Rewrites a jaxpr, or an equation's parameter, which may contain nested jaxprs."""
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=list(map(_equation, value.eqns)))
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr))
    return tuple(map(_rewritten, value)) if type(value) is tuple else value


def _equation(equation: core.JaxprEqn) -> Any:
    params = equation.params
    if equation.primitive is not jax.lax.conv_general_dilated_p:
        return equation.replace(params={name: _rewritten(value) for name, value in params.items()})

    def convolve(x: Array, kernel: Array) -> Array:
        # Each spec lists the batch (or output) axis, the channel axis and the spatial axes.
        given, last = params["dimension_numbers"], x.ndim - 1
        image = (0, last, *range(1, last))
        wanted = ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)
        x, kernel = _moved(x, given[0], wanted[0]), _moved(kernel, given[1], wanted[1])
        if math.prod(kernel.shape[:-1]) <= _MAX_MATMUL_WINDOW and _is_simple(params):
            result = _as_product(x, kernel, params)
        else:
            result = equation.primitive.bind(x, kernel, **params | {"dimension_numbers": wanted})
        return _moved(result, wanted[2], given[2])

    (call,) = jax.make_jaxpr(jax.jit(convolve))(*(v.aval for v in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _is_simple(params: Mapping[str, Any]) -> bool:
    steps = (*params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"])
    return {*steps, params["feature_group_count"], params["batch_group_count"]} == {1}


def _as_product(x: Array, kernel: Array, params: Mapping[str, Any]) -> Array:
    """Computes a convolution as a matrix product, by copying each window to a row (im2col)."""
    padding: Any = [(0, 0, 0), *((*sides, 0) for sides in params["padding"]), (0, 0, 0)]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), padding)
    for axis in reversed(range(1, x.ndim - 1)):
        side = kernel.shape[axis - 1]
        count = x.shape[axis] - side + 1
        x = jnp.concat(
            [jax.lax.slice_in_dim(x, i, i + count, 1, axis) for i in range(side)], axis=-1
        )
    options = {name: params[name] for name in ("precision", "preferred_element_type")}
    return jnp.dot(x, kernel.reshape(-1, kernel.shape[-1]), **options)


def _moved(array: Array, source: Sequence[int], destination: Sequence[int]) -> Array:
    return array.transpose(np.array(source)[np.argsort(destination)].tolist())
