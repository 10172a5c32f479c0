"""Compares every layer of a composed model with autodiff, from the innermost layers outwards.

One forward pass records which layers call which, and on what inputs. Each layer is then tested
alone, with its own random upstream gradient, so that it cannot inherit an error from a neighbour.
It can still inherit one from a layer inside it. So if a layer fails, it is tested again with
autodiff in place of the wrong layers found so far, and it is blamed only if it fails again.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from zoo.check.numeric.device import float64_device
from zoo.check.numeric.measures import TOLERANCE, fit, norm
from zoo.check.results import Checked, Finding, GradientCheck, GradientRow, Kind, Unchecked, number
from zoo.layers.base import Key, Layer, Params, Tree, intercepted

_ROUNDING = 1e-12
"""The rounding error in a gradient that is truly 0, relative to the layer's other gradients."""


@dataclass
class _Part:
    """One place in the model. A recurrent cell is one part, with a call for each time step."""

    layer: Layer
    position: str
    calls: list[tuple[Params, Tree]] = field(default_factory=list)
    output_shape: tuple[int, ...] | None = None

    @property
    def label(self) -> str:
        return f"{self.position} {self.layer.name}".strip()


class _Mismatch(NamedTuple):
    """How far one gradient is from autodiff."""

    error: float
    kind: Kind = "unknown"
    text: str = ""
    leaf: str | None = None
    factor: float | None = None


class _NoReference(Exception):
    """Autodiff gives no gradient to compare with."""


def compare_gradients(
    layer: Layer, x: Tree, params: Params | None = None, *, seed: int = 0
) -> GradientCheck:
    """Compares the manual gradients of a model, and of every layer in it, with autodiff."""
    random = np.random.default_rng(seed)
    with jax.enable_x64(True), jax.default_device(float64_device()), jax.disable_jit():
        key = jax.random.key(seed)
        if params is None:
            params = _map_floats(lambda p: _perturbed(p, random), layer.init(key))
        parts = _record(layer, *_map_floats(lambda array: array, (params, x)), key)
        return _judge(parts, lambda part: _compare(part, key, seed))


def _record(model: Layer, params: Params, x: Tree, key: Key) -> list[_Part]:
    """Runs the forward pass, and returns each part before the parts inside it."""
    parts: list[_Part] = []
    inside: dict[str, dict[tuple[int, int], _Part]] = {}
    callers: list[_Part] = []
    alive = []

    def record(layer: Layer, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        params, x, _ = arguments
        alive.append(params)
        if callers:
            siblings = inside.setdefault(callers[-1].position, {})
            new = _Part(layer, f"{callers[-1].position}[{len(siblings)}]")
            part = siblings.setdefault((id(layer), id(params)), new)
        else:
            part = new = _Part(layer, "")
        if part is new:
            parts.append(part)
        jax.debug.callback(lambda *call: part.calls.append(call), params, x)  # also under vmap
        callers.append(part)
        y, cache = function(*arguments)
        callers.pop()
        part.output_shape = next(map(jnp.shape, jax.tree.leaves(y)), None)
        return y, cache

    with intercepted(record):
        model.forward(params, x, key)
    return parts


def _judge(parts: list[_Part], compare: Callable[[_Part], list[_Mismatch]]) -> GradientCheck:
    wrong: dict[Layer, Finding] = {}
    rows: list[GradientRow] = []
    coverage: list[Checked | Unchecked] = []
    for part in reversed(parts):
        file, line = _source_of(part.layer)
        try:
            mismatches = own = compare(part)
            if mismatches[0].error > TOLERANCE and wrong:
                with intercepted(_autodiff_for(set(wrong) - {part.layer})):
                    own = compare(part)
        except _NoReference as reason:
            rows.append(GradientRow(part.label, part.output_shape, "inconclusive"))
            coverage.append(Unchecked(name=part.label, file=file, line=line, reason=str(reason)))
            continue
        error = mismatches[0].error
        verdict: Any = "inherited" if error > TOLERANCE else "correct"
        if own[0].error > TOLERANCE:
            verdict, wrong[part.layer] = "wrong", _finding(part, own, file, line)
        rows.append(GradientRow(part.label, part.output_shape, verdict, error, "autodiff"))
        coverage.append(Checked(name=part.label))
    return GradientCheck(
        "wrong" if wrong else "correct",
        "Each layer was compared with autodiff in float64, with random upstream gradients.",
        tuple(reversed(wrong.values())),
        gradients=tuple(reversed(rows)),
    ).with_coverage(reversed(coverage))


def _compare(part: _Part, key: Key, seed: int) -> list[_Mismatch]:
    """Returns the mismatch of each gradient in the part's worst call, the largest first."""
    random = np.random.default_rng(seed)
    results = [
        sorted(_compare_call(part.layer, *call, key, random), key=lambda each: -each.error)
        for call in part.calls
    ]
    return max((each or [_Mismatch(0.0)] for each in results), key=lambda each: each[0].error)


def _compare_call(
    layer: Layer, params: Params, x: Tree, key: Key, random: np.random.Generator
) -> Iterator[_Mismatch]:
    # Step off any kink or tie, where the derivative is a matter of convention.
    x = _map_floats(lambda array: array + random.uniform(0, 1e-8, array.shape), x)
    y, cache = layer.forward(params, x, key)
    dy = jax.tree.map(lambda a: jnp.asarray(random.normal(size=a.shape)), _only_floats(y))
    try:
        expected = _by_name(_autodiff(layer.forward, params, x, key, dy))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise _NoReference(f"JAX cannot differentiate it: {_first_line(error)}") from error
    if not all(np.isfinite(each).all() for each in expected.values()):
        raise _NoReference("Autodiff gives NaN or infinity on this input.")
    try:
        dparams, dx = layer.backward(params, cache, dy)
    except Exception as error:  # any failure of the user's code is a finding
        yield _Mismatch(np.inf, text=f"it raises {type(error).__name__}: {_first_line(error)}")
        return
    actual = _by_name((dparams, dx))
    noise = _ROUNDING * max(map(norm, [*expected.values(), *jax.tree.leaves(dy)]), default=0)
    for name, truth in expected.items():
        yield _mismatch(name, actual.get(name), truth, noise)


def _mismatch(name: str, gradient: Any, truth: Any, noise: float) -> _Mismatch:
    if gradient is None:
        return _Mismatch(np.inf, "missing", f"{name} is missing", name)
    if gradient.shape != truth.shape:
        text = f"{name} has shape {gradient.shape} instead of {truth.shape}"
        return _Mismatch(np.inf, "shape", text, name)
    if not np.isfinite(gradient).all():
        return _Mismatch(np.inf, "non-finite", f"{name} contains NaN or infinity", name)
    gap = norm(gradient - truth)
    error = gap and gap / max(norm(gradient), norm(truth), noise / TOLERANCE)
    multiple = fit(gradient, truth)
    if multiple.error > TOLERANCE:
        return _Mismatch(error, "unknown", f"{name} has a relative error of {error:.2g}", name)
    kind: Kind = "sign" if abs(multiple.factor + 1) < TOLERANCE else "scale"
    text = f"{name} is {number(multiple.factor)} times the true gradient"
    return _Mismatch(error, kind, text, name, multiple.factor)


def _finding(part: _Part, mismatches: list[_Mismatch], file: Any, line: Any) -> Finding:
    texts = "; ".join(each.text for each in mismatches if each.error > TOLERANCE)
    place = f" at {part.position}" if part.position else ""
    message = f"The backward pass of {part.layer.name}{place} is wrong: {texts}."
    _, kind, _, leaf, factor = mismatches[0]
    return Finding(kind=kind, message=message, file=file, line=line, leaf=leaf, factor=factor)


def _autodiff(forward: Callable[..., Any], params: Params, x: Tree, key: Key, dy: Tree) -> Any:
    """Returns what `backward` should."""
    _, vjp = jax.vjp(lambda params, x: _only_floats(forward(params, x, key)[0]), params, x)
    return _only_floats(vjp(dy))


def _autodiff_for(layers: set[Layer]) -> Callable[..., Any]:
    """An interceptor that replaces the backward pass of these layers with autodiff."""

    def replace(layer: Layer, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if layer not in layers:
            return function(*arguments)
        if method == "forward":
            return function(*arguments)[0], arguments[1:]
        params, (x, key), dy = arguments
        return _autodiff(layer.forward, params, x, key, dy)

    return replace


def _perturbed(parameter: Any, random: np.random.Generator) -> Any:
    """Initial values of 0 and 1 would hide a missing term or factor. Signs are preserved."""
    noise = random.normal(0, 0.2, parameter.shape)
    return jnp.where(parameter == 0, noise, parameter * np.exp(noise))


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(getattr(array, "dtype", type(array)), jnp.floating))


def _only_floats(tree: Tree) -> Tree:
    return jax.tree.map(lambda array: array if _is_float(array) else None, tree)


def _map_floats(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Applies a function to the floating-point arrays, in float64."""
    return jax.tree.map(
        lambda a: function(jnp.asarray(a, jnp.float64)) if _is_float(a) else jnp.asarray(a), tree
    )


def _by_name(gradients: tuple[Params, Tree]) -> dict[str, Any]:
    return {
        name + jax.tree_util.keystr(path): np.asarray(leaf)
        for name, tree in zip(("dparams", "dx"), gradients, strict=True)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _source_of(layer: Layer) -> tuple[str | None, int | None]:
    code = getattr(inspect.unwrap(layer.backward.original), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else (None, None)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
