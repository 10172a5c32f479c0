"""Collects the variables and functions that an edit of a statement may use, by their types."""

import ast
import difflib
import dis
import inspect
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from zoo.check.calls import is_users
from zoo.check.tape.arrays import NUMBERS, kind
from zoo.check.tape.sources import Site

Shape = tuple[int, ...]
_SIDE_EFFECT_OPCODES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "FOR_ITER", "POP_TOP"}
_MAX_VALUES = 120


@dataclass(frozen=True)
class Vocabulary:
    """Source texts by category. Within each, those nearest to the statement come first."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    """The shapes of floats and arrays, including the statement's own subexpressions."""
    values: list[str] = field(default_factory=list)
    """The variables that hold a float or an array."""
    integers: list[str] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    """Scalars that may be a factor, such as sizes, learning rates and penalty strengths."""
    containers: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    """The program's own pure functions of one argument."""
    literals: list[str] = field(default_factory=list)
    library: str = "np"

    def with_shape(self, shape: Shape | None) -> list[str]:
        return [x for x in self.values if shape is None or self.shapes[x] == shape]

    def similar_to(self, text: str) -> list[str]:
        """Returns the others in the same category, those with the most similar names first."""
        categories = (self.integers, self.containers, self.functions)
        category = next((each for each in categories if text in each), self.values)
        category = [*category, *self.constants] if text in self.constants else category
        others = [x for x in dict.fromkeys(category) if x != text]
        return sorted(others, key=lambda x: -difflib.SequenceMatcher(None, x, text).quick_ratio())


def vocabulary_at(statement: Site, names: dict[str, Any]) -> Vocabulary:
    """Builds the vocabulary from `names`, the variables just before the statement runs."""
    modules = {x.__name__: name for name, x in names.items() if inspect.ismodule(x)}
    libraries = [modules[x] for x in ("torch", "jax.numpy", "numpy", "math") if x in modules]
    vocabulary, names = Vocabulary(library=next(iter(libraries), "np")), dict(names)
    for clause in (x for x in ast.walk(statement.node) if isinstance(x, ast.comprehension)):
        with suppress(Exception):  # its variables take their first values
            exec(f"{ast.unparse(clause.target)} = next(iter({ast.unparse(clause.iter)}))", names)
    for text in _mentioned(statement):
        is_library = text.partition(".")[0] in modules.values()
        with suppress(Exception):  # it is not defined yet, or not at this index
            if not is_library and len(vocabulary.values) < _MAX_VALUES:
                _classify(vocabulary, text, eval(text, names))
    for node in ast.walk(statement.node):
        with suppress(Exception):
            if isinstance(node, ast.expr) and not has_side_effects(node, names):
                value = eval(text := ast.unparse(node), names)
                if kind(value) in NUMBERS:
                    vocabulary.shapes[text] = tuple(np.shape(value))
    for x in vocabulary.values[:6]:
        vocabulary.constants.extend(f"{x}.shape[{i}]" for i in range(len(vocabulary.shapes[x])))
    module = list(ast.walk([*statement.outwards()][-1].node))
    # A loop counter is no constant, though it may have the right value in the checked step.
    changing = [x.target for x in module if isinstance(x, ast.For | ast.AugAssign)]
    counters = {ast.unparse(x) for each in changing for x in (each, *getattr(each, "elts", ()))}
    constants = [x for x in vocabulary.constants if x in vocabulary.values or x not in counters]
    numbers = (x.value for x in module if isinstance(x, ast.Constant))
    literals = dict.fromkeys(repr(x) for x in numbers if type(x) is float and x > 1e-4)
    return replace(vocabulary, constants=constants, literals=list(literals))


def _classify(vocabulary: Vocabulary, text: str, value: Any) -> None:
    match kind(value):
        case "int":
            vocabulary.integers.append(text)
            vocabulary.constants.append(text)
        case category if category in NUMBERS:
            vocabulary.values.append(text)
            vocabulary.shapes[text] = tuple(np.shape(value))
            if not vocabulary.shapes[text]:
                vocabulary.constants.append(text)
        case _ if isinstance(value, list | tuple | dict):
            vocabulary.containers.append(text)
            if isinstance(value, list):
                vocabulary.constants.append(f"len({text})")
        case _ if _is_pure_unary_function(value):
            vocabulary.functions.append(text)


def _mentioned(statement: Site) -> list[str]:
    """Returns the names, attributes and items in the code, the nearest to the statement first."""
    texts = []
    for scope in statement.scope.outwards():
        nodes = [x for x in ast.walk(scope.node) if hasattr(x, "lineno")]
        # An edit of a function with live globals must not overwrite the caller's global data.
        is_shared = statement.source.is_live and scope is not statement.scope
        for node in sorted(nodes, key=lambda x: abs(vars(x)["lineno"] - statement.line)):
            if isinstance(node, ast.FunctionDef):
                texts += [node.name, f"self.{node.name}"]
            elif _is_a_variable(node):
                text = node.arg if isinstance(node, ast.arg) else ast.unparse(node)
                texts += [text] if text.startswith(("self.", "ctx.")) or not is_shared else []
    return list(dict.fromkeys(texts))


def _is_a_variable(node: ast.AST) -> bool:
    if not isinstance(node, ast.Name | ast.arg | ast.Attribute | ast.Subscript):
        return False
    called = {ast.unparse(x.func) for x in ast.walk(node) if isinstance(x, ast.Call)}
    return called <= {"str"} and vars(node).get("attr") not in ("T", "shape", "ndim", "data")


def _is_pure_unary_function(function: Any) -> bool:
    if not (_is_user_function(function) and _is_pure(function)):
        return False
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty for each in parameters) == 1


def _is_user_function(function: Any) -> bool:
    function = getattr(function, "__func__", function)
    return inspect.isfunction(function) and is_users(function.__code__.co_filename)


def _is_pure(function: Any) -> bool:
    """Whether a function has no side effects, so that calling it cannot disturb the program."""
    return _SIDE_EFFECT_OPCODES.isdisjoint(each.opname for each in dis.get_instructions(function))


def has_side_effects(node: ast.AST, names: dict[str, Any]) -> bool:
    for call in (x for x in ast.walk(node) if isinstance(x, ast.Call)):
        with suppress(Exception):
            function = eval(ast.unparse(call.func), names)
            is_impure = _is_user_function(function) and not _is_pure(function)
            if is_impure or getattr(function, "__name__", "") in ("pop", "next"):
                return True
    return False
