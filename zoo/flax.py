"""To and from flax.linen. Flax takes examples as rows, so a dense kernel is a W transposed."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import errors, linen
from jaxtyping import Array, ArrayLike, Float

from zoo import nn
from zoo.errors import InputError
from zoo.nn.activations import Matrix, activation
from zoo.nn.heads import default_loss, head
from zoo.nn.layers import batch_norm
from zoo.nn.layers.convolution import SIDE
from zoo.nn.propagation import only_wired

Variables = Mapping[str, Any]

_IN_FLAX = {
    "dense": ("Dense", ("kernel", "bias")),
    "convolution": ("Conv", ("kernel", "bias")),
    "batch norm": ("BatchNorm", ("scale", "bias", "mean", "var")),
}


class Network(linen.Module):
    """Flax's own layers, ending in the output function. Every edge is trainable."""

    net: nn.Architecture

    @linen.compact
    def __call__(self, x: Float[Array, "m n0"], train: bool = False) -> Float[Array, "m nL"]:
        net, has_bias = self.net, not self.net.batch_norm

        def normalised(x: Array) -> Array:
            constants: Any = {"momentum": batch_norm.MOMENTUM, "epsilon": batch_norm.EPSILON}
            layer = partial(linen.BatchNorm, not train, use_fast_variance=False, **constants)
            return (
                layer(param_dtype=x.dtype, force_float32_reductions=False)(x)
                if net.batch_norm
                else x
            )

        def dropped(x: Array) -> Array:
            return linen.Dropout(net.dropout, deterministic=not train)(x) if net.dropout else x

        if net.conv:
            x = x.reshape(len(x), *net.conv.image)
            for channels in net.conv.channels:
                x = linen.Conv(channels, (SIDE, SIDE), use_bias=has_bias, precision="highest")(x)
                x = activation(net.conv.activation, net.slope_at_zero).g(normalised(x))
                x = linen.max_pool(x, (2, 2), (2, 2))
            x = dropped(x.reshape(len(x), -1))
        for l in net.layers[:-1]:
            x = linen.Dense(net.sizes[l], has_bias, precision="highest")(x)
            x = dropped(net.activation(l).g(normalised(x)))
        return net.head.g(linen.Dense(net.sizes[-1], precision="highest")(x).T).T


def to_flax(params: Mapping[str, Any], net: nn.Architecture) -> tuple[Network, Variables]:
    """`module.apply(variables, X.T)` is `nn.predict(params, net, X).T`."""
    params = {**params, "W1": only_wired(params["W1"], net)}
    variables: dict[str, Any] = {}
    for name, (collection, layer, own) in _places(net).items():
        value = params[name] if own == "kernel" else params[name].ravel()
        entries = variables.setdefault(collection, {}).setdefault(layer, {})
        entries[own] = value.T if layer.startswith("Dense") else value
    return Network(replace(net, wiring=None)), variables


def _places(net: nn.Architecture) -> dict[str, tuple[str, str, str]]:
    """Where flax keeps each of our parameters."""
    places, counts = {}, Counter[str]()
    for layer in (layer for layer in net.stack if layer.parameters):
        kind, names = _IN_FLAX[layer.kind]
        for name, own in zip([*layer.parameters, *layer.running], names, strict=False):
            collection = "batch_stats" if name in layer.running else "params"
            places[name] = collection, f"{kind}_{counts[kind]}", own
        counts[kind] += 1
    return places


def from_flax(module: linen.Module, variables: Variables) -> tuple[nn.Params, nn.Architecture]:
    """What `to_flax` gave, or any module that is a stack of Dense layers, however it is written.

    That is run once, and each activation is recognised by what it did to the numbers.
    """
    if isinstance(module, Network):
        net, params = module.net, {}
        for name, (collection, layer, own) in _places(net).items():
            value = variables[collection][layer][own]
            params[name] = (value.T if layer.startswith("Dense") else value).reshape(
                net.shapes[name]
            )
        return params, net

    layers, outputs = _trace(module, variables)
    hidden = {name: unit.g for name, unit in nn.ACTIVATIONS.items()}
    activations = [
        _recognise(hidden, layer.z, above.x, f"after Dense layer {l}")
        for l, (layer, above) in enumerate(pairwise(layers), 1)
    ]
    last = {name: head(name, default_loss(name)).g for name in nn.OUTPUTS}
    output = _recognise(last, layers[-1].z, outputs, "after the last Dense layer")

    params = {}
    for l, call in enumerate(layers, 1):
        params[f"W{l}"] = W = call.params["kernel"].T
        params[f"b{l}"] = call.params.get("bias", np.zeros(len(W), W.dtype))[:, None]
    return params, nn.architecture_of(params, activations, output)


class _Call(NamedTuple):
    params: Mapping[str, Any]
    x: Float[Array, "m n_in"]
    z: Float[Array, "m n_out"]


def _trace(module: linen.Module, variables: Variables) -> tuple[list[_Call], Float[Array, "m nL"]]:
    calls: list[_Call] = []

    def record(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result = method(*args, **kwargs)
        if isinstance(context.module, linen.Dense) and context.method_name == "__call__":
            calls.append(_Call(context.module.variables["params"], args[0], result))
        return result

    # Only the first layer's kernel has the inputs' width, and running it is how to find which.
    for width, dtype in {(len(a), a.dtype) for a in jax.tree.leaves(variables) if a.ndim == 2}:
        # From tiny to huge, so that look-alikes such as relu6 show themselves.
        x = np.random.default_rng(0).normal(size=(512, width)) * np.logspace(-2, 3, 512)[:, None]
        calls.clear()
        with suppress(errors.ScopeParamShapeError), linen.intercept_methods(record):
            outputs: Any = module.apply(variables, x.astype(dtype))
            if calls and _same(calls[0].x, x):
                return calls, outputs
    raise InputError("The module does not start with a Dense layer on rows of numbers.")


def _recognise(
    choices: Mapping[str, Callable[[Matrix], Matrix]],
    z: Float[Array, "m n"],
    a: Float[Array, "m n"],
    where: str,
) -> str:
    for name in sorted(choices, key=lambda name: name != "linear"):
        if _same(a, choices[name](z.T).T):
            return name
    raise InputError(f"What the module does {where} is none of {', '.join(choices)}.")


def _same(a: ArrayLike, b: ArrayLike) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-5, atol=1e-7)
