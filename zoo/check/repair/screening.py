"""Evaluates thousands of edits of one statement where it stands, to choose the few worth a run."""

import ast
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import CodeType
from typing import Any

import numpy as np

from zoo.check.repair.edits import Edit, with_replaced
from zoo.check.repair.expression_edits import changes
from zoo.check.repair.true_gradients import Summary, TrueGradients, summary
from zoo.check.repair.vocabulary import Vocabulary, has_effects, vocabulary
from zoo.check.tape.arrays import kind
from zoo.check.tape.operations import NEGLIGIBLE_EPSILON
from zoo.check.tape.rewrite import RECORDER
from zoo.check.tape.sources import Code, Site, number

Names = dict[str, Any]
Visit = Callable[[int, Callable[[Names], None]], None]
"""Runs the program at point 0 or 1, and calls back each time that it reaches the statement."""
_VISITS = (0, 1, 2, 7, 47, 211)
"""The times that a statement is reached at which it is tried. Loops begin with special cases."""
_SECONDS = 2
_HOLE = "_hole_"


@dataclass(frozen=True)
class Screened:
    words: Vocabulary
    novel: list[Edit] = field(default_factory=list)
    """They give a true gradient that the program had nowhere."""
    promising: list[Edit] = field(default_factory=list)
    """They give another true gradient than the statement did, or a factor that is wanted."""
    possible: list[Edit] = field(default_factory=list)


@dataclass
class _Trial:
    edit: Edit | None
    """None for the expression as it stands."""
    code: CodeType
    results: tuple[list[Summary], ...] = field(default_factory=lambda: ([], []))
    """At each of the two points, for each visit."""
    failed: bool = False


def screen(
    site: Site,
    code: Code,
    visit: Visit,
    truths: TrueGradients,
    known: Set[float],
    wanted: Set[float],
) -> Screened:
    """`known` are the true gradients that the program has, and `wanted` factors that it lacks."""
    roots = _roots(site)
    words, visits = _survey(site, roots, visit)
    groups = [list(_trials(root, words, code, truths.here.run.guards)) for root in roots]
    _evaluate(groups, 0, visits, visit)
    groups = [list(_distinct(group)) for group in groups]
    _evaluate(groups, 1, visits, visit)

    def matches(trial: _Trial) -> list[float]:
        found = (truths.match(*pair) for pair in zip(*trial.results, strict=False))
        return [each[0].change for each in found if each]

    screened = Screened(words)
    for standing, *trials in groups:
        before, shapes = matches(standing), [each.shape for each in standing.results[0]]
        for trial in trials:
            assert trial.edit
            after = matches(trial)
            is_other = len(after) >= len(before) and set(after) - set(before)
            has_same_shape = [each.shape for each in trial.results[0]] == shapes
            if set(after) - known and has_same_shape:
                screened.novel.append(trial.edit)
            elif is_other or _gives_a_factor(trial, standing, words, wanted):
                screened.promising.append(trial.edit)
            elif standing.failed or has_same_shape:
                screened.possible.append(trial.edit)
            else:  # a new shape seldom fits what follows
                screened.possible.append(trial.edit.larger_by(1))
    return screened


def _survey(site: Site, roots: list[ast.expr], visit: Visit) -> tuple[Vocabulary, set[int]]:
    """The variables round the statement, and the visits at which its edits can be tried safely."""
    words, informative, count = Vocabulary(), list[int](), itertools.count()
    codes, is_pure = [compile(_text(root), "", "eval") for root in roots], True

    def look(names: Names) -> None:
        nonlocal words, is_pure
        number = next(count)
        is_pure &= bool(number) or not any(has_effects(root, names) for root in roots)
        with suppress(Exception):
            # Behind a ReLU or a pool, most visits give zero whatever the edit.
            if number and is_pure and codes and not summary(eval(codes[0], names)).size:
                return
        informative.append(number)
        if len(informative) <= 2:  # a carried gradient may begin as a plain 0
            words = vocabulary(site, _in_numpy(names))

    visit(0, look)
    return words, {informative[i] for i in _VISITS if i < len(informative) and is_pure}


def _evaluate(groups: list[list[_Trial]], point: int, visits: set[int], visit: Visit) -> None:
    count, deadline = itertools.count(), time.monotonic() + _SECONDS

    def evaluate(names: Names) -> None:
        if next(count) not in visits or time.monotonic() > deadline:
            return
        names = _in_numpy(names)
        for trial in (trial for group in groups for trial in group if not trial.failed):
            try:
                trial.results[point].append(summary(eval(trial.code, names)))
            except Exception:  # most edits do not even fit the shapes
                trial.failed = True

    if groups and visits:
        visit(point, evaluate)


def _in_numpy(names: Names) -> Names:
    """JAX would compile every operation that is tried."""
    if "jax" not in sys.modules:
        return names
    return {name: np.asarray(x) if kind(x) == "jax" else x for name, x in names.items()}


def _roots(site: Site) -> list[ast.expr]:
    """The expressions that a statement evaluates."""
    value = getattr(site.node, "value", None)
    if isinstance(site.node, ast.Expr) and isinstance(
        value, ast.Call
    ):  # it is called for its effect
        arguments = (*value.args, *(keyword.value for keyword in value.keywords))
        return [x for x in arguments if not isinstance(x, ast.Starred)]
    if isinstance(value, ast.Dict):
        return value.values
    indices = [target.slice for target in site.targets if isinstance(target, ast.Subscript)]
    parts = [value, *getattr(value, "elts", []), *indices]
    return [x for x in parts if isinstance(x, ast.expr) and not isinstance(x, ast.Starred)]


def _trials(root: ast.expr, words: Vocabulary, code: Code, guards: Set[int]) -> Iterator[_Trial]:
    constants = [vars(x)["right"] for x in ast.walk(root) if number(x) in guards]

    def compiled(text: str) -> CodeType:
        for constant in constants:  # as the recorder does
            text = text.replace(f"+ {ast.unparse(constant)}", f"+ {NEGLIGIBLE_EPSILON}")
        return compile(text, "", "eval")

    yield _Trial(None, compiled(_text(root)))
    frame = cache(lambda node: _text(with_replaced(root, {node: ast.Name(_HOLE)})))
    for edit in sorted(changes(root, words, code), key=lambda edit: edit.size):
        ((node, (text,)),) = edit.changes
        with suppress(SyntaxError, ValueError):  # it is not Python
            is_index = ":" in str(text).partition("[")[0]
            yield _Trial(
                edit, compiled(frame(node).replace(_HOLE, f"{text}" if is_index else f"({text})"))
            )


def _text(root: Any) -> str:
    """It may be an index, which is an expression only between brackets."""
    return ast.unparse(ast.Subscript(ast.Name(f"{RECORDER}.index"), root))


def _distinct(group: list[_Trial]) -> Iterator[_Trial]:
    """The expression as it stands, and the smallest edit for each other result."""
    standing, seen = group[0], set()
    for trial in group:
        outcome = tuple((x.shape, f"{x.checksum:.11g}") for x in trial.results[0])
        is_copy = trial.edit and str(trial.edit.changes[0][1][0]).endswith((".copy()", ".clone()"))
        is_new = is_copy or not outcome or outcome not in seen
        if trial is standing or (is_new and not trial.failed):
            seen.add(outcome)
            yield trial


def _gives_a_factor(trial: _Trial, standing: _Trial, words: Vocabulary, wanted: Set[float]) -> bool:
    """Whether it multiplies the whole value, or a part of it, by one of these."""
    assert trial.edit
    pairs = zip(trial.results[0], standing.results[0], strict=False)
    found = [a.checksum / b.checksum for a, b in pairs if b.checksum][-1:]
    if trial.edit.kind == "scale":
        found.append(words.constants.get(str(trial.edit.changes[0][1][0]).rpartition(" ")[2], 0))
    return any(math.isclose(x, by, rel_tol=1e-3) for x in found for by in wanted)
