"""The whole check of a program: judge it, and while it is wrong, mend a mistake and judge again."""

import sys
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from zoo.check.program.blame import Blame, Suspect
from zoo.check.program.doubts import has_an_unknown_optimizer, is_confirmed
from zoo.check.program.edits import Edit
from zoo.check.program.judging import Judge, Judgement, Undecided
from zoo.check.program.repair import Repair
from zoo.check.program.training import find_single_step, find_trainings
from zoo.check.program.true_gradients import TrueGradients
from zoo.check.tape.derivatives import NotDifferentiable
from zoo.check.tape.plans import Plan
from zoo.check.tape.runs import Program, Run, Runner, quiet
from zoo.check.tape.sources import Code

_MOST_MISTAKES = 6
_MOST_RETRIES, _SECONDS_OF_RETRY = 2, 6
_SECONDS_OF_SEARCH = 30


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

    @property
    def merit(self) -> tuple[int, ...]:
        return tuple(
            map(sum, zip(*(each.agreement.merit for each in self.judgements), strict=True))
        )


@dataclass(frozen=True)
class Mistake:
    judgement: Judgement
    suspect: Suspect
    edit: Edit | None
    spoils: list[Hashable]
    """The parameters whose gradients it makes wrong."""


@dataclass
class Diagnosis:
    before: Examination
    after: Examination
    """With the mistakes' edits applied, at fresh values."""
    mistakes: list[Mistake] = field(default_factory=list)
    doubt: str = ""
    """Why nothing could be concluded from a disagreement."""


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


@quiet()
def diagnose(program: Program, before: Examination, seed: int) -> Diagnosis:
    found = Diagnosis(before, before)
    deadline = before.runner.deadline
    search_ends = time.monotonic() + min(_SECONDS_OF_SEARCH, 0.7 * (deadline - time.monotonic()))
    given_up = 0
    while len(found.mistakes) < _MOST_MISTAKES and (failing := found.after.failing[given_up:]):
        judgement, runner = failing[0], found.after.runner
        if not judgement.agreement.wrong or (doubt := _doubt(judgement, runner)):
            found.doubt = doubt if judgement.agreement.wrong else found.doubt
            given_up += 1
            continue
        truths = TrueGradients(judgement, runner)
        blame = Blame(judgement, truths)
        suspects = blame.suspects()
        # Each model gets its share of the time that is left.
        ends = search_ends - (search_ends - time.monotonic()) * (1 - 1 / min(len(failing), 2))
        edits = Repair(judgement, truths, blame, runner, ends).edits(suspects) if suspects else ()
        for edit in edits:
            edited = {**runner.code.edited, edit.at.source.name: edit.applied()}
            after = examine(program, deadline, seed + 1 + len(found.mistakes), edited)
            if _is_better(after, found.after):
                suspect = next(
                    (s for s in suspects if edit.at.statement in s.statements), suspects[0]
                )
                left = {name for each in after.failing for name in each.agreement.wrong}
                mended = [name for name in judgement.agreement.wrong if name not in left]
                found.mistakes.append(
                    Mistake(judgement, suspect, edit, mended or suspect.parameters)
                )
                found.after = after
                break
        else:
            found.mistakes += [
                Mistake(judgement, suspect, None, suspect.parameters) for suspect in suspects
            ]
            given_up += 1
    return found


def _doubt(judgement: Judgement, runner: Runner) -> str:
    if has_an_unknown_optimizer(judgement):
        return "The right gradients are computed, but the optimizer could not be followed."
    if is_confirmed(judgement, runner):
        return ""
    return (
        "Some value on the way to the cost passes through code that could not be followed, "
        "or the program does not repeat itself from run to run."
    )


def _is_better(after: Examination, before: Examination) -> bool:
    """An edit that takes away a model or a parameter mends nothing."""

    def extent(examination: Examination) -> list[int]:
        return [len(each.agreement.statuses) for each in examination.judgements]

    return extent(after) == extent(before) and after.merit > before.merit
