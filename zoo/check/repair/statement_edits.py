"""Edits that act on whole statements: their order, their targets, and missing resets."""

import ast
import itertools
from collections.abc import Iterator
from typing import cast

from zoo.check.repair.edits import Edit
from zoo.check.repair.placeholders import renamings, swaps
from zoo.check.repair.templates import TEMPLATES, expression_edits, template_edits
from zoo.check.repair.vocabulary import Vocabulary
from zoo.check.tape.sources import Code, Site

_MAX_MOVE = 12
"""How many other positions in its block are tried for a statement."""
_SNAPSHOTS = (
    "{}.copy()",
    "{}.clone()",
    "{}",
    "[each.copy() for each in {}]",
    "{{key: each.copy() for key, each in {}.items()}}",
    "[[row[:] for row in each] for each in {}]",
)


def statement_edits(site: Site, vocabulary: Vocabulary, code: Code) -> Iterator[Edit]:
    """Yields the edits of a statement that cannot be screened by evaluating an expression."""
    node = site.node
    yield from template_edits(site, TEMPLATES, vocabulary, ())
    rewritten = list(renamings(node, vocabulary)) if site.writes_an_item else []
    rewritten += [text for x in site.targets for text in swaps(node, getattr(x, "elts", []))]
    yield from (Edit("operand", site, ((node, (text,)),), size=1.2) for text in rewritten)
    match node:
        case ast.For(iter=iterable):
            change = iterable, (f"reversed({ast.unparse(iterable)})",)
            yield Edit("order", site, (change,), "The loop runs in the wrong direction.", 1)
            yield from expression_edits(iterable, vocabulary, code)
        case ast.If(test) | ast.While(test):
            yield from expression_edits(test, vocabulary, code)
        case ast.Assign() | ast.AugAssign() | ast.Expr():
            yield from _moves(site)
            if len(_block(site)) > 1:
                yield Edit("operand", site, ((node, ()),), "This statement should be removed.", 2)


def early_update_edits(reader: Site, update: Site, updates: list[Site]) -> Iterator[Edit]:
    """Postpones an update that comes too early, or gives `reader` a copy of the old values."""
    explanation = f"It uses {update.target} after the update in {update}."
    if reader.source is not update.source:
        return
    block = next(site for site in update.outwards() if site in set(reader.outwards()))
    late, early = (_child_of(block, site) for site in (reader, update))
    if late and early and late.line > early.line:
        all_early = [x for x in updates if x.parent is block and x.line < late.line]
        following = _block(late)[_block(late).index(_statement(late)) :][:_MAX_MOVE]
        for postponed, anchor in itertools.product(([early], all_early), following):
            moved = [_statement(x) for x in postponed]
            removals = [(x, ()) for x in moved]
            yield Edit("operand", reader, (*removals, (anchor, (anchor, *moved))), explanation)

    updated = {ast.unparse(x) for x in _variables(ast.parse(update.target))} - {"self"}
    uses = [x for x in _variables(reader.node) if ast.unparse(x) in updated]
    anchors = [_statement(x) for x in update.outwards() if x.parent and x.scope is reader.scope]
    for use, anchor, form in itertools.product(uses, anchors[:4], _SNAPSHOTS):
        text = ast.unparse(use)
        name = text.partition("[")[0].rpartition(".")[2] + "_before"
        snapshot = anchor, (f"{name} = {form.format(text)}", anchor)
        yield Edit("operand", reader, (snapshot, (use, (name,))), explanation)


def reset_edits(accumulations: list[Site], updates: list[Site]) -> Iterator[Edit]:
    """Resets gradients that are added to in every step and never set back to zero."""
    accumulations = [site for site in accumulations if isinstance(site.node, ast.AugAssign)]
    if not accumulations:
        return
    first, explanation = (
        accumulations[0],
        "It is never reset, so it still holds the last step's gradient.",
    )
    together = [site for site in accumulations if site.scope is first.scope]
    plain = [(s.node, (f"{s.target} = {ast.unparse(vars(s.node)['value'])}",)) for s in together]
    yield Edit("accumulation", first, tuple(plain), explanation)
    resets = [f"{target} *= 0" for target in dict.fromkeys(s.target for s in together)]
    for site in first.outwards():
        if isinstance(site.node, ast.For | ast.While):
            yield Edit("accumulation", first, ((site.node, (*resets, site.node)),), explanation)
    for block in dict.fromkeys(site.parent for site in updates if site.source is first.source):
        siblings = [site for site in updates if site.parent is block]
        last, operands = _statement(siblings[-1]), [x for s in siblings for x in _operands(s)]
        # The learning rate is the operand that several updates share.
        gradients = [f"{x} *= 0" for x in operands if operands.count(x) == 1]
        for added in (resets, *([f"{x} *= 0"] for x in operands), gradients):
            yield Edit("accumulation", first, ((last, (last, *added)),), explanation)


def _moves(site: Site) -> Iterator[Edit]:
    """Moves a statement within its block, out of its loop, or into an adjacent loop."""
    node, block, explanation = (
        _statement(site),
        _block(site),
        "This statement is in the wrong place.",
    )
    assert site.parent
    position = block.index(node)
    nearest = sorted(range(len(block)), key=lambda i: abs(i - position))[1 : _MAX_MOVE + 1]
    places = [(block[i], i < position) for i in nearest]
    if isinstance(outer := site.parent.node, ast.For | ast.While | ast.If) and len(block) > 1:
        places += [(outer, False), (outer, True)]
    for i in (position - 1, position + 1):
        if 0 <= i < len(block) and isinstance(loop := block[i], ast.For | ast.While):
            places += [(loop.body[-1], False) if i < position else (loop.body[0], True)]
    for anchor, goes_before in places:
        pieces = (node, anchor) if goes_before else (anchor, node)
        yield Edit("order", site, ((node, ()), (anchor, pieces)), explanation, 2.5)


def _variables(root: ast.AST) -> list[ast.expr]:
    """Returns the names, attributes and items that are read within `root`."""
    nodes = (x for x in ast.walk(root) if isinstance(x, ast.Name | ast.Attribute | ast.Subscript))
    return [x for x in nodes if isinstance(x.ctx, ast.Load)]


def _operands(update: Site) -> list[str]:
    value = getattr(update.node, "value", None)
    operands = [value.right, value.left] if isinstance(value, ast.BinOp) else []
    return [ast.unparse(x) for x in operands if x in _variables(x)]


def _statement(site: Site) -> ast.stmt:
    return cast(ast.stmt, site.node)


def _block(site: Site) -> list[ast.stmt]:
    assert site.parent
    lists = (x for _, x in ast.iter_fields(site.parent.node) if isinstance(x, list))
    return next(each for each in lists if site.node in each)


def _child_of(block: Site, site: Site) -> Site | None:
    return next((each for each in site.outwards() if each.parent is block), None)
