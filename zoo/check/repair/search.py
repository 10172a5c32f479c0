"""Searches the edits of the suspect statements for those under which more gradients are right."""

import ast
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from zoo.check.judge.agreement import Agreement, Reading, agreement
from zoo.check.judge.costs import Cost
from zoo.check.judge.judging import Judgement, quick_plan
from zoo.check.judge.steps import finder
from zoo.check.repair.blame import Blame
from zoo.check.repair.edits import Edit
from zoo.check.repair.related import Related
from zoo.check.repair.screening import Names, Screened, screen
from zoo.check.repair.statement_edits import (
    assignment_edits,
    early_update_edits,
    repeated_index_edits,
    reset_edits,
    statement_edits,
)
from zoo.check.repair.true_gradients import TrueGradients
from zoo.check.tape.rewrite import RECORDER
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Site, number

_GROUP, _MOST_STATEMENTS = 8, 64
"""Statements whose edits compete with each other, and statements in all."""
_LIKELY, _UNLIKELY = 40, 400
"""Of each sort of edit of one statement, how many are run in the first pass and in the second."""
_PROBE = ast.parse(f"{RECORDER}.probe({{**globals(), **locals()}})").body


class Proposal(NamedTuple):
    edit: Edit
    needs_another: bool = False
    """Where two mistakes affect the same gradients, the fix of the first mends none of them. It
    shows only in that its own statement then gives a true gradient."""


class _Helpful(NamedTuple):
    edit: Edit
    agreement: Agreement
    cost: float

    @property
    def is_enough(self) -> bool:
        """Whether it makes the check pass, or mends some gradients at the first wrong value."""
        return self.agreement.passes or self.cost < self.edit.size + 0.5


class Repair:
    def __init__(self, judgement: Judgement, runner: Runner, deadline: float):
        self.judgement, self._runner, self.deadline = judgement, runner, deadline
        self._truths = truths = TrueGradients(judgement, runner)
        self._blame = Blame(judgement, truths)
        self.suspects = self._blame.suspects()
        self.forward = self._blame.forward_statements()
        self._gradient_statements = self._blame.gradient_statements()
        others = [point for point in judgement.points if point is not truths.here]
        self._points = [truths.here, *(point for point in others if point.nodes(judgement.cost))]
        self._plans = [quick_plan(judgement, point) for point in self._points]
        self._screened = cache(self._screen)
        began = time.monotonic()
        runner.run(self._plans[0])
        self._seconds = 1 + 10 * (time.monotonic() - began)
        """Ample for one run."""

    def edits(self, nearest_only: bool = False) -> Iterator[Proposal]:
        """The best of each round. The caller has yet to prove them."""
        if not self.suspects:
            return
        yield from map(Proposal, self._repeated_indices())
        yield from _best(self._helpful(self._structural()))
        statements = self._statements()
        groups = [statements[i : i + _GROUP] for i in range(0, len(statements), _GROUP)]
        found = self._helpful(partial(self._likely, site) for site in statements[:_GROUP])
        if not (nearest_only or any(each.is_enough for each in found)):
            # One edit that mends everything is better than several that each mend a part.
            found += self._helpful(
                partial(self._likely, x) for x in statements[_GROUP : 2 * _GROUP]
            )
        yield from _best(found)
        if nearest_only or time.monotonic() > self.deadline:
            return
        novel = (edit for site in statements[:3] for edit in self._screened(site).novel)
        yield from (Proposal(edit, True) for edit in sorted(novel, key=self._cost)[:3])
        for far, near in zip_longest(groups[2:], groups, fillvalue=[]):
            yield from _best(self._helpful(partial(self._likely, site) for site in far))
            yield from _best(self._helpful(partial(self._unlikely, site) for site in near))

    def _statements(self) -> list[Site]:
        """The suspects and what bears on them, and then all else behind a wrong gradient."""
        related, first = Related(self._runner.code, self.forward), self.suspects[0].statements
        found = [first[0], *related.helpers(first[0])[:3], *first[1:3]]
        found += [suspect.statements[0] for suspect in self.suspects[:3]]
        found += [*self._blame.rescaled(), *related.sources(first[0])[:5], first[-1]]
        found += [x for site in found[1:6] for x in related.near(site)[:2]]
        found += first + self._blame.everything()
        for _ in range(2):
            found += [x for site in dict.fromkeys(found) for x in related.near(site)]
        found = [x for x in dict.fromkeys(found) if not (x.source.generated or x in self.forward)]
        return found[:_MOST_STATEMENTS]

    def _helpful(self, sources: Iterable[Callable[[], Iterable[Edit]]]) -> list[_Helpful]:
        """Once an edit is enough, only those that might be preferred to it are run."""
        found, bound = [], np.inf
        for source in sources:
            for edit in source() if bound > 1 and time.monotonic() < self.deadline else ():
                result = self._result(edit) if self._cost(edit) < bound else None
                if result and self._is_plausible(edit, result):
                    cost = self._cost(edit) + (2 if self._rescales(edit, result) else 0)
                    found.append(_Helpful(edit, result, cost))
                    if found[-1].is_enough:
                        bound = min(bound, cost if result.passes else cost + 1)
        return found

    def _cost(self, edit: Edit) -> float:
        """Of edits that give the same gradients, one of the first wrong value is preferred."""
        site = edit.at.statement
        if any(site is suspect.statements[0] for suspect in self.suspects):
            return edit.size
        if any(site is suspect.helper for suspect in self.suspects):
            return edit.size + 0.1
        is_second = any(site in suspect.statements[:2] for suspect in self.suspects)
        return edit.size + (0.5 if is_second or site not in self._gradient_statements else 1)

    def _is_plausible(self, edit: Edit, result: Agreement) -> bool:
        """An edit far from the first wrong value may mend one gradient of several by chance."""
        mends_all = any(set(each.parameters).isdisjoint(result.wrong) for each in self.suspects)
        return mends_all or self._cost(edit) < edit.size + 1

    def _rescales(self, edit: Edit, result: Agreement) -> bool:
        """A stray factor can also be hidden, by giving it to every other term and gradient."""
        before = self.judgement.agreement
        usual = [1, before.factor] if before.right else [1]
        is_usual = np.isclose(result.factor, usual, 1e-3).any()
        return not is_usual and (edit.kind == "scale" or bool(before.right))

    def _repeated_indices(self) -> Iterator[Edit]:
        """`np.add.at` for an update changes what the tape knows of it, so only a proof can tell."""
        wrong = self.judgement.agreement.wrong
        steps = (point.step for point in self._points)
        updates = [
            u for x in steps for n in x.parameters.keys() & wrong for u in x.parameters[n].updates
        ]
        for site in {u.node.site for u in updates if len(np.unique(u.slots)) < u.slots.size}:
            yield from repeated_index_edits(self._runner.code.sites[site].statement)

    def _structural(self) -> Iterator[Callable[[], Iterable[Edit]]]:
        """For the mistakes that the tape shows by its structure."""
        updates = self._blame.statements(each.node for each in self._points[0].step.updates)
        for suspect in self.suspects:
            if early := suspect.early_update:
                yield partial(early_update_edits, suspect.statements[0], early, updates)
        yield partial(reset_edits, self._blame.never_reset(), updates)

    def _likely(self, site: Site) -> Iterator[Edit]:
        yield from assignment_edits(site)
        yield from (
            edit for edits in self._sorts(site) for edit in edits[: self._likely_count(site)]
        )

    def _unlikely(self, site: Site) -> Iterator[Edit]:
        return (
            edit
            for edits in self._sorts(site)
            for edit in edits[self._likely_count(site) : _UNLIKELY]
        )

    def _likely_count(self, site: Site) -> int:
        return _LIKELY * (4 if site is self.suspects[0].statements[0] else 1)

    def _sorts(self, site: Site) -> Iterator[list[Edit]]:
        found = self._screened(site)
        structural = statement_edits(site, found.words, self._runner.code)
        for edits in (found.novel, found.promising, structural, found.possible):
            yield sorted(edits, key=lambda edit: edit.size)

    def _screen(self, site: Site) -> Screened:
        judgement, truths, found = self.judgement, self._truths, self.judgement.agreement

        def visit(point: int, probe: Callable[[Names], None]) -> None:
            plan = quick_plan(judgement, (truths.here, truths.there)[point])
            self._runner.run(
                plan, {number(site.node): [*_PROBE, site.node]}, probe, self._seconds + 4
            )

        known = {truth.change for matches in self._blame.matches.values() for truth in matches}
        off = [name for name, status in found.statuses.items() if status in ("scale", "sign")]
        wanted = {found.rate / found.fits[name].rate for name in off}
        wanted |= {1 / each for each in wanted}
        return screen(site, self._runner.code, visit, truths, known, wanted)

    def _result(self, edit: Edit) -> Agreement | None:
        """None unless it helps. The true gradients are kept: an edit may not change the cost."""
        judgement, before, cost = self.judgement, self.judgement.agreement, self.judgement.cost
        readings: dict[Cost, list[dict[Hashable, Reading]]] = {each: [] for each in judgement.costs}
        try:
            for point, plan in zip(self._points, self._plans, strict=True):
                if time.monotonic() > self.deadline:
                    return None
                find = finder(self._runner.run(plan, edit.replacements(), seconds=self._seconds))
                if not (
                    cost.usual or np.isclose(point.value(cost, find), point.value(cost), 1e-9, 0)
                ):
                    return None
                steps = {
                    name: each.candidates(find) for name, each in point.step.parameters.items()
                }
                for each in filter(point.nodes, readings):
                    known = point.readings(each).items()
                    readings[each].append(
                        {name: x._replace(candidates=steps[name]) for name, x in known}
                    )
                results = (agreement(each, judgement.demands) for each in readings.values())
                found = max(results, key=lambda each: each.merit)
                if found.merit <= before.merit or set(before.right) & set(found.wrong):
                    return None
        except (SyntaxError, ArithmeticError, LookupError, TypeError, ValueError):
            return None  # it is not Python, or what it computes is not numbers
        return found


def _best(found: list[_Helpful]) -> list[Proposal]:
    ranked = sorted(found, key=lambda each: (each.agreement.merit, -each.cost), reverse=True)
    return [Proposal(each.edit) for each in ranked[:3]]
