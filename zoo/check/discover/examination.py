"""Runs a program, finds each model that it trains, and judges each."""

import math
import time
from dataclasses import replace

from zoo.check.discover.steps import Discovered
from zoo.check.discover.training import find_single_step, find_trainings
from zoo.check.judge.judging import Examination, judged
from zoo.check.tape.recording import IMPORTED_LATE, OUT_OF_TIME, Recording, RunPlan
from zoo.check.tape.runs import Runner, quiet

_MAX_RETRIES, _SECONDS_OF_RETRY = 2, 6


@quiet()
def examine_program(runner: Runner, seed: int) -> Examination:
    run = runner.run(plan := RunPlan())
    while run.stopped == IMPORTED_LATE:
        run = runner.run(plan)
    # A step over a few examples runs the same code as a step over all of them.
    while run.too_long is not None:
        run = runner.run(plan := replace(plan, shortened=plan.shortened | {run.too_long}))
    examination = _judged(runner, run, seed)
    if plan.shortened and run.failures and not run.loops:  # it needs every example
        examination = _judged(runner, runner.run(plan := RunPlan(may_shorten=False)), seed)
    # A recurrence or a simulation looks like training while it runs, and may have been cut short.
    for _ in range(_MAX_RETRIES):
        mistaken, needs_all = _loops_ended_too_early(examination), _skipped_too_much(examination)
        if not (mistaken or needs_all):
            break
        plan = replace(plan, whole=plan.whole | mistaken, may_skip=plan.may_skip and not needs_all)
        run = runner.run(replace(plan, may_shorten=False), seconds=_SECONDS_OF_RETRY)
        if (again := _judged(runner, run, seed)).judgements or not run.stopped:
            examination = again
    all_pass = examination.judgements and not examination.failing
    if all_pass and examination.first_run.stopped == OUT_OF_TIME:
        # With no mistake to repair, there is time to wait for a later model.
        seconds = (runner.deadline - time.monotonic()) / 3
        run = runner.run(replace(plan, may_shorten=False, patience=math.inf), seconds=seconds)
        if len(run.loops) > len(examination.first_run.loops) or not run.stopped:
            examination = _judged(runner, run, seed)
    return examination


def _judged(runner: Runner, run: Recording, seed: int) -> Examination:
    trainings = find_trainings(run, runner.code) or find_single_step(run)
    return judged([Discovered(runner, each, run) for each in trainings], runner, run, seed)


def _skipped_too_much(examination: Examination) -> bool:
    """Whether a loop that was skipped after one training prepared the data of another."""
    run = examination.first_run
    trained = {j.subject.plan.last_loop for j in examination.judgements if j.is_grounded}
    last = max((loop.starts[0] for loop in run.loops if loop.key in trained), default=0)
    return any(nodes <= last for nodes in run.skipped.values())


def _loops_ended_too_early(examination: Examination) -> frozenset[int]:
    """Returns the sites of loops that were ended early, though later code needed their results."""
    run = examination.first_run
    trained = {j.subject.plan.last_loop for j in examination.judgements if j.is_grounded}
    loops = [loop for loop in run.loops if loop.key in trained]
    kept = {outer.key[0] for loop in loops for outer in loop.outwards()}
    kept |= {
        loop.key[0] for loop in run.loops for each in loops if loop.feedback.keys() & each.feedback
    }
    if loops:
        needed = (
            loop for loop in run.loops if any(loop.starts[0] < each.starts[-1] for each in loops)
        )
    else:
        needed = (loop for loop in run.loops if run.failures or loop.outer)
    return frozenset(loop.key[0] for loop in needed if loop.key in run.lengths) - kept
