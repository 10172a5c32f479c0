"""What a function's source says that it reads and returns."""

import ast
import inspect
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType

from zoo.check.libraries import names


def returned_by(code: CodeType) -> list[ast.expr]:
    """The expressions that a function returns, in the order of their lines."""
    return [x.value for x in _statements(code) if isinstance(x, ast.Return) and x.value]


def line_of_gradient(
    code: CodeType, of: str, position: int | None, executed: Container[tuple[str, int]]
) -> int | None:
    """The executed line that last assigns an input's returned gradient, or else returns it."""
    ran = [x for x in _statements(code) if (code.co_filename, x.lineno) in executed]
    returns = [x for x in ran if isinstance(x, ast.Return)][-1:]
    items = [x for last in returns if last.value for x in getattr(last.value, "elts", [last.value])]
    items = [x for x in items if not isinstance(x, ast.Constant)]
    if position is not None:
        items = items[position : position + 1]
    elif items[1:]:
        items = [x for x in items if names.stem(ast.unparse(x), [of]) == names.stem(of)]
    variables = set(map(ast.unparse, items))
    assignments = (x for x in ran if isinstance(x, ast.Assign | ast.AugAssign))
    lines = (
        statement.lineno
        for statement in assignments
        for x in ast.walk(statement)
        if isinstance(getattr(x, "ctx", None), ast.Store)
        if {ast.unparse(x), ast.unparse(x).partition("[")[0]} & variables
    )
    return max(lines, default=returns[0].lineno if returns else None)


def computing_lines(code: CodeType, has_calls: bool) -> set[int]:
    """The lines that store or return the result of arithmetic or, if `has_calls`, of a call."""
    simple = (
        x for x in _statements(code) if isinstance(x, ast.Assign | ast.AugAssign | ast.Return)
    )
    computes = (ast.operator, ast.Compare, ast.Call) if has_calls else (ast.operator,)
    return {x.lineno for x in simple if any(isinstance(y, computes) for y in ast.walk(x))}


@lru_cache(1024)
def attributes_read(code: CodeType, name: str | None) -> set[str]:
    """The attributes that a function reads from a variable or an attribute of this name, or any."""
    nodes = _nodes(code)
    return {
        x.attr
        for x in nodes
        if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Load)
        if name in (None, ast.unparse(x.value).removeprefix("self.").lstrip("_"))
    }


def strings_compared(code: CodeType, name: str) -> list[str]:
    """The strings with which a function compares a variable."""
    nodes = _nodes(code)
    tests = (x for x in nodes if isinstance(x, ast.Compare) and ast.unparse(x.left) == name)
    values = (getattr(x, "value", None) for test in tests for x in ast.walk(test))
    return list(dict.fromkeys(x for x in values if isinstance(x, str)))


def keys_read(code: CodeType, name: str) -> list[str]:
    """The strings with which a function indexes a variable or an attribute of this name."""
    nodes = _nodes(code)
    return [
        x.slice.value
        for x in nodes
        if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Load)
        if isinstance(x.slice, ast.Constant) and isinstance(x.slice.value, str)
        if ast.unparse(x.value).removeprefix("self.") == name
    ]


def _nodes(code: CodeType) -> Iterator[ast.AST]:
    return (x for statement in _statements(code) for x in ast.walk(statement))


@lru_cache(256)
def _statements(code: CodeType) -> list[ast.stmt]:
    """A function's own statements in order, with their lines in its file."""
    with suppress(OSError, SyntaxError):
        lines, first = inspect.getsourcelines(code)
        is_indented = lines[0][0].isspace()
        tree = ast.parse("".join(["if True:\n", *lines] if is_indented else lines))
        nodes = ast.walk(ast.increment_lineno(tree, first - 1 - is_indented))
        scopes = [x for x in nodes if isinstance(x, ast.FunctionDef)]
        own = {x for scope in scopes[:1] for x in ast.walk(scope)}
        own -= {x for scope in scopes[1:] for x in ast.walk(scope)}
        return sorted((x for x in own if isinstance(x, ast.stmt)), key=lambda x: x.lineno)
    return []
