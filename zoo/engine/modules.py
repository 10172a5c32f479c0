"""The state inside flax NNX and Equinox modules: running statistics, buffers and random streams.

Neither library is imported here. If the parameters hold its objects, the user has imported it.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval

from zoo.engine.task import Params
from zoo.errors import InputError

Paths = frozenset[str]
"""Leaves of a pytree, as `jax.tree_util.keystr` names them."""


def nnx_state(params: Params) -> Paths:
    """Returns the leaves of NNX objects that are not an `nnx.Param`, which NNX does not train."""
    nnx = sys.modules.get("flax.nnx")
    if nnx is None:
        return frozenset()
    state = _paths_within(params, (nnx.Module, nnx.Variable)) - _paths_within(params, nnx.Param)
    if state and len(state) == len(jax.tree.leaves(params)):
        raise InputError("The model has nothing to train. Declare its weights as `nnx.Param`.")
    return state


def holds(params: Params, library: str | None = None) -> bool:
    """Whether there are modules of this library, or of either."""
    kinds = module_types(library)
    nodes = jax.tree.leaves(params, is_leaf=lambda node: isinstance(node, kinds))
    return any(isinstance(node, kinds) for node in nodes)


def equinox_buffers(traced: Params, concrete: Params) -> Paths:
    """Returns the leaves of Equinox modules that `eqx.filter_grad` would not differentiate.

    Those include a swept dropout rate, which is an array only because it is traced. `concrete` are
    the parameters from the same settings as Python floats.
    """
    leaves = _leaves_by_path(concrete)
    floats = {path for path, leaf in leaves.items() if jnp.issubdtype(leaf.dtype, jnp.inexact)}
    return _paths_within(traced, _imported("equinox", "Module")) - floats


def is_equinox_state(node: Any) -> bool:
    return isinstance(node, _imported("equinox.nn", "State"))


def equinox_state(params: Params) -> Paths:
    """Returns the leaves of the one `eqx.nn.State` in `params`, which the loss replaces."""
    if sum(map(is_equinox_state, jax.tree.leaves(params, is_leaf=is_equinox_state))) != 1:
        raise InputError(
            "The loss returns an `eqx.nn.State`, so `init` must return (model, state)."
        )
    return _paths_within(params, _imported("equinox.nn", "State"))


def with_equinox_state(params: Params, state: Any) -> Params:
    return jax.tree.map(
        lambda node: state if is_equinox_state(node) else node, params, is_leaf=is_equinox_state
    )


def refuse_equinox_state(trained: Params) -> None:
    if _paths_within(trained, _imported("equinox.nn", "State")):
        raise InputError(
            "The parameters have an `eqx.nn.State` that the loss does not return, so it would "
            "never be updated. Return (cost, new_state) from `loss`."
        )


def refuse_discarded_updates(loss: Callable[[Params], Any], params: Params, state: Paths) -> None:
    """Raises if `loss` computes an unused value from state that it leaves unchanged.

    This pattern appears when the loss updates a copy of the module instead of the module.
    """
    traced = jax.make_jaxpr(loss)(params).jaxpr
    live, _ = partial_eval.dce_jaxpr(traced, [True] * len(traced.outvars), instantiate=True)

    def uses(jaxpr: Any, position: int) -> int:
        return sum(used is jaxpr.invars[position] for eqn in jaxpr.eqns for used in eqn.invars)

    for position, (path, leaf) in enumerate(_leaves_by_path(params).items()):
        is_unchanged = any(result is traced.invars[position] for result in traced.outvars)
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)  # its counter changes
        is_discarded = uses(live, position) < uses(traced, position)
        if path in state and is_unchanged and is_discarded and not is_key:
            raise InputError(
                f"The task discards its update of params{path}, so that state would stay at its "
                "initial value. In `loss`, call the module that is passed in and not a copy such "
                "as `nnx.clone` makes, and leave the task's `gradients` to autodiff."
            )


def without(params: Params, state: Paths) -> Params:
    """The same pytree, with None in place of each leaf of the state."""
    return _replaced(params, dict.fromkeys(state))


def with_state(params: Params, source: Params, state: Paths) -> Params:
    """`params`, with each leaf of the state taken from `source`."""
    leaves = _leaves_by_path(source)
    return _replaced(params, {path: leaves[path] for path in state})


def copied(params: Params) -> Params:
    """Copies the containers but not the arrays, so that a task may mutate the result."""
    return jax.tree.map(lambda leaf: leaf, params)


def module_types(library: str | None = None) -> tuple[type, ...]:
    libraries = [library] if library else ["equinox", "flax.nnx"]
    return tuple(kind for name in libraries for kind in _imported(name, "Module"))


def _imported(library: str, name: str) -> tuple[type, ...]:
    """Returns a class for `isinstance`, or none if its library has not been imported."""
    return (getattr(sys.modules[library], name),) if library in sys.modules else ()


def _replaced(params: Params, leaves: Mapping[str, Any]) -> Params:
    return jax.tree.map_with_path(
        lambda path, leaf: leaves.get(jax.tree_util.keystr(path), leaf),
        params,
        is_leaf=lambda node: node is None,
    )


def _leaves_by_path(params: Params) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(params)}


def _paths_within(params: Params, types: type | tuple[type, ...]) -> Paths:
    nodes = jax.tree.leaves_with_path(params, is_leaf=lambda node: isinstance(node, types))
    return frozenset(
        jax.tree_util.keystr((*outer, *inner))
        for outer, node in nodes
        if isinstance(node, types)
        for inner, _ in jax.tree.leaves_with_path(node)
    )
