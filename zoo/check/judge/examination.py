"""Runs a program, finds each model that it trains, and judges each."""

import math
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from zoo.check.judge.judging import NO_COST, Judge, Judgement, Undecided
from zoo.check.judge.training import Training, find_single_step, find_trainings
from zoo.check.tape.derivatives import NotDifferentiable
from zoo.check.tape.plans import OUT_OF_TIME, Plan
from zoo.check.tape.runs import Program, Run, Runner, quiet
from zoo.check.tape.sources import Code

_MAX_RETRIES, _SECONDS_OF_RETRY = 2, 6


@dataclass(frozen=True)
class Examination:
    """The judgements of a program, either as written or with some of its sources edited."""

    runner: Runner
    first_run: Run
    judgements: list[Judgement]
    undecided: list[tuple[Training, str]]
    """Each loop that looks like training but could not be judged, and why."""

    @property
    def failing(self) -> list[Judgement]:
        return [each for each in self.judgements if not each.agreement.passes]


@quiet()
def examine(
    program: Program, deadline: float, seed: int, edited: Mapping[str, str] = {}
) -> Examination:
    runner = Runner(program, Code(edited), deadline)
    libraries = {"torch", "jax"} & sys.modules.keys()
    run = runner.run(Plan())
    if libraries != {"torch", "jax"} & sys.modules.keys():  # imported too late to be set to float64
        run = runner.run(Plan())
    examination, whole = _judged(runner, run, seed), frozenset[int]()
    # A recurrence or a simulation looks like training while it runs, and may have been cut short.
    for _ in range(_MAX_RETRIES):
        if not (mistaken := _loops_ended_too_early(examination)):
            break
        whole |= mistaken
        run = runner.run(Plan(whole=whole), seconds=_SECONDS_OF_RETRY)
        if (again := _judged(runner, run, seed)).judgements or not run.stopped:
            examination = again
    if (
        examination.first_run.stopped == OUT_OF_TIME
        and examination.judgements
        and not examination.failing
    ):
        # With no mistake to repair, there is time to wait for a later model.
        seconds = (deadline - time.monotonic()) / 4
        run = runner.run(Plan(whole=whole, patience=math.inf), seconds=seconds)
        if len(run.loops) > len(examination.first_run.loops) or not run.stopped:
            examination = _judged(runner, run, seed)
    return examination


def _judged(runner: Runner, run: Run, seed: int) -> Examination:
    judgements: list[Judgement] = []
    undecided = []
    for training in find_trainings(run, runner.code) or find_single_step(run):
        has_mistake = any(each.is_grounded and not each.agreement.passes for each in judgements)
        if training.is_variant and has_mistake:
            undecided.append((training, "It can be checked once the other mistakes are fixed."))
            continue
        try:
            judgements += Judge(runner, training, run, seed).judge()
        except Undecided as reason:
            undecided.append((training, str(reason)))
        except NotDifferentiable as error:
            where = runner.code.sites[error.node.site] if error.node.site >= 0 else "the cost"
            why = f"The derivative of `{error.node.name}` in {where} could not be computed."
            undecided.append((training, why))
    # A loop that minimizes no cost may be a simulation. The survey distinguishes the two.
    if grounded := [each for each in judgements if each.is_grounded]:
        undecided += [(each.training, NO_COST) for each in judgements if not each.is_grounded]
    return Examination(runner, run, grounded or judgements, undecided)


def _loops_ended_too_early(examination: Examination) -> frozenset[int]:
    """The sites of loops that were ended early, though the program went on to need all of them."""
    run = examination.first_run
    trained = {j.training.loop for j in examination.judgements if j.is_grounded}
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
