"""Edits of whole statements: `=` for `+=`, repeated indices, their order, a missing reset."""

import ast
import itertools
from collections.abc import Iterator
from typing import cast

from zoo.check.findings import Kind
from zoo.check.repair.edits import Edit, with_replaced
from zoo.check.repair.expression_edits import changes, renamings
from zoo.check.repair.vocabulary import Vocabulary
from zoo.check.tape.sources import Code, Site

_FURTHEST_MOVE = 12
_COPIES = (
    "{}.copy()",
    "{}.clone()",
    "{}",
    "[each.copy() for each in {}]",
    "{{key: each.copy() for key, each in {}.items()}}",
    "[[row[:] for row in each] for each in {}]",
)
_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr)


def assignment_edits(site: Site) -> Iterator[Edit]:
    """The few that need no knowledge of the variables."""
    for kind, text, says in _rewritings(site.node):
        yield Edit(kind, site, ((site.node, (text,)),), says, 1)
    yield from repeated_index_edits(site)
    if isinstance(site.node, ast.For):
        head, says = site.node.iter, "The loop runs in the wrong direction."
        yield Edit("order", site, ((head, (f"reversed({ast.unparse(head)})",)),), says, 1)


def repeated_index_edits(site: Site) -> Iterator[Edit]:
    for target in (x for x in site.targets if isinstance(x, ast.Subscript)):
        x, index, step = map(ast.unparse, (target.value, target.slice, vars(site.node)["value"]))
        step = f"-({step})" if isinstance(getattr(site.node, "op", None), ast.Sub) else step
        numpy = "np" if "np." in site.source.text else "numpy"
        for form in (
            f"{numpy}.add.at({{}}, {{}}, {{}})",
            "{}.index_put_(({},), {}, accumulate=True)",
        ):
            says = "An index that is repeated counts only once."
            yield Edit(
                "accumulation", site, ((site.node, (form.format(x, index, step),)),), says, 1
            )


def statement_edits(site: Site, words: Vocabulary, code: Code) -> Iterator[Edit]:
    node = site.node
    heads = [getattr(node, name) for name in ("iter", "test") if hasattr(node, name)]
    if site.writes_an_item:
        yield from (Edit("operand", site, ((node, (text,)),)) for text in renamings(node, words))
    for head in heads:
        yield from changes(head, words, code)
    for target in (x for x in site.targets if isinstance(x, ast.Tuple)):
        for a, b in itertools.combinations(target.elts[:8], 2):
            swapped = ast.unparse(with_replaced(node, {a: b, b: a}))
            yield Edit("operand", site, ((node, (swapped,)),), size=1.2)
    if isinstance(node, _SIMPLE):
        yield from _moves(site)
        if len(_block(site)) > 1:
            yield Edit("operand", site, ((node, ()),), "This statement should not be there.")


def early_update_edits(reader: Site, update: Site, updates: list[Site]) -> Iterator[Edit]:
    """Either the update waits, or the reader gets the values from before it."""
    says = f"It uses {update.target} after the update in {update}."
    if reader.source is not update.source:
        return
    block = next(site for site in update.outwards() if site in set(reader.outwards()))
    late, early = (_child_of(block, site) for site in (reader, update))
    if late and early and late.line > early.line:
        read, write = cast(ast.stmt, late.node), cast(ast.stmt, early.node)
        yield Edit("operand", reader, ((write, ()), (read, (read, write))), says)
        yield Edit("operand", reader, ((read, ()), (write, (read, write))), says)
        waiting = [
            cast(ast.stmt, s.node) for s in updates if s.parent is block and s.line < late.line
        ]
        for last in _block(late)[_block(late).index(read) :][:_FURTHEST_MOVE]:
            moves = [(each, ()) for each in waiting]
            yield Edit("operand", reader, (*moves, (last, (last, *waiting))), says)

    holders = {ast.unparse(x) for x in _variables(ast.parse(update.target))} - {"self"}
    used = [x for x in _variables(reader.node) if ast.unparse(x) in holders]
    anchors = [s.node for s in update.outwards() if s.parent and s.scope is reader.scope]
    for old, anchor, form in itertools.product(used, anchors[:4], _COPIES):
        text = ast.unparse(old)
        name = text.partition("[")[0].rpartition(".")[2] + "_before"
        changed = (
            (anchor, (f"{name} = {form.format(text)}", cast(ast.stmt, anchor))),
            (old, (name,)),
        )
        yield Edit("operand", reader, changed, says)


def reset_edits(accumulations: list[Site], updates: list[Site]) -> Iterator[Edit]:
    """For gradients that are added to in every step, and never set back to zero."""
    accumulations = [site for site in accumulations if isinstance(site.node, ast.AugAssign)]
    if not accumulations:
        return
    first, says = accumulations[0], "It is never reset, so it still holds the last step's gradient."
    together = [site for site in accumulations if site.scope is first.scope]
    plain = [(s.node, (f"{s.target} = {ast.unparse(vars(s.node)['value'])}",)) for s in together]
    yield Edit("accumulation", first, tuple(plain), says)
    resets = [f"{target} *= 0" for target in dict.fromkeys(s.target for s in together)]
    for site in first.outwards():
        if isinstance(site.node, ast.For | ast.While):
            yield Edit("accumulation", first, ((site.node, (*resets, site.node)),), says)
    for update in (site for site in updates if site.source is first.source):
        last = [site for site in updates if site.parent is update.parent][-1]
        used = [x for site in updates if site.parent is update.parent for x in _operands(site)]
        options = [resets, *([f"{x} *= 0"] for x in used)]
        options.append([f"{x} *= 0" for x in used if used.count(x) == 1])  # all but the rate
        for pieces in options:
            node = cast(ast.stmt, last.node)
            yield Edit("accumulation", first, ((node, (node, *pieces)),), says)


def _variables(root: ast.AST) -> list[ast.expr]:
    """The names, attributes and items that it reads."""
    found = (x for x in ast.walk(root) if isinstance(x, ast.Name | ast.Attribute | ast.Subscript))
    return [x for x in found if isinstance(x.ctx, ast.Load)]


def _operands(update: Site) -> list[str]:
    value = getattr(update.node, "value", None)
    found = [value.right, value.left] if isinstance(value, ast.BinOp) else []
    return [ast.unparse(x) for x in found if x in _variables(x)]


def _rewritings(node: ast.AST) -> Iterator[tuple[Kind, str, str]]:
    if not isinstance(node, ast.Assign | ast.AugAssign):
        return
    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
    name, value = ast.unparse(target), ast.unparse(node.value)
    subtracts = isinstance(getattr(node, "op", None), ast.Sub)
    if isinstance(node, ast.Assign) and not isinstance(target, ast.Tuple):
        yield "accumulation", f"{name} += {value}", "It is overwritten where it should be added to."
        yield "operand", f"{name} *= {value}", ""
    elif isinstance(node, ast.AugAssign):
        if isinstance(node.op, ast.Add | ast.Sub):
            yield "sign", f"{name} {'+' if subtracts else '-'}= {value}", ""
        yield "accumulation", f"{name} = {value}", "It is added to where it should be assigned."
        fresh = f"{name} = {ast.unparse(ast.BinOp(target, node.op, node.value))}"
        yield "operand", fresh, "It overwrites an array that is still needed."


def _moves(site: Site) -> Iterator[Edit]:
    """To elsewhere in its block, out of its loop, or into the loop before it."""
    node, block, says = site.node, _block(site), "This statement is in the wrong place."
    assert isinstance(node, ast.stmt) and site.parent
    at = block.index(node)
    near = sorted(range(len(block)), key=lambda i: abs(i - at))[1 : _FURTHEST_MOVE + 1]
    places = [(block[i], i < at) for i in near]
    if isinstance(outer := site.parent.node, ast.For | ast.While | ast.If) and len(block) > 1:
        places += [(outer, False), (outer, True)]
    for i in (at - 1, at + 1):
        if 0 <= i < len(block) and isinstance(loop := block[i], ast.For | ast.While):
            places += [(loop.body[-1], False) if i < at else (loop.body[0], True)]
    for anchor, before in places:
        pieces = (node, anchor) if before else (anchor, node)
        yield Edit("order", site, ((node, ()), (anchor, pieces)), says, 2.5)


def _block(site: Site) -> list[ast.stmt]:
    assert site.parent
    lists = (x for _, x in ast.iter_fields(site.parent.node) if isinstance(x, list))
    return next(each for each in lists if site.node in each)


def _child_of(block: Site, site: Site) -> Site | None:
    return next((each for each in site.outwards() if each.parent is block), None)
