"""Source text, parsed once, with a number for every expression and statement in it."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Attribute, ast.Subscript)


@dataclass(frozen=True)
class Source:
    file: str
    text: str
    cell: int | None = None
    is_live: bool = False
    """Whether it runs with the caller's own globals, which are not recreated for each run."""

    @property
    def name(self) -> str:
        return self.file if self.cell is None else f"{self.file}, cell {self.cell}"


@dataclass(frozen=True, eq=False)
class Site:
    """An expression or statement, with its position in the syntax tree."""

    node: ast.AST
    parent: "Site | None"
    source: Source

    def outwards(self) -> Iterator["Site"]:
        site: Site | None = self
        while site:
            yield site
            site = site.parent

    @property
    def statement(self) -> "Site":
        return next(site for site in self.outwards() if isinstance(site.node, ast.stmt))

    @property
    def scope(self) -> "Site":
        """The enclosing function, or else the module."""
        scopes = (*FUNCTIONS, ast.Module)
        return next(s for s in self.outwards() if s is not self and isinstance(s.node, scopes))

    @property
    def line(self) -> int:
        return int(getattr(self.node, "lineno", 1))

    @property
    def is_stored(self) -> bool:
        """Whether the value outlives its expression: it is assigned, returned or passed on."""
        parent = self.parent and self.parent.node
        is_operand = isinstance(parent, ast.Call) and isinstance(parent.func, ast.Attribute)
        is_operand &= getattr(getattr(parent, "func", None), "attr", "") not in ("append", "insert")
        return not (is_operand or isinstance(parent, (*_OPERATIONS, ast.AugAssign)))

    @property
    def targets(self) -> list[ast.expr]:
        """What this statement assigns to, if anything."""
        fields = vars(self.node)
        return list(fields.get("targets", [fields["target"]] if "target" in fields else []))

    @property
    def writes_an_item(self) -> bool:
        return any(isinstance(target, ast.Subscript) for target in self.targets)

    @cached_property
    def writes_back(self) -> bool:
        """Whether this operation's result replaces its first operand, as in `x = x - step`."""
        if isinstance(self.node, ast.BinOp):
            return ast.unparse(self.node.left) == self.target and self.is_stored
        return isinstance(self.node, ast.AugAssign)

    @cached_property
    def updates_its_target(self) -> bool:
        """Whether this is in a statement such as `x[i] += step` or `x[i] = x[i] - step`."""
        value = getattr(self.statement.node, "value", None)
        is_same = isinstance(value, ast.BinOp) and ast.unparse(value.left) == self.target
        return is_same or isinstance(self.statement.node, ast.AugAssign)

    @property
    def is_loop_condition(self) -> bool:
        return isinstance(self.statement.node, ast.While)

    @property
    def is_alias(self) -> bool:
        """Whether this statement only gives a variable another name, as in `a = b`."""
        return isinstance(self.node, ast.Assign) and isinstance(self.node.value, ast.Name)

    @property
    def target(self) -> str:
        """What the statement assigns to, as the user wrote it, or else what it computes."""
        match self.statement.node:
            case ast.Assign(targets=[ast.Tuple(names)]) if self.node in names:
                return ast.unparse(self.node)
            case ast.Assign(targets=[ast.Tuple(names)], value=ast.Tuple(values)):
                pairs = zip(names, values, strict=False)
                return ast.unparse(next((n for n, v in pairs if self._is_within(v)), names[0]))
            case ast.Assign(value=ast.Dict(keys, values)) | ast.Return(ast.Dict(keys, values)) if (
                matching := [k for k, v in zip(keys, values, strict=True) if self._is_within(v)]
            ) and isinstance(matching[0], ast.Constant):
                name = getattr(self.statement.node, "targets", [None])[0]
                return (
                    f"{ast.unparse(name)}[{matching[0].value!r}]"
                    if name
                    else str(matching[0].value)
                )
            case ast.Assign(targets=[name, *_]) | ast.AugAssign(name) | ast.AnnAssign(name):
                return ast.unparse(name)
            case ast.Return() if isinstance(function := self.scope.node, FUNCTIONS):
                return f"the result of {function.name}"
            case ast.Expr(ast.Call(ast.Attribute(attr="at"), [name, *_])):
                return ast.unparse(name)
            case ast.Expr(ast.Call(ast.Attribute(name))):
                return ast.unparse(name)
        return "the value"

    @property
    def label(self) -> str:
        """The target, or else the whole statement, since a `print` call may name the value."""
        is_call = isinstance(self.statement.node, ast.Expr) and not self.target.isidentifier()
        return (
            ast.unparse(self.statement.node)
            if is_call or self.target == "the value"
            else self.target
        )

    def _is_within(self, node: ast.AST) -> bool:
        return any(site.node is node for site in self.outwards())

    def __str__(self) -> str:
        cell = self.source.cell
        return f"line {self.line}" if cell is None else f"cell {cell}, line {self.line}"


class Code:
    """The sources that a program has loaded. `edited` maps names to replacement texts."""

    def __init__(self, edited: Mapping[str, str] = {}):
        self.edited = edited
        self.sites: list[Site] = []
        self.trees: dict[str, ast.Module] = {}

    def parse(self, source: Source) -> ast.Module:
        if source.name not in self.trees:
            source = replace(source, text=self.edited.get(source.name, source.text))
            self.trees[source.name] = tree = ast.parse(source.text, source.name)
            self._number(tree, None, source)
        return self.trees[source.name]

    @property
    def sources(self) -> dict[str, Source]:
        return {name: self.site(tree).source for name, tree in self.trees.items()}

    def site(self, node: ast.AST) -> Site:
        return self.sites[number(node)]

    def alternatives(self, update: int) -> list[int]:
        """The sites that update the same target in the branches of the `if` around this one."""
        site = self.sites[update]
        branch = site.statement.parent
        if not (site.writes_back and branch and isinstance(branch.node, ast.If)):
            return []
        others = (self.site(x) for x in ast.walk(branch.node) if type(x) is type(site.node))
        return [number(x.node) for x in others if x.writes_back and x.target == site.target]

    def _number(self, node: ast.AST, parent: Site | None, source: Source) -> None:
        if node._fields:  # Python shares the nodes of operators between expressions
            vars(node)["site"] = len(self.sites)
            self.sites.append(site := Site(node, parent, source))
            for child in ast.iter_child_nodes(node):
                self._number(child, site, source)


def number(node: ast.AST) -> int:
    """The node's index in `Code.sites`, or -1 for a node that an edit created."""
    return int(getattr(node, "site", -1))
