"""While a program is wrong, mends a mistake and judges it again at fresh values."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from zoo.check.judge.confirmation import doubt
from zoo.check.judge.examination import Examination, examine
from zoo.check.judge.judging import Judgement
from zoo.check.repair.blame import Suspect
from zoo.check.repair.edits import Edit
from zoo.check.repair.search import Proposal, Repair
from zoo.check.tape.runs import quiet

_MOST_MISTAKES = 6
_SECONDS_OF_SEARCH = 35


@dataclass(frozen=True)
class Mistake:
    judgement: Judgement
    suspect: Suspect
    edit: Edit | None
    affected: list[Hashable]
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
def diagnose(before: Examination, seed: int) -> Diagnosis:
    found, given_up = Diagnosis(before, before), 0
    seconds = min(_SECONDS_OF_SEARCH, 0.7 * (before.runner.deadline - time.monotonic()))
    ends = time.monotonic() + seconds
    while len(found.mistakes) < _MOST_MISTAKES and (failing := found.after.failing[given_up:]):
        judgement, runner = failing[0], found.after.runner
        if reason := doubt(judgement, runner):
            found.doubt, given_up = reason, given_up + 1
            continue
        # Another model that fails gets half of the time that is left.
        repair = Repair(judgement, runner, (ends + time.monotonic()) / 2 if failing[1:] else ends)
        if mended := _mend(found.after, repair, repair.edits(), seed + 1 + len(found.mistakes)):
            found.mistakes, found.after = found.mistakes + mended[0], mended[1]
            continue
        # With no fix, a suspect in the forward pass shows only that the step was misread.
        suspects = [x for x in repair.suspects if x.statements[0] not in repair.forward]
        found.mistakes += [Mistake(judgement, x, None, x.parameters) for x in suspects]
        given_up += 1
    return found


def _mend(
    before: Examination, repair: Repair, edits: Iterable[Proposal], seed: int
) -> tuple[list[Mistake], Examination] | None:
    """The first edit, or pair of edits, under which more gradients are right at fresh values."""
    runner, judgement = before.runner, repair.judgement
    index = before.judgements.index(judgement)
    for edit, needs_another in edits:
        edited = {**runner.code.edited, edit.at.source.name: edit.applied()}
        after = examine(runner.program, runner.deadline, seed, edited)
        failing = [each for each in after.failing if not each.training.is_variant]
        if len(after.judgements) < len(before.judgements) or len(failing) > len(before.failing):
            continue
        others: list[Mistake] = []
        if needs_another and _gain(after.judgements[index], judgement) == 0:
            second = Repair(after.judgements[index], after.runner, repair.deadline)
            if second.right_values > repair.right_values + 1:  # more than its own value is right
                rest = _mend(after, second, second.edits(nearest_only=True), seed)
                others, after = rest or ([], after)
        if _gain(after.judgements[index], judgement) > 0:
            suspect = max(repair.suspects, key=lambda x: edit.at.statement in x.statements)
            left = {name for each in after.failing for name in each.agreement.wrong}
            affected = [name for name in judgement.agreement.wrong if name not in left]
            return [
                Mistake(judgement, suspect, edit, affected or suspect.parameters),
                *others,
            ], after
    return None


def _gain(after: Judgement, before: Judgement) -> int:
    """1 if it is nearer to being right, and 0 if as near. Taking a parameter away mends nothing."""
    new, old = after.agreement, before.agreement
    if len(new.statuses) != len(old.statuses) or new.merit < old.merit:
        return -1
    return int(new.merit > old.merit)
