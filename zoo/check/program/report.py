"""Puts a diagnosis into words."""

import difflib
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import cast, get_args

from zoo.check.calls import is_users
from zoo.check.findings import Finding, Kind, listed, number
from zoo.check.judge.agreement import TOLERANCE
from zoo.check.judge.costs import ABSOLUTE
from zoo.check.judge.examination import Examination
from zoo.check.judge.judging import Judgement
from zoo.check.program.names import last_own_site
from zoo.check.program.results import ProgramCheck
from zoo.check.repair.diagnosis import Diagnosis, Mistake
from zoo.check.tape.sources import Site

_TRANSFORM_NOTES = {
    "clipping": "The gradients are clipped. They were checked before clipping.",
    "decay": "The update includes a penalty or weight decay that is not in the cost.",
}


def report(diagnosis: Diagnosis) -> ProgramCheck:
    before, after = diagnosis.before, diagnosis.after
    is_fixed = bool(diagnosis.mistakes) and not after.failing
    final = after if is_fixed else before
    notes = tuple(dict.fromkeys(note for each in final.judgements for note in _notes(each)))
    if not before.failing:
        return ProgramCheck("correct", f"{_agreement(before).capitalize()}.", notes=notes)
    if doubt := _doubt(diagnosis, is_fixed):
        return ProgramCheck("inconclusive", doubt, notes=notes)

    findings: dict[tuple[object, ...], Finding] = {}
    for mistake, original in zip(diagnosis.mistakes, findings_of(diagnosis), strict=True):
        finding = original if original.line else _at_the_gradient(original, mistake, before)
        place = finding.file, finding.cell, finding.line
        findings[place] = replace(findings.get(place, finding), fix=finding.fix)
    if is_fixed:
        changes = "this change" if len(findings) == 1 else "these changes"
        summary = f"With {changes}, {_agreement(after)}."
    else:
        judgement = before.failing[0]
        wrong, total = len(judgement.agreement.wrong), len(judgement.agreement.statuses)
        summary = (
            f"{wrong} of {total} gradients {'disagrees' if wrong == 1 else 'disagree'} with "
            f"{judgement.cost.describe(before.runner.code)}. "
            "No small edit was found that makes the check pass."
        )
    return ProgramCheck("wrong", summary, tuple(findings.values()), notes)


def findings_of(diagnosis: Diagnosis) -> list[Finding]:
    return [
        _finding(each, diagnosis.before, not diagnosis.after.failing) for each in diagnosis.mistakes
    ]


def _at_the_gradient(finding: Finding, mistake: Mistake, original: Examination) -> Finding:
    """Where only a driver's line is suspect, the user's line that gave it the gradient."""
    step = mistake.judgement.points[0].step
    parameter = step.parameters.get(mistake.suspect.parameters[0])
    if site := parameter and last_own_site(parameter, step):
        finding = replace(finding, message=f"{site.target} is wrong.")
        return _located(finding, site, mistake, original, is_fixed=False)
    return finding


def _doubt(diagnosis: Diagnosis, is_fixed: bool) -> str:
    """Why a disagreement does not show that the gradients are wrong, if it does not."""
    judgement = diagnosis.before.failing[0]
    agreement = judgement.agreement
    if not diagnosis.mistakes:
        return diagnosis.doubt or "The disagreement could not be traced to a statement."
    if is_fixed:
        return ""
    if all(agreement.statuses[name] == "slight" for name in agreement.wrong):
        worst = max(agreement.fits[name].error for name in agreement.wrong)
        off = f"{max(worst, TOLERANCE):.2%}"
        return f"The gradients are off by {off}: an approximation, or a slight mistake."
    has_right = any(each.agreement.right for each in diagnosis.after.failing)
    if not (judgement.is_own_cost or has_right):
        return (
            "The program computes no cost from the same forward pass as its gradients, and they "
            "match no standard loss. Compute the cost in the training loop."
        )
    return ""


def _agreement(examination: Examination) -> str:
    judgements, code = examination.judgements, examination.runner.code
    count = sum(len(each.agreement.statuses) for each in judgements)
    subjects = {1: "the gradient agrees", 2: "both gradients agree"}
    subject = subjects.get(count, f"all {count} gradients agree")
    costs = list(dict.fromkeys(each.cost.describe(code) for each in judgements))
    if all(each.demands.exact for each in judgements):
        costs = ["the forward pass"]
    return f"{subject} with {listed(costs) if len(costs) < 4 else 'their costs'}"


def _notes(judgement: Judgement) -> Iterator[str]:
    agreement, cost, code = judgement.agreement, judgement.cost, judgement.points[0].step.code
    if cost.usual:
        yield f"No cost was found in the step, so it was checked against {cost.describe(code)}."
        for other in judgement.points[0].costs:
            if other.family == ABSOLUTE and other.naming:
                yield f"The absolute error in {code.sites[other.site]} was treated as a metric."
    if not agreement.passes:
        return
    fits = agreement.fits.values()
    is_common = all(abs(fit.factor / agreement.factor - 1) < 10 * TOLERANCE for fit in fits)
    step = judgement.points[0].step
    is_common &= all(map(step.has_variable, step.parameters.values()))
    if is_common and abs(agreement.factor - 1) > 10 * TOLERANCE and not cost.usual:
        yield (
            f"Every gradient is {number(agreement.factor)} times that of the cost, which only "
            "changes the learning rate."
        )
    if any(abs(fit.rate / agreement.rate - 1) > 10 * TOLERANCE for fit in fits):
        yield "The parameters do not all have the same learning rate."
    passed = {each for fit in fits for each in fit.passed}
    passed |= {"clipping"} if judgement.points[0].plan.unclipped else set()
    yield from (text for name, text in _TRANSFORM_NOTES.items() if name in passed)
    unseen = [
        n for n, status in agreement.statuses.items() if status == "unseen" and n in step.parameters
    ]
    if names := dict.fromkeys(step.name(step.parameters[name]) for name in unseen):
        yield f"At every point that was tried, {listed(names)} was zero, as it should be."


def _finding(mistake: Mistake, original: Examination, is_fixed: bool) -> Finding:
    judgement, suspect, edit = mistake.judgement, mistake.suspect, mistake.edit
    agreement, step = judgement.agreement, judgement.points[0].step
    # If no edit of a call fixes it, the mistake is more likely in the function that it calls.
    suspects = [suspect.helper, *suspect.statements]
    site = edit.at if edit else next((s for s in suspects if s and not s.source.generated), None)
    status = agreement.statuses[suspect.parameters[0]]
    kind: Kind = edit.kind if edit else "operand" if suspect.early_update else "unknown"
    is_a_factor = status in ("scale", "sign") and kind in ("operand", "activation-derivative")
    if is_a_factor or (kind == "unknown" and status in get_args(Kind)):
        kind = cast(Kind, status)
    if site is None:
        return Finding(kind=kind, message="A gradient is wrong.")

    is_helper = site.target.startswith("the result") and site.statement not in suspect.statements
    subject = suspect.statements[0] if is_helper else site
    sentences = [f"{site.target} is the first wrong value."]
    if not hasattr(site.statement.node, "value"):
        sentences = [f"this makes {suspect.statements[0].target} wrong."]
    if edit and edit.says:
        sentences.append(edit.says)
    elif suspect.early_update:
        sentences.append(
            f"It uses {suspect.early_update.target} after the update in {suspect.early_update}."
        )
    else:
        sentences += _symptom(judgement, suspect.parameters[0])
    wrong = {
        step.name(step.parameters[name]) for name in agreement.wrong if name in step.parameters
    }
    right = [step.parameters[name] for name in agreement.right if name in step.parameters]
    right.sort(key=lambda each: (each.updates[0].gradient or each.updates[0].node).index)
    names = [step.name(each) for each in right]
    last = suspect.last_right
    if last and not last.source.generated and subject.statement is suspect.statements[0]:
        names.insert(0, last.target)
    names = [
        name for name in dict.fromkeys(names) if name not in wrong | {site.target, "a gradient"}
    ]
    if names:
        some = listed(names[:3])
        some = some.replace("the", "The", 1) if some.startswith("the ") else some
        sentences.append(f"{some} {'is' if len(names) == 1 else 'are'} right.")
    return _located(
        Finding(kind=kind, message=" ".join(sentences)), site, mistake, original, is_fixed
    )


def _symptom(judgement: Judgement, name: object) -> list[str]:
    agreement, step = judgement.agreement, judgement.points[0].step
    if name not in step.parameters:
        return []
    gradient, fit = step.name(step.parameters[name]), agreement.fits.get(name)
    symptoms = {
        "sign": f"The step that {gradient} makes has the wrong sign.",
        "missing": f"It leaves {gradient} at zero.",
        "shape": f"It gives {gradient} a shape that its parameter does not have.",
        "non-finite": f"It makes {gradient} NaN or infinite.",
    }
    if fit and agreement.rate:
        symptoms["scale"] = (
            f"It makes {gradient} {number(fit.rate / agreement.rate)} times what it should be."
        )
    return [symptoms[status]] if (status := agreement.statuses[name]) in symptoms else []


def _located(
    finding: Finding, site: Site, mistake: Mistake, original: Examination, is_fixed: bool
) -> Finding:
    """Earlier fixes may have moved the lines, so they are mapped back to the original file."""
    code = original.runner.code
    source = code.site(code.trees[site.source.name]).source
    original_lines, current = source.text.split("\n"), site.source.text.split("\n")
    line = _line_in(original_lines, current, site.line)
    finding = replace(
        finding, file=source.file, cell=source.cell, line=line, source=original_lines[line - 1]
    )
    if not (mistake.edit and is_fixed):
        return finding
    edited = mistake.edit.applied().split("\n")
    opcodes = difflib.SequenceMatcher(None, current, edited, False).get_opcodes()
    changed = [op for op in opcodes if op[0] != "equal"]
    start, stop = min(changed[0][1], site.line - 1), max(changed[-1][2], site.line)
    first, last = (_line_in(original_lines, current, each) for each in (start + 1, stop))
    fix = "\n".join(edited[start : stop + len(edited) - len(current)])
    return replace(
        finding,
        fix=fix,
        fix_lines=(first, last),
        source="\n".join(original_lines[first - 1 : last]),
    )


def _line_in(original_lines: list[str], current: list[str], line: int) -> int:
    for tag, a, b, c, d in difflib.SequenceMatcher(
        None, original_lines, current, False
    ).get_opcodes():
        if c < line <= d:
            moved = tag == "insert" and current[line - 1] in original_lines
            return (
                original_lines.index(current[line - 1]) + 1
                if moved
                else max(min(a + line - c, b), 1)
            )
    return line


def failure(error: BaseException) -> str:
    """Describes the error in one line, with the last place in the user's code that it reached."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    places = [f"{f.filename}, line {f.lineno}" for f in frames if not f.filename.startswith("<")]
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    text = " ".join(traceback.format_exception_only(error)[-1].split())
    return f"{places[-1]}: {text[:300]}" if places else text[:300]
