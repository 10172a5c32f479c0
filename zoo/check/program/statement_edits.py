"""Edits of whole statements: `=` for `+=`, repeated indices, their order, a missing reset."""

import ast
import itertools
from collections.abc import Iterator
from typing import cast

from zoo.check.program.edits import Edit, with_replaced
from zoo.check.program.expression_edits import changes, renamings
from zoo.check.program.vocabulary import Vocabulary
from zoo.check.tape.sources import Code, Site
from zoo.check.wording import Kind

REPEATED = "An index that is repeated counts only once."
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
    for kind, text, says in _rewritings(
        site.node, "numpy" if "np." not in site.source.text else "np"
    ):
        yield Edit(kind, site, ((site.node, (text,)),), says, 1)
    if isinstance(site.node, ast.For):
        head, says = site.node.iter, "The loop runs in the wrong direction."
        yield Edit("order", site, ((head, (f"reversed({ast.unparse(head)})",)),), says, 1)


def statement_edits(site: Site, words: Vocabulary, code: Code) -> Iterator[Edit]:
    node = site.node
    heads = [getattr(node, name) for name in ("iter", "test") if hasattr(node, name)]
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    if any(isinstance(target, ast.Subscript) for target in targets):
        for text in itertools.islice(_strided(node, words), 40):
            yield Edit("operand", site, ((node, (text,)),), "The stride is left out.")
        for text in itertools.islice(renamings(node, words), 60):
            yield Edit("operand", site, ((node, (text,)),))
    for root in [*heads, *(x for x in targets if isinstance(x, ast.Subscript))]:
        for change in itertools.islice(changes(root, words), 150):
            if change.node is not root or root in heads:
                yield Edit(
                    change.kind,
                    code.site(change.node),
                    ((change.node, (change.text,)),),
                    size=change.size,
                )
    for target in (x for x in targets if isinstance(x, ast.Tuple)):
        for a, b in itertools.combinations(target.elts[:8], 2):
            yield Edit(
                "operand", site, ((node, (ast.unparse(with_replaced(node, {a: b, b: a})),)),)
            )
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

    target = ast.parse(update.target, mode="eval").body
    holders = {
        ast.unparse(x)
        for x in ast.walk(target)
        if isinstance(x, ast.Name | ast.Attribute | ast.Subscript)
    }
    anchors = [
        s for s in update.outwards() if isinstance(s.node, ast.stmt) and s.scope is reader.scope
    ]
    used = [
        x for x in ast.walk(reader.node) if isinstance(x, ast.Name | ast.Attribute | ast.Subscript)
    ]
    for old, anchor, form in itertools.product(used, anchors[:4], _COPIES):
        text = ast.unparse(old)
        if text in holders and text != "self" and isinstance(old.ctx, ast.Load):
            name = (
                "".join(
                    filter(
                        str.isidentifier,
                        text.removeprefix("self.").partition("[")[0].replace(".", "_"),
                    )
                )
                + "_before"
            )
            kept = f"{name} = {form.format(text)}"
            assert isinstance(anchor.node, ast.stmt)
            yield Edit(
                "operand", reader, ((anchor.node, (kept, anchor.node)), (old, (name,))), says
            )


def reset_edits(accumulations: list[Site], updates: list[Site]) -> Iterator[Edit]:
    """For gradients that are added to in every step, and never set back to zero."""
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


def _operands(update: Site) -> list[str]:
    value = getattr(update.node, "value", None)
    found = [value.right, value.left] if isinstance(value, ast.BinOp) else []
    return [
        ast.unparse(x) for x in found if isinstance(x, ast.Name | ast.Attribute | ast.Subscript)
    ]


def _strided(node: ast.AST, words: Vocabulary) -> Iterator[str]:
    """A window's row and column, both multiplied by the same stride."""
    target = getattr(node, "target", None) or vars(node)["targets"][0]
    names = [x for x in ast.walk(target) if isinstance(x, ast.Name) and x.id in words.integers]
    strides = ["2", *(x for x in words.integers if x in words.constants)][:5]
    for pair, stride in itertools.product(
        itertools.combinations(dict.fromkeys(x.id for x in names), 2), strides
    ):
        times: dict[ast.AST, ast.AST] = {
            x: ast.parse(f"{stride} * {x.id}", mode="eval").body for x in names if x.id in pair
        }
        yield ast.unparse(with_replaced(node, times))


def _rewritings(node: ast.AST, numpy: str) -> Iterator[tuple[Kind, str, str]]:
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
        if not isinstance(node.op, ast.Add | ast.Sub):
            yield from (("operand", f"{name} {sign}= {value}", "") for sign in "*/+")
    if isinstance(target, ast.Subscript):
        array, index = ast.unparse(target.value), ast.unparse(target.slice)
        says = REPEATED
        index = f"({index})" if isinstance(target.slice, ast.Tuple) else index
        if ":" not in index:
            yield (
                "accumulation",
                f"{numpy}.{'subtract' if subtracts else 'add'}.at({array}, {index}, {value})",
                says,
            )
            signed = f"-({value})" if subtracts else value
            yield "accumulation", f"{array}.index_put_(({index},), {signed}, accumulate=True)", says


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
