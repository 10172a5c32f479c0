"""Detects undeclared conventions, such as flat biases, so that they do not count as mistakes."""

import ast
import linecache
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.forward_mismatch import forward_pass
from zoo.check.dense.observations import Biases, Observations
from zoo.check.function.live import frames_of
from zoo.check.numeric.measures import fit, relative_error
from zoo.errors import InputError
from zoo.support.display import join_with_and

Observe = Callable[[nn.Architecture, Biases], Observations]
_LEARNING_RATE_NAMES = ("lr", "rate", "learning_rate", "alpha", "eta", "step_size")
_NOTES: dict[Biases, str] = {
    "flat": "The code takes flat biases, of shape (n,).",
    "none": "The code has no biases, and was checked without them.",
    "ignored": "The code uses no biases, and was checked without them.",
}


def as_written(
    observe: Observe, net: nn.Architecture, knows_activation: bool
) -> tuple[Observations, list[str]]:
    """The observations for the network that the code computes, with notes of any difference."""
    observed = _with_its_biases(observe, net)
    notes = [_NOTES[observed.biases]] if observed.biases in _NOTES else []
    actual = None if knows_activation or observed.agrees else forward_pass(observed)
    if actual and actual.has_biases:
        names = actual.net.activations
        observed = observe(replace(net, activations=names), observed.biases)
        activations = join_with_and(dict.fromkeys(names))
        notes.append(f"The hidden layers are {activations}, and were checked as such.")
    return observed, notes


def another_loss(observed: Observations, knows_output: bool) -> tuple[str, str] | None:
    """An output and a loss for which every gradient is right, up to one factor."""
    net = observed.net
    for output, loss in exact.heads_for(net)[1:]:
        other = replace(net, output=output, loss=loss)
        if (output == net.output or not knows_output) and _common_factors(observed, other):
            return output, loss
    return None


def is_of_the_summed_loss(observed: Observations) -> bool:
    """Whether every gradient is m times the mean's, and the 1/m is left to the update on purpose.

    It is if the code never counts the examples, or if an update beside it divides by a count.
    """
    counts, factors = [v["m"] for v in observed.batches], _common_factors(observed, observed.net)
    if not factors or not np.allclose(factors, counts, 10 * observed.tolerance, 0):
        return False
    frames = frames_of(lambda: observed.call(observed.batches[0]))
    names = {name for frame in frames for name in (*frame.f_locals, *frame.f_code.co_names)}
    numbers = {x for frame in frames for x in frame.f_locals.values() if type(x) is int}
    files = {frame.f_code.co_filename for frame in frames}
    return not ("m" in names or counts[0] in numbers) or any(map(_has_a_dividing_update, files))


def _with_its_biases(observe: Observe, net: nn.Architecture) -> Observations:
    try:
        observed = observe(net, "columns")
    except InputError:
        for biases in ("flat", "none"):
            with suppress(InputError):
                return observe(net, biases)
        raise
    shapes = [observed.shape(f"db{l}") for l in net.layers if observed.has(f"db{l}")]
    if not shapes:
        if (actual := forward_pass(observed)) and not actual.has_biases:
            return observe(net, "ignored")
    elif not observed.agrees or any(len(shape) == 1 for shape in shapes):
        with suppress(InputError):
            options = observed, observe(net, "flat")
            return max(options, key=lambda each: sum(map(each.is_well_formed, each.names)))
    return observed


def _common_factors(observed: Observations, net: nn.Architecture) -> list[float]:
    """For each batch, the one factor by which all the gradients exceed this network's, or none."""
    factors, names = [], observed.names
    if not all(map(observed.is_well_formed, names)):
        return []
    for v, returned in zip(observed.batches, observed.returned, strict=True):
        right = exact.gradients(net, v, observed.l2)
        factor = fit(returned[names[0]], right[names[0]]).factor
        errors = (relative_error(returned[name], factor * right[name]) for name in names)
        if factor <= 0 or max(errors) > 2 * observed.tolerance:
            return []
        factors.append(factor)
    return factors


def _has_a_dividing_update(file: str) -> bool:
    """Whether it has `P - rate * gradient / count`, in any order."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            match node:
                case ast.AugAssign(_, ast.Sub(), step) | ast.BinOp(_, ast.Sub(), step):
                    parts = list(ast.walk(step))
                    has_rate = any(
                        isinstance(x, ast.Name) and x.id.lower() in _LEARNING_RATE_NAMES
                        for x in parts
                    )
                    if has_rate and any(isinstance(x, ast.Div) for x in parts):
                        return True
    return False
