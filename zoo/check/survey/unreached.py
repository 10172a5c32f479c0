"""The code that a failure or the time limit kept from running, where it may train something."""

import ast
import traceback
from collections.abc import Callable, Iterator, Set

from zoo.check.tape.sources import FUNCTIONS, Code, Site, number

_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


def unreached_training(
    error: BaseException, code: Code, has_run: Callable[[int], bool], updates: Set[int]
) -> Site | None:
    """The first statement that this error skipped and that may lead to an update.

    `updates` are the sites of the updates that are known. A function counts by its name.
    """
    definitions: dict[str, list[ast.AST]] = {}
    for site in code.sites:
        if isinstance(site.node, _DEFINITIONS):
            definitions.setdefault(site.node.name, []).append(site.node)
    visited: set[str] = set()

    def may_train(root: ast.AST) -> bool:
        for node in ast.walk(root):
            if (not has_run(number(node)) and _is_update(node, code)) or number(node) in updates:
                return True
            name = getattr(node, "id", None) or getattr(node, "attr", "")
            if name in definitions and name not in visited:
                visited.add(name)
                parent = code.site(node).parent
                is_passed_on = isinstance(parent and parent.node, ast.keyword)
                if is_passed_on or any(map(may_train, definitions[name])):
                    return True
        return False

    skipped = (
        site
        for site in _from_the_failure_on(error, code)
        if not isinstance(site.node, _DEFINITIONS)
    )
    return next((site for site in skipped if may_train(site.node)), None)


def _from_the_failure_on(error: BaseException, code: Code) -> Iterator[Site]:
    """The rest of each block that was running. A notebook carries on at its next statement."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        running = [
            site
            for site in code.sites
            if site.source.name == frame.filename and isinstance(site.node, ast.stmt)
            if site.line <= (frame.lineno or 0) <= (site.node.end_lineno or 0)
        ]
        for site in running[-1].outwards() if running else ():
            if isinstance(site.node, FUNCTIONS) or site.parent is None:
                break
            if not (site.source.cell and site.parent.parent is None):
                for _, block in ast.iter_fields(site.parent.node):
                    if isinstance(block, list) and site.node in block:
                        yield from map(code.site, block[block.index(site.node) + 1 :])


def _is_update(node: ast.AST, code: Code) -> bool:
    if not (isinstance(node, ast.AugAssign | ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)):
        return False
    step = node.value if isinstance(node, ast.AugAssign) else node.right
    is_scaled = any(isinstance(x, ast.Mult | ast.MatMult) for x in ast.walk(step))
    return is_scaled and code.site(node).writes_back
