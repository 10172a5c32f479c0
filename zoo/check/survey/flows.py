"""What each value of a running program may have been computed from."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from zoo.check.tape.arrays import kind

_MAX_LEAVES, _MAX_DEPTH = 1000, 6


class Flow(NamedTuple):
    """The first five fields are sets of update sites, with one bit for each site."""

    depends: int = 0
    """The sites whose results it was computed from."""
    carries: int = 0
    """The sites whose result it still is, apart from scaling, shifting, clipping or copying."""
    decays: int = 0
    """The sites of whose result, or its distance to some target, it is a multiple."""
    samples: int = 0
    """The sites whose first result it was computed from, other than through a later update."""
    result_of: int = 0
    """The site whose result it is, if any."""
    step: int = 0
    """The number of checked training steps that had begun when the carried value was made."""
    branch: int = 0
    """A site on the way to it that no judged step ran, though a checked loop did. 0 is none."""


def merged(flows: Iterable[Flow]) -> Flow:
    depends = carries = samples = step = branch = 0
    for flow in flows:
        depends |= flow.depends
        carries |= flow.carries
        samples |= flow.samples
        branch = branch or flow.branch
        step = max(step, flow.step) if flow.carries else step
    return Flow(depends, carries, samples=samples, step=step, branch=branch)


class Flows:
    """The flow of each number and array. All the views of an array share one."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Flow, object]] = {}

    def __len__(self) -> int:
        return len(self._known)

    def get(self, x: Any) -> Flow | None:
        known = self._known.get(id(_owner(x)))
        return known[0] if known else None

    def set(self, x: Any, flow: Flow) -> None:
        reference = owner = _owner(x)
        key, known = id(owner), self._known
        # A number cannot be referenced weakly. It is kept alive, so that its id is not reused.
        if not isinstance(owner, float):
            with suppress(TypeError):
                reference = weakref.ref(owner, lambda _: known.pop(key, None))
        known[key] = flow, reference


def is_value(x: object) -> bool:
    """Whether it is a float or an array of any library, and has an identity of its own."""
    if isinstance(x, float):
        return True
    is_array = hasattr(type(x), "shape") and hasattr(type(x), "ndim")
    return (is_array and not isinstance(x, np.bool_)) or "Tracer" in type(x).__name__


def size_of(x: object) -> int:
    return 1 if isinstance(x, float) else int(np.prod(getattr(x, "shape", ())))


def values_in(tree: object) -> list[Any]:
    return [x for _, x in values_by_path(tree)]


def values_by_path(tree: object, path: str = "") -> list[tuple[str, Any]]:
    """The floats and arrays in containers and objects. A long list is known by its first items."""
    return [pair for pair in islice(_leaves(tree, path), _MAX_LEAVES) if is_value(pair[1])]


def _leaves(tree: Any, path: str, depth: int = _MAX_DEPTH) -> Iterator[tuple[str, Any]]:
    """Each item that holds no others, with the subscripts and attributes that lead to it."""
    children: Iterable[tuple[str, Any]]
    if is_value(tree) or not depth:
        children = ()
    elif isinstance(tree, list | tuple):
        children = ((f"[{i}]", item) for i, item in enumerate(tree))
    elif isinstance(tree, Mapping):
        children = ((f"[{key!r}]", item) for key, item in tree.items())
    elif type(tree).__module__ != "builtins" and not isinstance(tree, type):
        children = ((f".{name}", item) for name, item in _attributes(tree).items())
    else:
        children = ()
    is_leaf = True
    for step, child in children:
        is_leaf = False
        yield from _leaves(child, path + step, depth - 1)
    if is_leaf:
        yield path, tree


def _attributes(x: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(x, "__dict__"))
    except AttributeError:
        return {}


def _owner(x: Any) -> Any:
    if kind(x) == "torch":
        with suppress(RuntimeError, NotImplementedError):  # sparse and batched tensors have none
            return x.untyped_storage()
    if isinstance(x, np.ndarray) and is_value(x.base):
        return _owner(x.base)
    return x
