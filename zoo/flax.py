"""Conversion to and from `flax.linen`.

Flax takes examples as rows, so the kernel of a `Dense` layer is the transpose of W.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from flax import errors, linen
from jaxtyping import Array, ArrayLike, Float

from zoo import nn
from zoo.errors import InputError
from zoo.layers.images import SIDE
from zoo.layers.normalization import EPSILON, MOMENTUM
from zoo.nn.activations import Matrix, activation
from zoo.nn.heads import default_loss, head
from zoo.nn.propagation import only_wired

Variables = Mapping[str, Any]

_FLAX_NAMES = {
    "dense": ("Dense", ("kernel", "bias")),
    "convolution": ("Conv", ("kernel", "bias")),
    "batch_norm": ("BatchNorm", ("scale", "bias", "mean", "var")),
}


class ZooModule(linen.Module):
    """An architecture as a flax module, built from flax's own layers.

    Call it with a batch that has one row per example, and with `train=True` to enable dropout and
    to update batch norm's statistics. It applies the output function, so a classifier returns
    probabilities. Wiring is ignored: every weight is trainable.

    Attributes:
        net: The architecture.

    Examples:
        >>> from zoo.flax import ZooModule
        >>> module, x = ZooModule(nn.two_layer(inputs=2, hidden=4)), np.ones((5, 2))
        >>> module.apply(module.init(jax.random.key(0), x), x).shape
        (5, 1)
    """

    net: nn.Architecture

    @linen.compact
    def __call__(self, x: Float[Array, "m n0"], train: bool = False) -> Float[Array, "m nL"]:
        net, has_bias = self.net, not self.net.batch_norm

        def normalised(x: Array) -> Array:
            if not net.batch_norm:
                return x
            layer = linen.BatchNorm(
                use_running_average=not train,
                momentum=MOMENTUM,
                epsilon=EPSILON,
                param_dtype=x.dtype,
                use_fast_variance=False,
                force_float32_reductions=False,
            )
            return cast(Array, layer(x))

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


def to_flax(params: Mapping[str, Any], net: nn.Architecture) -> tuple[ZooModule, Variables]:
    """Converts a network to a flax module and its variables.

    Args:
        params: The parameters.
        net: The architecture. A wired layer becomes a `Dense` layer with zeros for the missing
            connections, which flax would train like any other weight.

    Returns:
        The module and its variables. `module.apply(variables, X.T)` equals
        `nn.predict(params, net, X).T`.

    Examples:
        >>> from zoo.flax import to_flax
        >>> net = nn.two_layer(inputs=2, hidden=4)
        >>> module, variables = to_flax(nn.init(net, 0), net)
        >>> variables["params"]["Dense_0"]["kernel"].shape
        (2, 4)
    """
    params = {**params, "W1": only_wired(params["W1"], net)}
    variables: dict[str, Any] = {}
    for name, (collection, layer, flax_name) in _flax_paths(net).items():
        value = params[name] if flax_name == "kernel" else params[name].ravel()
        entries = variables.setdefault(collection, {}).setdefault(layer, {})
        entries[flax_name] = value.T if layer.startswith("Dense") else value
    return ZooModule(replace(net, wiring=None)), variables


def _flax_paths(net: nn.Architecture) -> dict[str, tuple[str, str, str]]:
    """Maps each parameter to its flax collection, layer and name."""
    paths, counts = {}, Counter[str]()
    for stage in (stage for stage in net.stack if stage.parameters):
        kind, names = _FLAX_NAMES[stage.layer.name]
        for name, flax_name in zip([*stage.parameters, *stage.running], names, strict=False):
            collection = "batch_stats" if name in stage.running else "params"
            paths[name] = collection, f"{kind}_{counts[kind]}", flax_name
        counts[kind] += 1
    return paths


def from_flax(module: linen.Module, variables: Variables) -> tuple[nn.Params, nn.Architecture]:
    """Converts a flax module to parameters and an architecture.

    A module that did not come from `to_flax` is run on test inputs, and each activation function
    is identified from its outputs. A module that returns logits gets a `linear` output.

    Args:
        module: A module from `to_flax`, or any module that is a stack of `Dense` layers.
        variables: The module's variables.

    Returns:
        The parameters and the architecture.

    Raises:
        InputError: If the module applies anything but `Dense` layers and known activations.

    Examples:
        >>> from flax import linen
        >>> from zoo.flax import from_flax
        >>> module = linen.Sequential([linen.Dense(4), linen.tanh, linen.Dense(1)])
        >>> variables = module.init(jax.random.key(0), np.ones((1, 2)))
        >>> params, net = from_flax(module, variables)
        >>> net.name, net.activations, net.output
        ('2-4-1', ('tanh',), 'linear')
    """
    if isinstance(module, ZooModule):
        net, params = module.net, {}
        for name, (collection, layer, flax_name) in _flax_paths(net).items():
            value = variables[collection][layer][flax_name]
            value = value.T if layer.startswith("Dense") else value
            params[name] = value.reshape(net.shapes[name])
        return params, net

    layers, outputs = _record_calls(module, variables)
    hidden = {name: unit.g for name, unit in nn.ACTIVATIONS.items()}
    activations = [
        _identify_activation(hidden, layer.z, above.x, f"after Dense layer {l}")
        for l, (layer, above) in enumerate(pairwise(layers), 1)
    ]
    last = {name: head(name, default_loss(name)).g for name in nn.OUTPUTS}
    output = _identify_activation(last, layers[-1].z, outputs, "after the last Dense layer")

    params = {}
    for l, call in enumerate(layers, 1):
        params[f"W{l}"] = W = call.params["kernel"].T
        params[f"b{l}"] = call.params.get("bias", np.zeros(len(W), W.dtype))[:, None]
    return params, nn.architecture_of(params, activations, output)


class _DenseCall(NamedTuple):
    params: Mapping[str, Any]
    x: Float[Array, "m n_in"]
    z: Float[Array, "m n_out"]


def _record_calls(
    module: linen.Module, variables: Variables
) -> tuple[list[_DenseCall], Float[Array, "m nL"]]:
    calls: list[_DenseCall] = []

    def record(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result = method(*args, **kwargs)
        if isinstance(context.module, linen.Dense) and context.method_name == "__call__":
            calls.append(_DenseCall(context.module.variables["params"], args[0], result))
        return result

    # The input width is not stored, so try the width of each kernel until one fits.
    for width, dtype in {(len(a), a.dtype) for a in jax.tree.leaves(variables) if a.ndim == 2}:
        # A wide range of magnitudes tells similar functions apart, such as relu and relu6.
        x = np.random.default_rng(0).normal(size=(512, width)) * np.logspace(-2, 3, 512)[:, None]
        calls.clear()
        with suppress(errors.ScopeParamShapeError), linen.intercept_methods(record):
            outputs: Any = module.apply(variables, x.astype(dtype))
            if calls and _is_close(calls[0].x, x):
                return calls, outputs
    raise InputError("The module does not start with a Dense layer applied to its input.")


def _identify_activation(
    choices: Mapping[str, Callable[[Matrix], Matrix]],
    z: Float[Array, "m n"],
    a: Float[Array, "m n"],
    where: str,
) -> str:
    for name in sorted(choices, key=lambda name: name != "linear"):
        if _is_close(a, choices[name](z.T).T):
            return name
    raise InputError(f"The function {where} is not one of {', '.join(choices)}.")


def _is_close(a: ArrayLike, b: ArrayLike) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-5, atol=1e-7)
