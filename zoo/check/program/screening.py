"""Evaluates thousands of edits of one statement where it stands, to choose the few worth a run."""

import ast
import math
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from zoo.check.program.edits import Edit, with_replaced
from zoo.check.program.expression_edits import Change, changes
from zoo.check.program.judging import Judgement, quick_plan
from zoo.check.program.true_gradients import Summary, TrueGradients, summary
from zoo.check.program.vocabulary import Vocabulary, has_effects, vocabulary
from zoo.check.tape.arrays import kind
from zoo.check.tape.rewrite import RECORDER
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Site, number

_VISITS = (0, 1, 2, 5, 13, 47, 211)
"""The times that a statement is reached at which it is tried. Loops begin with special cases."""
_SECONDS = 2
_HOLE = "_hole_"


@dataclass(frozen=True)
class Screened:
    words: Vocabulary
    promising: list[Edit]
    """They give true gradients where the statement did not."""
    possible: list[Edit]


@dataclass
class _Trial:
    change: Change | None
    """None for the expression as it stands."""
    code: CodeType
    results: list[list[Summary]] = field(default_factory=lambda: [[], []])
    """At each of the two points, for each visit: the value."""
    failed: bool = False


def screen(
    site: Site, judgement: Judgement, truths: TrueGradients, runner: Runner, seconds: float
) -> Screened:
    """`seconds` is ample for a run."""
    probe = _Probe(site)
    call = ast.parse(f"{RECORDER}.probe({{**globals(), **locals()}})").body
    for point in (truths.here, truths.there):
        runner.run(
            quick_plan(judgement, point),
            {number(site.node): [*call, site.node]},
            probe,
            seconds + 2 * _SECONDS,
        )
        probe.next_point()

    found = judgement.agreement
    off = [name for name, status in found.statuses.items() if status in ("scale", "sign")]
    wanted = {found.rate / found.fits[name].rate for name in off}
    ranked: list[tuple[int, Change]] = []
    for standing, *trials in probe.trials:
        ranked += _ranked(standing, [trial for trial in trials if not trial.failed], truths, wanted)
    ranked.sort(key=lambda pair: (-pair[0], pair[1].size))
    edits = [
        (gain, Edit(c.kind, runner.code.site(c.node), ((c.node, (c.text,)),), size=c.size))
        for gain, c in ranked
    ]
    return Screened(
        probe.words, [e for gain, e in edits if gain > 0], [e for gain, e in edits if gain <= 0]
    )


def _ranked(
    standing: _Trial, trials: list[_Trial], truths: TrueGradients, wanted: set[float]
) -> Iterator[tuple[int, Change]]:
    """The smallest change for each different result, with the true gradients that it gains.

    Multiplying the value by one of the `wanted` factors is a gain too.
    """
    shapes, before = [each[0] for each in standing.results[0]], _matches(standing, truths)
    seen = {tuple((x.shape, x.checksum) for x in standing.results[0])}
    changed = [(trial, trial.change) for trial in trials if trial.change]
    changed.sort(key=lambda pair: pair[1].size)
    for trial, change in changed:
        results = tuple(trial.results[0])
        is_copy = change.text.endswith((".copy()", ".clone()"))
        outcome = tuple((x.shape, x.checksum) for x in results)
        if standing.failed or not results or is_copy or outcome not in seen:
            seen.add(outcome)
            matches = _matches(trial, truths)
            # A right value may be the gradient of one value, where that of another is needed.
            is_another = 0 < matches >= before and not _is_multiple(trial, standing)
            gain = 2 * (matches - before) + is_another
            ratios = [
                a[2] / b[2] for a, b in zip(results, standing.results[0], strict=False) if b[2]
            ]
            if ratios and any(abs(ratios[-1] / factor - 1) < 1e-3 for factor in wanted):
                gain = max(gain, 2)
            reshapes = [each[0] for each in results] != shapes and not standing.failed
            yield (gain - 2 * len(_VISITS) if reshapes and gain <= 0 else gain), change


class _Probe:
    def __init__(self, site: Site):
        self._site, self._point, self._visit = site, 0, -1
        self.words = Vocabulary()
        self.trials: list[list[_Trial]] = []
        """For each of the statement's expressions."""
        self._deadline, self._has_effects = np.inf, False
        self._chosen: set[int] = set()
        self._telling = 0

    def next_point(self) -> None:
        self._point, self._visit, self._deadline = 1, -1, time.monotonic() + _SECONDS

    def __call__(self, names: dict[str, Any]) -> None:
        self._visit += 1
        if self._has_effects or (self._telling > max(_VISITS) and not self._point):
            return
        if "jax" in sys.modules:  # it would compile every operation that is tried
            names = {k: np.asarray(x) if kind(x) == "jax" else x for k, x in names.items()}
        if not self._point and not self._visit:
            self.words = vocabulary(self._site, names)
            self.trials = [list(_trials(root, self.words)) for root in _roots(self._site.node)]
            self._has_effects = has_effects(self._site.node, names)  # then only whole runs can tell
            self._deadline = time.monotonic() + _SECONDS
        if not (self._point or self._has_effects) and (not self._visit or self._is_telling(names)):
            self._chosen |= {self._visit} if self._telling in _VISITS else set()
            self._telling += 1
        if self._visit in self._chosen:
            self._evaluate(names)

    def _is_telling(self, names: dict[str, Any]) -> bool:
        """Behind a ReLU or a pool, most visits give zero whatever the edit."""
        with suppress(Exception):
            return any(summary(eval(trials[0].code, names)).size for trials in self.trials)
        return True

    def _evaluate(self, names: dict[str, Any]) -> None:
        for trial in (trial for trials in self.trials for trial in trials if not trial.failed):
            if time.monotonic() > self._deadline:
                return
            try:
                trial.results[self._point].append(_rounded(eval(trial.code, names)))
            except Exception:  # most edits do not even fit the shapes
                trial.failed = True


def _roots(node: ast.AST) -> list[ast.expr]:
    value = getattr(node, "value", None)
    if isinstance(node, ast.Expr) and isinstance(value, ast.Call):  # it is called for its effect
        return [
            x
            for x in (*value.args, *(k.value for k in value.keywords))
            if not isinstance(x, ast.Starred)
        ]
    if isinstance(value, ast.Dict):
        return value.values
    return [value, *getattr(value, "elts", [])][::-1] if isinstance(value, ast.expr) else []


def _trials(root: ast.expr, words: Vocabulary) -> Iterator[_Trial]:
    yield _Trial(None, compile(ast.unparse(root), "", "eval"))
    frames: dict[ast.expr, str] = {}
    for change in changes(root, words):
        if change.node not in frames:
            frames[change.node] = ast.unparse(with_replaced(root, {change.node: ast.Name(_HOLE)}))
        text = change.text if ":" in change.text.partition("[")[0] else f"({change.text})"
        try:
            yield _Trial(change, compile(frames[change.node].replace(_HOLE, text), "", "eval"))
        except SyntaxError:
            continue


def _rounded(value: Any) -> Summary:
    shape, size, checksum = summary(value)
    return Summary(shape, size, float(f"{checksum:.11g}"))


def _is_multiple(trial: _Trial, standing: _Trial) -> bool:
    pairs = zip(trial.results[0], standing.results[0], strict=False)
    return all(
        math.isclose(abs(a.checksum) * b.size, abs(b.checksum) * a.size, rel_tol=1e-6)
        for a, b in pairs
    )


def _matches(trial: _Trial, truths: TrueGradients) -> int:
    return sum(truths.match(*pair) > 0 for pair in zip(*trial.results, strict=False))
