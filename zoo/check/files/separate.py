"""Checks a program's derivatives one by one, after the program has run."""

import dis
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import CodeType, ModuleType
from typing import TypeVar

from zoo.check.calls import describe_failure
from zoo.check.files.derivatives import Derivative
from zoo.check.files.scripts import Script
from zoo.check.function.live import restore_plain_code
from zoo.check.results import Checked, Finding, GradientCheck, Unchecked
from zoo.check.tape.recording import Stop
from zoo.check.tape.runs import Runner, in_float64, interrupted_after, quiet, same_random_numbers
from zoo.check.tape.sources import Source

Item = TypeVar("Item", Checked, Unchecked)


def check_derivatives(
    derivatives: Sequence[Derivative],
    script: Script,
    runner: Runner,
    modules: list[ModuleType],
    seed: int,
) -> Iterator[GradientCheck]:
    """`modules` are those of the run in which the derivatives were found."""
    if not derivatives:
        return
    sources = runner.code.sources
    restore_plain_code(list(sources.values()), runner.rewriter().compile)
    with script.as_main(modules, lambda source: [compile(source.text, source.name, "exec")]):
        for derivative in derivatives:
            result, code = _result(derivative, runner.deadline, seed), derivative.code
            yield replace(
                result,
                findings=tuple(_placed(each, code, sources) for each in result.findings),
                checked=[_named(each, code, sources) for each in result.checked],
                unchecked=[_named(each, code, sources) for each in result.unchecked],
            )


def _result(derivative: Derivative, deadline: float, seed: int) -> GradientCheck:
    code, role, check = derivative
    reason, seconds = f"It is {role}, which could not be compared.", deadline - time.monotonic()
    try:
        with quiet(), same_random_numbers(), in_float64(), interrupted_after(seconds):
            if check and ((result := check(seed)).checked or result.unchecked):
                return result
            reason += f" {result.summary}" if check else ""
    except Stop as stop:
        reason += f" {stop}"
    except Exception as error:  # the user's code may raise anything
        reason = f"It failed when the check called it: {describe_failure(error)}"
    place = Unchecked(name="", file=code.co_filename, line=code.co_firstlineno, reason=reason)
    return GradientCheck("inconclusive", unchecked=[place])


def _named(item: Item, code: CodeType, sources: Mapping[str, Source]) -> Item:
    function = code.co_qualname.rpartition("<locals>.")[2]
    item = replace(item, name=f"{item.name} in {function}" if item.name else function)
    source = sources.get(item.file or "")
    return replace(item, file=source.file, cell=source.cell) if source else item


def _placed(finding: Finding, code: CodeType, sources: Mapping[str, Source]) -> Finding:
    """A mistake that was not traced to a statement is shown at the rule's last `return`."""
    if finding.line is None and code.co_filename in sources:
        returns = [x for x in dis.get_instructions(code) if x.opname.startswith("RETURN")]
        line = (returns[-1].positions and returns[-1].positions.lineno) or code.co_firstlineno
        text = sources[code.co_filename].text.split("\n")[line - 1]
        finding = replace(finding, file=code.co_filename, line=line, source=text)
    source = sources.get(finding.file or "")
    return replace(finding, file=source.file, cell=source.cell) if source else finding
