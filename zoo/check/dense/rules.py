"""Each equation, followed by the most common ways to get it wrong.

A rule is blamed only once it has reproduced the user's numbers. The list is short: `forms` gives
the kind of any other mistake, and `lines` its fix.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.exact import Stack, Values
from zoo.check.results import Kind
from zoo.nn import heads

Compute = Callable[[Values], Stack]
TRANSPOSED = "has its operands swapped"
SUMS_EVERYTHING = "sums over the units as well as the examples"
_SOME_EXAMPLES = {
    "uses only the first example": slice(1),
    "uses only the last example": slice(-1, None),
    "leaves out the first example": slice(1, None),
    "leaves out the last example": slice(-1),
}


@dataclass(frozen=True)
class EquationRule:
    compute: Compute
    """It may raise KeyError or ValueError where the names or the shapes do not allow it."""
    kind: Kind | None = None
    """None for a right rule."""
    description: str = ""
    formula: str = ""
    tag: str = ""
    """Identifies the same mistake across layers. By default, `description` does."""
    has_rate: bool = False
    """Whether it is linear in the learning rate, `rate`, which has to be fitted."""

    def value(self, v: Values, like: Stack) -> Stack | None:
        """The rule's value in the shape of `like`, or None if it cannot have that shape."""
        try:
            value = self.compute(v)
            value = value.reshape(like.shape) if value.size == like.size else value
            usable = like.ndim == value.ndim and np.isfinite(value).all()
            return np.broadcast_to(value, like.shape) if usable else None
        except (KeyError, ValueError):
            return None


def rules(equation: str, net: nn.Architecture, l: int) -> list[EquationRule]:
    """The rules for dA, dZ, dW or db. The first is the correct one."""
    hidden = {"dA": _dA, "dZ": _dZ, "dW": _dW, "db": _db}
    top = hidden | {"dA": _top_dA, "dZ": _top_dZ}
    return list((top if l == net.L else hidden)[equation](net, l))


def _top_dA(net: nn.Architecture, l: int) -> Iterator[EquationRule]:
    yield EquationRule(lambda v: exact.loss_dA(net, v[f"A{l}"], v["Y"]), formula=f"∂loss/∂A{l}")


def _top_dZ(net: nn.Architecture, l: int) -> Iterator[EquationRule]:
    Z, A, dA = f"Z{l}", f"A{l}", f"dA{l}"

    def of_head(output: str, loss: str) -> Compute:
        return lambda v: exact.head_dZ(output, loss, v[Z], v["Y"])

    def across_examples(v: Values) -> Stack:
        return np.asarray(np.exp(v[Z]) / np.exp(v[Z]).sum(axis=2, keepdims=True) - v["Y"])

    formula = heads.head(net.output, net.loss).dZ_formula.format(Z=Z, A=A)
    yield EquationRule(of_head(net.output, net.loss), formula=formula)
    yield EquationRule(
        lambda v: v[dA], "loss-derivative", f"stops at {dA}, and leaves out {net.output}′"
    )
    if net.output == "softmax":
        description = "uses only the diagonal of softmax's Jacobian"
        yield EquationRule(lambda v: v[dA] * v[A] * (1 - v[A]), "loss-derivative", description)
        yield EquationRule(across_examples, "loss-derivative", "takes the softmax across examples")
    for output, loss in exact.heads_for(net)[1:]:
        description = (
            f"is right for --output {output} --loss {loss}, not for {net.output} and {net.loss}"
        )
        if output == net.output and {loss, net.loss} == {"cross-entropy", "squared"}:
            article = "an extra" if loss == "squared" else "no"
            description = f"has {article} factor of {output}′, as if the loss were {loss}"
        yield EquationRule(of_head(output, loss), "loss-derivative", description)
    if net.output != "softmax":
        yield from _wrong_derivatives(net, l, net.output)


def _dA(net: nn.Architecture, l: int) -> Iterator[EquationRule]:
    W, dZ = f"W{l + 1}", f"dZ{l + 1}"

    def after_update(v: Values) -> Stack:
        return np.asarray((v[W] - v["rate"] * v[f"d{W}"]).mT @ v[dZ])

    def after_own_update(v: Values) -> Stack:
        """(W − rate · dz · aᵀ)ᵀ · dz, for each example."""
        squares = np.sum(v[dZ] ** 2, axis=1, keepdims=True)
        return np.asarray(v[W].mT @ v[dZ] - v["rate"] * v[f"A{l}"] * squares)

    yield (right := EquationRule(lambda v: v[W].mT @ v[dZ], formula=f"{W}ᵀ · {dZ}"))
    # A mistake in the layer above need not have been passed down.
    yield EquationRule(lambda v: v[W].mT @ v[f"right {dZ}"])
    yield EquationRule(
        lambda v: v[W] @ v[dZ], "operand", f"uses {W} untransposed", tag="untransposed"
    )
    yield from _other_operands(right, net, "W", l + 1, ("W", "dW"))
    yield from _other_operands(right, net, "dZ", l + 1, ("dZ", "dA", "A", "Z"))
    for compute, how in ((after_update, ""), (after_own_update, " by the same example")):
        description = f"uses {W} after it has been updated{how}, with a learning rate of {{rate}}"
        yield EquationRule(compute, "operand", description, tag=f"updated{how}", has_rate=True)


def _dZ(net: nn.Architecture, l: int) -> Iterator[EquationRule]:
    name = net.activations[l - 1]
    yield EquationRule(_chain_rule(l, name, f"Z{l}"), formula=_chain_formula(l, name, f"Z{l}"))
    description = f"leaves out {name}′"
    yield EquationRule(lambda v: v[f"dA{l}"], "activation-derivative", description, tag="left out")
    yield from _wrong_derivatives(net, l, name)


def _wrong_derivatives(net: nn.Architecture, l: int, name: str) -> Iterator[EquationRule]:
    """The right function at another value, or another function at the right value."""
    options = [
        (name, x, f"uses {name}′ evaluated at {x}, not at Z{l}", f"at {tag}")
        for x, tag in _neighbors(net, "Z", l, ("A", "dA", "Z"))
    ]
    # A list of activations that is read out of order is one mistake, whatever each layer then gets.
    names = dict(enumerate((*net.activations, net.output), 1))
    others = {name: name for name in nn.ACTIVATIONS}
    others |= {
        tag: names.get(k, name) for tag, k in (("+1", l + 1), ("-1", l - 1), ("-", net.L - l))
    }
    options += [
        (
            other,
            f"Z{l}",
            f"uses {other}′, but the layer's activation is {name}",
            f"derivative {tag}",
        )
        for tag, other in others.items()
        if other not in (name, "softmax")
    ]
    for g, x, description, tag in options:
        yield EquationRule(
            _chain_rule(l, g, x), "activation-derivative", description, _chain_formula(l, g, x), tag
        )


def _chain_rule(l: int, activation: str, at: str) -> Compute:
    return lambda v: v[f"dA{l}"] * exact.g_prime(activation, v[at])


def _chain_formula(l: int, activation: str, at: str) -> str:
    return f"dA{l} * {nn.ACTIVATIONS[activation].prime_formula.format(Z=at)}"


def _dW(net: nn.Architecture, l: int) -> Iterator[EquationRule]:
    dZ, A = f"dZ{l}", f"A{l - 1}"

    def over(examples: slice) -> Compute:
        return lambda v: v[dZ][..., examples] / v["m"] @ v[A][..., examples].mT

    def of_means(v: Values) -> Stack:
        return np.asarray(v[dZ].mean(axis=2, keepdims=True) @ v[A].mean(axis=2, keepdims=True).mT)

    yield (right := EquationRule(over(slice(None)), formula=f"1/m · {dZ} · {A}ᵀ"))
    yield EquationRule(lambda v: right.compute(v).mT, "operand", TRANSPOSED)
    yield from _other_operands(right, net, "A", l - 1, ("Z", "A"))
    yield from _other_operands(right, net, "dZ", l, ("dA", "dZ", "A", "Z"))
    description = "reshapes its input where it should transpose it"
    yield EquationRule(
        lambda v: v[dZ] @ v[A].reshape(v[A].mT.shape) / v["m"], "operand", description
    )
    yield EquationRule(of_means, "reduction", "averages over the examples before it multiplies")
    yield from (
        EquationRule(over(examples), "reduction", description)
        for description, examples in _SOME_EXAMPLES.items()
    )


def _db(net: nn.Architecture, l: int) -> Iterator[EquationRule]:
    dZ = f"dZ{l}"

    def over(axes: tuple[int, ...], examples: slice = slice(None)) -> Compute:
        return lambda v: v[dZ][..., examples].sum(axis=axes, keepdims=True) / v["m"]

    yield (right := EquationRule(over((2,)), formula=f"1/m · sum({dZ}, axis=1, keepdims=True)"))
    yield EquationRule(over((1,)), "reduction", "sums over the units, not the examples")
    yield EquationRule(over((1, 2)), "reduction", SUMS_EVERYTHING)
    yield EquationRule(over(()), "reduction", "is not summed over the examples")
    yield from (
        EquationRule(over((2,), some), "reduction", description)
        for description, some in _SOME_EXAMPLES.items()
    )
    yield from _other_operands(right, net, "dZ", l, ("dA", "dZ", "A", "Z"))


def _other_operands(
    right: EquationRule, net: nn.Architecture, name: str, l: int, names: tuple[str, ...]
) -> Iterator[EquationRule]:
    """The right rule, with another of the network's values in place of `name` of layer l."""

    def using(other: str) -> Compute:
        return lambda v: right.compute(v | {f"{name}{l}": v[other]})

    for other, tag in _neighbors(net, name, l, names):
        description = f"uses {other} in place of {name}{l}"
        yield EquationRule(using(other), "operand", description, tag=f"{tag} for {name}")


def _neighbors(
    net: nn.Architecture, name: str, l: int, names: tuple[str, ...]
) -> list[tuple[str, str]]:
    """The values that may be taken for `name` of layer l, each with its place relative to l."""
    candidates = [(f"{x}{l + step}", f"{x}{step:+}") for step in (0, 1, -1) for x in names]
    candidates += [(f"{name}0", "first"), (f"{name}{net.L}", "last")]
    return [(other, tag) for other, tag in candidates if other != f"{name}{l}"]
