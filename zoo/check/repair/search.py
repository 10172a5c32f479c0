"""Searches the edits of the suspect statements for those under which more gradients are right."""

import ast
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from zoo.check.judge.agreement import Agreement, Reading, agreement
from zoo.check.judge.costs import Cost
from zoo.check.judge.judging import Judgement, quick_plan
from zoo.check.judge.steps import finder
from zoo.check.repair.backward import BackwardPass
from zoo.check.repair.blame import never_reset, rescaled, suspects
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
from zoo.check.tape.graph import in_order
from zoo.check.tape.rewrite import RECORDER
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Site, number

_GROUP, _MOST_STATEMENTS = 8, 64
"""Statements whose edits compete with each other, and statements in all."""
_BATCHES = slice(40), slice(40, 160), slice(160, 400)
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
        self._back = back = BackwardPass(judgement, truths)
        self.suspects, self.forward = suspects(back), back.forward_statements
        found = back.statements(back.gradients & back.nodes | back.updates)
        self.right_values = len(back.matches)
        self._gradient_statements = {site for site in found if not site.is_alias}
        others = [point for point in judgement.points if point is not truths.here]
        self._points = [truths.here, *(point for point in others if point.nodes(judgement.cost))]
        self._plans = [quick_plan(judgement, point) for point in self._points]
        self._screened = cache(self._screen)
        self._tried: set[tuple[Site, int]] = set()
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
        nearest = [partial(self._edits, site, 0) for site in statements[:_GROUP]]
        found = self._helpful(nearest + [partial(self._edits, site, 1) for site in statements[:3]])
        if not (nearest_only or any(each.is_enough for each in found)):
            if time.monotonic() < self.deadline and not found:
                novel = (edit for site in statements[:3] for edit in self._screened(site).novel)
                yield from (Proposal(edit, True) for edit in sorted(novel, key=self._cost)[:4])
            # One edit that mends everything is better than several that each mend a part.
            found += self._helpful(partial(self._edits, x, 0) for x in statements[: 2 * _GROUP])
        yield from _best(found)
        for end in range(_GROUP, 0 if nearest_only else len(statements) + _GROUP, _GROUP):
            far = [partial(self._edits, site, 0) for site in statements[: end + 2 * _GROUP]]
            near = [partial(self._edits, site, k) for k in (1, 2) for site in statements[:end]]
            yield from _best(self._helpful(far))
            yield from _best(self._helpful(near))

    def _statements(self) -> list[Site]:
        """The suspects and what bears on them, and then all else behind a wrong gradient."""
        related, first = Related(self._runner.code, self.forward), self.suspects[0].statements
        back = self._back
        found = [first[0], *related.helpers(first[0])[:3], *first[1:3]]
        found += [suspect.statements[0] for suspect in self.suspects[:3]]
        found += [*rescaled(back), *related.sources(first[0])[:5], first[-1]]
        found += [x for site in found[1:6] for x in related.near(site)[:2]]
        found += first + back.statements(
            [*in_order(back.behind(back.agreement.wrong)), *back.residuals]
        )
        for _ in range(2):
            found += [x for site in dict.fromkeys(found) for x in related.near(site)]
        found = [x for x in dict.fromkeys(found) if not (x.source.generated or x in self.forward)]
        return found[:_MOST_STATEMENTS]

    def _helpful(self, sources: Iterable[Callable[[], Iterable[Edit]]]) -> list[_Helpful]:
        """Once an edit makes the check pass, only those that would be preferred to it are run."""
        found, bound = [], np.inf
        for source in sources:
            for edit in source() if bound > 1 and time.monotonic() < self.deadline else ():
                result = self._result(edit) if self._cost(edit) < bound else None
                if result and self._is_plausible(edit, result):
                    cost = self._cost(edit) + self._cost_of_rescaling(edit, result)
                    found.append(_Helpful(edit, result, cost))
                    bound = min(bound, cost) if result.passes else bound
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

    def _cost_of_rescaling(self, edit: Edit, result: Agreement) -> float:
        """A stray factor can also be hidden, by giving it to every other term and gradient."""
        before = self.judgement.agreement
        if before.right:
            return 0 if np.isclose(result.factor, [1, before.factor], 1e-3).any() else 2
        return 0 if edit.kind != "scale" or np.isclose(result.factor, 1, 1e-3) else 1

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
        updates = self._back.statements(in_order(self._back.updates))
        for suspect in self.suspects:
            if early := suspect.early_update:
                yield partial(early_update_edits, suspect.statements[0], early, updates)
        yield partial(reset_edits, never_reset(self._back), updates)

    def _edits(self, site: Site, batch: int) -> Iterator[Edit]:
        """Of each sort, the smallest come in the first batch. A batch is given only once."""
        if (site, batch) in self._tried:
            return
        self._tried.add((site, batch))
        yield from assignment_edits(site) if batch == 0 else ()
        found = self._screened(site)
        structural = statement_edits(site, found.words, self._runner.code)
        for edits in (found.novel, found.promising, structural, found.possible):
            yield from sorted(edits, key=lambda edit: edit.size)[_BATCHES[batch]]

    def _screen(self, site: Site) -> Screened:
        judgement, truths, found = self.judgement, self._truths, self.judgement.agreement

        def visit(point: int, probe: Callable[[Names], None]) -> None:
            plan = quick_plan(judgement, (truths.here, truths.there)[point])
            self._runner.run(
                plan, {number(site.node): [*_PROBE, site.node]}, probe, self._seconds + 4
            )

        known = {truth.change for matches in self._back.matches.values() for truth in matches}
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
