"""Ways to write dZ, in a hidden layer and at the output. Each list starts with the right one."""

from collections.abc import Callable

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.equations import Compute, Rule
from zoo.check.dense.exact import Stack
from zoo.nn import heads

# The derivatives that people know by heart, and how they misremember them.
_BY_HEART: dict[str, Callable[[Stack], Stack]] = {
    "{0} * (1 − {0})": lambda x: x * (1 - x),
    "(1 − {0}²)": lambda x: 1 - x**2,
    "(1 + {0}²)": lambda x: 1 + x**2,
    "(1 − {0})": lambda x: 1 - x,
    "(1 − {0})²": lambda x: (1 - x) ** 2,
    "{0}": lambda x: x,
}


def dZ_rules(net: nn.Architecture, l: int) -> list[Rule]:
    if l == net.L:
        return _at_the_output(net)
    name, dA, Z = net.activations[l - 1], f"dA{l}", f"Z{l}"
    return [
        Rule(f"{dA} * {_prime(name, Z)}", lambda v: v[dA] * exact.g_prime(name, v[Z])),
        _mistake(dA, lambda v: v[dA], f"leaves out {name}′", "left out"),
        *_wrong_slopes(net, l, name),
    ]


def _wrong_slopes(net: nn.Architecture, l: int, name: str) -> list[Rule]:
    dA, Z, A = f"dA{l}", f"Z{l}", f"A{l}"
    prime = _prime(name, Z)

    def slope_of(other: str, x: str) -> Compute:
        return lambda v: v[dA] * exact.g_prime(other, v[x])

    def by_heart(slope: Callable[[Stack], Stack], x: str) -> Compute:
        return lambda v: v[dA] * slope(v[x])

    def joined(join: Callable[[Stack, Stack], Stack]) -> Compute:
        return lambda v: join(v[dA], exact.g_prime(name, v[Z]))

    elsewhere = {A: "A", dA: "dA"}
    elsewhere |= {f"{x}{l + step}": f"{x}{step:+}" for x in "ZA" for step in (1, -1)}
    # A list of activations that is read out of order is one mistake, whatever each layer then gets.
    names = dict(enumerate((*net.activations, net.output), 1))
    misread = {"next": names.get(l + 1), "last": names.get(l - 1), "back": names.get(net.L - l)}
    others = [other for other in nn.ACTIVATIONS if other not in (name, "linear")]
    return [
        *(
            _mistake(
                f"{dA} * {_prime(name, x)}",
                slope_of(name, x),
                f"uses {name}′ evaluated at {x}, not at {Z}",
                f"at {tag}",
            )
            for x, tag in elsewhere.items()
        ),
        *(
            _mistake(
                f"{dA} * {_prime(other, x)}",
                slope_of(other, x),
                f"uses {other}′{f' at {A}' * (x == A)}, but the layer's activation is {name}",
                f"{other} at {x[0]}",
                *(way for way, found in misread.items() if found == other),
            )
            for x in (Z, A)
            for other in others
        ),
        *(
            _mistake(
                f"{dA} * {form.format(x)}",
                by_heart(slope, x),
                f"takes {form.format(x)} for {name}′",
                form.format(x[0]),
            )
            for x in (A, Z)
            for form, slope in _BY_HEART.items()
        ),
        _mistake(
            f"{dA} * {_prime(name, f'{Z} − b{l}')}",
            lambda v: v[dA] * exact.g_prime(name, v[Z] - v[f"b{l}"]),
            f"uses {name}′ evaluated before the bias is added",
            "no bias",
        ),
        _mistake(prime, joined(lambda _, slope: slope), f"leaves out {dA}", "no dA"),
        _mistake(f"{dA} + {prime}", joined(np.add), f"adds {name}′", "added"),
        _mistake(f"{dA} / ({prime})", joined(np.divide), f"divides by {name}′", "divided"),
        _mistake(
            f"{dA} * ({prime})²",
            joined(lambda x, slope: x * slope**2),
            f"applies {name}′ twice",
            "twice",
        ),
        _mistake(
            f"{dA} * (1 − {prime})",
            joined(lambda x, slope: x * (1 - slope)),
            f"has {name}′ the wrong way round",
            "inverted",
        ),
        _mistake(
            _prime(name, dA),
            lambda v: exact.g_prime(name, v[dA]),
            f"evaluates {name}′ at {dA} and does not multiply by it",
            "of dA",
        ),
        Rule(
            f"{dA} * (1 if {Z} > 0 else {{t}})",
            lambda v: v[dA] * np.where(v[Z] > 0, 1, v["t"]),
            "activation-derivative",
            f"has a slope of {{t}} where {Z} is negative",
            ("dZ: leak",),
            tunable=True,
        ),
    ]


def _at_the_output(net: nn.Architecture) -> list[Rule]:
    Z, A, dA = f"Z{net.L}", f"A{net.L}", f"dA{net.L}"

    def mistake(formula: str, compute: Compute, says: str) -> Rule:
        return Rule(formula, compute, "loss-derivative", says, (formula,))

    def of_head(output: str, loss: str) -> tuple[str, Compute]:
        head = heads.head(output, loss)
        shown = A if output == net.output else head.formula.format(Z=Z)
        formula = head.dZ_formula.format(Z=Z, A=shown)
        return formula, lambda v: exact.head_dZ(output, loss, v[Z], v["Y"])

    def for_head(output: str, loss: str) -> Rule:
        says = f"is right for --output {output} --loss {loss}, not for {net.output} and {net.loss}"
        if output == net.output and {loss, net.loss} == {"cross-entropy", "squared"}:
            amiss = "an extra" if loss == "squared" else "no"
            says = f"has {amiss} factor of {output}′, as if the loss were {loss}"
        return mistake(*of_head(output, loss), says)

    def across_examples(v: exact.Values) -> Stack:
        return np.asarray(np.exp(v[Z]) / np.exp(v[Z]).sum(axis=2, keepdims=True) - v["Y"])

    diagonal = "uses only the diagonal of softmax's Jacobian"
    softmax_slips = [
        mistake(f"{dA} * {A} * (1 − {A})", lambda v: v[dA] * v[A] * (1 - v[A]), diagonal),
        mistake(f"softmax({Z}, axis=1) − Y", across_examples, "takes the softmax across examples"),
    ]
    right = Rule(*of_head(net.output, net.loss))
    return [
        right,
        mistake(f"∂loss/∂{A}", lambda v: v[dA], f"stops at {dA}, and leaves out {net.output}′"),
        *(softmax_slips if net.output == "softmax" else []),
        *(for_head(*pair) for pair in exact.heads_for(net)[1:]),
        mistake(
            f"({right.formula}) * {A} * (1 − {A})",
            lambda v: right.compute(v) * v[A] * (1 - v[A]),
            f"has an extra factor of {A} * (1 − {A})",
        ),
        mistake(f"{A} + Y", lambda v: v[A] + v["Y"], "adds Y"),
        mistake(A, lambda v: v[A], "leaves out Y"),
        mistake(f"round({A}) − Y", lambda v: v[A].round() - v["Y"], "uses the rounded prediction"),
        *(_wrong_slopes(net, net.L, net.output) if net.output != "softmax" else []),
    ]


def _mistake(formula: str, compute: Compute, says: str, *tags: str) -> Rule:
    return Rule(formula, compute, "activation-derivative", says, tuple(f"dZ: {t}" for t in tags))


def _prime(name: str, x: str) -> str:
    return nn.ACTIVATIONS[name].prime_formula.format(Z=x)
