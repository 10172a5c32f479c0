"""An edit of the source, as syntax to run and as text to show."""

import ast
import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from zoo.check.findings import Kind
from zoo.check.tape.rewrite import Replacements
from zoo.check.tape.sources import Site, number

Piece = str | ast.stmt
"""New text, or a statement that the source already has."""


@dataclass(frozen=True)
class Edit:
    kind: Kind
    at: Site
    """Where the mistake enters, if this is its fix."""
    changes: tuple[tuple[ast.AST, tuple[Piece, ...]], ...]
    """Each node with what takes its place. All are in the source of `at`."""
    says: str = ""
    size: float = 2
    """How far-fetched it is. One token for another is 1. Of two fixes, the smaller is shown."""

    def larger_by(self, size: float) -> "Edit":
        return replace(self, size=self.size + size)

    def replacements(self) -> Replacements:
        return {
            number(old): [node for piece in pieces for node in _parsed(piece, old)]
            for old, pieces in self.changes
        }

    def applied(self) -> str:
        """The whole source, edited. Everything else in it stays as it was written."""
        lines = self.at.source.text.split("\n")
        splices = [each for old, new in self.changes for each in _splices(lines, old, new)]
        text = self.at.source.text
        for start, stop, new in sorted(splices, reverse=True):
            text = text[:start] + new + text[stop:]
        return text


def with_replaced(root: ast.AST, replacements: dict[ast.AST, ast.AST]) -> ast.AST:
    """A copy, down to the nodes that are replaced."""
    if root in replacements:
        return replacements[root]
    new = copy.copy(root)
    for name, value in ast.iter_fields(root):
        if isinstance(value, list):
            items = (with_replaced(x, replacements) if isinstance(x, ast.AST) else x for x in value)
            setattr(new, name, list(items))
        elif isinstance(value, ast.AST):
            setattr(new, name, with_replaced(value, replacements))
    return new


def _parsed(piece: Piece, old: ast.AST) -> list[ast.AST]:
    if not isinstance(piece, str):
        return [piece]
    new: list[Any] = ast.parse(piece).body if isinstance(old, ast.stmt) else [_expression(piece)]
    # An update is known by its site, which has to outlive an edit of the update.
    sites = {ast.dump(x): number(x) for x in ast.walk(old) if isinstance(x, ast.BinOp | ast.Call)}
    for node in (node for each in new for node in ast.walk(each)):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=vars(old)["lineno"], end_lineno=vars(old)["lineno"] + 1)
        if isinstance(node, ast.BinOp | ast.Call) and ast.dump(node) in sites:
            vars(node)["site"] = sites.pop(ast.dump(node))
    is_sum = isinstance(getattr(new[0], "op", None), ast.Add | ast.Sub)
    if (is_sum and type(new[0]) is type(old)) or isinstance(new[0], ast.Expr):
        target = new[0].value if isinstance(new[0], ast.Expr) else new[0]
        if not any(number(node) == number(old) for node in ast.walk(new[0])):
            vars(target)["site"] = number(old)
    return new


def _expression(text: str) -> ast.expr:
    """A slice is an expression only between brackets."""
    found: ast.expr = ast.parse(f"_[{text}]", mode="eval").body.slice  # type: ignore[attr-defined]
    return found


def _splices(
    lines: list[str], old: ast.AST, pieces: tuple[Piece, ...]
) -> list[tuple[int, int, str]]:
    start, stop = _span(lines, old)
    text = "\n".join(lines)
    if not isinstance(old, ast.stmt):
        new = ast.unparse(parsed := _expression(str(pieces[0])))
        if isinstance(parsed, ast.Tuple) and not text[start:stop].startswith("("):
            new = ", ".join(map(ast.unparse, parsed.elts)) + "," * (len(parsed.elts) == 1)
        new = _with_old_spellings(new, old, lines)
        with suppress(SyntaxError):
            plain, bracketed = (text[:start] + x + text[stop:] for x in (new, f"({new})"))
            if ast.dump(ast.parse(plain)) != ast.dump(ast.parse(bracketed)):
                new = f"({new})"
        return [(start, stop, _spelt_like(new, text[start:stop]))]

    first, last = _whole_lines(lines, old)
    indent = text[first:start]
    if indent.strip() or text[stop:last].lstrip().startswith(";"):  # it shares its line
        texts = [x if isinstance(x, str) else text[slice(*_span(lines, x))] for x in pieces]
        return [(start, stop, "; ".join(texts) or "pass")]

    def written(some: tuple[Piece, ...]) -> str:
        found = (
            x if isinstance(x, str) else text[_span(lines, x)[0] : _whole_lines(lines, x)[1]]
            for x in some
        )
        return "".join(f"{indent}{x.rstrip()}\n" for x in found)

    if old in pieces:
        at, ending = pieces.index(old), "" if text[:last].endswith("\n") else "\n"
        return [
            (first, first, written(pieces[:at])),
            (last, last, ending + written(pieces[at + 1 :])),
        ]
    if len(pieces) == 1 and isinstance(pieces[0], str):
        return [(start, stop, _with_old_spellings(pieces[0], old, lines))]
    return [(first, last, written(pieces))]


def _with_old_spellings(new: str, old: ast.AST, lines: list[str]) -> str:
    """Parts that an edit keeps stay as the user wrote them, spaces and all."""
    parse = ast.parse if isinstance(old, ast.stmt) else _expression
    text, meaning = "\n".join(lines), ast.dump(parse(new))
    for part in (x for x in ast.walk(old) if isinstance(x, ast.expr)):
        respelt = new.replace(ast.unparse(part), text[slice(*_span(lines, part))])
        with suppress(SyntaxError):
            is_same = "\n" not in respelt and ast.dump(parse(respelt)) == meaning
            new = respelt if is_same else new
    return new


def _spelt_like(new: str, old: str) -> str:
    new = new.replace(" ** ", "**") if "**" in old and " ** " not in old else new
    return new.replace("'", '"') if '"' in old and "'" not in old and '"' not in new else new


def _span(lines: list[str], node: ast.AST) -> tuple[int, int]:
    def offset(line: int, column: int) -> int:  # columns count UTF-8 bytes
        return _start_of(lines, line) + len(lines[line - 1].encode()[:column].decode())

    at = vars(node)
    return offset(at["lineno"], at["col_offset"]), offset(at["end_lineno"], at["end_col_offset"])


def _whole_lines(lines: list[str], node: ast.AST) -> tuple[int, int]:
    end = _start_of(lines, vars(node)["end_lineno"] + 1)
    return _start_of(lines, vars(node)["lineno"]), min(end, len("\n".join(lines)))


def _start_of(lines: list[str], line: int) -> int:
    return sum(len(x) + 1 for x in lines[: line - 1])
