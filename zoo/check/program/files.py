"""The check of one script or notebook, in this process."""

import ast
import re
import traceback
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec

from zoo.check.judge.examination import Examination, examine
from zoo.check.program.accounting import with_coverage
from zoo.check.program.conventions import HOW_TO_CALL, course_calls, driver_call
from zoo.check.program.report import failure, report
from zoo.check.program.results import ProgramCheck
from zoo.check.program.scripts import Script
from zoo.check.repair.diagnosis import diagnose
from zoo.check.tape.plans import OUT_OF_TIME
from zoo.check.tape.rewrite import RECORDER
from zoo.check.tape.sources import Source

_SHAPE_ERROR = re.compile(r"not aligned|core dimension|broadcast|cannot be multiplied|must match")
_SETS_GRAD = re.compile(r"import torch[\s\S]*\.grad( \+?= (?!None)|\.copy_|\.add_)")
_MINIMIZES = re.compile(r"scipy.*optimize")
_AUTODIFF = re.compile(
    r"\.backward\(\s*\)|\b(jax\.grad|value_and_grad|autograd\.grad|GradientTape)\b"
)


def check_script(script: Script, deadline: float, seed: int = 0) -> ProgramCheck:
    own, text = script, "\n".join(source.text for source in script.sources)
    if _MINIMIZES.search(text) and find_spec("scipy"):
        script = replace(script, sources=(driver_call("minimize", RECORDER), *script.sources))
    if _SETS_GRAD.search(text) and "optim" in text and find_spec("torch"):
        optimizers = driver_call("torch_optimizers", RECORDER)
        script = replace(script, sources=(optimizers, *script.sources))
    alone = examination = examine(script, deadline, seed)
    is_notebook = any(source.cell for source in script.sources)
    has_loop = any(judgement.training.loop for judgement in alone.judgements)
    is_broken = bool(alone.first_run.failures) and not (is_notebook or has_loop)
    for calls in _calls_to_add(alone, own, is_broken):
        called = replace(script, sources=(*script.sources, *calls))
        if (trial := examine(called, deadline, seed)).judgements:
            script, examination, is_broken = called, trial, False
            break
    if is_broken or not examination.judgements:
        return with_coverage(_without_verdict(alone, text), alone)
    result = report(diagnose(examination, seed))
    crash = next((x for x in alone.first_run.failures if _is_in_training(x, alone)), None)
    if crash and result.verdict == "correct":  # the model that passed was a different one
        return ProgramCheck("error", f"It failed in a loop: {failure(crash)}")
    return with_coverage(
        replace(result, notes=(*result.notes, *_skipped(examination))), examination
    )


def _calls_to_add(alone: Examination, script: Script, is_broken: bool) -> Iterator[list[Source]]:
    """Drivers for custom rules, and for a program that does not train with manual gradients."""
    if alone.first_run.has_rules and not alone.first_run.stopped:
        yield [driver_call("custom_rules", RECORDER)]
    if alone.first_run.stopped or any(j.training.loop and j.is_grounded for j in alone.judgements):
        return
    trees = alone.runner.code.trees
    if calls := course_calls([trees[each.name] for each in script.sources if each.name in trees]):
        yield calls
    if not (is_broken or alone.judgements):
        yield [driver_call("unused_gradients")]


def _is_in_training(error: BaseException, examination: Examination) -> bool:
    """Whether shapes did not fit inside a loop, which cutting other loops short does not cause."""
    places = {(x.filename, x.lineno) for x in traceback.extract_tb(error.__traceback__)}
    loops = (x for x in examination.runner.code.sites if isinstance(x.node, ast.For | ast.While))
    lines = (
        (x.source.name, n) for x in loops for n in range(x.line, vars(x.node)["end_lineno"] + 1)
    )
    return bool(_SHAPE_ERROR.search(str(error))) and not places.isdisjoint(lines)


def _skipped(examination: Examination) -> list[str]:
    """A note on failures before the training. Later ones may result from ending it early."""
    failures = examination.judgements[-1].points[0].run.failures
    if not failures:
        return []
    more = f" So did {len(failures) - 1} more." if failures[1:] else ""
    return [f"A statement failed and was skipped ({failure(failures[0])}).{more}"]


def _without_verdict(examination: Examination, text: str) -> ProgramCheck:
    run = examination.first_run
    failures = [each for each in run.failures if not _is_unused_import(each, run.failures)]
    if run.stopped == OUT_OF_TIME and not examination.undecided:
        return ProgramCheck("error", "It took no training step within the time limit.")
    is_in_training = any(_is_in_training(each, examination) for each in failures)
    if is_in_training or (failures and not (examination.undecided and run.loops)):
        return ProgramCheck("error", f"It failed before its second step: {failure(failures[0])}")
    trees = examination.runner.code.trees.values()
    defines = any(
        isinstance(x, ast.FunctionDef | ast.ClassDef) for tree in trees for x in tree.body
    )
    if examination.undecided or run.stopped:
        reason = next((why for _, why in examination.undecided), run.stopped)
    elif _AUTODIFF.search(text) and ("torch" in text or "jax" in text or "tensorflow" in text):
        reason = "Its gradients come from autodiff. To check a custom rule, use zoo.check_layer."
    elif defines and len(run.tape.nodes) < 50:
        reason = HOW_TO_CALL
    else:
        reason = "It ran to completion without updating any parameter by gradient descent."
    return ProgramCheck("inconclusive", reason)


def _is_unused_import(error: BaseException, failures: list[BaseException]) -> bool:
    """A notebook carries on without a package, and the failure that counts may be a later one."""
    later = [each for each in failures if not isinstance(each, ImportError | NameError)]
    return isinstance(error, ImportError) and bool(later)
