"""The branches of a training loop that affect its update, but that the judged step did not take.

Only the loop's own body is searched, since there a step takes exactly one side of each `if`.
"""

import ast
from collections.abc import Callable, Container, Iterator, Sequence

from zoo.check.files.survey.updates import Compared
from zoo.check.tape.sources import FUNCTIONS, Code, Site, number

_ENCLOSING = (ast.For, ast.While, *FUNCTIONS)


def unjudged_branches(
    code: Code, compared: Compared, has_run: Callable[[int], bool]
) -> Iterator[Site]:
    """Yields assignments on the other side that replace a judged value, or that come late."""
    judged = compared.within_steps | compared.sites
    for site in code.sites:
        if not isinstance(branch := site.node, ast.If):
            continue
        loop = next((s.node for s in site.outwards() if isinstance(s.node, _ENCLOSING)), branch)
        if number(loop) not in compared.loops:
            continue
        step = [code.sites[each].statement.node for each in _sites([loop]) & judged]
        is_scheduled = bool(_names([branch.test]) & _names([getattr(loop, "target", ast.Pass())]))
        for side, other in ((branch.body, branch.orelse), (branch.orelse, branch.body)):
            if _contains(side, compared.executed):
                continue
            replaced = {x.target for x in _assignments(other, code) if _contains([x.node], judged)}
            for statement in _assignments(side, code):
                if any(map(has_run, _sites([statement.node]))):
                    if statement.target in replaced:
                        yield statement
                elif is_scheduled and _updates_from(statement, step):
                    yield statement


def _updates_from(statement: Site, step: Sequence[ast.AST]) -> bool:
    """Whether it adds a computed value to something that the step reads."""
    value = getattr(statement.node, "value", None)
    operator = getattr(statement.node, "op", None) or getattr(value, "op", None)
    is_update = statement.updates_its_target and isinstance(operator, ast.Add | ast.Sub)
    has_variable_step = len(_names([statement.node])) > 1
    return is_update and has_variable_step and _names(statement.targets) <= _names(step)


def _assignments(block: Sequence[ast.stmt], code: Code) -> list[Site]:
    nodes = (node for statement in block for node in ast.walk(statement))
    return [code.site(node) for node in nodes if isinstance(node, ast.Assign | ast.AugAssign)]


def _contains(block: Sequence[ast.AST], sites: Container[int]) -> bool:
    return any(site in sites for site in _sites(block))


def _sites(block: Sequence[ast.AST]) -> set[int]:
    """Operators have no site, and are numbered -1."""
    return {number(node) for root in block for node in ast.walk(root)} - {-1}


def _names(block: Sequence[ast.AST]) -> set[str]:
    return {node.id for root in block for node in ast.walk(root) if isinstance(node, ast.Name)}
