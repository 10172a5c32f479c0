"""Traces a float setting through code that compares it with a constant.

optax's warm-up schedule asks `if peak_value == 0.0`, and flax's dropout `if self.rate == 0.0`. A
tracer cannot answer, so each value would need its own compilation. Here the answer is taken from
one trial and recorded, and the program serves every trial that would give the same answers.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")


class Guard(NamedTuple):
    """A comparison that was made while tracing, such as `lr == 0.0`."""

    name: str
    comparison: str
    constant: float

    def answer(self, value: float) -> bool:
        return bool(getattr(operator, self.comparison)(value, self.constant))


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
