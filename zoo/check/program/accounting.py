"""Sets what the judge compared against what the survey found."""

import ast
import math
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

import numpy as np

from zoo.check.coverage import Checked, Unchecked
from zoo.check.judge.confirmation import is_confirmed
from zoo.check.judge.examination import Examination
from zoo.check.judge.judging import Judgement
from zoo.check.judge.points import Point
from zoo.check.judge.steps import Parameter
from zoo.check.judge.training import single_updates
from zoo.check.program.report import failure
from zoo.check.program.results import ProgramCheck
from zoo.check.survey.derivatives import custom_rules
from zoo.check.survey.flows import values_by_path
from zoo.check.survey.unreached import unreached_training
from zoo.check.survey.watcher import Compared, Watcher
from zoo.check.tape.arrays import NUMBERS, as_numpy, kind
from zoo.check.tape.graph import Key, ancestors, in_order
from zoo.check.tape.plans import Plan
from zoo.check.tape.runs import Run, quiet
from zoo.check.tape.sources import FUNCTIONS, Code, Site, number

NOT_FOLLOWED = "It is updated from its own value, by steps that could not be traced to a cost."
NOT_IN_THE_COST = "Its gradient and its effect on the cost pass through code that was not followed."
NOT_CONFIRMED = (
    "The cost does not change as its recorded gradient says. Some value passes through code that "
    "could not be followed, or the program does not repeat itself from run to run."
)


_BRIEF_SURVEY_SECONDS = 3


def with_coverage(result: ProgramCheck, found: Examination) -> ProgramCheck:
    """Adds `checked` and `unchecked`. The verdict stays `correct` only if nothing is unchecked."""
    if result.verdict == "error":
        return result
    is_correct = result.verdict == "correct"
    checked, unchecked = _account(found, math.inf if is_correct else _BRIEF_SURVEY_SECONDS)
    result = replace(result, checked=checked, unchecked=unchecked)
    if not (is_correct and unchecked):
        return result
    summary = f"No mistake was found, but {unchecked[0].name} could not be checked"
    summary += f", nor could {len(unchecked) - 1} more." if unchecked[1:] else "."
    return replace(result, verdict="inconclusive", summary=summary)


@quiet()
def _account(found: Examination, seconds: float) -> tuple[list[Checked], list[Unchecked]]:
    code, compared = found.runner.code, _compared(found)
    checked: list[Checked] = []
    unchecked: list[Unchecked] = []
    for judgement in found.judgements:
        is_sound = not judgement.agreement.passes or is_confirmed(judgement, found.runner)
        for place, was_compared in _parameters(judgement):
            if was_compared and is_sound:
                checked.append(Checked(**place))
            else:
                reason = NOT_CONFIRMED if was_compared else NOT_IN_THE_COST
                unchecked.append(Unchecked(**place, reason=reason))

    deadline = min(found.runner.deadline, time.monotonic() + seconds)
    watcher = Watcher(Plan(lengths=found.first_run.lengths), deadline, code, compared)
    # Assertions about the trained model would fail, since training is cut short.
    asserts = [site.node for site in code.sites if isinstance(site.node, ast.Assert)]
    run = found.runner.execute(
        watcher, {number(x): [ast.copy_location(ast.Pass(), x)] for x in asserts}
    )
    unchecked += _updates(found, watcher, compared)
    unchecked += _derivatives(found, watcher)
    unchecked += _unreached(run, watcher, compared, code)
    return checked, list(dict.fromkeys(unchecked))


def _compared(found: Examination) -> Compared:
    updates: dict[Key | None, frozenset[int]] = {}
    within_steps: set[int] = set()
    for judgement in found.judgements:
        for point in judgement.points:
            sites = {update.node.site for update in point.step.updates}
            for loop in (judgement.training.loop, *judgement.training.other_loops):
                updates[loop] = updates.get(loop, frozenset()) | sites
            within_steps |= {node.site for node in point.step.behind_updates}
            if point.nodes(judgement.cost):
                within_steps |= {node.site for node in point.adjoints(judgement.cost).forward}
    trainings = [each.training for each in found.judgements] + [x for x, _ in found.undecided]
    return Compared(updates, frozenset(within_steps.difference(*(x.sites for x in trainings))))


def _parameters(judgement: Judgement) -> Iterator[tuple[dict[str, Any], bool]]:
    """Where each parameter of the step is, and whether it was compared."""
    step, statuses = judgement.points[0].step, judgement.agreement.statuses
    for name, parameter in step.parameters.items():
        is_another_costs = name not in (judgement.cost.parameters or [name])
        if not is_another_costs:
            yield _parameter_place(parameter, judgement.points[0]), name in statuses


def _parameter_place(parameter: Parameter, point: Point) -> dict[str, Any]:
    step, update = point.step, parameter.updates[0]
    site = step.code.sites[update.node.site]
    if not site.source.generated:
        is_shared = (
            sum(x.updates[0].node.site == update.node.site for x in step.parameters.values()) > 1
        )
        paths = _paths_to(parameter.updates[-1].node.value, point.run.variables)
        is_named = not (is_shared or site.target.startswith("the "))
        return _place(site, site.target if is_named else max(paths, key=len, default=site.target))
    behind = ancestors(filter(None, [update.change]), lambda node: node.index in step.window)
    sites = (step.code.sites[node.site] for node in in_order(behind)[::-1] if node.site >= 0)
    own = next((each for each in sites if not each.source.generated), None)
    return _place(own, own.target) if own else {"name": "a gradient"}


def _paths_to(array: Any, variables: dict[str, Any]) -> Iterator[str]:
    """Such as `layers[0].W`, for a parameter whose update does not tell it from the others."""
    for name, variable in variables.items():
        for path, x in values_by_path(variable, name) if not name.startswith("_") else ():
            is_alike = kind(x) in NUMBERS and np.shape(x) == np.shape(array)
            if is_alike and np.array_equal(as_numpy(x), array):
                yield path


def _updates(found: Examination, watcher: Watcher, compared: Compared) -> Iterator[Unchecked]:
    code, trained = found.runner.code, watcher.updates.unchecked()
    known = frozenset[int]().union(*compared.updates.values())
    reasons = {site: reason for training, reason in found.undecided for site in training.sites}
    # A loop that could not be judged may share its update with one that could.
    shared = {
        site: site for site in reasons if site in known and not code.sites[site].source.generated
    }
    parameters = trained.keys() & reasons.keys()
    for site, shown in sorted((shared | trained).items()):
        if site not in reasons and any(watcher.updates.feeds(site, each) for each in parameters):
            continue  # a gradient or a velocity of a parameter that is listed
        own = code.sites[shown]
        name = own.target if shown == site else getattr(own.scope.node, "name", own.target)
        yield Unchecked(**_place(own, name), reason=reasons.get(site, NOT_FOLLOWED))
    for site in single_updates(found.first_run, code) - known - compared.within_steps - {*trained}:
        reason = "It is updated once, outside any training loop."
        yield Unchecked(**_place(code.sites[site], code.sites[site].target), reason=reason)


def _derivatives(found: Examination, watcher: Watcher) -> Iterator[Unchecked]:
    """A derivative was compared if a judged step ran it."""
    judged: set[int] = set()
    for step in (judgement.points[0].step for judgement in found.judgements):
        judged |= {node.site for node in step.behind_updates}
        judged |= {site for node in step.behind_updates for site in step.stores.get(node, ())}
    for function, role in [*watcher.derivatives, *custom_rules()]:
        if site := _definition(function, found.runner.code):
            sites = set(map(number, ast.walk(site.node)))
            has_run = isinstance(site.node, ast.Lambda) or any(map(watcher.has_run, sites))
            is_given = any(function is each.code for each in watcher.derivatives)
            if (has_run or is_given) and judged.isdisjoint(sites):
                reason = f"It is {role}, and could not be compared."
                yield Unchecked(**_place(site, function.co_name), reason=reason)


def _unreached(run: Run, watcher: Watcher, compared: Compared, code: Code) -> Iterator[Unchecked]:
    if run.stopped:
        reason = "The time ran out here, so any later training was not seen."
        yield Unchecked(
            **_place(code.sites[watcher.own_site], "the rest of the program"), reason=reason
        )
    known = frozenset[int]().union(*compared.updates.values())
    for error in run.failures:
        files = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
        callers = [tree for tree in map(code.trees.get, files) if tree]
        if calls := [
            x for x in (code.site(t).source for t in callers) if x.file.startswith("<calls ")
        ]:
            reason = f"It failed when it was called: {failure(error)}"
            yield Unchecked(name=calls[0].file.strip("<>").removeprefix("calls "), reason=reason)
        elif site := unreached_training(error, code, watcher.has_run, known):
            reason = f"It may train a model, but was not reached after a failure: {failure(error)}"
            yield Unchecked(**_place(site, "the code"), reason=reason)


def _definition(function: CodeType, code: Code) -> Site | None:
    for site in code.sites:
        if isinstance(site.node, (*FUNCTIONS, ast.Lambda)) and not site.source.generated:
            first = min(x.lineno for x in (site.node, *getattr(site.node, "decorator_list", ())))
            place = site.source.name, first, getattr(site.node, "name", "<lambda>")
            if place == (function.co_filename, function.co_firstlineno, function.co_name):
                return site
    return None


def _place(site: Site, name: str) -> dict[str, Any]:
    return {"name": name, "file": site.source.file, "line": site.line, "cell": site.source.cell}
