"""Traces a float setting through code that compares it with a constant.

optax's warm-up schedule asks `if peak_value == 0.0`, and flax's dropout `if self.rate == 0.0`. A
tracer cannot answer, so each value would need its own compilation. Here the answer is taken from
one trial and recorded, and the program serves every trial that would give the same answers.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

SweptValues = Mapping[str, Sequence[Any]]
"""For each swept setting, its listed values or the ends of its range."""

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")


class Guard(NamedTuple):
    """A comparison that was made while tracing, such as `lr == 0.0`."""

    name: str
    comparison: str
    constant: float

    def answer(self, value: float) -> bool:
        return bool(getattr(operator, self.comparison)(value, self.constant))


def verified_bounds(
    agrees: Callable[[Mapping[str, float]], bool],
    trial_values: Mapping[str, float],
    answers: Mapping[Guard, bool],
    swept: SweptValues,
    max_compared: int,
) -> dict[Guard, bool]:
    """Returns guards that limit a trial's program to an interval in which it is correct.

    `agrees` tells whether the program computes what the task does with these Python floats. If an
    end fails, the interval shrinks. For example, optax skips a weight decay that is a Python zero.
    Each test costs a trace, so at most `max_compared` evenly spaced values are tested within it,
    and the settings advance together instead of in every combination.

    Raises:
        ValueError: If no such interval contains the trial's values.
    """

    @cache
    def agrees_at(**values: float) -> bool:
        return agrees(values)

    def is_served(name: str, value: Any) -> bool:
        guards = (guard for guard in answers if guard.name == name)
        return isinstance(value, float) and all(g.answer(value) == answers[g] for g in guards)

    ascending = {
        name: sorted({value, *filter(partial(is_served, name), swept.get(name, ()))})
        for name, value in trial_values.items()
    }
    descending = {name: values[::-1] for name, values in ascending.items()}
    bounds = {}
    for comparison, candidates in (("ge", ascending), ("le", descending)):
        ends = {name: values[0] for name, values in candidates.items()}
        if not agrees_at(**ends) and agrees_at(**trial_values):
            for name, values in candidates.items():
                ends[name] = next(x for x in values if agrees_at(**{**trial_values, name: x}))
                if ends[name] != values[0]:
                    bounds[Guard(name, comparison, ends[name])] = True
    served = {
        name: [x for x in values if all(g.answer(x) for g in bounds if g.name == name)]
        for name, values in ascending.items()
    }
    count = min(max(map(len, served.values())), max_compared)
    for position in np.linspace(0, 1, count):
        if not agrees_at(**{name: x[round(position * (len(x) - 1))] for name, x in served.items()}):
            raise ValueError("The task treats a traced setting differently from a float.")
    return bounds


class GuardedFloat:
    """Computes as `tracer` does, except that `answer` decides comparisons with Python numbers."""

    __array_ufunc__ = None  # makes NumPy arrays defer to the reflected operators

    def __init__(self, name: str, tracer: Array, answer: Callable[[Guard], bool]) -> None:
        self.name, self.tracer, self.answer = name, tracer, answer

    def __jax_array__(self) -> Array:
        return self.tracer

    def __repr__(self) -> str:
        return repr(self.tracer)

    def __bool__(self) -> bool:
        return self.answer(Guard(self.name, "ne", 0))

    def __neg__(self) -> Array:
        return -self.tracer


def _method(name: str) -> Callable[[GuardedFloat, Any], Any]:
    def apply(self: GuardedFloat, other: Any) -> Any:
        if name in _COMPARISONS and isinstance(other, int | float):
            return self.answer(Guard(self.name, name, other))
        other = other.tracer if isinstance(other, GuardedFloat) else other
        return getattr(self.tracer, f"__{name}__")(other)

    return apply


for _name in (*_COMPARISONS, *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)):
    setattr(GuardedFloat, f"__{_name}__", _method(_name))
# A lookup in a dict or a set would compare hashes, and miss without asking.
setattr(GuardedFloat, "__hash__", None)  # noqa: B010
