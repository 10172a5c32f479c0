"""Lists what was checked and what was not, from the judge's results and the survey's."""

import ast
import math
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import CodeType

from zoo.check.coverage import Checked, Unchecked
from zoo.check.judge.confirmation import is_confirmed
from zoo.check.judge.examination import Examination
from zoo.check.judge.training import single_updates
from zoo.check.program.names import place_of, place_of_parameter
from zoo.check.program.report import failure
from zoo.check.program.results import ProgramCheck
from zoo.check.survey.branches import unjudged_branches
from zoo.check.survey.derivatives import custom_rules, rule_derivatives
from zoo.check.survey.unreached import unreached_training
from zoo.check.survey.updates import Compared
from zoo.check.survey.watcher import Watcher
from zoo.check.tape.graph import Key
from zoo.check.tape.plans import Plan
from zoo.check.tape.runs import Run, quiet
from zoo.check.tape.sources import FUNCTIONS, Code, Site, number

_NOT_FOLLOWED = "It is updated from its own value, by steps that could not be traced to a cost."
_NOT_IN_THE_COST = "Its gradient, and its effect on the cost, could not be followed."
_NOT_CONFIRMED = (
    "Some value on the way to the cost passes through code that could not be followed, or the "
    "program is not deterministic."
)
_BRIEF_SURVEY_SECONDS = 3
"""The time limit when the survey cannot change the verdict."""


@quiet()
def with_coverage(result: ProgramCheck, examination: Examination) -> ProgramCheck:
    """Adds `checked` and `unchecked`. The verdict stays `correct` only if nothing is unchecked."""
    if result.verdict == "error":
        return result
    is_correct = result.verdict == "correct"
    items = list(_parameters(examination, result))
    items += dict.fromkeys(_survey(examination, math.inf if is_correct else _BRIEF_SURVEY_SECONDS))
    unchecked = [item for item in items if isinstance(item, Unchecked)]
    checked = [item for item in items if isinstance(item, Checked)]
    result = replace(result, checked=checked, unchecked=unchecked)
    if not (is_correct and unchecked):
        return result
    more = f" and {len(unchecked) - 1} more" if unchecked[1:] else ""
    summary = f"No mistake was found, but {unchecked[0].name}{more} could not be checked."
    return replace(result, verdict="inconclusive", summary=summary)


def _parameters(examination: Examination, result: ProgramCheck) -> Iterator[Checked | Unchecked]:
    """The parameters of the steps that were judged."""
    for judgement in examination.judgements:
        point, reason = judgement.points[0], ""
        if not judgement.agreement.passes:
            reason = "" if result.verdict == "wrong" else "The comparison was inconclusive."
        elif result.verdict != "wrong" and not is_confirmed(judgement, examination.runner):
            reason = _NOT_CONFIRMED
        for name, parameter in point.step.parameters.items():
            if name in (judgement.cost.parameters or [name]):
                why = reason if name in judgement.agreement.statuses else _NOT_IN_THE_COST
                place = place_of_parameter(parameter, point)
                yield Unchecked(**place, reason=why) if why else Checked(**place)


def _survey(examination: Examination, seconds: float) -> Iterator[Unchecked]:
    code, compared, older_rules = examination.runner.code, _compared(examination), custom_rules()
    deadline = min(examination.runner.deadline, time.monotonic() + seconds)
    watcher = Watcher(Plan(lengths=examination.first_run.lengths), deadline, code, compared)
    # Assertions about the trained model would fail, since training is cut short.
    asserts = [site.node for site in code.sites if isinstance(site.node, ast.Assert)]
    skipped = {number(node): [ast.copy_location(ast.Pass(), node)] for node in asserts}
    run = examination.runner.execute(watcher, skipped)
    yield from _updates(examination, watcher, compared)
    yield from _derivatives(watcher, [x for x in custom_rules() if x not in older_rules], code)
    yield from _failures(run, examination.first_run, compared, code)
    if run.stopped:
        place = place_of(code.sites[watcher.own_site], "the rest of the program")
        yield Unchecked(**place, reason="Time ran out here, so later training was not checked.")


def _compared(examination: Examination) -> Compared:
    updates: dict[Key | None, frozenset[int]] = {}
    within_steps: set[int] = set()
    executed: set[int] = set()
    for judgement in examination.judgements:
        for point in judgement.points:
            sites = {update.node.site for update in point.step.updates}
            for loop in (judgement.training.loop, *judgement.training.other_loops):
                updates[loop] = updates.get(loop, frozenset()) | sites
            within_steps |= {node.site for node in point.step.behind_updates}
            executed |= {point.run.tape.nodes[i].site for i in point.step.window}
            if point.nodes(judgement.cost):
                within_steps |= {node.site for node in point.adjoints(judgement.cost).forward}
    executed.discard(-1)
    trainings = [each.training for each in examination.judgements] + [
        x for x, _ in examination.undecided
    ]
    within_steps.difference_update(*(training.sites for training in trainings))
    loops = {each.training.loop[0] for each in examination.judgements if each.training.loop}
    return Compared(updates, frozenset(within_steps), frozenset(executed), frozenset(loops))


def _updates(examination: Examination, watcher: Watcher, compared: Compared) -> Iterator[Unchecked]:
    code, updates = examination.runner.code, watcher.updates
    trained = updates.unchecked()
    reasons = {
        site: reason for training, reason in examination.undecided for site in training.sites
    }
    parameters = trained.keys() & reasons.keys()
    # A loop that could not be judged may share its updates, and its epochs, with one that could.
    shared = {site: {site} for site in reasons.keys() & compared.sites}
    for site, shown_at in sorted((shared | trained).items()):
        if site not in reasons and any(updates.feeds(site, each) for each in parameters):
            continue  # a gradient or a velocity of a parameter that is listed
        for own in (code.sites[each] for each in sorted(shown_at)):
            name = None if shown_at == {site} else getattr(own.scope.node, "name", None)
            yield Unchecked(**place_of(own, name), reason=reasons.get(site, _NOT_FOLLOWED))
    branches = {code.sites[site].statement for site in updates.branches}
    branches |= set(unjudged_branches(code, compared, watcher.has_run))
    for branch in sorted(branches, key=lambda branch: number(branch.node)):
        reason = "It affects an update, but only in steps other than the one that was checked."
        yield Unchecked(**place_of(branch), reason=reason)
    accounted = compared.sites | compared.within_steps | trained.keys()
    for site in sorted(single_updates(examination.first_run, code) - accounted):
        reason = "It is updated once, outside any training loop."
        yield Unchecked(**place_of(code.sites[site]), reason=reason)


def _derivatives(watcher: Watcher, rules: Sequence[object], code: Code) -> Iterator[Unchecked]:
    """The unchecked derivatives that were given to an optimizer or belong to a custom rule."""
    for derivative in [*watcher.derivatives, *(x for r in rules for x in rule_derivatives(r))]:
        function, site = derivative.code, _definition(derivative.code, code)
        if site is None or function in watcher.driven:
            continue
        is_lambda = isinstance(site.node, ast.Lambda)  # it may run without leaving a trace
        has_run = is_lambda or any(watcher.has_run(number(x)) for x in ast.walk(site.node))
        if has_run or derivative in watcher.derivatives:
            reason = f"It is {derivative.role}, which could not be compared."
            yield Unchecked(**place_of(site, function.co_name), reason=reason)


def _failures(run: Run, first_run: Run, compared: Compared, code: Code) -> Iterator[Unchecked]:
    loops = {key[0] for key in compared.updates if key}
    for error in run.failures:
        files = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
        sources = [code.site(code.trees[file]).source for file in files if file in code.trees]
        if sources and sources[0].generated:
            reason = f"It failed when the check called it: {failure(error)}"
            yield Unchecked(name=sources[0].file.strip("<>"), reason=reason)
        elif site := unreached_training(error, code, loops):
            reason = f"It may train a model, but an error stopped it: {failure(error)}"
            yield Unchecked(**place_of(site, "the code"), reason=reason)
        elif not (first_run.failures or isinstance(error, SystemExit)):
            reason = f"It failed when it was run again to look for more training: {failure(error)}"
            yield Unchecked(name="the rest of the program", reason=reason)


def _definition(function: CodeType, code: Code) -> Site | None:
    for site in code.sites:
        if isinstance(site.node, (*FUNCTIONS, ast.Lambda)) and not site.source.generated:
            first = min(x.lineno for x in (site.node, *getattr(site.node, "decorator_list", ())))
            place = site.source.name, first, getattr(site.node, "name", "<lambda>")
            if place == (function.co_filename, function.co_firstlineno, function.co_name):
                return site
    return None
