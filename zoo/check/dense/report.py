"""`check_backprop`, and the report that it returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np

from zoo import nn
from zoo.check.calls import as_tensor
from zoo.check.coverage import Checked, Unchecked, coverage_of, describe_coverage
from zoo.check.dense.blame import find_mistakes
from zoo.check.dense.conventions import another_loss, as_written, is_of_the_summed_loss
from zoo.check.dense.lines import with_lines
from zoo.check.dense.mistakes import BackpropFinding, Mistake, grouped
from zoo.check.dense.observations import Biases, Observations
from zoo.check.findings import listed
from zoo.check.numeric.measures import RESOLUTION, Tensor, Verdict, norm
from zoo.display import Displayed, Row
from zoo.errors import InputError

MOST_PARAMETERS = 3_000_000
MOST_LAYERS = 200
MOST_UNITS = 100_000


@dataclass(frozen=True)
class TensorCheck:
    tensor: str
    shape: tuple[int, ...] | None
    relative_error: float | None
    status: Literal["right", "wrong", "inherited", "undecided"]


@dataclass(frozen=True, repr=False)
class BackpropCheck(Displayed):
    verdict: Verdict
    findings: tuple[BackpropFinding, ...]
    tensors: tuple[TensorCheck, ...]
    tolerance: float
    summary: str
    notes: tuple[str, ...] = ()
    checked: list[Checked] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)

    def _rows(self) -> list[Row]:
        return [asdict(tensor) for tensor in self.tensors]

    def _paragraphs(self) -> list[str]:
        notes = (f"Note: {note}" for note in self.notes)
        coverage = describe_coverage(self.checked, self.unchecked)
        return [*(finding.text for finding in self.findings), *coverage, *notes, self.summary]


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
) -> BackpropCheck:
    """Checks your backprop for a dense network, and names each mistake, its layer and its line.

    `function(params, X, Y)` gets `{"W1": …, "b1": …, …}`, X of shape (n[0], m) and Y of shape
    (n[L], m), all float64 NumPy arrays. It returns `{"dW1": …, "db1": …, …}`: the gradients of
    the mean loss plus l2/2 · Σ‖W‖². The other arguments say which network that is, as in
    `zoo.nn.deep`. With `lines=False` no source is read and no fix is sought, which is quicker.
    """
    net = nn.deep(sizes, "relu" if activation is None else activation, output, loss)
    _refuse_if_unfit(net, l2, seed)
    as_given = function

    def observe(net: nn.Architecture, biases: Biases) -> Observations:
        return Observations(function, net, l2, seed, biases)

    with np.errstate(all="ignore"):  # wrong code and wrong guesses alike may divide by zero
        observed, notes = as_written(observe, net, knows_activation=activation is not None)
        if not observed.agrees and is_of_the_summed_loss(observed):
            function = _over_m(function)
            observed = observe(observed.net, observed.biases)
            notes.append("The gradients are those of the summed loss, so the update needs the 1/m.")
        head = None if loss or observed.agrees else another_loss(observed, output is not None)
        groups = (
            [] if head else grouped(find_mistakes(observed)) or grouped(_slight_errors(observed))
        )
        tensors = tuple(_tensor(observed, name, groups) for name in observed.names)
        findings = tuple(_finding(group, groups, tensors) for group in groups)
        if findings and lines:
            findings = with_lines(findings, observed, observe, seed)
    verdict, summary = _verdict(observed, findings, tensors)
    if head:
        tensors = tuple(replace(tensor, status="undecided") for tensor in tensors)
        verdict = "inconclusive"
        summary = (
            f"Verdict: inconclusive. The gradients are those of a {head[0]} output with the "
            f"{head[1]} loss. If that is meant, pass --output {head[0]} --loss {head[1]}. "
            f"If not, pass --loss {net.loss} to have the mistake named."
        )
    reason = "It is that of another loss." if head else "An error in it could not be ruled out."
    reasons = {each.tensor: reason if each.status == "undecided" else "" for each in tensors}
    coverage = coverage_of(as_given, reasons)
    return BackpropCheck(
        verdict, findings, tensors, observed.resolution, summary, tuple(notes), *coverage
    )


def _over_m(function: Callable[..., Mapping[str, Any]]) -> Callable[..., Mapping[str, Any]]:
    def mean(params: dict[str, Tensor], X: Tensor, Y: Tensor) -> Mapping[str, Any]:
        found = function(params, X, Y)
        keys = [key for key in found if str(key).removeprefix("d") in params]
        return {key: as_tensor(found[key], key) / X.shape[1] for key in keys}

    return mean


def _refuse_if_unfit(net: nn.Architecture, l2: float, seed: int) -> None:
    if not (math.isfinite(l2) and l2 >= 0):
        raise InputError(f"l2 is {l2}. Give a finite number of 0 or more.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give a whole number of 0 or more.")
    for count, most, what in (
        (net.parameter_count, MOST_PARAMETERS, "parameters"),
        (net.L, MOST_LAYERS, "layers"),
        (sum(net.sizes), MOST_UNITS, "inputs and units"),
    ):
        if count > most:
            raise InputError(
                f"This network has {count:,} {what}, and the check takes {most:,}. "
                "Give smaller sizes: the same code makes the same mistakes at any size."
            )


def _slight_errors(observed: Observations) -> list[Mistake]:
    """Errors too near the tolerance to be explained are errors all the same."""
    return [
        Mistake(
            int(name[2:]),
            (name[:2],),
            "unknown",
            f"{name} is off by {error:.1e}, which is slight, but more than rounding.",
            frozenset(["slight"]),
        )
        for name in observed.names
        if (error := observed.error(name)) and error > observed.tolerance
    ]


def _tensor(observed: Observations, name: str, groups: list[list[Mistake]]) -> TensorCheck:
    error = observed.error(name)
    shape = observed.shape(name) if observed.has(name) else None
    here = [mistake for group in groups for mistake in group if mistake.layer == int(name[2:])]
    if any(mistake.flows_down or name[:2] in mistake.equations for mistake in here):
        return TensorCheck(name, shape, error, "wrong")
    if error is None or not error <= observed.tolerance:
        return TensorCheck(name, shape, error, "inherited")
    l2 = observed.l2 * name.startswith("dW")
    shown = any(
        norm(right[name] - l2 * v[name[1:]]) > 10 * observed.resolution * l2 * norm(v[name[1:]])
        for right, v in zip(observed.right, observed.batches, strict=True)
    )
    decided = shown and observed.resolution <= RESOLUTION
    return TensorCheck(name, shape, error, "right" if decided else "undecided")


def _finding(
    group: list[Mistake], groups: list[list[Mistake]], tensors: Sequence[TensorCheck]
) -> BackpropFinding:
    harmful, top = [mistake for mistake in group if not mistake.harmless], group[0].layer
    # In a layer of one unit, many a mistake takes a form that the other layers then disprove.
    first = next((mistake for mistake in harmful if mistake.kind == "unknown"), harmful[0])
    sentences = [f"Layer {first.layer}: {first.text}"]
    equations = [f"{name}{each.layer}" for each in group for name in each.equations]
    if others := [
        x for x in equations if x[:2] not in first.equations or x[2:] != str(first.layer)
    ]:
        sentences.append(f"The same goes for {_some(others)}.")
    if first.flows_down:
        faulty = {mistake.layer for each in groups for mistake in each}
        inheriting = {int(t.tensor[2:]) for t in tensors if t.status == "inherited"}
        below = sorted((l for l in inheriting - faulty if l < top), reverse=True)
        if len(below) == 1:
            sentences.append(f"Layer {below[0]} only inherits this.")
        elif below:
            sentences.append(f"Layers {_some(below)} only inherit this.")
    message = " ".join(sentences)
    return BackpropFinding(
        kind=first.kind, message=message, layer=top, equations=tuple(equations), factor=first.factor
    )


def _some(items: Sequence[object]) -> str:
    return listed(items if len(items) <= 8 else [*items[:3], "…", *items[-2:]])


def _verdict(
    observed: Observations, findings: Sequence[BackpropFinding], tensors: Sequence[TensorCheck]
) -> tuple[Verdict, str]:
    if findings:
        return "wrong", f"Verdict: wrong, with {len(findings)} mistake{'s' * (len(findings) > 1)}."
    if observed.resolution > RESOLUTION:
        return "inconclusive", (
            f"Verdict: inconclusive. The code rounds so coarsely that an error of "
            f"{observed.resolution:.1%} could hide in it. Compute in float32 or float64."
        )
    if undecided := [tensor.tensor for tensor in tensors if tensor.status == "undecided"]:
        return "inconclusive", (
            f"Verdict: inconclusive. Too little of the loss's gradient reached {_some(undecided)} "
            f"at any point. Try wider or fewer layers{', or a smaller l2' * (observed.l2 > 0)}."
        )
    points = sum(len(v["Y"]) for v in observed.batches)
    return "correct", (
        f"Verdict: correct, to a relative error of {observed.resolution:.0e} at {points} points "
        f"with m = {listed(v['m'] for v in observed.batches)}."
    )
