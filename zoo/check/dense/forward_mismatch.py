"""Detects code that computes a different network, or returns something other than gradients.

Every gradient is then wrong, perhaps with no fault in backprop.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.exact import Values
from zoo.check.dense.mistakes import EquationMistake
from zoo.check.dense.observations import Observations
from zoo.check.numeric.measures import fit, norm
from zoo.check.results import Kind

_MAX_LAYERS_VARIED = 8


class ForwardPass(NamedTuple):
    net: nn.Architecture
    has_biases: bool
    difference: str

    def values(self, v: Values) -> Values:
        biases = {f"b{l}": v[f"b{l}"] * self.has_biases for l in self.net.layers}
        return exact.forward(self.net, v | biases)


def not_the_gradients(observed: Observations) -> EquationMistake | None:
    L, v, names = observed.net.L, observed.batches[0], observed.names
    if {"dW0", "W0"} & set(observed.other_keys) and not observed.has(f"dW{L}"):
        text = f"dW{L} is missing, and there is a dW0. Number the layers from 1, as params does."
        return _mistake(L, "missing", text)
    if not all(map(observed.is_well_formed, names)):
        return None
    steps = np.concatenate([np.ravel(v[name[1:]] - observed.returned[0][name]) for name in names])
    right = np.concatenate([np.ravel(observed.right[0][name]) for name in names])
    if fit(steps, right).residual > observed.tolerance * norm(steps - right):
        return None
    return _mistake(L, "operand", "These are the parameters after a step. Return the gradients.")


def another_network(observed: Observations) -> EquationMistake | None:
    if not (actual := forward_pass(observed)):
        return None
    other, net = actual.net, observed.net
    names = other.activations[:1] if len(set(other.activations)) == 1 else other.activations
    options = f"--activation {','.join(names)}"
    if (other.output, other.loss) != (net.output, net.loss):
        options += f" --output {other.output} --loss {other.loss}"
    advice = (
        f"If that is intended, pass {options}."
        if actual.has_biases
        else "It should add b to W · A."
    )

    right = [exact.gradients(other, actual.values(v), observed.l2) for v in observed.batches]
    errors = [observed.error(name, right) for name in observed.names]
    agrees = all(error is not None and error <= observed.tolerance for error in errors)
    backward = "is right for that network" if agrees else "can be checked once the two agree"
    text = f"The forward pass {actual.difference}, unlike the network described."
    return _mistake(net.L, "unknown", f"{text} {advice} The backprop {backward}.")


def forward_pass(observed: Observations) -> ForwardPass | None:
    """Returns the forward pass that the code computes, if it differs from the declared one.

    The top layer's dW depends on the whole forward pass, and on little of the backward one.
    """
    L = observed.net.L
    if not observed.is_well_formed(f"dW{L}"):
        return None
    claimed = observed.returned[0][f"dW{L}"]
    for each in _forward_passes(observed.net):
        v = each.values(observed.batches[0])
        for output, loss in exact.heads_for(each.net):
            dW = exact.head_dZ(output, loss, v[f"Z{L}"], v["Y"]) @ v[f"A{L - 1}"].mT
            factor, _, residual, _ = fit(claimed, dW, v[f"W{L}"])
            if residual < observed.tolerance * min(norm(claimed), norm(factor * dW)):
                net = replace(each.net, output=output, loss=loss)
                return each._replace(net=net) if each.difference else None
    return None


def _forward_passes(net: nn.Architecture) -> Iterator[ForwardPass]:
    yield ForwardPass(net, True, "")
    yield ForwardPass(net, False, "leaves out the biases")
    own = net.activations
    choices = {(name,) * len(own): f"has {name} in every hidden layer" for name in nn.ACTIVATIONS}
    for i in range(len(own) if len(own) <= _MAX_LAYERS_VARIED else 0):
        for name in nn.ACTIVATIONS:
            choices.setdefault((*own[:i], name, *own[i + 1 :]), f"has {name} in layer {i + 1}")
    for names, difference in choices.items():
        if names != own:
            yield ForwardPass(replace(net, activations=names), True, difference)


def _mistake(L: int, kind: Kind, text: str) -> EquationMistake:
    return EquationMistake(L, ("dZ",), kind, text, frozenset())
