"""What an edit of a statement may use: the variables round it, known by their values there."""

import ast
import difflib
import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.check.calls import is_users
from zoo.check.tape.arrays import ARRAYS, kind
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
    constants: list[str] = field(default_factory=list)
    """Numbers that may be a factor: sizes, rates, strengths."""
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
    modules = {module.__name__: name for name, module in names.items() if inspect.ismodule(module)}
    library = next(
        (modules[x] for x in ("torch", "jax.numpy", "numpy", "math") if x in modules), "np"
    )
    found = Vocabulary(library=library)
    names = dict(names)
    for clause in (x for x in ast.walk(statement.node) if isinstance(x, ast.comprehension)):
        with suppress(Exception):  # its variables take their first values
            exec(f"{ast.unparse(clause.target)} = next(iter({ast.unparse(clause.iter)}))", names)
    for text in _words(statement):
        with suppress(Exception):  # it is not defined yet, or not at this index
            if not inspect.ismodule(
                names.get(text.partition(".")[0])
            ):  # an edit might assign to it
                _sort(found, text, eval(text, names))
        if len(found.values) >= _MOST_WORDS:
            break
    for node in ast.walk(statement.node):
        if isinstance(node, ast.expr) and not has_effects(node, names):
            with suppress(Exception):
                value = eval(text := ast.unparse(node), names)
                if kind(value) in (*ARRAYS, "float"):
                    found.shapes[text] = tuple(np.shape(value))
    arrays_here = [x for x in found.values[:6] if found.shapes[x]]
    found.constants.extend(
        f"{x}.shape[{i}]" for x in arrays_here for i in range(len(found.shapes[x]))
    )
    module = [*statement.outwards()][-1].node
    # A counter may happen to have the right value at the one step that is judged.
    changing = (x.target for x in ast.walk(module) if isinstance(x, ast.For | ast.AugAssign))
    counters = {
        ast.unparse(x) for target in changing for x in (target, *getattr(target, "elts", ()))
    }
    found.constants[:] = [x for x in found.constants if x not in counters or x in found.values]
    numbers = (x.value for x in ast.walk(module) if isinstance(x, ast.Constant))
    found.literals.extend(dict.fromkeys(repr(x) for x in numbers if type(x) is float and x > 1e-4))
    return found


def _sort(found: Vocabulary, text: str, value: Any) -> None:
    match kind(value):
        case "int":
            found.integers.append(text)
            found.constants.append(text)
        case sort if sort in (*ARRAYS, "float"):
            found.values.append(text)
            found.shapes[text] = tuple(np.shape(value))
            found.constants.extend([text] * (sort == "float"))
        case _ if isinstance(value, list | tuple | dict):
            found.containers.append(text)
            found.constants.extend([f"len({text})"] * isinstance(value, list))
        case _ if _takes_one(value):
            found.functions.append(text)


def _words(statement: Site) -> Iterator[str]:
    """The names, attributes and items that the code mentions, from the statement outwards."""
    seen: set[str] = set()
    scope = statement.scope
    for site in (scope, *[each for each in scope.outwards() if each is not scope]):
        nodes = [
            x for x in ast.walk(site.node) if isinstance(x, ast.expr | ast.arg | ast.FunctionDef)
        ]
        if (
            statement.source.is_live and site is not scope
        ):  # an edit might overwrite the caller's data
            nodes = [
                x
                for x in nodes
                if isinstance(x, ast.FunctionDef) or ast.unparse(x).startswith("self.")
            ]
        for node in sorted(nodes, key=lambda x: abs(x.lineno - statement.line)):
            for text in _spellings(node):
                if text not in seen:
                    seen.add(text)
                    yield text


def _spellings(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name) | ast.arg(name):
            return [name]
        case ast.FunctionDef(name):
            return [name, f"self.{name}"]
        case ast.Attribute(attr=name) if name not in ("T", "shape", "ndim", "data"):
            pass
        case ast.Subscript():
            pass
        case _:
            return []
    return (
        []
        if any(isinstance(x, ast.Call) and ast.unparse(x.func) != "str" for x in ast.walk(node))
        else [ast.unparse(node)]
    )


def _takes_one(function: Any) -> bool:
    if not (_is_users(function) and _is_pure(function)):
        return False
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty for each in parameters) == 1


def _is_users(function: Any) -> bool:
    is_python = inspect.isfunction(function) or inspect.ismethod(function)
    return (
        is_python
        and inspect.isfunction(getattr(function, "__func__", function))
        and is_users(function.__code__.co_filename)
    )


def _is_pure(function: Any) -> bool:
    """A formula, by the look of it. Trying out any other function could disturb the program."""
    return _EFFECTS.isdisjoint(each.opname for each in dis.get_instructions(function))


def has_effects(node: ast.AST, names: dict[str, Any]) -> bool:
    for call in (x for x in ast.walk(node) if isinstance(x, ast.Call)):
        with suppress(Exception):
            function = eval(ast.unparse(call.func), names)
            if getattr(function, "__name__", "") in ("pop", "next") or (
                _is_users(function) and not _is_pure(function)
            ):
                return True
    return False
