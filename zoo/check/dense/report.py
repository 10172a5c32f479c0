"""`check_backprop`, and the report that it returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from zoo import nn
from zoo.check.calls import as_tensor
from zoo.check.dense.answers import Answers, Biases
from zoo.check.dense.blame import find_mistakes
from zoo.check.dense.conventions import Ask, another_loss, as_written, is_of_the_summed_loss
from zoo.check.dense.lines import located, while_updating
from zoo.check.dense.mistakes import Mistake, grouped
from zoo.check.findings import Located
from zoo.check.measures import RESOLUTION, Tensor, Verdict, norm
from zoo.check.program.functions import with_places
from zoo.check.wording import Kind, listed
from zoo.display import Displayed, Row
from zoo.errors import InputError

MOST_PARAMETERS = 3_000_000
MOST_LAYERS = 200
MOST_UNITS = 100_000
_WIDEST_EDITED = 20


@dataclass(frozen=True)
class Finding(Located):
    layer: int
    """The highest layer whose gradients show the mistake."""
    kind: Kind
    message: str
    equations: tuple[str, ...]
    """Every equation that has it, such as dZ2 and dZ1."""
    factor: float | None
    """For a scale or a sign that does not depend on m."""


@dataclass(frozen=True)
class TensorCheck:
    tensor: str
    shape: tuple[int, ...] | None
    relative_error: float | None
    status: Literal["right", "wrong", "inherited", "undecided"]


@dataclass(frozen=True, repr=False)
class BackpropCheck(Displayed):
    verdict: Verdict
    findings: tuple[Finding, ...]
    tensors: tuple[TensorCheck, ...]
    tolerance: float
    summary: str
    notes: tuple[str, ...] = ()

    def _rows(self) -> list[Row]:
        return [asdict(tensor) for tensor in self.tensors]

    def _paragraphs(self) -> list[str]:
        findings = (f.with_place(f"[{f.kind}] {f.message}") for f in self.findings)
        return [*findings, *(f"Note: {note}" for note in self.notes), self.summary]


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
    with np.errstate(all="ignore"):  # wrong code and wrong guesses alike may divide by zero

        def ask(net: nn.Architecture, biases: Biases) -> Answers:
            return Answers(function, net, l2, seed, biases)

        answers, notes = as_written(ask, net, knows_activation=activation is not None)
        if not answers.all_near and is_of_the_summed_loss(answers):
            function = _over_m(function)
            answers = ask(answers.net, answers.biases)
            notes.append("The gradients are those of the summed loss, so the update needs the 1/m.")
        head = None if loss or answers.all_near else another_loss(answers, output is not None)
        groups = [] if head else grouped(find_mistakes(answers)) or grouped(_left_over(answers))
        tensors = tuple(_tensor(answers, name, groups) for name in answers.right[0])
    findings = tuple(_finding(group, groups, tensors) for group in groups)
    findings = (
        _with_lines(_narrowed(answers, ask), findings, seed) if findings and lines else findings
    )
    verdict, summary = _verdict(answers, findings, tensors)
    if head:
        tensors = tuple(replace(tensor, status="undecided") for tensor in tensors)
        verdict, summary = (
            "inconclusive",
            (
                f"Verdict: inconclusive. The gradients are those of a {head[0]} output with the "
                f"{head[1]} loss. If that is meant, pass --output {head[0]} --loss {head[1]}. "
                f"If not, pass --loss {net.loss} to have the mistake named."
            ),
        )
    return BackpropCheck(verdict, findings, tensors, answers.resolution, summary, tuple(notes))


def _over_m(function: Callable[..., Mapping[str, Any]]) -> Callable[..., Mapping[str, Any]]:
    def mean(params: dict[str, Tensor], X: Tensor, Y: Tensor) -> Mapping[str, Any]:
        found = {
            key: x
            for key, x in function(params, X, Y).items()
            if str(key).removeprefix("d") in params
        }
        return {key: as_tensor(x, key) / X.shape[1] for key, x in found.items()}

    return mean


def _narrowed(answers: Answers, ask: Ask) -> Answers:
    """The same code makes the same mistakes in a narrow network, where edits are quicker to try."""
    wide = sorted({n for n in answers.net.sizes if n > _WIDEST_EDITED})
    sizes = tuple(
        _WIDEST_EDITED + 2 * wide.index(n) + 2 if n in wide else n for n in answers.net.sizes
    )
    with suppress(InputError):  # it has its sizes written into it
        return ask(replace(answers.net, sizes=sizes), answers.biases) if wide else answers
    return answers


def _with_lines(answers: Answers, findings: tuple[Finding, ...], seed: int) -> tuple[Finding, ...]:
    if any(f.kind == "unknown" for f in findings) and (early := while_updating(answers, seed)):
        place = {field.name: getattr(early[0], field.name) for field in fields(Located)}
        return (Finding(findings[0].layer, early[0].kind, early[0].message, (), None, **place),)
    names = sorted(answers.right[0], key=lambda name: (int(name[2:]), name))
    positions = [
        {i for i, name in enumerate(names) if name in f.equations}
        or {i for i, name in enumerate(names) if int(name[2:]) == f.layer}
        for f in findings
    ]
    return with_places(findings, positions, located(answers, seed))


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


def _left_over(answers: Answers) -> list[Mistake]:
    """Errors too near the tolerance to be explained are errors all the same."""
    return [
        Mistake(
            int(name[2:]),
            (name[:2],),
            "unknown",
            f"{name} is off by {error:.1e}, which is slight, but more than rounding.",
            frozenset(["slight"]),
        )
        for name in answers.right[0]
        if (error := answers.error(name)) and error > answers.tolerance
    ]


def _tensor(answers: Answers, name: str, groups: list[list[Mistake]]) -> TensorCheck:
    error = answers.error(name)
    shape = answers.shape(name) if answers.has(name) else None
    here = [mistake for group in groups for mistake in group if mistake.layer == int(name[2:])]
    if any(mistake.flows_down or name[:2] in mistake.equations for mistake in here):
        return TensorCheck(name, shape, error, "wrong")
    if error is None or not error <= answers.tolerance:
        return TensorCheck(name, shape, error, "inherited")
    l2 = answers.l2 * name.startswith("dW")
    shown = any(
        norm(right[name] - l2 * v[name[1:]]) > 10 * answers.resolution * l2 * norm(v[name[1:]])
        for right, v in zip(answers.right, answers.batches, strict=True)
    )
    decided = shown and answers.resolution <= RESOLUTION
    return TensorCheck(name, shape, error, "right" if decided else "undecided")


def _finding(
    group: list[Mistake], groups: list[list[Mistake]], tensors: Sequence[TensorCheck]
) -> Finding:
    harmful, top = [mistake for mistake in group if not mistake.harmless], group[0].layer
    # In a layer of one unit, many a mistake takes a form that the other layers then disprove.
    first = next((mistake for mistake in harmful if mistake.kind == "unknown"), harmful[0])
    sentences = [f"Layer {first.layer}: {first.text}"]
    equations = [f"{name}{mistake.layer}" for mistake in group for name in mistake.equations]
    if others := [
        f"{n}{mistake.layer}"
        for mistake in group
        if mistake is not first
        for n in mistake.equations
    ]:
        sentences.append(f"The same goes for {_some(others)}.")
    if first.flows_down:
        faulty = {mistake.layer for each in groups for mistake in each}
        inheriting = {int(t.tensor[2:]) for t in tensors if t.status == "inherited"}
        heirs = sorted((l for l in inheriting - faulty if l < top), reverse=True)
        if len(heirs) == 1:
            sentences.append(f"Layer {heirs[0]} only inherits this.")
        elif heirs:
            sentences.append(f"Layers {_some(heirs)} only inherit this.")
    return Finding(top, first.kind, " ".join(sentences), tuple(equations), first.factor)


def _some(items: Sequence[object]) -> str:
    return listed(items if len(items) <= 8 else [*items[:3], "…", *items[-2:]])


def _verdict(
    answers: Answers, findings: Sequence[Finding], tensors: Sequence[TensorCheck]
) -> tuple[Verdict, str]:
    if findings:
        return "wrong", f"Verdict: wrong, with {len(findings)} mistake{'s' * (len(findings) > 1)}."
    if answers.resolution > RESOLUTION:
        return "inconclusive", (
            f"Verdict: inconclusive. The code rounds so coarsely that an error of "
            f"{answers.resolution:.1%} could hide in it. Compute in float32 or float64."
        )
    if undecided := [tensor.tensor for tensor in tensors if tensor.status == "undecided"]:
        return "inconclusive", (
            f"Verdict: inconclusive. Too little of the loss's gradient reached {_some(undecided)} "
            f"at any point. Try wider or fewer layers{', or a smaller l2' * (answers.l2 > 0)}."
        )
    points = sum(len(v["Y"]) for v in answers.batches)
    return "correct", (
        f"Verdict: correct, to a relative error of {answers.resolution:.0e} at {points} points "
        f"with m = {listed(v['m'] for v in answers.batches)}."
    )
