"""Searches the edits of the suspect statements for those under which more gradients are right."""

import ast
import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from zoo.check.program.agreement import Reading, agreement
from zoo.check.program.blame import Blame, Suspect
from zoo.check.program.costs import Cost
from zoo.check.program.edits import Edit
from zoo.check.program.judging import Judgement, quick_plan
from zoo.check.program.related import Related
from zoo.check.program.screening import screen
from zoo.check.program.statement_edits import (
    REPEATED,
    assignment_edits,
    early_update_edits,
    reset_edits,
    statement_edits,
)
from zoo.check.program.steps import Step, finder
from zoo.check.program.true_gradients import TrueGradients
from zoo.check.tape.graph import Node
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Site

Merit = tuple[int, int, int]
Sort = Callable[[Site], Iterable[Edit]]
"""Gives one sort of edits of a statement."""
_NOTHING: Merit = (0, 0, 0)
_NEAREST = 3
"""Suspects in the first round, beside the statements that bear on them."""
_MOST_STATEMENTS = 60
_PROMISING, _LIKELY, _POSSIBLE = 40, 60, 400
"""Edits of one statement that are run, of each sort."""


class Repair:
    def __init__(
        self,
        judgement: Judgement,
        truths: TrueGradients,
        blame: Blame,
        runner: Runner,
        deadline: float,
    ):
        self._judgement, self._blame, self._runner, self._deadline = (
            judgement,
            blame,
            runner,
            deadline,
        )
        self._related = Related(runner.code, blame.forward_statements())
        self._screened = cache(lambda site: screen(site, judgement, truths, runner, self._seconds))
        others = [point for point in judgement.points if point is not truths.here]
        self._points = [truths.here, *(point for point in others if point.nodes(judgement.cost))]
        self._costs = [judgement.cost, *judgement.other_costs]
        self._plans = [
            quick_plan(judgement, point, judgement.other_costs) for point in self._points
        ]
        self._updates = blame.statements(update.node for update in truths.here.step.updates)
        self._exactly_right = blame.exactly_right()
        self._sound_updates = set(self._updates) - set(
            blame.statements(_odd_updates(judgement, truths.here.step))
        )
        began = time.monotonic()
        runner.run(self._plans[0])
        self._seconds = 1 + 10 * (time.monotonic() - began)
        self._merits: dict[Edit, Merit] = {}
        self._aim: set[Hashable] = set()
        self._reach_it: set[Edit] = set()
        """The edits that mend every gradient that the first suspect spoils."""

    def edits(self, suspects: list[Suspect]) -> Iterator[Edit]:
        """Those that help, the best first within each round. The caller has yet to prove them."""
        self._aim = set(suspects[0].parameters)
        yield from self._counting_repeats()
        for sites, sorts in self._rounds(suspects):
            helpful = (
                self._round(sites, sorts) if sites else self._helpful(self._specific(suspects))
            )
            order = {site: i for i, site in enumerate(sites)}
            helpful.sort(key=lambda edit: (self._size(edit), order.get(edit.at.statement, 0)))
            helpful.sort(key=self._merits.__getitem__, reverse=True)
            yield from helpful[:3]

    def _counting_repeats(self) -> Iterator[Edit]:
        """`np.add.at` for an update changes what the tape knows of it, so only a proof can tell."""
        step = self._points[0].step
        wrong = [
            step.parameters[n] for n in self._judgement.agreement.wrong if n in step.parameters
        ]
        updates = [
            u
            for point in self._points
            for u in point.step.updates
            if u.node.site in {x.updates[0].node.site for x in wrong}
        ]
        repeating = [u.node for u in updates if len(np.unique(u.slots)) < u.slots.size]
        for site in self._blame.statements(repeating):
            yield from (edit for edit in assignment_edits(site) if edit.says == REPEATED)

    def _rounds(self, suspects: list[Suspect]) -> Iterator[tuple[list[Site], Sequence[Sort]]]:
        related, first = self._related, suspects[0].statements
        nearest = [first[0], *related.helpers(first[0])[:4], *first[1:_NEAREST]]
        sources = related.sources(first[0])
        aliases = [x for x in sources if isinstance(getattr(x.node, "value", None), ast.Name)]
        nearest[1:1] = aliases[:2]
        nearest += sources[:6]
        nearest += [x for site in nearest[1:5] for x in related.sources(site)[:2]]
        nearest = _editable([*nearest, *first[-1:]])
        rest = [site for suspect in suspects for site in suspect.statements]
        rest += self._blame.everything()
        for _ in range(2):
            rest += [x for s in _editable(rest) for x in (*related.helpers(s), *related.sources(s))]
        rest = [site for site in _editable(rest) if site not in nearest][:_MOST_STATEMENTS]
        yield [], ()
        quick, slow = (self._rewritings, self._promising), (self._likely, self._structural)
        yield nearest, (*quick, self._smallest_structural, self._likely)
        yield from ((rest[i : i + 4], quick) for i in (0, 4, 8))
        yield nearest, [self._structural]
        yield rest[:6], slow
        yield nearest[:4], [self._possible]
        yield from ((rest[i : i + 6], quick + slow) for i in range(6, len(rest), 6))
        yield nearest + rest[:12], [self._possible]

    def _round(self, sites: list[Site], sorts: Sequence[Sort]) -> list[Edit]:
        """Runs edits until one is enough, and then only those that would be preferred to it."""
        helpful: list[Edit] = []
        best = (np.inf, 0)
        for sort, (rank, site) in itertools.product(sorts, enumerate(sites)):
            if time.monotonic() > self._deadline or best <= (1, rank):
                continue
            helpful += self._helpful(e for e in sort(site) if (self._size(e), rank) < best)
            if helpful and helpful[-1] in self._reach_it:
                best = min(best, (self._size(helpful[-1]), rank))
        return helpful

    def _size(self, edit: Edit) -> float:
        """A factor or a sign can be put right in many places, most of which were not wrong."""
        site = edit.at.statement
        is_right = edit.kind == "scale" and site in self._exactly_right
        return edit.size + 1.5 * (
            is_right or (site in self._sound_updates and edit.kind in ("scale", "sign"))
        )

    def _helpful(self, edits: Iterable[Edit]) -> list[Edit]:
        """It stops at the first that is enough."""
        found = []
        for edit in edits:
            if time.monotonic() > self._deadline:
                break
            if edit not in self._merits:
                merit = self._merits[edit] = self._merit(edit)
                found += [edit] * (merit > _NOTHING)
                if edit in self._reach_it:
                    break
        return found

    def _specific(self, suspects: list[Suspect]) -> Iterator[Edit]:
        """For the mistakes that the tape shows by its structure."""
        for suspect in suspects:
            if suspect.early_update:
                yield from early_update_edits(
                    suspect.statements[0], suspect.early_update, self._updates
                )
        stale = [site for site in self._blame.never_reset() if isinstance(site.node, ast.AugAssign)]
        yield from reset_edits(stale, self._updates)

    def _rewritings(self, site: Site) -> Iterable[Edit]:
        return assignment_edits(site)

    def _promising(self, site: Site) -> Iterable[Edit]:
        return self._screened(site).promising[:_PROMISING]

    def _likely(self, site: Site) -> Iterable[Edit]:
        found = self._screened(site)
        return found.promising[_PROMISING:][:_LIKELY] + found.possible[:_LIKELY]

    def _possible(self, site: Site) -> Iterable[Edit]:
        return self._screened(site).possible[_LIKELY:_POSSIBLE]

    def _smallest_structural(self, site: Site) -> Iterable[Edit]:
        return itertools.islice((e for e in self._structural(site) if e.size < 1.1), _LIKELY)

    def _structural(self, site: Site) -> Iterable[Edit]:
        return statement_edits(site, self._screened(site).words, self._runner.code)

    def _merit(self, edit: Edit) -> Merit:
        """Judged by the gradients that the tape has given: an edit may not change the cost."""
        try:
            return self._merit_of_runs(edit)
        except (SyntaxError, ArithmeticError, LookupError, TypeError, ValueError):
            return _NOTHING  # it is not Python, or what it computes is not numbers

    def _merit_of_runs(self, edit: Edit) -> Merit:
        replacements = edit.replacements()
        judgement, cost = self._judgement, self._judgement.cost
        readings: dict[Cost, list[dict[Hashable, Reading]]] = {each: [] for each in self._costs}
        for point, plan in zip(self._points, self._plans, strict=True):
            find = finder(self._runner.run(plan, replacements, seconds=self._seconds))
            if not (cost.usual or np.isclose(point.value(cost, find), point.value(cost), 1e-9, 0)):
                return _NOTHING
            candidates = {
                name: each.candidates(find) for name, each in point.step.parameters.items()
            }
            for each in filter(point.nodes, self._costs):
                known = point.readings(each).items()
                readings[each].append(
                    {name: r._replace(candidates=candidates[name]) for name, r in known}
                )
            found = max(
                (agreement(each, judgement.demands) for each in readings.values()),
                key=lambda x: x.merit,
            )
            spoils = set(judgement.agreement.right) & set(found.wrong)
            if spoils or found.merit <= judgement.agreement.merit:
                return _NOTHING
        self._reach_it |= {edit} if found.passes or self._aim <= set(found.right) else set()
        return found.merit


def _odd_updates(judgement: Judgement, step: Step) -> Iterator[Node]:
    """Those that compute their own gradient, or that add where the right ones subtract."""
    found, adds = judgement.agreement, {}
    for name, parameter in step.parameters.items():
        adds[name] = parameter.updates[0].stages[-1].rate > 0
    usual = {adds[name] for name in found.right if name in adds} or {False}
    for name in (name for name in found.wrong if name in adds):
        if adds[name] not in usual or not step.has_variable(step.parameters[name]):
            yield from (update.node for update in step.parameters[name].updates)


def _editable(sites: Iterable[Site]) -> list[Site]:
    return [site for site in dict.fromkeys(sites) if not site.source.generated]
