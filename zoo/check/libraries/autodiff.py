"""Finds the custom rules of PyTorch and JAX, and the operations of home-made autodiff engines."""

import dis
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import CodeType
from typing import Any, cast

import jax.numpy as jnp
import numpy as np

from zoo.check.calls import as_tensor, is_users
from zoo.check.files.derivatives import CallLog, is_engine, rule_code
from zoo.check.function.interfaces import LayerAdapter
from zoo.check.libraries import names
from zoo.check.libraries.members import NamedFunction, members
from zoo.check.libraries.rules import (
    Arguments,
    Interpretation,
    ObservedInputs,
    Passes,
    Rule,
    call,
    code_of,
    floats_by_path,
    nested,
    parameters_of,
    required,
)
from zoo.check.numeric.measures import RESOLUTION, rms
from zoo.check.tape.arrays import is_value, kind
from zoo.check.tape.recorder import Recorder

REUSED = "reused"
"""An argument that makes an operation's input and result each feed two others."""
_OPERATORS = re.compile(r"__(r?(add|sub|mul|truediv|pow|matmul)|neg|abs|getitem)__")
_OTHER_OUTPUT = (
    "The output under differentiation is not the function's own, so every later gradient is wrong."
)


def custom_rule(rule: Any, name: str = "") -> Iterator[Rule]:
    """Yields a rule for a `Function`, a `custom_vjp` or a `custom_jvp`, and otherwise nothing."""
    if not (code := rule_code(rule)):
        return
    is_torch = isinstance(rule, type)
    forward, skipped = getattr(rule, "fun", rule), 0
    if isinstance(rule, type):
        forward, skipped = cast(Any, rule).forward, "setup_context" not in vars(rule)
    parameters = parameters_of(forward, skipped)

    def adapter(count: int, arguments: Arguments) -> LayerAdapter:
        inputs: list[Any] = []
        for each in list(parameters.values())[:count]:
            value = arguments.get(each.name, each.default)
            inputs += value if each.kind is each.VAR_POSITIONAL else [value]
        return LayerAdapter(rule, None, tuple(inputs))

    def run(count: int, arguments: Arguments, recorder: Recorder | None) -> Passes:
        layer = adapter(count, arguments)
        paths = {id(x): path for path, x in floats_by_path(arguments).items()}
        values = layer.values

        def by_path(gradients: Sequence[Any]) -> dict[str, Any]:
            return {paths[id(x)]: g for x, g in zip(values, gradients, strict=True)}

        if recorder:
            outputs, pull = layer.run_directly(values)
            return outputs, lambda upstreams: by_path(pull(upstreams))
        outputs = layer.outputs([x * 1 for x in values])
        return outputs, lambda upstreams: by_path(layer.run(values)[1](upstreams))

    def readings(arguments: Arguments) -> Iterator[Interpretation]:
        # PyTorch wants a gradient for each argument that is passed, so defaults may matter.
        given = 1 + max(i for i, x in enumerate(parameters) if x in arguments)
        for count in dict.fromkeys([given, len(parameters)]):
            is_other = not is_torch and _has_another_output(adapter(count, arguments))
            mistake = _OTHER_OUTPUT if is_other else ""
            yield Interpretation(arguments, partial(run, count), mistake=mistake)

    if isinstance(rule, type):
        name = f"{rule.__name__}.backward"
    elif code.co_name != "<lambda>" or not name:
        name = code.co_name
    owner = rule if isinstance(rule, type) else None
    library = "torch" if is_torch else "jax"
    yield Rule(
        name, code, code_of(forward) or code, parameters, readings, "custom", library, owner=owner
    )


def applied_rules(calls: CallLog) -> Iterator[tuple[Rule, ObservedInputs]]:
    """The custom rules of PyTorch and JAX that were applied, each time with its inputs."""
    for applied, arguments, needs_gradient in calls.custom_calls:
        for rule in custom_rule(applied):
            listed = list(rule.parameters.values())
            named = dict(zip(rule.parameters, arguments, strict=False))
            if listed and listed[-1].kind is listed[-1].VAR_POSITIONAL:
                named[listed[-1].name] = tuple(arguments[len(listed) - 1 :])
            wanted = [path for path, x in floats_by_path(named).items() if id(x) in needs_gradient]
            yield rule, ObservedInputs(named, wanted, bool(wanted))


def _has_another_output(layer: LayerAdapter) -> bool:
    """A JAX rule computes the function's output a second time, and may get it wrong."""
    for plain, other in zip(layer.outputs(layer.values), layer.run(layer.values)[0], strict=True):
        a, b = as_tensor(plain, "An output"), as_tensor(other, "An output")
        one = jnp.ones((), jnp.result_type(plain, 1.0))
        tolerance = max(RESOLUTION, 16 * float(jnp.spacing(one)))
        scale = rms(a[np.isfinite(a)]) or 1
        if not np.allclose(b, a, tolerance, tolerance * scale, equal_nan=True):
            return True
    return False


def classes_imported_later(main: Mapping[str, Any]) -> Iterator[type]:
    """An engine's operations and its class need each other, so one imports the other late."""
    scopes: list[Any] = [main, *(x for x in main.values() if isinstance(x, type))]
    for code in {x.code for scope in scopes for x in members(scope).values()}:
        imports = [x.argval for x in dis.get_instructions(code) if x.opname == "IMPORT_NAME"]
        for name in imports:
            with suppress(Exception):
                package = main.get("__package__")
                spec = (package and find_spec(f".{name}", package)) or find_spec(name)
                if spec and is_users(spec.origin or ""):
                    yield from (
                        x for x in vars(import_module(spec.name)).values() if isinstance(x, type)
                    )


def operation_rules(cls: type, namespace: Mapping[str, Any]) -> Iterator[Rule]:
    """The methods of an engine's class, and the functions of a module, that may be operations."""
    functions = members(namespace)
    gradients = [
        x for x in functions.values() if names.order(x.name) and len(required(x.parameters)) == 1
    ]
    if not (hasattr(cls, "backward") or gradients):
        return
    engine, seen = _Engine(cls, None if hasattr(cls, "backward") else gradients[0].function), set()
    methods = {x: m._replace(parameters=parameters_of(m.function)) for x, m in members(cls).items()}
    operations = [x for x in functions.values() if _may_be_an_operation(x.code, cls, namespace)]
    for member in (*operations, *methods.values()):
        name, code = member.name, member.code
        is_public = _OPERATORS.fullmatch(name) or not name.startswith("_")
        if is_public and not (names.order(name) or names.has(name, names.UTILITY) or code in seen):
            seen.add(code)
            readings = partial(engine.readings, member)
            is_optional = not (nested(code) and cls.__name__ in code.co_names)
            yield Rule(
                code.co_qualname,
                code,
                code,
                member.parameters,
                readings,
                "operation",
                is_optional=is_optional,
            )


def _may_be_an_operation(code: CodeType, cls: type, namespace: Mapping[str, Any]) -> bool:
    """Other functions are not called: they have no rule of their own, and may do anything."""
    classes = (namespace.get(name) for name in code.co_names)
    if any(isinstance(x, type) and x is not cls and hasattr(x, "backward") for x in classes):
        return True
    has_rule = nested(code) or any(map(names.order, code.co_names + code.co_varnames))
    return cls.__name__ in code.co_names and bool(has_rule)


@dataclass(frozen=True)
class _Engine:
    cls: type
    gradients_of: Callable[[Any], Any] | None
    """The function that returns a mapping of gradients, if the class has no `backward`."""

    def readings(self, operation: NamedFunction, arguments: Arguments) -> Iterator[Interpretation]:
        given = [
            x for x, value in arguments.items() if any(map(is_engine, map(type, _items(value))))
        ]
        arguments = {x: _mapped(self._data, value) for x, value in arguments.items()}
        floats = [x for x, value in arguments.items() if floats_by_path({x: value})]
        # An exponent or a slope may have to stay a plain number.
        arrays = [x for x in floats if x == floats[0] or kind(arguments[x]) != "float"]
        for operands in [given] if given else [floats, arrays, floats[:1]]:
            with suppress(Exception):
                self._run(operation, operands, None, deepcopy(arguments), None)
                break
        self._run(operation, operands, None, deepcopy(arguments), None)
        for seed in self._seeds():
            yield Interpretation(arguments, partial(self._run, operation, operands, seed))

    def _seeds(self) -> list[Callable[[Any, Any], Any]]:
        """The ways to start a backward pass from an output, with a given upstream gradient."""
        backward: Any = self.gradients_of or cast(Any, self.cls).backward
        seeds: list[Callable[[Any, Any], Any]] = [
            lambda y, up: backward(y * self.cls(up)),
            lambda y, up: backward((y * self.cls(up)).sum()),
        ]
        if any(map(names.is_upstream, list(parameters_of(backward))[1:2])):
            return [backward, lambda y, up: backward(y, self.cls(up)), *seeds]
        return seeds

    def _run(
        self,
        operation: NamedFunction,
        operands: list[str],
        seed: Any,
        arguments: Arguments,
        _: object,
    ) -> Passes:
        paths = {id(x): path for path, x in floats_by_path(arguments).items()}
        leaves: dict[str, Any] = {}

        def tracked(x: Any) -> Any:
            if id(x) not in paths:
                return x
            flags = {name: True for name in parameters_of(self.cls) if _is_tracking_flag(name)}
            return leaves.setdefault(paths[id(x)], self.cls(x, **flags))

        inputs = arguments | {x: _mapped(tracked, arguments[x]) for x in operands}
        output = call(operation.function, inputs)
        if not (is_engine(type(output)) and leaves):
            raise TypeError("It is not an operation on the engine's values.")
        if arguments.get(REUSED):
            output = output + (output + call(operation.function, inputs))

        def pull(upstreams: Sequence[Any]) -> dict[str, Any]:
            table = seed(output, upstreams[0])
            gradients = {k: table[x] if self.gradients_of else x.grad for k, x in leaves.items()}
            return {path: self._data(gradient) for path, gradient in gradients.items()}

        return [self._data(output)], pull

    def _data(self, x: Any) -> Any:
        """The numbers in one of the engine's values: its data, or else its first array."""
        if not is_engine(type(x)):
            return x
        attributes = [k for k in getattr(x, "__dict__", None) or x.__slots__ if "grad" not in k]
        attributes.sort(key=lambda name: not names.has(name, names.CONTENTS))
        held = (getattr(x, name, None) for name in attributes)
        value = next(v for v in held if is_value(v) or type(v) is int)
        if type(value) is int:
            return float(value)
        return value if floats_by_path({"": value}) else as_tensor(value, "A value")


def _is_tracking_flag(name: str) -> bool:
    return name == "autograd" or (
        names.order(name) > 0 and names.has(name, {"requires", "require", "needs"})
    )


def _items(x: Any) -> Sequence[Any]:
    return x if type(x) in (list, tuple) else [x]


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    return type(x)(map(function, x)) if type(x) in (list, tuple) else function(x)
