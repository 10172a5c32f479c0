"""`check_function` and `assert_gradient`, and the report that they give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from zoo.check.coverage import Checked, Unchecked, coverage_of, describe_coverage
from zoo.check.findings import Finding, listed
from zoo.check.function.evidence import Evidence, sizes
from zoo.check.function.naming import name_mistake
from zoo.check.function.objective import Objective
from zoo.check.numeric.measures import RESOLUTION, Verdict, is_round, norm, relative_error
from zoo.check.program.functions import locate, with_places
from zoo.display import Displayed, Row
from zoo.errors import InputError

IGNORES_UPSTREAM = "is the same whatever the upstream gradient. Multiply by that."
_NOT_RESOLVED = "The cost is too flat, too noisy or too rough here to tell."
_UPSTREAM = -1.75
_NEAR = (3e-2, 3e-3, 3e-4)
"""How far each entry may move, for its size, to reach the second point."""


@dataclass(frozen=True, kw_only=True)
class LeafFinding(Finding):
    leaf: str
    factor: float | None = None


@dataclass(frozen=True)
class LeafCheck:
    leaf: str
    shape: tuple[int, ...]
    verdict: Verdict
    relative_error: float | None
    uncertainty: float | None
    """The reference's own relative error."""
    reference: str | None


@dataclass(frozen=True, repr=False)
class FunctionCheck(Displayed):
    verdict: Verdict
    findings: tuple[LeafFinding, ...]
    leaves: tuple[LeafCheck, ...]
    summary: str
    checked: list[Checked] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)

    def _rows(self) -> list[Row]:
        return [asdict(leaf) for leaf in self.leaves]

    def _paragraphs(self) -> list[str]:
        coverage = describe_coverage(self.checked, self.unchecked)
        return [*(finding.text for finding in self.findings), *coverage, self.summary]


def check_function(
    cost: Callable[[Any], Any],
    gradient: Callable[[Any], Any],
    params: Any,
    *,
    seed: int = 0,
    lines: bool = True,
) -> FunctionCheck:
    """Checks `gradient(params)` against `cost(params)`, a number, for each leaf of `params`.

    `params` is an array or any pytree of them: NumPy, JAX or PyTorch. The functions get copies
    in float64, or in the given types if float64 makes them fail. With `lines=False` no mistake's
    line or fix is sought, which is quicker.
    """
    with np.errstate(all="ignore"):
        objective = Objective(cost, gradient, params)
    result = check_objective(objective, seed)
    findings: Sequence[LeafFinding] = result.findings or list(_rules_that_are_not_linear(objective))
    if result.findings and lines:

        def gradients(leaves: Sequence[Any]) -> list[Any]:
            return [0.0 if g is None else g for g in objective.gradient_at(leaves)]

        names = {"cost": objective.cost_at, "gradients": gradients, "values": objective.wide_leaves}
        call = "descend_cost(cost, gradients, values())"
        located = locate(lambda: gradients(objective.wide_leaves()), call, seed, **names)
        findings = with_places(
            findings, [{objective.names.index(f.leaf)} for f in findings], located
        )
    return with_coverage(with_findings(result, findings), gradient)


def with_coverage(
    result: FunctionCheck, gradient: Any, left_out: Mapping[str, str] = {}
) -> FunctionCheck:
    """`left_out` gives the reason for each parameter that is not among the leaves."""
    reasons = {x.leaf: _NOT_RESOLVED if x.verdict == "inconclusive" else "" for x in result.leaves}
    checked, unchecked = coverage_of(gradient, {**reasons, **left_out})
    if left_out and result.verdict == "correct":
        summary = f"Verdict: inconclusive. {listed(left_out)} could not be checked."
        result = replace(result, verdict="inconclusive", summary=summary)
    return replace(result, checked=checked, unchecked=unchecked)


def with_findings(result: FunctionCheck, findings: Sequence[LeafFinding]) -> FunctionCheck:
    if not findings:
        return result
    wrong = {finding.leaf for finding in findings}
    leaves = (replace(x, verdict="wrong") if x.leaf in wrong else x for x in result.leaves)
    return FunctionCheck("wrong", tuple(findings), tuple(leaves), "Verdict: wrong.")


def _rules_that_are_not_linear(objective: Objective) -> Iterator[LeafFinding]:
    """Under `f(x).sum()` every upstream gradient is 1, so a custom rule can leave it out unseen."""
    pulled = (
        objective.pulled_back(1),
        objective.pulled_back(_UPSTREAM),
        objective.gradient(objective.start),
    )
    for name, at_one, at_other, theirs in zip(objective.names, *pulled, strict=True):
        if at_one is None or at_other is None or theirs is None or theirs.shape != at_one.shape:
            continue
        is_under_test = relative_error(at_one, theirs) < 25 * RESOLUTION
        if is_under_test and relative_error(at_other, _UPSTREAM * at_one) > 25 * RESOLUTION:
            ignores = np.array_equal(at_one, at_other)
            says = IGNORES_UPSTREAM if ignores else "is not in proportion to the upstream gradient."
            yield LeafFinding(leaf=name, kind="missing", message=f"The gradient of {name} {says}")


def check_objective(objective: Objective, seed: int) -> FunctionCheck:
    random = np.random.default_rng(seed)
    with np.errstate(all="ignore"):  # a step may leave the cost's domain
        here = Evidence(objective, objective.start, random)
        nearby = cache(lambda: _near(here, random))
        leaves, findings = [], []
        for i, (name, x) in enumerate(zip(objective.names, objective.start, strict=True)):
            if not x.size:
                continue
            verdict, at = _judged(i, here, nearby)
            leaves.append(_leaf(i, verdict, at, moved=at is not here))
            if verdict == "wrong":
                fresh = nearby() if at is here else _near(at, random)
                kind, says, factor = name_mistake(i, at, fresh)
                place = "The gradient" if at is here else "Near this point, the gradient"
                message = f"{place} of {name} {says}"
                findings.append(LeafFinding(leaf=name, kind=kind, message=message, factor=factor))
    verdict, summary = _overall(here, leaves)
    return FunctionCheck(verdict, tuple(findings), tuple(leaves), summary)


def assert_gradient(
    cost: Callable[[Any], Any], gradient: Callable[[Any], Any], params: Any, *, seed: int = 0
) -> None:
    """Raises AssertionError, with the report, unless `check_function` finds it correct."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = check_function(cost, gradient, params, seed=seed)
    if result.verdict != "correct":
        raise AssertionError(f"The gradient check is not passed.\n\n{result}")


def _judged(
    i: int, here: Evidence, nearby: Callable[[], Evidence | None]
) -> tuple[Verdict, Evidence]:
    """At a kink, a minimum or round numbers, right and wrong can look alike, but not nearby."""
    verdict, gradient = here.verdict(i), np.asarray(here.gradient[i])
    if verdict == "correct" and not any(x.size and is_round(x) for x in (*here.point, gradient)):
        return verdict, here
    # Autodiff alone may have chosen the other side of a kink, and one entry may cancel to 0.
    if verdict == "wrong" and (not here.well_formed(i) or here.differences(i).refutes(gradient)):
        return verdict, here
    there = nearby()
    if there is None or not there.well_formed(i) or there.verdict(i) == "inconclusive":
        return "correct" if verdict == "correct" else "inconclusive", here
    return there.verdict(i), here if there.verdict(i) == verdict else there


def _near(here: Evidence, random: np.random.Generator) -> Evidence | None:
    """A point close by, unless the functions cannot be evaluated there."""
    if not np.isfinite(here.J):
        return None
    step = [sizes(x) * random.uniform(-1, 1, x.shape) for x in here.point]
    try:
        # The size of a leaf of zeros is a guess, and a long step could run into a clip or a guard.
        for length in _NEAR:
            point = [np.asarray(x + length * s) for x, s in zip(here.point, step, strict=True)]
            if abs(here.objective.cost(point) - here.J) <= 0.2 * max(abs(here.J), 1):
                break
        there = Evidence(here.objective, point, random)
    except InputError:
        return None
    return there if np.isfinite(there.J) else None


def _leaf(i: int, verdict: Verdict, at: Evidence, moved: bool) -> LeafCheck:
    name, shape = at.objective.names[i], at.point[i].shape
    if not (at.well_formed(i) and np.isfinite(at.J)):
        return LeafCheck(name, shape, verdict, None, None, None)
    reference = at.reference(i)
    theirs = reference.components(np.asarray(at.gradient[i]))
    size = max(norm(theirs), norm(reference.value))
    return LeafCheck(
        name,
        shape,
        verdict,
        relative_error(theirs, reference.value),
        norm(reference.error) / size if size else None,
        reference.method + ", nearby" * moved,
    )


def _overall(here: Evidence, leaves: list[LeafCheck]) -> tuple[Verdict, str]:
    if any(leaf.verdict == "wrong" for leaf in leaves):
        return "wrong", "Verdict: wrong."
    if not np.isfinite(here.J):
        return "inconclusive", f"Verdict: inconclusive. The cost is {here.J}: try other params."
    if undecided := [leaf.leaf for leaf in leaves if leaf.verdict == "inconclusive"]:
        return "inconclusive", (
            f"Verdict: inconclusive. For {listed(undecided)}, the cost is too flat, too noisy or "
            "too rough here to tell. Try other params, compute in float64, and fix any random seed."
        )
    return "correct", "Verdict: correct."
