"""`check_layer`: a backward rule, checked under upstream gradients that the check draws."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zoo.check.calls import as_tensor, guarded
from zoo.check.declared import declare_outputs
from zoo.check.function.interfaces import LayerAdapter
from zoo.check.function.objective import Objective
from zoo.check.function.report import (
    IGNORES_UPSTREAM,
    check_objective,
    with_coverage,
    with_findings,
    with_lines,
)
from zoo.check.numeric.measures import Tensor, fit, relative_error
from zoo.check.results import Finding, GradientCheck, number
from zoo.check.tape.recorder import Recorder
from zoo.check.tape.runs import same_random_numbers

_UNIT_ROUNDOFF = {"float16": 2**-11, "bfloat16": 2**-8}
_ROUNDINGS = 16
"""How many rounding errors of its own type may separate a gradient from its float64 value."""


def check_layer(
    forward: Any, backward: Any, *inputs: Any, seed: int = 0, lines: bool = True
) -> GradientCheck:
    """Checks a layer's backward pass at the given inputs, with random upstream gradients.

    Args:
        forward: A function of `inputs` that returns `(output, cache)`. There may be several
            outputs. If `backward` is None, it is instead a function with its own rule, such as a
            `jax.custom_vjp` or a `torch.autograd.Function`, or an object with `forward` and
            `backward` methods.
        backward: A function `backward(upstream, cache)` that returns the gradient of each input,
            or None.
        *inputs: The layer's inputs. Those that are not floats are passed on unchanged.
        seed: Selects the upstream gradients.
        lines: Whether to search the source for each mistake's line and fix, which takes longer.

    Returns:
        The verdict, the findings and the error of each input's gradient.

    Raises:
        InputError: If the layer fails, or if no input holds floats.

    Examples:
        >>> def forward(x):
        ...     return np.tanh(x), x
        >>> def backward(upstream, x):
        ...     return upstream * (1 - np.tanh(x) ** 2)
        >>> zoo.check_layer(forward, backward, np.array([0.3, -1.1])).verdict
        'correct'
    """
    with same_random_numbers():
        layer: LayerAdapter = guarded(LayerAdapter, "The layer")(forward, backward, inputs)
        outputs = guarded(layer.outputs, "The layer")([x * 1 for x in layer.values])
        left_out = layer.left_out
    random = np.random.default_rng(seed)
    first, second = ([scale * _upstream(np.shape(x), random) for x in outputs] for scale in (1, -2))

    def cost(values: dict[str, Any]) -> Any:
        with same_random_numbers():  # for a dropout mask
            return weighted_sum(layer.outputs(list(values.values())), first)

    def gradient(values: dict[str, Any], upstreams: list[Tensor] = first) -> dict[str, Any]:
        with same_random_numbers():
            outputs, pull = layer.run(list(values.values()))
            gradients = pull([_like(x, up) for x, up in zip(outputs, upstreams, strict=True)])
        return dict(zip(layer.names, gradients, strict=True))

    values = OrderedDict(zip(layer.names, layer.values, strict=True))
    objective = Objective(cost, gradient, values, role="The layer")
    result = check_objective(objective, seed)
    own, other = objective.as_given(gradient), objective.as_given(lambda x: gradient(x, second))
    findings = [_named_if_ignoring(finding, own, other) for finding in result.findings]
    result = with_findings(result, findings or list(_only_in_own_type(objective, own)))

    def evaluate(recorder: Recorder, values: dict[str, Any]) -> dict[str, Any]:
        outputs, pull = layer.run_directly(list(values.values()))
        return dict(zip(values, pull(declare_outputs(recorder, outputs)), strict=True))

    if result.findings and lines:
        result = with_lines(result, objective, evaluate, seed)
    return with_coverage(result, layer.rule, left_out)


def weighted_sum(outputs: list[Any], upstreams: list[Tensor]) -> Any:
    return sum((_wide(x) * up).sum() for x, up in zip(outputs, upstreams, strict=True))


def _upstream(shape: tuple[int, ...], random: np.random.Generator) -> Tensor:
    """Odd multiples of 1/32, which every float type holds. A single value is negative."""
    signs = random.choice([-1, 1], shape) if np.prod(shape) > 1 else -1
    return np.asarray(signs * (2 * random.integers(4, 32, shape) + 1) / 32)


def _wide(x: Any) -> Any:
    is_traced = isinstance(x, jax.core.Tracer)
    return x.astype(jnp.result_type(float)) if is_traced else as_tensor(x, "An output")


def _like(x: Any, values: Tensor) -> Any:
    if hasattr(x, "new_tensor"):
        return x.new_tensor(values)
    if isinstance(x, jax.Array):
        return jnp.asarray(values, x.dtype)
    return np.array(values, x.dtype) if hasattr(x, "dtype") else float(values)


def _named_if_ignoring(finding: Finding, first: dict[Any, Any], second: dict[Any, Any]) -> Finding:
    """`first` and `second` are the gradients under two different upstream gradients."""
    own, other = first[finding.leaf], second[finding.leaf]
    if own is None or other is None or finding.kind in ("shape", "missing"):
        return finding
    if not np.array_equal(as_tensor(own, "A gradient"), as_tensor(other, "A gradient")):
        return finding
    message = f"The gradient of {finding.leaf} {IGNORES_UPSTREAM}"
    return replace(finding, kind="missing", message=message, factor=None)


def _only_in_own_type(objective: Objective, own: dict[str, Any]) -> Iterator[Finding]:
    """The rule is right in float64. In the inputs' type it may overflow, or take another branch."""
    for name, wide in zip(objective.names, objective.gradient(objective.start), strict=True):
        dtype = str(getattr(own[name], "dtype", "float64")).removeprefix("torch.")
        if wide is None or "float" not in dtype or dtype == "float64":
            continue
        narrow, start = as_tensor(own[name], name), f"In {dtype}, the gradient of {name}"
        allowed = max(_ROUNDINGS * _UNIT_ROUNDOFF.get(dtype, 0), 1e-3)
        factor = fit(narrow, wide).factor
        error, scatter = relative_error(narrow, wide), relative_error(narrow, factor * wide)
        if np.isfinite(wide).all() and not np.isfinite(narrow).all():
            yield Finding(leaf=name, kind="non-finite", message=f"{start} is NaN or infinite.")
        elif wide.size > 3 and factor and error > max(allowed, 8 * scatter):
            message = f"{start} is {number(round(factor, 2))} times what it should be."
            yield Finding(leaf=name, kind="scale", message=message, factor=float(factor))
