"""Checks one script or notebook, in this process."""

import ast
import math
import re
import traceback
from collections.abc import Sequence
from dataclasses import replace

from zoo.check.calls import describe_failure
from zoo.check.discover.examination import examine_program
from zoo.check.discover.unused import WithPairedGradients, examine_unused
from zoo.check.files.courses import course_derivatives
from zoo.check.files.scripts import Script
from zoo.check.files.separate import check_derivatives
from zoo.check.files.survey.coverage import survey
from zoo.check.judge.judging import NO_COST, Examination
from zoo.check.repair.diagnosis import diagnose
from zoo.check.repair.report import report
from zoo.check.results import Finding, GradientCheck
from zoo.check.tape.recording import OUT_OF_TIME
from zoo.check.tape.runs import Runner
from zoo.check.tape.sources import Code

_SHAPE_ERROR = re.compile(r"not aligned|core dimension|broadcast|cannot be multiplied|must match")
_AUTODIFF = re.compile(
    r"\.backward\(\s*\)|\b(jax\.grad|value_and_grad|autograd\.grad|GradientTape)\b"
)
_BRIEF_SURVEY_SECONDS = 3
"""The time limit when the survey cannot change the verdict."""
_HOW_TO_CALL = """\
It defines functions but has no training loop. Add lines like these at its end, with your own names:

    X, Y = np.random.randn(4, 10), np.random.rand(1, 10).round()
    params = initialize([4, 3, 1])
    for step in range(2):
        output, cache = forward(X, params)
        cost = compute_cost(output, Y)
        grads = backward(output, Y, cache)
        for name in params:
            params[name] = params[name] - 0.1 * grads["d" + name]

Or name a function of (params, X, Y): zoo check FILE.py:FUNCTION --sizes 4,3,1"""


def check_script(script: Script, deadline: float, seed: int = 0) -> GradientCheck:
    examination = examine_program(Runner(script, Code(), deadline), seed)
    run, judgements = examination.first_run, examination.judgements
    has_loop = any(judgement.subject.plan.last_loop for judgement in judgements)
    is_grounded = any(judgement.is_grounded for judgement in judgements)
    is_broken = bool(run.failures) and not (has_loop or any(x.cell for x in script.sources))

    results = [] if is_broken or not is_grounded else [_training_result(examination, seed)]
    is_settled = any(result.verdict == "wrong" for result in results)
    surveyed = survey(examination, _BRIEF_SURVEY_SECONDS if is_settled else math.inf)
    derivatives, modules = surveyed.derivatives, surveyed.run.modules
    if not (run.stopped or (has_loop and is_grounded)):
        derivatives += course_derivatives(vars(modules[0]))
    results += check_derivatives(derivatives, script, examination.runner, modules, seed)

    if results and judgements and not is_grounded:  # the loop may be a simulation
        undecided = [*examination.undecided, *((each.subject, NO_COST) for each in judgements)]
        surveyed = survey(replace(examination, judgements=[], undecided=undecided), math.inf)
    elif not (results or is_broken) and judgements:
        results = [_training_result(examination, seed)]
    elif not (results or is_broken or run.stopped):
        unused = examine_unused(Runner(WithPairedGradients(script), Code(), deadline), seed)
        results = [report(diagnose(unused, examine_unused, seed))] if unused.judgements else []

    result = _combined(results) if results else _without_verdict(examination, script)
    crash = next((x for x in run.failures if _is_in_training(x, examination)), None)
    if crash and result.verdict == "correct":  # the model that passed was a different one
        return GradientCheck("error", f"It failed in a loop: {describe_failure(crash)}")
    return result if result.verdict == "error" else result.with_coverage(surveyed.unchecked)


def _training_result(examination: Examination, seed: int) -> GradientCheck:
    result = report(diagnose(examination, examine_program, seed))
    # Failures after the training may be the result of ending it early.
    if failures := examination.judgements[-1].points[0].run.failures:
        more = f" So did {len(failures) - 1} more." if failures[1:] else ""
        note = f"A statement failed and was skipped ({describe_failure(failures[0])}).{more}"
        return replace(result, notes=(*result.notes, note))
    return result


def _combined(results: Sequence[GradientCheck]) -> GradientCheck:
    """Merges the results for a program's training and for each of its derivatives."""
    checked = [item for each in results for item in each.checked]
    notes = tuple(dict.fromkeys(note for each in results for note in each.notes))
    result = GradientCheck("correct", f"All {len(checked)} gradients are right.", notes=notes)
    if wrong := [each for each in results if each.verdict == "wrong"]:
        findings: dict[object, Finding] = {}
        for finding in (finding for each in wrong for finding in each.findings):
            findings.setdefault((finding.file, finding.cell, finding.line or finding), finding)
        summary = wrong[0].summary if len(wrong) == 1 else ""
        result = replace(
            result, verdict="wrong", summary=summary, findings=tuple(findings.values())
        )
    elif len(results) == 1 and results[0].summary:
        result = replace(result, verdict=results[0].verdict, summary=results[0].summary)
    return result.with_coverage([*checked, *(item for each in results for item in each.unchecked)])


def _is_in_training(error: BaseException, examination: Examination) -> bool:
    """Whether shapes did not fit inside a loop, which cutting other loops short does not cause."""
    places = {(x.filename, x.lineno) for x in traceback.extract_tb(error.__traceback__)}
    loops = (x for x in examination.runner.code.sites if isinstance(x.node, ast.For | ast.While))
    lines = (
        (x.source.name, n) for x in loops for n in range(x.line, vars(x.node)["end_lineno"] + 1)
    )
    return bool(_SHAPE_ERROR.search(str(error))) and not places.isdisjoint(lines)


def _without_verdict(examination: Examination, script: Script) -> GradientCheck:
    run, text = examination.first_run, "\n".join(source.text for source in script.sources)
    failures = [each for each in run.failures if not _is_unused_import(each, run.failures)]
    if run.stopped == OUT_OF_TIME and not examination.undecided:
        return GradientCheck("error", "It took no training step within the time limit.")
    is_in_training = any(_is_in_training(each, examination) for each in failures)
    if is_in_training or (failures and not (examination.undecided and run.loops)):
        return GradientCheck(
            "error", f"It failed before its second step: {describe_failure(failures[0])}"
        )
    trees = examination.runner.code.trees.values()
    defines = any(
        isinstance(x, ast.FunctionDef | ast.ClassDef) for tree in trees for x in tree.body
    )
    if examination.undecided or run.stopped:
        reason = next((why for _, why in examination.undecided), run.stopped)
    elif _AUTODIFF.search(text) and ("torch" in text or "jax" in text or "tensorflow" in text):
        reason = "Its gradients come from autodiff. To check a custom rule, use zoo.check_layer."
    elif defines and len(run.tape.nodes) < 50:
        reason = _HOW_TO_CALL
    else:
        reason = "It ran to completion without updating any parameter by gradient descent."
    return GradientCheck("inconclusive", reason)


def _is_unused_import(error: BaseException, failures: list[BaseException]) -> bool:
    """A notebook carries on without a package, and the failure that counts may be a later one."""
    later = [each for each in failures if not isinstance(each, ImportError | NameError)]
    return isinstance(error, ImportError) and bool(later)
