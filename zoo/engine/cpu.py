"""Convolutions in the one layout that XLA's CPU backend runs quickly inside a loop.

Outside a loop XLA transposes to that layout itself. Inside one it does not, and a gradient's
convolutions, whose axes are always permuted, then take five times as long.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.lax import ConvDimensionNumbers
from jaxtyping import Array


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
    """A jaxpr, or any parameter of an equation, which may hold the jaxprs of loops and calls."""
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
        # Each of these lists the batch or output axis, the channels' axis, and the spatial axes.
        given, last = params["dimension_numbers"], x.ndim - 1
        image = (0, last, *range(1, last))
        wanted = ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)
        x, kernel = _moved(x, given[0], wanted[0]), _moved(kernel, given[1], wanted[1])
        result = equation.primitive.bind(x, kernel, **params | {"dimension_numbers": wanted})
        return _moved(result, wanted[2], given[2])

    (call,) = jax.make_jaxpr(jax.jit(convolve))(*(v.aval for v in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _moved(array: Array, source: Sequence[int], destination: Sequence[int]) -> Array:
    return array.transpose(np.array(source)[np.argsort(destination)].tolist())
