"""JAX's loops, `vmap` and optax's updates, as plain Python that the tape can follow.

Each takes the recorder, the site of the call and the original function, as in `substitutes`.
"""

import builtins
import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from zoo.check.tape.calls import Operation
from zoo.check.tape.rewrite import RECORDER

if TYPE_CHECKING:
    from zoo.check.tape.recorder import Recorder


def _scan(
    recorder: "Recorder",
    site: int,
    _: Any,
    f: Any,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    **options: Any,
) -> Any:
    jax = sys.modules["jax"]
    count = len(jax.tree.leaves(xs)[0]) if length is None else length
    carry, ys, order = _as_arrays(init), [], slice(None, None, -1 if reverse else 1)
    for i in recorder.loop(site, range(count)[order]):
        carry, y = f(carry, jax.tree.map(lambda x, i=i: _taken(recorder, x, i, 0), xs))
        ys.append(y)
    return carry, _stacked(recorder, ys[order], 0)


def _fori_loop(
    recorder: "Recorder",
    site: int,
    _: Any,
    lower: int,
    upper: int,
    body_fun: Any,
    init_val: Any,
    **options: Any,
) -> Any:
    value = _as_arrays(init_val)
    for i in recorder.loop(site, range(lower, upper)):
        value = body_fun(sys.modules["jax.numpy"].asarray(i), value)
    return value


def _while_loop(
    recorder: "Recorder", site: int, _: Any, cond_fun: Any, body_fun: Any, init_val: Any
) -> Any:
    value = _as_arrays(init_val)
    for _ in recorder.forever(site):
        if not cond_fun(value):
            break
        value = body_fun(value)
    return value


def _vmap(
    recorder: "Recorder",
    site: int,
    vmap: Any,
    fun: Any,
    in_axes: Any = 0,
    out_axes: Any = 0,
    **options: Any,
) -> Any:
    jax, original = sys.modules["jax"], vmap(fun, in_axes, out_axes, **options)

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        is_traced = any(isinstance(x, jax.core.Tracer) for x in leaves)
        if (
            is_traced
            or not jax.config.jax_disable_jit
            or kwargs
            or options
            or type(out_axes) is not int
        ):
            return original(*args, **kwargs)
        axes = jax.api_util.flatten_axes(
            "vmap", tree, tuple(in_axes) if type(in_axes) is list else in_axes
        )
        pairs = list(zip(leaves, axes, strict=True))
        count = next(x.shape[axis] for x, axis in pairs if axis is not None)
        current = getattr(builtins, RECORDER)  # the function may outlive its run
        results = [
            fun(*tree.unflatten([x if a is None else _taken(current, x, i, a) for x, a in pairs]))
            for i in range(count)
        ]
        return _stacked(current, results, out_axes)

    return mapped


def _directly(recorder: "Recorder", site: int, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Without jit, `cond` and `switch` call the chosen branch, which is then recorded."""
    return function(*args, **kwargs)


def _gradient_descent(
    recorder: "Recorder", site: int, _: Any, updates: Any, state: Any, *args: Any, **kwargs: Any
) -> Any:
    steps = sys.modules["jax"].tree.map(
        lambda g: recorder.binary(site + 1, "mul", -0.001, g), updates
    )
    return steps, state


def _apply_updates(recorder: "Recorder", site: int, _: Any, params: Any, updates: Any) -> Any:
    return sys.modules["jax"].tree.map(
        lambda p, u: recorder.binary(site, "add", p, u), params, updates
    )


def _as_arrays(tree: Any) -> Any:
    jax = sys.modules["jax"]
    return jax.tree.map(lambda x: jax.numpy.asarray(x) if type(x) in (int, float) else x, tree)


def _taken(recorder: "Recorder", x: Any, i: int, axis: int) -> Any:
    take = sys.modules["jax.lax"].dynamic_index_in_dim  # compiled once for all indices
    return recorder.apply(-1, Operation("take", lambda x: take(x, i, axis % x.ndim, False)), x)


def _stacked(recorder: "Recorder", trees: list[Any], axis: int) -> Any:
    jax = sys.modules["jax"]
    stack = Operation("stack", lambda parts: jax.numpy.stack(parts, axis))
    return jax.tree.map(lambda *parts: recorder.apply(-1, stack, list(parts)), *trees)


JAX_SUBSTITUTES: dict[tuple[str, str], Callable[..., Any]] = {
    ("jax", "scan"): _scan,
    ("jax", "fori_loop"): _fori_loop,
    ("jax", "while_loop"): _while_loop,
    ("jax", "vmap"): _vmap,
    ("jax", "cond"): _directly,
    ("jax", "switch"): _directly,
    ("optax", "update_fn"): _gradient_descent,
    ("optax", "update"): _gradient_descent,
    ("optax", "apply_updates"): _apply_updates,
}
