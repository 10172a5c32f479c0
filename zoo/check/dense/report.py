"""`check_backprop`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zoo import nn
from zoo.check.calls import as_tensor, coverage_of
from zoo.check.dense.blame import find_mistakes
from zoo.check.dense.conventions import another_loss, as_written, is_of_the_summed_loss
from zoo.check.dense.lines import with_lines
from zoo.check.dense.mistakes import EquationMistake, grouped
from zoo.check.dense.observations import Biases, Observations
from zoo.check.numeric.measures import RESOLUTION, Tensor, norm
from zoo.check.results import Finding, GradientCheck, GradientRow, Verdict
from zoo.errors import InputError
from zoo.support.display import join_with_and

MAX_PARAMETERS = 3_000_000
MAX_LAYERS = 200
MAX_UNITS = 100_000


def check_backprop(
    function: Callable[[dict[str, Tensor], Tensor, Tensor], Mapping[str, Any]],
    sizes: Sequence[int],
    activation: str | Sequence[str] | None = None,
    output: str | None = None,
    loss: str | None = None,
    l2: float = 0.0,
    *,
    seed: int = 0,
    lines: bool = True,
) -> GradientCheck:
    """Checks backprop for a dense network, and reports each mistake's kind, layer and line.

    Args:
        function: Called as `function(params, X, Y)` with float64 NumPy arrays: `params` is
            `{"W1": …, "b1": …, …}`, `X` has shape `(n[0], m)` and `Y` has shape `(n[L], m)`. It
            returns `{"dW1": …, "db1": …, …}`, the gradients of the mean loss plus the penalty.
        sizes: The layer widths, from the inputs to the outputs.
        activation: One name, or one per hidden layer. By default, ReLU or whichever activation
            the code is found to use.
        output: The output activation. By default, sigmoid for one output and softmax for more.
        loss: The loss. By default, cross-entropy for sigmoid and softmax, and squared otherwise.
        l2: The strength of the penalty `l2/2 · Σ‖W‖²`.
        seed: Selects the points at which the gradients are compared.
        lines: Whether to search the source for each mistake's line and fix, which takes longer.

    Returns:
        The verdict, the findings and the error of each gradient.

    Raises:
        InputError: If the network is invalid or too large, or if `function` fails.

    Examples:
        >>> def gradients(params, X, Y):
        ...     dZ = (params["W1"] @ X + params["b1"] - Y) / X.shape[1]
        ...     return {"dW1": 2 * dZ @ X.T, "db1": dZ.sum(axis=1, keepdims=True)}
        >>> result = zoo.check_backprop(gradients, [3, 1], output="linear", lines=False)
        >>> print(result.findings[0].message)
        Layer 1: dW1 has an extra factor: 2 times what it should be.
    """
    net = nn.deep(sizes, "relu" if activation is None else activation, output, loss)
    _validate(net, l2, seed)
    as_given = function

    def observe(net: nn.Architecture, biases: Biases) -> Observations:
        return Observations(function, net, l2, seed, biases)

    with np.errstate(all="ignore"):  # wrong code and wrong guesses alike may divide by zero
        observed, notes = as_written(observe, net, knows_activation=activation is not None)
        if not observed.agrees and is_of_the_summed_loss(observed):
            function = _divided_by_m(function)
            observed = observe(observed.net, observed.biases)
            notes.append(
                "The gradients are those of the summed loss, so the update must divide by m."
            )
        head = None if loss or observed.agrees else another_loss(observed, output is not None)
        groups = (
            [] if head else grouped(find_mistakes(observed)) or grouped(_slight_errors(observed))
        )
        rows = tuple(_row(observed, name, groups) for name in observed.names)
        findings = tuple(_finding(group, groups, rows) for group in groups)
        if findings and lines:
            findings = with_lines(findings, observed, observe, seed)
    verdict, summary = _verdict(observed, findings, rows)
    if head:
        rows = tuple(replace(row, verdict="inconclusive") for row in rows)
        verdict = "inconclusive"
        summary = (
            f"The gradients are those of a {head[0]} output with the "
            f"{head[1]} loss. If that is intended, pass --output {head[0]} --loss {head[1]}. "
            f"If not, pass --loss {net.loss} to locate the mistake."
        )
    reason = "It matches a different loss." if head else "An error in it could not be ruled out."
    reasons = {each.name: reason if each.verdict == "inconclusive" else "" for each in rows}
    result = GradientCheck(verdict, summary, findings, tuple(notes), gradients=rows)
    return result.with_coverage(coverage_of(as_given, reasons))


def _divided_by_m(function: Callable[..., Mapping[str, Any]]) -> Callable[..., Mapping[str, Any]]:
    def mean(params: dict[str, Tensor], X: Tensor, Y: Tensor) -> Mapping[str, Any]:
        summed = function(params, X, Y)
        keys = [key for key in summed if str(key).removeprefix("d") in params]
        return {key: as_tensor(summed[key], key) / X.shape[1] for key in keys}

    return mean


def _validate(net: nn.Architecture, l2: float, seed: int) -> None:
    if not (math.isfinite(l2) and l2 >= 0):
        raise InputError(f"l2 is {l2}. Give a finite number of 0 or more.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give an integer of 0 or more.")
    for count, limit, what in (
        (net.parameter_count, MAX_PARAMETERS, "parameters"),
        (net.L, MAX_LAYERS, "layers"),
        (sum(net.sizes), MAX_UNITS, "inputs and units"),
    ):
        if count > limit:
            raise InputError(
                f"This network has {count:,} {what}, but the check supports at most {limit:,}. "
                "Give smaller sizes: the same code makes the same mistakes at any size."
            )


def _slight_errors(observed: Observations) -> list[EquationMistake]:
    """Reports errors that exceed the tolerance but are too small to explain."""
    return [
        EquationMistake(
            int(name[2:]),
            (name[:2],),
            "unknown",
            f"{name} is off by {error:.1e}, which is small but exceeds rounding error.",
            frozenset(["slight"]),
        )
        for name in observed.names
        if (error := observed.error(name)) and error > observed.tolerance
    ]


def _row(observed: Observations, name: str, groups: list[list[EquationMistake]]) -> GradientRow:
    error = observed.error(name)
    shape = observed.shape(name) if observed.has(name) else None
    here = [mistake for group in groups for mistake in group if mistake.layer == int(name[2:])]
    if any(mistake.flows_down or name[:2] in mistake.equations for mistake in here):
        return GradientRow(name, shape, "wrong", error)
    if error is None or not error <= observed.tolerance:
        return GradientRow(name, shape, "inherited", error)
    l2 = observed.l2 * name.startswith("dW")
    shown = any(
        norm(right[name] - l2 * v[name[1:]]) > 10 * observed.resolution * l2 * norm(v[name[1:]])
        for right, v in zip(observed.right, observed.batches, strict=True)
    )
    decided = shown and observed.resolution <= RESOLUTION
    return GradientRow(name, shape, "correct" if decided else "inconclusive", error)


def _finding(
    group: list[EquationMistake],
    groups: list[list[EquationMistake]],
    rows: Sequence[GradientRow],
) -> Finding:
    harmful, top = [mistake for mistake in group if not mistake.harmless], group[0].layer
    # A layer with one unit often suggests a kind of mistake that the other layers rule out.
    first = next((mistake for mistake in harmful if mistake.kind == "unknown"), harmful[0])
    sentences = [f"Layer {first.layer}: {first.text}"]
    equations = [f"{name}{each.layer}" for each in group for name in each.equations]
    if others := [
        x for x in equations if x[:2] not in first.equations or x[2:] != str(first.layer)
    ]:
        sentences.append(f"The same applies to {_abbreviated(others)}.")
    if first.flows_down:
        faulty = {mistake.layer for each in groups for mistake in each}
        inheriting = {int(t.name[2:]) for t in rows if t.verdict == "inherited"}
        below = sorted((l for l in inheriting - faulty if l < top), reverse=True)
        if len(below) == 1:
            sentences.append(f"Layer {below[0]} only inherits this.")
        elif below:
            sentences.append(f"Layers {_abbreviated(below)} only inherit this.")
    message = " ".join(sentences)
    return Finding(
        kind=first.kind, message=message, layer=top, equations=tuple(equations), factor=first.factor
    )


def _abbreviated(items: Sequence[object]) -> str:
    return join_with_and(items if len(items) <= 8 else [*items[:3], "…", *items[-2:]])


def _verdict(
    observed: Observations, findings: Sequence[Finding], rows: Sequence[GradientRow]
) -> tuple[Verdict, str]:
    if findings:
        mistakes = "1 mistake" if len(findings) == 1 else f"{len(findings)} mistakes"
        return "wrong", f"Found {mistakes}."
    if observed.resolution > RESOLUTION:
        return "inconclusive", (
            f"The precision is so low that an error of "
            f"{observed.resolution:.1%} would go unnoticed. Compute in float32 or float64."
        )
    if undecided := [row.name for row in rows if row.verdict == "inconclusive"]:
        smaller_penalty = ", or a smaller l2" if observed.l2 > 0 else ""
        return "inconclusive", (
            "Too little of the loss's gradient reached "
            f"{_abbreviated(undecided)} at any point. "
            f"Try wider or fewer layers{smaller_penalty}."
        )
    points = sum(len(v["Y"]) for v in observed.batches)
    return "correct", (
        f"The gradients agree to a relative error of {observed.resolution:.0e}, at {points} points "
        f"with m = {join_with_and(v['m'] for v in observed.batches)}."
    )
