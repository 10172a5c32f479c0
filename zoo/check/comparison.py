"""The zoo's own backprop, three ways: by hand, by `jax.grad` and by finite differences."""

import math
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int

from zoo import nn
from zoo.check.numeric.device import float64_device
from zoo.check.numeric.differences import STENCIL, Slope, slope
from zoo.check.numeric.measures import Tensor, norm, relative_error
from zoo.check.results import Verdict
from zoo.errors import unknown
from zoo.support.display import Displayed, Row

TOLERANCES = {"float64": 1e-10, "float32": 1e-4}
"""The largest relative error of a tensor. Finite differences may add their own estimated error."""
MAX_ENTRIES = 100
"""Finite differences check a random sample of this many entries in a larger tensor."""
_STEP = 1e-5


@dataclass(frozen=True)
class TensorComparison:
    name: str
    shape: tuple[int, ...]
    against_autodiff: float
    against_differences: float
    agrees: bool


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """The result of `compare`. Print it for a table of the errors and times.

    Attributes:
        verdict: `"correct"` if every tensor agrees with both references, and `"wrong"` otherwise.
        model: The name of the model.
        device: The platform on which the gradients were computed, such as `"cpu"`.
        dtype: The floating-point type in which they were computed.
        tolerance: The largest relative error that was accepted.
        tensors: Each gradient's relative errors, `against_autodiff` and `against_differences`.
        seconds: The time for one gradient by each method, excluding compilation.

    Examples:
        >>> params = {"W1": np.array([[0.3, -0.2]]), "b1": np.array([[0.1]])}
        >>> result = zoo.check.compare(nn.logistic(2), params, np.eye(2), np.array([[0.0, 1.0]]))
        >>> [(each.name, each.agrees) for each in result.tensors]
        [('dW1', True), ('db1', True)]
    """

    verdict: Verdict
    model: str
    device: str
    dtype: str
    tolerance: float
    tensors: tuple[TensorComparison, ...]
    seconds: dict[str, float]

    def _rows(self) -> list[Row]:
        milliseconds = {f"{method}_ms": 1e3 * taken for method, taken in self.seconds.items()}
        return [
            {
                "model": self.model,
                "on": f"{self.device} {self.dtype}",
                "tensor": tensor.name,
                "vs_autodiff": tensor.against_autodiff,
                "vs_differences": tensor.against_differences,
                "agrees": tensor.agrees,
                **(dict.fromkeys(milliseconds) if number else milliseconds),
            }
            for number, tensor in enumerate(self.tensors)
        ]

    def _paragraphs(self) -> list[str]:
        return [f"Verdict: {self.verdict}, to a relative error of {self.tolerance:g}."]


def compare(
    net: nn.Architecture,
    params: nn.Params,
    X: Float[ArrayLike, "n0 m"],
    Y: Float[ArrayLike, "nL m"],
    l2: float = 0.0,
    weights: Float[ArrayLike, "..."] | None = None,
    *,
    dtype: str = "float64",
    device: Any = None,
    name: str | None = None,
) -> Comparison:
    """Compares a network's manual gradients with `jax.grad` and with finite differences.

    Args:
        net: The architecture.
        params: The parameters at which to compare the gradients.
        X: The inputs, one example per column.
        Y: The targets, one example per column.
        l2: The strength of the L2 penalty.
        weights: Optional weights on the loss, as in `nn.cost`.
        dtype: `"float64"` or `"float32"`, for the manual gradients and `jax.grad`. Finite
            differences always run in float64 on the CPU.
        device: The JAX device for the manual gradients and `jax.grad`. By default, the CPU.
        name: The model's name in the report. By default, that of `net`.

    Returns:
        The relative errors of each gradient, the time of each method, and the verdict.

    Examples:
        >>> params = {"W1": np.array([[0.3, -0.2]]), "b1": np.array([[0.1]])}
        >>> zoo.check.compare(nn.logistic(2), params, np.eye(2), np.array([[0.0, 1.0]])).verdict
        'correct'
    """
    if dtype not in TOLERANCES:
        raise unknown("dtype", dtype, TOLERANCES)
    device, tolerance = device or float64_device(), TOLERANCES[dtype]
    point = jax.tree.map(lambda x: np.asarray(x, dtype), (params, net, X, Y, l2, weights))
    entries = _sampled_entries(net)
    mask_key = jax.random.PRNGKey(0)  # the same units are dropped for all three

    with jax.default_matmul_precision("highest"):
        with jax.enable_x64(dtype == "float64"):
            placed = jax.device_put((*point, mask_key), device)
            manual, manual_time = _timed(lambda *at: nn.cost_and_gradients(*at)[1], *placed)
            autodiff, autodiff_time = _timed(jax.grad(nn.cost), *placed)
        with jax.enable_x64(True):
            exact = jax.device_put((*jax.tree.map(np.float64, point), mask_key), float64_device())
            costs, differences_time = _timed(_perturbed_costs, entries, *exact)

    tensors = []
    for key, (shape, _, _) in net.parameters.items():
        rounding = 4 * np.finfo(float).eps * np.abs(costs[key]).max()
        differences = slope(costs[key].T, _STEP, rounding)
        sampled = manual[key].ravel()[entries[key]]
        error = relative_error(manual[key], autodiff[key])
        agrees = error <= tolerance and _within(sampled, differences, tolerance)
        tensors.append(
            TensorComparison(
                f"d{key}", shape, error, relative_error(sampled, differences.value), agrees
            )
        )
    return Comparison(
        verdict="correct" if all(tensor.agrees for tensor in tensors) else "wrong",
        model=name or net.name,
        device=device.platform,
        dtype=dtype,
        tolerance=tolerance,
        tensors=tuple(tensors),
        seconds={"manual": manual_time, "autodiff": autodiff_time, "differences": differences_time},
    )


def _within(gradient: Tensor, differences: Slope, tolerance: float) -> bool:
    beyond_their_error = np.maximum(np.abs(gradient - differences.value) - differences.error, 0)
    return norm(beyond_their_error) <= tolerance * norm(gradient)


def _sampled_entries(net: nn.Architecture) -> dict[str, Int[np.ndarray, " k"]]:
    random = np.random.default_rng(0)
    sizes = {key: math.prod(parameter.shape) for key, parameter in net.parameters.items()}
    return {key: random.choice(n, min(n, MAX_ENTRIES), replace=False) for key, n in sizes.items()}


def _perturbed_costs(
    entries: dict[str, Int[Array, " k"]], params: nn.Params, *rest: Any
) -> dict[str, Float[Array, "k 5"]]:
    """The cost with each chosen entry moved, alone, to each point of the stencil."""
    theta, unravel = ravel_pytree(params)
    positions = unravel(jnp.arange(theta.size, dtype=theta.dtype))
    chosen, regroup = ravel_pytree({key: positions[key].ravel()[entries[key]] for key in entries})

    def cost_at(position: Array, step: Array) -> Array:
        return nn.cost(unravel(theta.at[position].add(step)), *rest)

    along_stencil = jax.vmap(cost_at, in_axes=(None, 0))
    costs = jax.lax.map(lambda at: along_stencil(at, _STEP * STENCIL), chosen.astype(int))
    by_tensor: dict[str, Array] = jax.vmap(regroup, in_axes=1, out_axes=1)(costs)
    return by_tensor


def _timed(function: Callable[..., nn.Params], *args: Any) -> tuple[dict[str, Tensor], float]:
    compiled = jax.jit(function)
    result = jax.block_until_ready(compiled(*args))
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(compiled(*args)), number=1))
    return {key: np.asarray(value, float) for key, value in result.items()}, seconds
