"""An edit of the source, as a syntax tree to run and as text to show."""

import ast
import copy
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from zoo.check.results import Kind
from zoo.check.tape.rewrite import Replacements
from zoo.check.tape.sources import Site, number

Piece = str | ast.stmt
"""New text, or a statement that the source already has."""


@dataclass(frozen=True)
class Edit:
    kind: Kind
    site: Site
    """The place to report as the mistake, if this edit turns out to be the fix."""
    changes: tuple[tuple[ast.AST, tuple[Piece, ...]], ...]
    """Pairs of a node and its replacement. All are in the source of `site`."""
    explanation: str = ""
    """An explanation of the mistake, for the report."""
    size: float = 2
    """How large the change is, from 1 for one token. Of two fixes, the smaller is reported."""

    def replacements(self) -> Replacements:
        return {
            number(old): [node for piece in pieces for node in _parsed(piece, old)]
            for old, pieces in self.changes
        }

    def applied(self) -> str:
        """Returns the whole source with the edit applied, and its other formatting unchanged."""
        lines = self.site.source.text.split("\n")
        splices = [each for old, new in self.changes for each in _splices(lines, old, new)]
        text = self.site.source.text
        for start, stop, new in sorted(splices, reverse=True):
            text = text[:start] + new + text[stop:]
        return text


def with_replaced(root: ast.AST, replacements: dict[ast.AST, ast.AST]) -> ast.AST:
    """Returns a copy of the tree with these nodes replaced."""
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
    # A parameter update is identified by its site, so an edited update has to keep it.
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
    """Parses an expression or a slice, which is only valid between brackets."""
    parsed: ast.expr = ast.parse(f"_[{text}]", mode="eval").body.slice  # type: ignore[attr-defined]
    return parsed


def _splices(
    lines: list[str], old: ast.AST, pieces: tuple[Piece, ...]
) -> list[tuple[int, int, str]]:
    """Returns the text changes that replace a node, each as (start, stop, new text)."""
    start, stop = _span(lines, old)
    text = "\n".join(lines)
    if not isinstance(old, ast.stmt):
        new = ast.unparse(parsed := _expression(str(pieces[0])))
        if isinstance(parsed, ast.Tuple) and not text[start:stop].startswith("("):
            new = new[1:-1]
        new = _with_original_formatting(new, old, lines)
        with suppress(SyntaxError):
            plain, bracketed = (text[:start] + x + text[stop:] for x in (new, f"({new})"))
            if ast.dump(ast.parse(plain)) != ast.dump(ast.parse(bracketed)):
                new = f"({new})"
        return [(start, stop, new)]

    first, last = _whole_lines(lines, old)
    indent = text[first:start]
    if indent.strip() or text[stop:last].lstrip().startswith(";"):  # it shares its line
        texts = [x if isinstance(x, str) else text[slice(*_span(lines, x))] for x in pieces]
        return [(start, stop, "; ".join(texts) or "pass")]

    def as_lines(some: tuple[Piece, ...]) -> str:
        texts = (
            x if isinstance(x, str) else text[_span(lines, x)[0] : _whole_lines(lines, x)[1]]
            for x in some
        )
        return "".join(f"{indent}{x.rstrip()}\n" for x in texts)

    if old in pieces:
        position, ending = pieces.index(old), "" if text[:last].endswith("\n") else "\n"
        return [
            (first, first, as_lines(pieces[:position])),
            (last, last, ending + as_lines(pieces[position + 1 :])),
        ]
    if len(pieces) == 1 and isinstance(pieces[0], str):
        return [(start, stop, _with_original_formatting(pieces[0], old, lines))]
    return [(first, last, as_lines(pieces))]


def _with_original_formatting(new: str, old: ast.AST, lines: list[str]) -> str:
    """Restores the user's formatting in the subexpressions that an edit keeps."""
    parse = ast.parse if isinstance(old, ast.stmt) else _expression
    text, meaning = "\n".join(lines), ast.dump(parse(new))
    for part in (x for x in ast.walk(old) if isinstance(x, ast.expr)):
        restored = new.replace(ast.unparse(part), text[slice(*_span(lines, part))])
        with suppress(SyntaxError):
            is_same = "\n" not in restored and ast.dump(parse(restored)) == meaning
            new = restored if is_same else new
    return new


def _span(lines: list[str], node: ast.AST) -> tuple[int, int]:
    def offset(line: int, column: int) -> int:  # columns count UTF-8 bytes
        return _line_offset(lines, line) + len(lines[line - 1].encode()[:column].decode())

    at = vars(node)
    return offset(at["lineno"], at["col_offset"]), offset(at["end_lineno"], at["end_col_offset"])


def _whole_lines(lines: list[str], node: ast.AST) -> tuple[int, int]:
    end = _line_offset(lines, vars(node)["end_lineno"] + 1)
    return _line_offset(lines, vars(node)["lineno"]), min(end, len("\n".join(lines)))


def _line_offset(lines: list[str], line: int) -> int:
    return sum(len(x) + 1 for x in lines[: line - 1])
