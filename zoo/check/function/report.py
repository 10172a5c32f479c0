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
from zoo.errors import InputError
from zoo.support.display import Displayed, Row

IGNORES_UPSTREAM = "is the same whatever the upstream gradient. Multiply by the upstream gradient."
_NOT_RESOLVED = "The cost is too flat, too noisy or not smooth enough at this point."
_UPSTREAM = -1.75
_NEARBY_DISTANCES = (3e-2, 3e-3, 3e-4)
"""The relative distances that are tried in turn for the second point."""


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
    """The result of `check_function` or `check_layer`. Print it for a report.

    Attributes:
        verdict: `"correct"`, `"wrong"` or `"inconclusive"`.
        findings: One per wrong gradient, with its `leaf`, `kind`, `message`, `line` and `fix`.
        leaves: The `verdict` and `relative_error` of each leaf's gradient.
        summary: The verdict as a sentence, with the reason if it is inconclusive.
        checked: The gradients that were compared.
        unchecked: The gradients that were not, each with a `reason`.

    Examples:
        >>> def gradient(p):
        ...     return {"a": np.cos(p["a"]), "b": 2.0}
        >>> params = {"a": 0.3, "b": 0.7}
        >>> result = zoo.check_function(lambda p: np.sin(p["a"]) + p["b"], gradient, params)
        >>> [(each.leaf, each.verdict) for each in result.leaves]
        [('a', 'correct'), ('b', 'wrong')]
    """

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
    """Checks a gradient function against its cost, separately for each leaf of `params`.

    Args:
        cost: A function of `params` that returns a scalar.
        gradient: A function of `params` that returns a pytree with the same structure.
        params: A NumPy, JAX or PyTorch array, or any pytree of them. The functions receive
            copies in float64, or in the original types if float64 makes them fail.
        seed: Selects the random directions and the nearby points.
        lines: Whether to search the source for each mistake's line and fix, which takes longer.

    Returns:
        The verdict, the findings and the error of each leaf's gradient.

    Raises:
        InputError: If either function fails, or if the cost is not a scalar.

    Examples:
        >>> w = np.array([0.3, 1.1])
        >>> result = zoo.check_function(lambda w: np.sin(w).sum(), lambda w: -np.cos(w), w)
        >>> print(result.findings[0].message)
        The gradient of params has the wrong sign.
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
    for name, at_one, at_other, claimed in zip(objective.names, *pulled, strict=True):
        if at_one is None or at_other is None or claimed is None or claimed.shape != at_one.shape:
            continue
        is_under_test = relative_error(at_one, claimed) < 25 * RESOLUTION
        if is_under_test and relative_error(at_other, _UPSTREAM * at_one) > 25 * RESOLUTION:
            ignores = np.array_equal(at_one, at_other)
            description = (
                IGNORES_UPSTREAM if ignores else "is not proportional to the upstream gradient."
            )
            yield LeafFinding(
                leaf=name, kind="missing", message=f"The gradient of {name} {description}"
            )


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
                kind, description, factor = name_mistake(i, at, fresh)
                place = "The gradient" if at is here else "Near this point, the gradient"
                message = f"{place} of {name} {description}"
                findings.append(LeafFinding(leaf=name, kind=kind, message=message, factor=factor))
    verdict, summary = _overall(here, leaves)
    return FunctionCheck(verdict, tuple(findings), tuple(leaves), summary)


def assert_gradient(
    cost: Callable[[Any], Any], gradient: Callable[[Any], Any], params: Any, *, seed: int = 0
) -> None:
    """Fails a test unless the verdict of `check_function` is `correct`.

    Args:
        cost: A function of `params` that returns a scalar.
        gradient: A function of `params` that returns a pytree with the same structure.
        params: A NumPy, JAX or PyTorch array, or any pytree of them.
        seed: Selects the random directions and the nearby points.

    Raises:
        AssertionError: If the verdict is `wrong` or `inconclusive`. The message is the report.

    Examples:
        >>> zoo.assert_gradient(lambda w: np.sin(w).sum(), np.cos, np.array([0.3, 1.1]))
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = check_function(cost, gradient, params, seed=seed)
    if result.verdict != "correct":
        raise AssertionError(f"The gradient check did not pass.\n\n{result}")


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
        for length in _NEARBY_DISTANCES:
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
    claimed = reference.components(np.asarray(at.gradient[i]))
    size = max(norm(claimed), norm(reference.value))
    return LeafCheck(
        name,
        shape,
        verdict,
        relative_error(claimed, reference.value),
        norm(reference.error) / size if size else None,
        f"{reference.method}, nearby" if moved else reference.method,
    )


def _overall(here: Evidence, leaves: list[LeafCheck]) -> tuple[Verdict, str]:
    if any(leaf.verdict == "wrong" for leaf in leaves):
        return "wrong", "Verdict: wrong."
    if not np.isfinite(here.J):
        return "inconclusive", f"Verdict: inconclusive. The cost is {here.J}: try other params."
    if undecided := [leaf.leaf for leaf in leaves if leaf.verdict == "inconclusive"]:
        return "inconclusive", (
            f"Verdict: inconclusive. For {listed(undecided)}, the cost is too flat, too noisy or "
            "not smooth enough here. Try other params, compute in float64, and fix random seeds."
        )
    return "correct", "Verdict: correct."
