"""Ranks the statements in which to look for a fix.

The tape does not show views, integer masks, loop bounds or the unpacking of a cache, so statements
that are related to a suspect are also looked up by variable and function name.
"""

import ast
from collections import defaultdict

from zoo.check.repair.backward import BackwardPass
from zoo.check.repair.blame import Suspect
from zoo.check.tape.graph import in_order
from zoo.check.tape.sources import FUNCTIONS, Code, Site

_STATEMENTS = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
_BLOCKS = ast.For | ast.If | ast.While
_MAX_STATEMENTS = 64


def ranked_statements(backward: BackwardPass, suspects: list[Suspect]) -> list[Site]:
    """Returns the suspects, their related statements, and all else behind a wrong gradient."""
    index = _NameIndex(backward.step.code, backward.forward_statements)
    first, *others = suspects[0].statements
    ranked = [first, *index.helpers(first)[:3], *others[:2]]
    ranked += [suspect.statements[0] for suspect in suspects[:3]]
    ranked += [*index.sources(first)[:5], *others[-1:]]
    upstream = in_order(backward.behind(backward.agreement.wrong))
    ranked += others + backward.statements([*upstream, *backward.residuals])
    for _ in range(2):
        ranked += [x for site in dict.fromkeys(ranked) for x in index.related(site)]
    editable = (x for x in ranked if x not in backward.forward_statements)
    return list(dict.fromkeys(editable))[:_MAX_STATEMENTS]


class _NameIndex:
    def __init__(self, code: Code, excluded: set[Site]):
        self._writers: dict[tuple[Site | None, str], list[Site]] = defaultdict(list)
        self._bodies: dict[str, list[Site]] = defaultdict(list)
        self._callers: dict[str, list[Site]] = defaultdict(list)
        statements = (x for x in code.sites if isinstance(x.node, _STATEMENTS | _BLOCKS))
        for site in (x for x in statements if x not in excluded):
            for name in _written(site):
                self._writers[_namespace(site, name), name].append(site)
            for name in _called(site.node):
                self._callers[name].append(site)
            if isinstance(function := site.scope.node, FUNCTIONS):
                self._bodies[function.name].append(site)
            if isinstance(getattr(site.node, "value", None), ast.Lambda):
                self._bodies[site.target.rpartition(".")[2]].append(site)

    def related(self, site: Site) -> list[Site]:
        return self.helpers(site) + self.sources(site)

    def helpers(self, site: Site) -> list[Site]:
        """Returns the statements of the functions that this statement calls."""
        return [each for name in _called(site.node) for each in self._bodies.get(name, [])[::-1]]

    def sources(self, site: Site) -> list[Site]:
        """Returns the statements that assign its variables, control it, or call its function."""
        names = {name for part in _own_parts(site.node) for name in _names(part)}
        writers = {x for name in names for x in self._writers[_namespace(site, name), name]}
        nearest = sorted(
            writers - {site},
            key=lambda x: (x.source != site.source, abs(x.line - site.line), x.line),
        )
        enclosing = (x for x in site.outwards() if isinstance(x.node, _BLOCKS))
        blocks = [x for x in enclosing if x.scope is site.scope]
        return [*nearest, *blocks[:3], *self._callers[getattr(site.scope.node, "name", "?")][:4]]


def _namespace(site: Site, name: str) -> Site | None:
    """Returns the class of an attribute, the function of a local, or None for a global."""
    if name.startswith("."):
        return next((x for x in site.outwards() if isinstance(x.node, ast.ClassDef)), None)
    return site.scope if isinstance(site.scope.node, FUNCTIONS) else None


def _own_parts(node: ast.AST) -> list[ast.AST]:
    return [x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt)]


def _names(node: ast.AST) -> set[str]:
    variables = {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}
    attributes = {f".{x.attr}" for x in ast.walk(node) if isinstance(x, ast.Attribute)}
    return variables - {"self"} | attributes


def _written(site: Site) -> set[str]:
    targets = site.targets
    match site.node:
        case ast.Expr(ast.Call(ast.Attribute(receiver, method), arguments)):
            targets = arguments[:1] if method == "at" else [receiver]
    names = set()
    while targets:
        match targets.pop():
            case ast.Tuple(parts) | ast.List(parts):
                targets += parts
            case ast.Subscript(container):
                targets.append(container)
            case ast.Name(name):
                names.add(name)
            case ast.Attribute(attr=name):
                names.add(f".{name}")
    return names - {"self", "np"}


def _called(node: ast.AST) -> list[str]:
    calls = (x.func for part in _own_parts(node) for x in ast.walk(part) if isinstance(x, ast.Call))
    return [getattr(x, "attr", None) or getattr(x, "id", "") for x in calls]
