"""What an edit of a statement may use: the variables round it, known by their values there."""

import ast
import difflib
import dis
import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.check.calls import is_users
from zoo.check.tape.arrays import NUMBERS, kind
from zoo.check.tape.sources import Site

Shape = tuple[int, ...]
_EFFECTS = frozenset(("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "FOR_ITER", "POP_TOP"))
_MOST_WORDS = 120


@dataclass(frozen=True)
class Vocabulary:
    """Everything is source text. Those nearest the statement come first."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    """Of the floats and arrays, among them the statement's own parts."""
    values: list[str] = field(default_factory=list)
    integers: list[str] = field(default_factory=list)
    constants: dict[str, float] = field(default_factory=dict)
    """Numbers that may be a factor, with their values: sizes, rates, strengths."""
    containers: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    """The program's own, of one argument."""
    literals: list[str] = field(default_factory=list)
    library: str = "np"

    def shaped(self, shape: Shape | None) -> list[str]:
        return [x for x in self.values if shape is None or self.shapes[x] == shape]

    def like(self, text: str) -> list[str]:
        """Those of the same sort, the most alike in spelling first."""
        sorts = (self.integers, self.containers, self.functions)
        sort = next((each for each in sorts if text in each), self.values)
        sort = [*sort, *self.constants] if text in self.constants else sort
        others = [x for x in dict.fromkeys(sort) if x != text]
        return sorted(others, key=lambda x: -difflib.SequenceMatcher(None, x, text).quick_ratio())


def vocabulary(statement: Site, names: dict[str, Any]) -> Vocabulary:
    """`names` are the variables as the statement is about to run."""
    modules = {x.__name__: name for name, x in names.items() if inspect.ismodule(x)}
    libraries = [modules[x] for x in ("torch", "jax.numpy", "numpy", "math") if x in modules]
    found, names = Vocabulary(library=next(iter(libraries), "np")), dict(names)
    for clause in (x for x in ast.walk(statement.node) if isinstance(x, ast.comprehension)):
        with suppress(Exception):  # its variables take their first values
            exec(f"{ast.unparse(clause.target)} = next(iter({ast.unparse(clause.iter)}))", names)
    for text in _words(statement):
        with suppress(Exception):  # it is not defined yet, or not at this index
            if text.partition(".")[0] not in modules.values() and len(found.values) < _MOST_WORDS:
                _sort(found, text, eval(text, names))
    for node in ast.walk(statement.node):
        with suppress(Exception):
            if isinstance(node, ast.expr) and not has_effects(node, names):
                value = eval(text := ast.unparse(node), names)
                if kind(value) in NUMBERS:
                    found.shapes[text] = tuple(np.shape(value))
    for x in found.values[:6]:
        found.constants.update({f"{x}.shape[{i}]": n for i, n in enumerate(found.shapes[x])})
    module = list(ast.walk([*statement.outwards()][-1].node))
    # A counter may happen to have the right value at the one step that is judged.
    changing = [x.target for x in module if isinstance(x, ast.For | ast.AugAssign)]
    counters = {ast.unparse(x) for each in changing for x in (each, *getattr(each, "elts", ()))}
    for counter in counters - set(found.values):
        found.constants.pop(counter, None)
    numbers = (x.value for x in module if isinstance(x, ast.Constant))
    found.literals.extend(dict.fromkeys(repr(x) for x in numbers if type(x) is float and x > 1e-4))
    return found


def _sort(found: Vocabulary, text: str, value: Any) -> None:
    match kind(value):
        case "int":
            found.integers.append(text)
            found.constants[text] = value
        case sort if sort in NUMBERS:
            found.values.append(text)
            found.shapes[text] = tuple(np.shape(value))
            if not found.shapes[text]:
                found.constants[text] = float(value)
        case _ if isinstance(value, list | tuple | dict):
            found.containers.append(text)
            if isinstance(value, list):
                found.constants[f"len({text})"] = len(value)
        case _ if _takes_one(value):
            found.functions.append(text)


def _words(statement: Site) -> list[str]:
    """The names, attributes and items that the code mentions, from the statement outwards."""
    found = []
    for scope in statement.scope.outwards():
        nodes = [x for x in ast.walk(scope.node) if hasattr(x, "lineno")]
        # An edit of a live function must not overwrite the caller's global data.
        is_shared = statement.source.is_live and scope is not statement.scope
        for node in sorted(nodes, key=lambda x: abs(vars(x)["lineno"] - statement.line)):
            if isinstance(node, ast.FunctionDef):
                found += [node.name, f"self.{node.name}"]
            elif _is_a_variable(node):
                text = node.arg if isinstance(node, ast.arg) else ast.unparse(node)
                found += [text] if text.startswith("self.") or not is_shared else []
    return list(dict.fromkeys(found))


def _is_a_variable(node: ast.AST) -> bool:
    if not isinstance(node, ast.Name | ast.arg | ast.Attribute | ast.Subscript):
        return False
    called = {ast.unparse(x.func) for x in ast.walk(node) if isinstance(x, ast.Call)}
    return called <= {"str"} and vars(node).get("attr") not in ("T", "shape", "ndim", "data")


def _takes_one(function: Any) -> bool:
    if not (_is_users(function) and _is_pure(function)):
        return False
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty for each in parameters) == 1


def _is_users(function: Any) -> bool:
    function = getattr(function, "__func__", function)
    return inspect.isfunction(function) and is_users(function.__code__.co_filename)


def _is_pure(function: Any) -> bool:
    """Whether it is a mere formula. Calling any other function could disturb the program."""
    return _EFFECTS.isdisjoint(each.opname for each in dis.get_instructions(function))


def has_effects(node: ast.AST, names: dict[str, Any]) -> bool:
    for call in (x for x in ast.walk(node) if isinstance(x, ast.Call)):
        with suppress(Exception):
            function = eval(ast.unparse(call.func), names)
            is_impure = _is_users(function) and not _is_pure(function)
            if is_impure or getattr(function, "__name__", "") in ("pop", "next"):
                return True
    return False
