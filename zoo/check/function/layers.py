"""`check_layer`: a backward rule, checked under upstream gradients that the check draws."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zoo.check.calls import as_tensor, guarded
from zoo.check.findings import number
from zoo.check.function.interfaces import Backward, Layer
from zoo.check.function.objective import Objective
from zoo.check.function.report import (
    IGNORES_UPSTREAM,
    FunctionCheck,
    LeafFinding,
    check_objective,
    with_coverage,
    with_findings,
)
from zoo.check.numeric.measures import Tensor, least_squares, relative_error
from zoo.check.program.functions import locate, with_places
from zoo.check.tape.runs import same_random_numbers

_UNIT_ROUNDOFF = {"float16": 2**-11, "bfloat16": 2**-8}
_ROUNDINGS = 16
"""How many rounding errors of its own type may separate a gradient from its float64 value."""


def check_layer(
    forward: Any, backward: Any, *inputs: Any, seed: int = 0, lines: bool = True
) -> FunctionCheck:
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
        layer: Layer = guarded(Layer, "The layer")(forward, backward, inputs)
        outputs = guarded(layer.outputs, "The layer")([x * 1 for x in layer.values])
        left_out = layer.left_out
    random = np.random.default_rng(seed)
    first, second = ([scale * _upstream(np.shape(x), random) for x in outputs] for scale in (1, -2))

    def cost(values: dict[str, Any]) -> Any:
        with same_random_numbers():  # for a dropout mask
            pairs = zip(layer.outputs(list(values.values())), first, strict=True)
        return sum((_wide(x) * up).sum() for x, up in pairs)

    def gradient(values: dict[str, Any], upstreams: list[Tensor] = first) -> dict[str, Any]:
        with same_random_numbers():
            outputs, pull = layer.run(list(values.values()))
            gradients = pull([_like(x, up) for x, up in zip(outputs, upstreams, strict=True)])
        return dict(zip(layer.names, gradients, strict=True))

    values = OrderedDict(zip(layer.names, layer.values, strict=True))
    objective = Objective(cost, gradient, values, role="The layer")
    result = check_objective(objective, seed)
    own, other = objective.as_given(gradient), objective.as_given(lambda x: gradient(x, second))
    findings = [_named_if_ignoring(f, own[f.leaf], other[f.leaf]) for f in result.findings]
    findings = findings or list(_only_in_own_type(objective, own))
    if findings and lines:

        def run(values: Sequence[Any]) -> tuple[list[Any], Backward]:
            outputs, pull = layer.run_directly(values)
            return outputs, lambda upstreams: [0.0 if g is None else g for g in pull(upstreams)]

        call, names = "descend_layer(run, values())", {"run": run, "values": objective.wide_leaves}
        located = locate(lambda: objective.as_given(gradient), call, seed, **names)
        findings = [
            *with_places(findings, [{layer.names.index(f.leaf)} for f in findings], located)
        ]
    return with_coverage(with_findings(result, findings), layer.rule, left_out)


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


def _named_if_ignoring(finding: LeafFinding, own: Any, other: Any) -> LeafFinding:
    if own is None or other is None or finding.kind in ("shape", "missing"):
        return finding
    if not np.array_equal(as_tensor(own, finding.leaf), as_tensor(other, finding.leaf)):
        return finding
    message = f"The gradient of {finding.leaf} {IGNORES_UPSTREAM}"
    return replace(finding, kind="missing", message=message, factor=None)


def _only_in_own_type(objective: Objective, own: dict[str, Any]) -> Iterator[LeafFinding]:
    """The rule is right in float64. In the inputs' type it may overflow, or take another branch."""
    for name, wide in zip(objective.names, objective.gradient(objective.start), strict=True):
        dtype = str(getattr(own[name], "dtype", "float64")).removeprefix("torch.")
        if wide is None or "float" not in dtype or dtype == "float64":
            continue
        narrow, start = as_tensor(own[name], name), f"In {dtype}, the gradient of {name}"
        allowed = max(_ROUNDINGS * _UNIT_ROUNDOFF.get(dtype, 0), 1e-3)
        (factor,), _ = least_squares(narrow, [wide])
        error, scatter = relative_error(narrow, wide), relative_error(narrow, factor * wide)
        if np.isfinite(wide).all() and not np.isfinite(narrow).all():
            yield LeafFinding(leaf=name, kind="non-finite", message=f"{start} is NaN or infinite.")
        elif wide.size > 3 and factor and error > max(allowed, 8 * scatter):
            message = f"{start} is {number(round(factor, 2))} times what it should be."
            yield LeafFinding(leaf=name, kind="scale", message=message, factor=float(factor))
