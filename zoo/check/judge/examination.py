"""Runs a program, finds each model that it trains, and judges each."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass

from zoo.check.judge.judging import Judge, Judgement, Undecided
from zoo.check.judge.training import find_single_step, find_trainings
from zoo.check.tape.derivatives import NotDifferentiable
from zoo.check.tape.plans import Plan
from zoo.check.tape.runs import Program, Run, Runner, quiet
from zoo.check.tape.sources import Code

_MOST_RETRIES, _SECONDS_OF_RETRY = 2, 6


@dataclass(frozen=True)
class Examination:
    """Of the program as it stands, or with some of its sources edited."""

    runner: Runner
    first_run: Run
    judgements: list[Judgement]
    undecided: list[str]
    """For each model that could not be judged, why."""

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
    found, whole = _judged(runner, run, seed), frozenset[int]()
    # A recurrence or a simulation looks like training while it runs, and may have been cut short.
    for _ in range(_MOST_RETRIES):
        if not (mistaken := _cut_by_mistake(found)):
            break
        whole |= mistaken
        run = runner.run(Plan(whole=whole), seconds=_SECONDS_OF_RETRY)
        if (again := _judged(runner, run, seed)).judgements or not run.stopped:
            found = again
    return found


def _judged(runner: Runner, run: Run, seed: int) -> Examination:
    judgements: list[Judgement] = []
    undecided = []
    for training in find_trainings(run, runner.code) or find_single_step(run):
        try:
            judgements += Judge(runner, training, run, seed).judge()
        except Undecided as reason:
            undecided.append(str(reason))
        except NotDifferentiable as error:
            where = runner.code.sites[error.node.site] if error.node.site >= 0 else "the cost"
            undecided.append(
                f"The derivative of `{error.node.name}` in {where} could not be taken."
            )
    # Beside a model that has a cost, feedback that descends nothing is a simulation or the like.
    return Examination(
        runner, run, [x for x in judgements if x.is_grounded] or judgements, undecided
    )


def _cut_by_mistake(found: Examination) -> frozenset[int]:
    """The sites of loops that were ended early, though the program went on to need all of them."""
    run = found.first_run
    trained = {j.training.loop for j in found.judgements if j.is_grounded}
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
