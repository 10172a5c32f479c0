"""What rewritten code calls: each method does what the original did, and notes it on the tape."""

import copy
import itertools
import operator
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from zoo.check.tape.arrays import ARRAYS, MUTABLE, as_numpy, in_library, kind, wide_type, widened
from zoo.check.tape.calls import GENERATORS, Operation, on_a_copy, operation, seeded
from zoo.check.tape.graph import SUMS, Key, Node, Tape, nodes_in
from zoo.check.tape.loops import Loop, note_feedback
from zoo.check.tape.memory import Memory

OUT_OF_TIME = "The time limit was reached."
_MOST_NODES = 2_000_000
_MOST_SLOTS = 600_000_000
_SECONDS_AFTER_TRAINING = 2
"""How long to wait for a program to train another model."""
_GUARDS = frozenset(float(f"1e-{digits}") for digits in range(4, 13))
_SMALLEST_GUARD = 1e-13
_NUMBERS = (*ARRAYS, "float")
_ITERATING = (zip, enumerate, reversed, list, tuple, map, iter)


class Stop(BaseException):
    """Ends the program. It is no Exception, so that the program does not catch it."""


@dataclass(frozen=True)
class Plan:
    """How a run differs from the program as it stands. The empty plan is the first run."""

    values: Mapping[Key, np.ndarray] = field(default_factory=dict)
    """Put in place of the results at these keys."""
    tables: Mapping[Key, Callable[[tuple[int, ...]], np.ndarray]] = field(default_factory=dict)
    """For updates of part of an array, a value for the whole of it, given its shape."""
    lengths: Mapping[Key, int] | None = None
    """The iterations after which loops end. The first run finds them."""
    whole: frozenset[int] = frozenset()
    """The sites of loops that are known not to train."""
    last_loop: Key | None = None
    """The program ends when this loop does."""
    unclipped: frozenset[int] = frozenset()
    watched: frozenset[int] | None = None
    """Only these sites are recorded, if any are given."""
    widens: bool = True
    """Whether other calls have to be intercepted too, to keep their results in float64."""


class Recorder:
    index = np.s_

    def __init__(self, plan: Plan, deadline: float):
        self.plan, self.tape = plan, Tape()
        self.loops: list[Loop] = []
        self.lengths: dict[Key, int] = {}
        self.replaced: list[Node] = []
        self.guards: set[int] = set()
        """The sites of sums such as `p + 1e-8`, whose constant was made too small to matter."""
        self.has_widened = False
        self.paused = plan.last_loop is not None
        """Nothing is recorded meanwhile, as before the loop that is to be judged."""
        self.probe: Callable[[dict[str, Any]], None] = lambda names: None
        """An edit may call this, to look at the variables where it stands."""
        self._memory, self._deadline = Memory(self.tape), deadline
        self._patience = deadline
        self._runs: Counter[int] = Counter()
        self._loop: Loop | None = None
        self._seeds = itertools.count()

    def binary(self, site: int, name: str, left: Any, right: Any) -> Any:
        function = getattr(operator, name)
        kinds = kind(type(left)), kind(type(right))
        if "other" in kinds or not (kinds[0] in _NUMBERS or kinds[1] in _NUMBERS):
            self._runs[site] += 1
            return function(left, right)
        if name == "mul" and np.matrix in (type(left), type(right)):
            name = "matmul" if np.ndim(left) and np.ndim(right) else name
        return self._apply(site, Operation(name, function), left, right)

    def negative(self, site: int, x: Any) -> Any:
        if kind(type(x)) not in _NUMBERS:
            return -x
        return self._apply(site, Operation("neg", operator.neg), x)

    def literal(self, site: int, x: float) -> Any:
        return self._apply(site, Operation("literal", lambda: x * 1.0))

    def transposed(self, site: int, x: Any, name: str) -> Any:
        if kind(type(x)) != "jax":  # any other's is a view
            return getattr(x, name)
        return self._apply(site, Operation(name, operator.attrgetter(name)), x)

    def callee(self, site: int, function: Any) -> Any:
        if type(function) is FunctionType and function.__module__ == "__main__":
            return function
        if id(function) in GENERATORS:
            return seeded(function, self._seeds)
        recorded = self.plan.watched is None or site in self.plan.watched
        if not (recorded or self.plan.widens):
            return function
        if found := operation(function):
            return partial(self._call, site, found, recorded)
        if recorded and any(function is each for each in _ITERATING):
            return lambda *args, **kw: function(*(self.elements(site, x) for x in args), **kw)
        if recorded and (function is copy.deepcopy or function is copy.copy):
            return partial(self._copy, site, function)
        return function

    def indexed(self, site: int, x: Any) -> Any:
        is_followed = kind(type(x)) in (*MUTABLE, "jax") or x is np.c_ or x is np.r_
        return _Indexed(self, site, x) if is_followed else x

    def elements(self, site: int, x: Any) -> Any:
        """Iterating over a vector makes new numbers, which have to be followed."""
        library = kind(type(x))
        if self.paused:
            return x
        if (library == "numpy" and x.ndim == 1 and x.dtype.kind == "f") or library == "jax":
            return [self.get_item(site, x, i) for i in range(len(x))]
        return x

    def get_item(self, site: int, x: Any, index: Any) -> Any:
        if kind(type(x)) == "jax":
            return self._apply(site, Operation("getitem", lambda array: array[index]), x)
        if x is np.c_ or x is np.r_:
            return self._apply(site, Operation("concatenate", x.__getitem__), index)
        result = x[index]
        if self.paused or (array := as_numpy(x)).dtype.kind != "f":
            return result
        value = result if kind(type(result)) == "float" else as_numpy(result)
        if isinstance(value, float) or (value.size and not np.may_share_memory(value, array)):
            node = self._memory.gather(value, self._memory.slots(array, index))
            if node.value is not value and not isinstance(value, float):
                node = self.tape.add(value, "copy", (site, -1), (node,), np.copy, (node,))
            self._memory.hold(result, node)
        return result

    def set_item(self, x: Any, index: Any, value: Any) -> None:
        array = as_numpy(x)
        if self.paused or array.dtype.kind != "f":
            self._memory.forget(array)
            x[index] = value
            return
        if kind(type(value)) == "sequence":
            value = self._apply(-1, Operation("array", np.array), value)
        node = self._memory.read(value)
        self._memory.before_write(array)
        x[index] = value
        if type(node) is not Node:
            node = self.tape.add(np.array(as_numpy(value), float))
        self._memory.write(array, index, node)

    def update(self, site: int, name: str, x: Any, step: Any) -> Any:
        in_place = getattr(operator, f"i{name.rstrip('_')}")
        if kind(type(x)) in MUTABLE:
            return self._overwrite(site, Operation(name, in_place), x, step)
        if kind(type(x)) in ("float", "int", "jax"):
            return self.binary(site, name, x, step)
        return in_place(x, step)

    def update_item(self, site: int, name: str, container: Any, index: Any, step: Any) -> None:
        array = container.array if type(container) is _Indexed else container
        if kind(type(array)) in MUTABLE and (
            table := self.plan.tables.get((site, self._runs[site]))
        ):
            values = in_library(kind(type(array)), table(tuple(array.shape)))
            self.set_item(array, ..., values)
        container[index] = self.update(site, name, container[index], step)

    def forever(self, site: int) -> Iterator[Any]:
        return self.loop(site, itertools.count())

    def loop(self, site: int, iterable: Iterable[Any]) -> Iterator[Any]:
        loop = self._loop = Loop(self._key(site), self._loop, may_train=site not in self.plan.whole)
        plan, nodes, was_paused = self.plan, self.tape.nodes, self.paused
        if loop.key == plan.last_loop:
            self.paused = was_paused = False
        length = plan.lengths.get(loop.key) if plan.lengths else None
        last = len(iterable) if isinstance(iterable, range | list) else 0
        try:
            loop.starts.append(len(nodes))
            for item in self.elements(site, iterable):
                self._stop_if_spent()
                if not (plan.last_loop or loop.outer or was_paused):
                    # The code after a loop may use what its last iteration computed.
                    self.paused = (self.paused or loop.is_idle) and len(loop.starts) != last
                yield item
                if len(loop.starts) == length or (plan.lengths is None and loop.has_trained):
                    self.lengths[loop.key] = len(loop.starts)
                    break
                loop.starts.append(len(nodes))
        finally:
            loop.starts.append(len(nodes))
            self._loop = loop.outer
            if not (plan.last_loop or loop.outer):
                self.paused = was_paused
            if loop.feedback or loop.key == plan.last_loop:
                self.loops.append(loop)
        self._stop_if_spent()

    def _stop_if_spent(self) -> None:
        if self.loops and self.loops[-1].key == self.plan.last_loop:
            raise Stop
        if len(self.tape.nodes) > _MOST_NODES or self.tape.slots > _MOST_SLOTS:
            raise Stop(
                "It does more arithmetic than can be recorded. Try less data or fewer units."
            )
        training = self._loop and any(loop.feedback for loop in self._loop.outwards())
        if time.monotonic() > (self._deadline if training else self._patience):
            raise Stop(OUT_OF_TIME)

    def _key(self, site: int) -> Key:
        self._runs[site] = (count := self._runs[site]) + 1
        return site, count

    def _call(self, site: int, op: Operation, recorded: bool, /, *args: Any, **kwargs: Any) -> Any:
        args = tuple(list(x) if type(x) in (GeneratorType, map) else x for x in (*op.bound, *args))
        if op.name in ("astype", "to", "type", "array", "asarray", "zeros", "ones", "empty"):
            args = (*args[:1], *(self._widened(x, wide_type) for x in args[1:]))
        if "dtype" in kwargs:
            kwargs["dtype"] = self._widened(kwargs["dtype"], wide_type)
        self.has_widened |= op.name in ("float64", "double", "FloatTensor")
        if site in self.plan.unclipped:
            return args[0]
        if op.name == "backward" and self._loop:
            for loop in self._loop.outwards():
                loop.calls_autodiff = True
        if not recorded:
            return self._widened(op.function(*args, **kwargs))
        if op.name in ("total", "largest", "least") and args and kind(type(args[0])) == "numpy":
            args = (list(self.elements(site, args[0])), *args[1:])
        if op.name == "tolist" and not self.paused and as_numpy(args[0]).dtype.kind == "f":
            return self._to_list(site, as_numpy(args[0]))
        if kind(type(out := kwargs.get("out"))) in MUTABLE:
            del kwargs["out"]
            self.set_item(out, ..., self._apply(site, op, *args, **kwargs))
            return out
        if op.writes and args and kind(type(args[0])) in MUTABLE:
            return self._overwrite(site, op, *args, **kwargs)
        return self._apply(site, op, *args, **kwargs)

    def _apply(self, site: int, op: Operation, /, *args: Any, **kwargs: Any) -> Any:
        key = self._key(site)
        if self.paused:
            return self._widened(op.function(*args, **kwargs))
        if op.name == "add" and self.plan.values and any(map(_is_guard, args)):
            self.guards.add(site)
            args = tuple(_SMALLEST_GUARD if _is_guard(x) else x for x in args)
        details = self._details(key, op, args, kwargs)
        # A function that is passed to a library is part of that library's operation.
        self.paused = op.name == "apply_along_axis" or details[-1] == "jax"
        self.paused |= isinstance(op.function, np.vectorize)
        try:
            result = self._widened(op.function(*args, **kwargs))
        finally:
            self.paused = False
        if key in self.plan.values:
            return self._replace(key, result, details)
        if isinstance(result, tuple | list) and details[2]:
            for i, part in enumerate(result):
                picked = partial(_part, op.function, i)
                self._note(part, (*details[:3], picked, *details[4:]))
            return result
        if op.name in ("largest", "least") and type(result) is float:
            result *= 1.0  # a new number, so that the bound and the bounded stay apart
        self._note(result, details)
        return result

    def _widened(self, x: Any, widen: Callable[[Any], Any] = widened) -> Any:
        wide = widen(x)
        self.has_widened |= wide is not x
        return wide

    def _details(self, key: Key, op: Operation, args: Any, kwargs: Any) -> tuple[Any, ...]:
        read = self._memory.read
        template = tuple([read(x) for x in args])
        named = {name: read(x) for name, x in kwargs.items()} or None
        inputs = tuple(nodes_in((template, list(named.values())) if named else template))
        firsts = [x[0] if type(x) in (list, tuple) and x else x for x in args]
        library = next((k for x in firsts if (k := kind(type(x))) in ("torch", "jax")), "numpy")
        return op.name, key, inputs, op.function, template, named, library

    def _note(self, result: Any, details: tuple[Any, ...]) -> Node | None:
        library = kind(type(result))
        if library not in _NUMBERS:
            return None
        value = result if library == "float" else as_numpy(result)
        if library != "float":
            tracked = "fbiu" if details[2] else "f"
            if value.dtype.kind not in tracked or not value.size:
                return None
        if self._memory.is_known(result):  # a view, or an argument handed back
            return None
        node = self.tape.add(value, *details)
        self._memory.hold(result, node)
        self._look_for_training(node)
        return node

    def _overwrite(self, site: int, op: Operation, /, *args: Any, **kwargs: Any) -> Any:
        key, array = self._key(site), as_numpy(args[0])
        if self.paused or array.dtype.kind != "f" or op.name == "shuffle" or not array.size:
            self._memory.forget(array)
            return op.function(*args, **kwargs)
        details = self._details(key, op._replace(function=on_a_copy(op.function)), args, kwargs)
        self._memory.before_write(array)
        result = op.function(*args, **kwargs)
        if key in self.plan.values:
            array[...] = self.plan.values[key]
        node = self.tape.add(array.copy(), *details)
        self._memory.write(array, ..., node)
        if key in self.plan.values:
            self.replaced.append(node)
        self._look_for_training(node)
        return result

    def _replace(self, key: Key, result: Any, details: tuple[Any, ...]) -> Any:
        values, library = self.plan.values[key].copy(), kind(type(result))
        if library == "float":
            result = type(result)(values.item())
        elif library == "numpy":
            result = values.view(type(result))
        else:
            result = in_library(library, values)
        self.replaced += filter(None, [self._note(result, details)])
        return result

    def _look_for_training(self, node: Node) -> None:
        looking = node.name in SUMS and self.plan.lengths is None
        if looking and self._loop and (loop := note_feedback(node, self._loop)) and loop.has_rate:
            self._patience = self._deadline
            if node.size > 1:
                self._patience = min(self._deadline, time.monotonic() + _SECONDS_AFTER_TRAINING)

    def _to_list(self, site: int, x: Any) -> Any:
        if not np.ndim(x):
            return self._apply(site, Operation("float", float), x)
        return [self._to_list(site, self.get_item(site, x, i)) for i in range(len(x))]

    def _copy(self, site: int, function: Any, x: Any, *args: Any) -> Any:
        if kind(type(x)) in MUTABLE:
            return self._apply(site, Operation("copy", function), x)
        if function is copy.copy or args or self.paused:
            return function(x, *args)
        copies: dict[int, Any] = {}
        result = function(x, copies)
        for original in copies.get(id(copies), ()):
            if kind(type(original)) in MUTABLE:
                details = self._details((site, -1), Operation("copy", function), (original,), {})
                self._note(copies[id(original)], details)
        return result


@dataclass(slots=True)
class _Indexed:
    recorder: Recorder
    site: int
    array: Any

    def __getitem__(self, index: Any) -> Any:
        return self.recorder.get_item(self.site, self.array, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.recorder.set_item(self.array, index, value)


def _is_guard(x: object) -> bool:
    return type(x) is float and x in _GUARDS


def _part(function: Callable[..., Any], i: int, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)[i]
