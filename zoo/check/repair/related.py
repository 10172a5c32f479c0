"""The statements that bear on a suspect one, found by name.

The tape does not show views, masks made of integers, loop bounds or the unpacking of a cache.
"""

import ast
from collections import defaultdict

from zoo.check.tape.sources import FUNCTIONS, Code, Site

_STATEMENTS = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
_BLOCKS = ast.For | ast.If | ast.While


class Related:
    def __init__(self, code: Code, excluded: set[Site]):
        self._writers: dict[tuple[Site | None, str], list[Site]] = defaultdict(list)
        self._bodies: dict[str, list[Site]] = defaultdict(list)
        self._callers: dict[str, list[Site]] = defaultdict(list)
        statements = (x for x in code.sites if isinstance(x.node, _STATEMENTS | _BLOCKS))
        for site in (x for x in statements if not x.source.generated and x not in excluded):
            for name in _written(site):
                self._writers[_home(site, name), name].append(site)
            for name in _called(site.node):
                self._callers[name].append(site)
            if isinstance(function := site.scope.node, FUNCTIONS):
                self._bodies[function.name].append(site)
            if isinstance(getattr(site.node, "value", None), ast.Lambda):
                self._bodies[site.target.rpartition(".")[2]].append(site)

    def near(self, site: Site) -> list[Site]:
        return self.helpers(site) + self.sources(site)

    def helpers(self, site: Site) -> list[Site]:
        """The statements of the functions that it calls."""
        return [each for name in _called(site.node) for each in self._bodies.get(name, [])[::-1]]

    def sources(self, site: Site) -> list[Site]:
        """Those that give it its variables, decide when it runs, or call its function."""
        names = {name for part in _own_parts(site.node) for name in _names(part)}
        writers = {x for name in names for x in self._writers[_home(site, name), name]} - {site}
        near = sorted(
            writers, key=lambda x: (x.source != site.source, abs(x.line - site.line), x.line)
        )
        heads = [
            x for x in site.outwards() if isinstance(x.node, _BLOCKS) and x.scope is site.scope
        ]
        return [*near, *heads[:3], *self._callers[getattr(site.scope.node, "name", "?")][:4]]


def _home(site: Site, name: str) -> Site | None:
    """An attribute belongs to its class, and a variable to its function, or else to no cell."""
    if name.startswith("."):
        return next((x for x in site.outwards() if isinstance(x.node, ast.ClassDef)), None)
    return site.scope if isinstance(site.scope.node, FUNCTIONS) else None


def _own_parts(node: ast.AST) -> list[ast.AST]:
    return [x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt)]


def _names(node: ast.AST) -> set[str]:
    found = {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}
    return found - {"self"} | {f".{x.attr}" for x in ast.walk(node) if isinstance(x, ast.Attribute)}


def _written(site: Site) -> set[str]:
    targets = site.targets
    match site.node:
        case ast.Expr(ast.Call(ast.Attribute(receiver, method), arguments)):
            targets = arguments[:1] if method == "at" else [receiver]
    found = set()
    while targets:
        match targets.pop():
            case ast.Tuple(parts) | ast.List(parts):
                targets += parts
            case ast.Subscript(container):
                targets.append(container)
            case ast.Name(name):
                found.add(name)
            case ast.Attribute(attr=name):
                found.add(f".{name}")
    return found - {"self", "np"}


def _called(node: ast.AST) -> list[str]:
    calls = (x.func for part in _own_parts(node) for x in ast.walk(part) if isinstance(x, ast.Call))
    return [getattr(x, "attr", None) or getattr(x, "id", "") for x in calls]
