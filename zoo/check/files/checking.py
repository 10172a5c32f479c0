"""Checks one script or notebook, in this process."""

import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from zoo.check.calls import describe_failure
from zoo.check.discover.examination import examine_program
from zoo.check.discover.unused import WithPairedGradients, examine_unused
from zoo.check.files.courses import course_derivatives
from zoo.check.files.scripts import Script
from zoo.check.files.separate import Separately, combined
from zoo.check.files.survey.coverage import survey
from zoo.check.files.unjudged import is_in_training, without_verdict
from zoo.check.judge.judging import NO_COST, Examination
from zoo.check.repair.diagnosis import diagnose
from zoo.check.repair.report import place_of, report
from zoo.check.results import GradientCheck, Unchecked
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Code

if TYPE_CHECKING:
    from zoo.check.libraries.fitting import GuessedTraining

_BRIEF_SURVEY_SECONDS = 3
"""The time limit when the survey cannot change the verdict."""


def check_script(script: Script, deadline: float, seed: int = 0) -> GradientCheck:
    examination = examine_program(Runner(script, Code(), deadline), seed)
    run, judgements = examination.first_run, examination.judgements
    has_loop = any(judgement.subject.plan.last_loop for judgement in judgements)
    is_grounded = any(judgement.is_grounded for judgement in judgements)
    is_broken = bool(run.failures) and not (has_loop or any(x.cell for x in script.sources))

    results = [] if is_broken or not is_grounded else [_training_result(examination, seed)]
    is_settled = any(result.verdict == "wrong" for result in results)
    surveyed = survey(examination, _BRIEF_SURVEY_SECONDS if is_settled else math.inf)
    modules, is_judged = surveyed.run.modules, bool(judgements)
    separately = Separately(script, examination.runner, modules, surveyed.calls, seed)
    is_trained = run.stopped or (has_loop and is_grounded)
    exercises = [] if is_trained else course_derivatives(vars(modules[0]))
    results += separately.given_to_libraries(exercises)

    if results and judgements and not is_grounded:  # the loop may be a simulation
        undecided = [*examination.undecided, *((each.subject, NO_COST) for each in judgements)]
        surveyed = survey(replace(examination, judgements=[], undecided=undecided), math.inf)
    elif not (results or is_broken) and judgements:
        results = [_training_result(examination, seed)]
    elif not (results or is_broken or run.stopped):
        unused = examine_unused(Runner(WithPairedGradients(script), Code(), deadline), seed)
        results = [report(diagnose(unused, examine_unused, seed))] if unused.judgements else []
        is_judged = bool(results)
    if not (is_judged or is_broken or run.stopped or script.training):
        # Right helpers say nothing about a training loop that could not be judged.
        rules = separately.defined(may_guess=not examination.undecided)
        if not (examination.undecided or any(x.verdict == "wrong" for x in (*results, *rules))):
            rules, results = _with_uncalled_trainings([*results, *rules], separately), []
        results += [x for x in rules if x.verdict == "wrong" or not examination.undecided]

    result = combined(results) if results else without_verdict(examination, script)
    crash = next((x for x in run.failures if is_in_training(x, examination)), None)
    if crash and result.verdict == "correct":  # the model that passed was a different one
        return GradientCheck("error", f"It failed in a loop: {describe_failure(crash)}")
    return result if result.verdict == "error" else result.with_coverage(surveyed.unchecked)


def _with_uncalled_trainings(
    rules: list[GradientCheck], separately: Separately
) -> list[GradientCheck]:
    """Adds the verdict of each method such as `fit`, on guessed data, wherever there is one."""
    deadline, seed = separately.runner.deadline, separately.seed
    for trainings in separately.uncalled_trainings():
        chosen, unjudged = _best_training(trainings, separately)
        if chosen:
            result = check_script(replace(separately.script, training=chosen), deadline, seed)
            if result.checked:
                rules = [separately.mark_covered(x, chosen.lines) for x in rules]
            if result.checked or result.unchecked:
                rules.append(replace(result, notes=(*result.notes, chosen.note)))
        elif unjudged:
            rules.append(GradientCheck("inconclusive", unchecked=unjudged))
    return rules


def _best_training(
    trainings: list["GuessedTraining"], separately: Separately
) -> tuple["GuessedTraining | None", list[Unchecked]]:
    """The first that is right, or else the first that is wrong, and any updates with no verdict."""
    failing, unjudged = None, list[Unchecked]()
    end = (time.monotonic() + separately.runner.deadline) / 2
    for training in sorted(trainings, key=lambda x: x.is_resized):
        if training.is_resized and not failing:
            break
        runner = Runner(replace(separately.script, training=training), Code(), end)
        examination = examine_program(runner, separately.seed)
        sites = sorted({x for loop in examination.first_run.loops for x in loop.feedback})
        places = (place_of(runner.code.sites[site]) for site in sites if site >= 0)
        unjudged = unjudged or [Unchecked(**place, reason=NO_COST) for place in places]
        if time.monotonic() > end:
            return None, unjudged
        if any(x.is_grounded for x in examination.judgements):
            if not examination.failing:
                return training, []
            failing = failing or training
    return failing, unjudged


def _training_result(examination: Examination, seed: int) -> GradientCheck:
    result = report(diagnose(examination, examine_program, seed))
    # Failures after the training may be the result of ending it early.
    if failures := examination.judgements[-1].points[0].run.failures:
        more = f" So did {len(failures) - 1} more." if failures[1:] else ""
        note = f"A statement failed and was skipped ({describe_failure(failures[0])}).{more}"
        return replace(result, notes=(*result.notes, note))
    return result
