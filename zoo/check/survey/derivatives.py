"""The hand-written derivatives that a program gives to an optimizer or to an autodiff library."""

import gc
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from zoo.check.calls import is_users

_NOT_DERIVATIVES = ("fun", "args", "kwargs", "callback", "loss", "method", "take_step", "events")
"""SciPy's names for the other functions that an optimizer takes. So is its first argument."""


class Derivative(NamedTuple):
    code: CodeType
    role: str


def given_to_optimizer(
    optimizer: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> list[Derivative]:
    """The derivatives among the arguments of an optimizer or an integrator of SciPy's."""
    try:
        signature = inspect.signature(optimizer)
    except ValueError:  # compiled code
        return []
    given = dict(zip(signature.parameters, args, strict=False)) | dict(kwargs)
    objective = given.pop(next(iter(signature.parameters), ""), None)
    return [
        Derivative(code, f"`{name}` of {optimizer.__name__}")
        for name, value in _options(given)
        for code in _own_code(objective if name == "jac" and value is True else value)
    ]


def custom_rules() -> list[Any]:
    """Every custom autodiff rule that exists, however it was registered or called."""
    rules = []
    if jax := sys.modules.get("jax"):
        kinds = jax.custom_vjp, jax.custom_jvp
        rules += [x for x in gc.get_objects() if type(x) in kinds]
    if torch := sys.modules.get("torch"):
        rules += _subclasses(torch.autograd.Function)
    return rules


def _subclasses(cls: Any) -> list[type]:
    return [x for child in cls.__subclasses__() for x in (child, *_subclasses(child))]


def rule_derivatives(rule: Any) -> list[Derivative]:
    if isinstance(rule, type):
        codes = _own_code(vars(rule).get("backward")) + _own_code(vars(rule).get("jvp"))
        return [Derivative(code, f"the {code.co_name} of {rule.__name__}") for code in codes]
    derivative = getattr(rule, "bwd", None) or getattr(rule, "jvp", None)
    # `jax.custom_gradient` keeps the derivative within the function itself.
    codes = _own_code(derivative) or _own_code(derivative and rule.fun)
    return [Derivative(code, f"a {type(rule).__name__} rule") for code in codes]


def _own_code(function: Any, depth: int = 4) -> list[CodeType]:
    """The user's functions that this is, or that a library has wrapped in it."""
    code = getattr(function, "__code__", None)
    if isinstance(code, CodeType) and is_users(code.co_filename):
        return [code]
    inner: list[Any] = []
    if isinstance(function, partial):
        inner = [function.func]
    elif isinstance(function, list | tuple):
        inner = list(function)
    elif inspect.isfunction(function):
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is empty
                inner.append(cell.cell_contents)
    elif callable(function) and not isinstance(function, type):
        inner = [getattr(function, "__wrapped__", type(function).__call__)]
    return [code for each in inner if depth for code in _own_code(each, depth - 1)]


def _options(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Constraints and a local minimizer's options are dicts within the options."""
    for name, value in options.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            if name not in _NOT_DERIVATIVES:
                yield from _options(item) if isinstance(item, Mapping) else [(name, item)]
