"""Code that is right under a convention that was not declared is not wrong."""

import ast
import linecache
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from types import FrameType

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.answers import Answers, Biases
from zoo.check.dense.fitting import solve
from zoo.check.dense.forward_mismatch import forward_pass
from zoo.check.dense.lines import one_call
from zoo.check.measures import norm
from zoo.check.program.functions import frames_of
from zoo.check.wording import listed
from zoo.errors import InputError

Ask = Callable[[nn.Architecture, Biases], Answers]
_RATES = ("lr", "rate", "learning_rate", "alpha", "eta", "step_size")


def as_written(ask: Ask, net: nn.Architecture, knows_activation: bool) -> tuple[Answers, list[str]]:
    """The function's answers for the network that it computes, with notes of any difference."""
    answers = _with_its_biases(ask, net)
    notes = ["The code takes flat biases, of shape (n,)."] * (answers.biases == "flat")
    notes += ["The code has no biases, and was checked without them."] * (not answers.has_biases)
    found = None if knows_activation or answers.all_near else forward_pass(answers)
    if found and found[1] == 1:
        names = found[0].activations
        answers = ask(replace(net, activations=names), answers.biases)
        notes.append(
            f"The hidden layers are {listed(dict.fromkeys(names))}, and were checked as that."
        )
    return answers, notes


def another_loss(answers: Answers, knows_output: bool) -> tuple[str, str] | None:
    """An output and a loss for which every gradient is right, up to one factor."""
    net = answers.net
    for output, loss in exact.heads_for(net)[1:]:
        other = replace(net, output=output, loss=loss)
        if (output == net.output or not knows_output) and _common_factors(answers, other):
            return output, loss
    return None


def is_of_the_summed_loss(answers: Answers) -> bool:
    """Whether every gradient is m times the mean's, and the 1/m is left to the update on purpose.

    It is if the code never counts the examples, or if an update beside it divides by a count.
    """
    counts = [v["m"] for v in answers.batches]
    factors = _common_factors(answers, answers.net)
    if not factors or not np.allclose(factors, counts, 10 * answers.tolerance, 0):
        return False
    frames = frames_of(one_call(answers))
    calls = [frame for frame in frames if frame.f_code.co_name != "<module>"]
    names = {name for frame in calls for name in (*frame.f_locals, *frame.f_code.co_names)}
    numbers = {x for frame in calls for x in frame.f_locals.values() if type(x) is int}
    has_count = "m" in names or counts[0] in numbers
    return not has_count or any(_divides(node) for node in _statements(frames))


def _with_its_biases(ask: Ask, net: nn.Architecture) -> Answers:
    try:
        answers = ask(net, "columns")
    except InputError:
        for biases in ("flat", "none"):
            with suppress(InputError):
                return ask(net, biases)
        raise
    names = [f"db{l}" for l in net.layers]
    if not any(map(answers.has, names)):
        found = forward_pass(answers)
        if found and not found[1]:
            return ask(net, "ignored")
    elif not answers.all_near or any(answers.has(x) and len(answers.shape(x)) == 1 for x in names):
        with suppress(InputError):
            flat = ask(net, "flat")
            if _shaped(flat) > _shaped(answers):
                return flat
    return answers


def _shaped(answers: Answers) -> int:
    return sum(
        answers.has(name) and answers.shape(name) == x.shape[1:]
        for name, x in answers.right[0].items()
    )


def _common_factors(answers: Answers, net: nn.Architecture) -> list[float]:
    """For each batch, the one factor by which all the gradients exceed this network's, or none."""
    factors = []
    for v, returned, wanted in zip(answers.batches, answers.returned, answers.right, strict=True):
        right = exact.gradients(net, v, answers.l2)
        if not all(
            answers.usable(name) and returned[name].shape == right[name].shape for name in wanted
        ):
            return []
        top = next(iter(wanted))
        factor = float(solve(returned[top], [right[top]])[0][0])
        gaps = (
            norm(returned[name] - factor * right[name]) / norm(returned[name]) for name in wanted
        )
        if (
            factor <= 0
            or not all(returned[name].any() for name in wanted)
            or max(gaps) > 2 * answers.tolerance
        ):
            return []
        factors.append(factor)
    return factors


def _statements(frames: list[FrameType]) -> Iterator[ast.AST]:
    for file in {frame.f_code.co_filename for frame in frames}:
        with suppress(SyntaxError):
            yield from ast.walk(ast.parse("".join(linecache.getlines(file))))


def _divides(node: ast.AST) -> bool:
    """Whether it is `P - rate * gradient / count`, in any order."""
    if not (isinstance(node, ast.AugAssign | ast.BinOp) and isinstance(node.op, ast.Sub)):
        return False
    step = node.value if isinstance(node, ast.AugAssign) else node.right
    has_rate = any(isinstance(x, ast.Name) and x.id.lower() in _RATES for x in ast.walk(step))
    return has_rate and any(isinstance(x, ast.Div) for x in ast.walk(step))
