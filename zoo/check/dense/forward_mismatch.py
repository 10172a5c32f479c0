"""Detects code that computes a different network.

Every gradient is then wrong, perhaps with no fault in backprop.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.answers import Answers
from zoo.check.dense.exact import Values
from zoo.check.dense.fitting import solve
from zoo.check.dense.mistakes import Mistake
from zoo.check.measures import norm
from zoo.check.wording import Kind, number

_MOST_LAYERS_VARIED = 8


def not_the_gradients(answers: Answers) -> Mistake | None:
    """What came back is numbered differently, or is the parameters after a step."""
    L = answers.net.L
    if {"dW0", "W0"} & set(answers.other_keys) and not answers.has(f"dW{L}"):
        text = f"dW{L} is missing, and there is a dW0. Number the layers from 1, as params does."
        return _mistake(answers, "missing", text)

    v, returned, right = answers.batches[0], answers.returned[0], answers.right[0]
    if not all(
        answers.usable(name) and returned[name].shape == right[name].shape for name in right
    ):
        return None
    theirs, params, gradients = (
        np.concatenate([stack.reshape(len(stack), 1, -1) for stack in stacks], axis=-1)
        for stacks in zip(
            *((returned[name], v[name[1:]], right[name]) for name in right), strict=True
        )
    )
    (rate,), left_over = solve(params - theirs, [gradients])
    if left_over > answers.tolerance * norm(theirs):
        return None
    stepped = f" after a step with a learning rate of {number(rate)}" if rate else " themselves"
    return _mistake(answers, "operand", f"These are the parameters{stepped}. Return the gradients.")


def another_network(answers: Answers) -> Mistake | None:
    found = forward_pass(answers)
    return found and _other_network(answers, *found)


def forward_pass(answers: Answers) -> tuple[nn.Architecture, int, str] | None:
    """The network that the code computes instead, the factor on its biases, and how it differs.

    The top layer's dW depends on the whole forward pass, and on little of the backward one.
    """
    net, L, v = answers.net, answers.net.L, answers.batches[0]
    if not (answers.usable(f"dW{L}") and answers.shape(f"dW{L}") == net.shapes[f"W{L}"]):
        return None
    theirs = answers.returned[0][f"dW{L}"]
    for says, trunk, bias in _forward_passes(net):
        w = _forward(trunk, v, bias)
        for output, loss in exact.heads_for(net):
            dW = exact.head_dZ(output, loss, w[f"Z{L}"], w["Y"]) @ w[f"A{L - 1}"].mT
            numbers, left_over = solve(theirs, [dW, w[f"W{L}"]])
            if left_over < answers.tolerance * min(norm(theirs), norm(numbers[0] * dW)):
                return (replace(trunk, output=output, loss=loss), bias, says) if says else None
    return None


def _forward_passes(net: nn.Architecture) -> Iterator[tuple[str, nn.Architecture, int]]:
    """Each is described, and has its network and the factor on its biases."""
    yield "", net, 1
    yield "leaves out the biases", net, 0
    yield "subtracts the biases", net, -1
    own = net.activations
    choices = {(name,) * len(own): f"has {name} in every hidden layer" for name in nn.ACTIVATIONS}
    for i in range(len(own) if len(own) <= _MOST_LAYERS_VARIED else 0):
        for name in nn.ACTIVATIONS:
            choices.setdefault((*own[:i], name, *own[i + 1 :]), f"has {name} in layer {i + 1}")
    for names, says in choices.items():
        if names != own:
            yield says, replace(net, activations=names), 1


def _forward(net: nn.Architecture, v: Values, bias: int) -> Values:
    return exact.forward(net, v | {f"b{l}": bias * v[f"b{l}"] for l in net.layers})


def _other_network(answers: Answers, other: nn.Architecture, bias: int, says: str) -> Mistake:
    names = other.activations[:1] if len(set(other.activations)) == 1 else other.activations
    options = f"--activation {','.join(names)}"
    if (other.output, other.loss) != (answers.net.output, answers.net.loss):
        options += f" --output {other.output} --loss {other.loss}"
    cure = f"If that is meant, pass {options}." if bias == 1 else "It should be Z = W · A + b."

    right = [exact.gradients(other, _forward(other, v, bias), answers.l2) for v in answers.batches]
    errors = [answers.error(name, right) for name in right[0]]
    sound = all(error is not None and error <= answers.tolerance for error in errors)
    backward = "is right for that network" if sound else "can be judged once the two agree"
    text = f"The forward pass {says}, unlike the network described. {cure} The backprop {backward}."
    return _mistake(answers, "unknown", text)


def _mistake(answers: Answers, kind: Kind, text: str) -> Mistake:
    return Mistake(answers.net.L, ("dZ",), kind, text, frozenset())
