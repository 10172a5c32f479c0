"""Finds and checks the hand-written derivatives that a program gives to a library."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from zoo.check.calls import is_users
from zoo.check.declared import declare_cost, declare_outputs
from zoo.check.function.supplied import check_supplied
from zoo.check.results import GradientCheck
from zoo.check.tape.arrays import kind
from zoo.check.tape.recorder import Recorder
from zoo.check.tape.substitutes import MINIMIZERS

SOLVERS = ("scipy.optimize", "scipy.integrate")
_RULE_CALLS = {
    "custom_vjp.__call__": "self",
    "custom_jvp.__call__": "self",
    "Function.apply": "cls",
}
"""The library functions that apply a custom rule, and the argument that holds the rule."""
_NOT_DERIVATIVES = ("fun", "args", "kwargs", "callback", "loss", "method", "take_step", "events")
"""SciPy's names for the other functions that a solver takes, after its first argument."""
_MAX_SETTINGS = 6
"""The most calls of one derivative that are checked, each with other shapes or settings."""


class Derivative(NamedTuple):
    code: CodeType
    """The user's function that computes it."""
    role: str
    check: Callable[[int], GradientCheck] | None = None
    """Checks it with a seed. It is None if there is no way to."""


class CallLog:
    """A trace function that collects the derivatives in library calls, with their arguments."""

    def __init__(self) -> None:
        self._settings: dict[tuple[CodeType, str], dict[Hashable, Derivative]] = {}

    @property
    def derivatives(self) -> list[Derivative]:
        return [x for settings in self._settings.values() for x in settings.values()]

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call":
            return
        if frame.f_code.co_qualname in _RULE_CALLS:
            given = frame.f_locals
            rule, arguments = (
                given.get(_RULE_CALLS[frame.f_code.co_qualname]),
                given.get("args", ()),
            )
            for code, role in _rule_code(rule):
                self._add(code, role, arguments, partial(_rule_check, rule, arguments))
        elif _is_solver(frame) and frame.f_back and not _is_solver(frame.f_back):
            self._add_solver_call(frame.f_code, dict(frame.f_locals))

    def _add_solver_call(self, solver: CodeType, given: dict[str, Any]) -> None:
        objective = given.pop(next(iter(solver.co_varnames), ""), None)
        if "approx_grad" in given and not (given.get("fprime") or given["approx_grad"]):
            given["fprime"] = True
        for name, value in _options(given):
            for code in _own_code(
                objective if name in ("jac", "fprime") and value is True else value
            ):
                is_checkable = solver.co_name in MINIMIZERS and given.get(name) is value
                prepare = (
                    partial(_minimizer_check, name, objective, given) if is_checkable else None
                )
                setting = given.get("x0"), *_as_tuple(given.get("args", ()))
                self._add(code, f"`{name}` of {solver.co_name}", setting, prepare)

    def _add(
        self, code: CodeType, role: str, arguments: Any, prepare: Callable[[], Any] | None
    ) -> None:
        settings = self._settings.setdefault((code, role), {})
        setting = tuple(
            x if kind(x) in ("int", "float") else getattr(x, "shape", 0) for x in arguments
        )
        if setting not in settings and len(settings) < _MAX_SETTINGS:
            settings[setting] = Derivative(code, role, prepare and prepare())


def _is_solver(frame: FrameType) -> bool:
    return "scipy" in frame.f_code.co_filename and frame.f_globals["__name__"].startswith(SOLVERS)


def _rule_code(rule: Any) -> list[tuple[CodeType, str]]:
    if isinstance(rule, type):
        return [
            (x, f"the backward of {rule.__name__}") for x in _own_code(vars(rule).get("backward"))
        ]
    derivative = getattr(rule, "bwd", None) or getattr(rule, "jvp", None)
    # `jax.custom_gradient` keeps the derivative within the function itself.
    codes = _own_code(derivative) or _own_code(derivative and rule.fun)
    return [(code, f"a {type(rule).__name__} rule") for code in codes[:1]]


def _rule_check(rule: Any, arguments: tuple[Any, ...]) -> Callable[[int], GradientCheck]:
    inputs = [_snapshot(x) for x in arguments]

    def check(seed: int) -> GradientCheck:
        from zoo.check.function.layers import check_layer  # only now is JAX needed

        return check_layer(rule, None, *inputs, seed=seed)

    return check


def _snapshot(x: Any) -> Any:
    """Copies an argument, since the program may go on to change it."""
    if kind(x) == "torch":
        return x.detach().clone().requires_grad_(x.requires_grad)
    if "jax" in sys.modules and isinstance(x, sys.modules["jax"].core.Tracer):
        concrete = x.to_concrete_value()
        return (
            np.random.uniform(0.1, 0.9, x.shape).astype(x.dtype) if concrete is None else concrete
        )
    if type(x) in (list, tuple):
        return type(x)(map(_snapshot, x))
    return {key: _snapshot(item) for key, item in x.items()} if type(x) is dict else x


def _minimizer_check(name: str, fun: Any, given: dict[str, Any]) -> Callable[[int], GradientCheck]:
    args = _as_tuple(given.get("args", ()))
    jac: Any = given.get("jac", given.get("fprime"))

    def evaluate(recorder: Recorder, values: dict[str, Any]) -> dict[str, Any]:
        x, ravel = values["x"], recorder.callee(-1, np.ravel)
        cost, gradient = fun(x, *args) if jac is True else (fun(x, *args), jac(x, *args))
        if name in ("jac", "fprime"):
            declare_cost(recorder, cost)
            return {"x": ravel(gradient)}
        # The Hessian is the backward pass of the gradient.
        (v,) = declare_outputs(recorder, [ravel(gradient)])
        if name == "hessp":
            return {"x": ravel(given[name](x, v, *args))}
        return {"x": ravel(recorder.binary(-1, "matmul", given[name](x, *args), v))}

    return partial(check_supplied, evaluate, {"x": np.array(given["x0"], float).ravel()})


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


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
