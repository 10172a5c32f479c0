"""Ways to write dA, dW, db and the penalty. Each list starts with the right one.

A rule is only ever a guess. It is blamed once it has reproduced the user's numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo import nn
from zoo.check.dense import exact
from zoo.check.dense.exact import Stack, Values
from zoo.check.wording import Kind
from zoo.nn.heads import DISTANCES

Compute = Callable[[Values], Stack]


@dataclass(frozen=True)
class Rule:
    formula: str
    compute: Compute
    """It may raise KeyError or ValueError where the names or the shapes do not allow it."""
    kind: Kind | None = None
    """None for a right rule."""
    says: str = ""
    tags: tuple[str, ...] = ()
    """Rules that share a tag are one mistake, though they stand in different layers."""
    tunable: bool = False
    """Whether it is linear in a number `t` that is to be fitted."""
    transposed: bool = False


def dA_rules(net: nn.Architecture, l: int) -> list[Rule]:
    if l == net.L:
        return [Rule(f"∂loss/∂A{l}", lambda v: _loss_dA(net, v[f"A{l}"], v["Y"]))]
    W, dZ = f"W{l + 1}", f"dZ{l + 1}"

    def product(left: str, right: str) -> Compute:
        return lambda v: v[left].mT @ v[right]

    def operand(formula: str, compute: Compute, says: str, tag: str, tunable: bool = False) -> Rule:
        return Rule(formula, compute, "operand", says, (f"dA: {tag}",), tunable)

    other_W = {"below": f"W{l}", "above": f"W{l + 2}", "dW": f"dW{l + 1}"}
    other_dZ = {name: f"{name}{l + 1}" for name in ("dA", "A", "Z", "db")}
    other_dZ |= {"stale": f"dZ{l + 2}", "top": f"dZ{net.L}"}
    return [
        Rule(f"{W}ᵀ · {dZ}", product(W, dZ)),
        # A mistake in the layer above need not have been passed down.
        Rule(f"{W}ᵀ · {dZ}", product(W, f"sound {dZ}")),
        operand(f"{W} · {dZ}", lambda v: v[W] @ v[dZ], f"uses {W} untransposed", "W"),
        operand(
            f"{W}.reshape(…) · {dZ}",
            lambda v: v[W].reshape(v[W].mT.shape) @ v[dZ],
            f"reshapes {W} where it should transpose it",
            "reshape",
        ),
        *(
            operand(f"{x}ᵀ · {dZ}", product(x, dZ), f"uses {x} in place of {W}", tag)
            for tag, x in other_W.items()
        ),
        *(
            operand(f"{W}ᵀ · {x}", product(W, x), f"uses {x} in place of {dZ}", tag)
            for tag, x in other_dZ.items()
        ),
        operand(dZ, lambda v: v[dZ], f"leaves out {W}", "no W"),
        operand(
            f"sum({dZ}, axis=0)",
            lambda v: np.ones_like(v[W]).mT @ v[dZ],
            f"leaves out {W}",
            "no W",
        ),
        operand(
            f"({W} − {{t}} · d{W})ᵀ · {dZ}",
            lambda v: (v[W] - v["t"] * v[f"d{W}"]).mT @ v[dZ],
            f"uses {W} after it has been updated, with a learning rate of {{t}}",
            "updated",
            tunable=True,
        ),
        operand(
            f"({W} − {{t}} · dz · aᵀ)ᵀ · dz for each example",
            lambda v: (
                v[W].mT @ v[dZ] - v["t"] * v[f"A{l}"] * np.sum(v[dZ] ** 2, axis=1, keepdims=True)
            ),
            f"uses {W} after it has been updated by the same example, at a rate of {{t}}",
            "updated by one",
            tunable=True,
        ),
    ]


def dW_rules(net: nn.Architecture, l: int) -> list[Rule]:
    dZ, A = f"dZ{l}", f"A{l - 1}"

    def product(left: str, right: str, examples: slice = slice(None)) -> Compute:
        return lambda v: v[left][..., examples] / v["m"] @ v[right][..., examples].mT

    def swapped(left: str, right: str, says: str, *tags: str) -> Rule:
        return Rule(f"1/m · {left} · {right}ᵀ", product(left, right), "operand", says, tags)

    other_A = {"Z below": f"Z{l - 1}", "own A": f"A{l}", "own Z": f"Z{l}"}
    other_A |= {"X": "A0", "two below": f"A{l - 2}"}
    return [
        Rule(f"1/m · {dZ} · {A}ᵀ", product(dZ, A)),
        Rule(
            f"1/m · {A} · {dZ}ᵀ",
            product(dZ, A),
            "operand",
            "is transposed",
            ("dW: shape", "transposed"),
            transposed=True,
        ),
        # The penalty, added afterwards, is then the right way round.
        swapped(A, dZ, "has its operands swapped", "dW: shape", "transposed"),
        *(swapped(dZ, x, f"uses {x} in place of {A}", f"dW: {tag}") for tag, x in other_A.items()),
        *(swapped(x, A, f"uses {x} in place of {dZ}", tag) for tag, x in _other_dZ(net, l).items()),
        Rule(
            f"1/m · {dZ} · {A}.reshape(m, -1)",
            lambda v: v[dZ] @ v[A].reshape(v[A].mT.shape) / v["m"],
            "operand",
            f"reshapes {A} where it should transpose it",
            ("dW: reshape",),
        ),
        Rule(
            f"mean({dZ}, axis=1) · mean({A}, axis=1)ᵀ",
            lambda v: v[dZ].mean(axis=-1, keepdims=True) @ v[A].mean(axis=-1, keepdims=True).mT,
            "reduction",
            "averages over the examples before it multiplies",
            ("dW: means",),
        ),
        *(
            Rule(
                f"1/m · {dZ}[:, {text}] · {A}[:, {text}]ᵀ",
                product(dZ, A, examples),
                "reduction",
                says,
                (says,),
            )
            for says, (text, examples) in _SOME_EXAMPLES.items()
        ),
    ]


def db_rules(net: nn.Architecture, l: int) -> list[Rule]:
    dZ = f"dZ{l}"

    def total(x: str, axis: int | tuple[int, ...] = 2, examples: slice = slice(None)) -> Compute:
        return lambda v: v[x][..., examples].sum(axis=axis, keepdims=True) / v["m"]

    def reduction(formula: str, compute: Compute, says: str) -> Rule:
        return Rule(formula, compute, "reduction", says, (says,))

    return [
        Rule(f"1/m · sum({dZ}, axis=1, keepdims=True)", total(dZ)),
        reduction(
            f"1/m · sum({dZ}, axis=0)", total(dZ, 1), "sums over the units, not the examples"
        ),
        reduction(f"1/m · sum({dZ})", total(dZ, (1, 2)), SUMS_EVERYTHING),
        reduction(f"1/m · {dZ}", lambda v: v[dZ] / v["m"], "is not summed over the examples"),
        reduction(
            f"max({dZ}, axis=1)",
            lambda v: v[dZ].max(axis=2, keepdims=True),
            "takes the largest over the examples, not their mean",
        ),
        *(
            reduction(f"1/m · sum({dZ}[:, {text}], axis=1)", total(dZ, 2, examples), says)
            for says, (text, examples) in _SOME_EXAMPLES.items()
        ),
        *(
            Rule(f"1/m · sum({x}, axis=1)", total(x), "operand", f"sums {x}, not {dZ}", (tag,))
            for tag, x in (_other_dZ(net, l) | {"db: dW": f"dW{l}"}).items()
        ),
    ]


def penalty_rules(parameter: str, l2: float) -> list[Rule | None]:
    """What may be added to a gradient, each times a fitted number. The first is what should be."""

    def term(formula: str, of: Callable[[Stack], Stack]) -> Rule:
        return Rule(formula.format(parameter), lambda v: of(v[parameter]), tags=(formula,))

    def squares(P: Stack) -> Stack:
        return np.asarray(np.sum(P**2, axis=(1, 2), keepdims=True))

    terms: list[Rule | None] = [
        term("{}", lambda P: P),
        term("sign({})", np.sign),
        term("{}²", np.square),
        term("|{}|", np.abs),
        term("{0}/‖{0}‖", lambda P: P / np.sqrt(squares(P))),
        term("sum({})", lambda P: P.sum(axis=(1, 2), keepdims=True)),
        term("sum({}²)", squares),
        *([term("1", np.ones_like)] if l2 else []),
    ]
    return [*terms, None] if l2 and parameter.startswith("W") else [None, *terms]


SUMS_EVERYTHING = "sums over the units as well as the examples"
_SOME_EXAMPLES = {
    "uses only the first example": (":1", slice(1)),
    "uses only the last example": ("-1:", slice(-1, None)),
    "leaves out the first example": ("1:", slice(1, None)),
    "leaves out the last example": (":-1", slice(-1)),
}


def _other_dZ(net: nn.Architecture, l: int) -> dict[str, str]:
    near = {f"{name} for dZ": f"{name}{l}" for name in ("dA", "A", "Z")}
    return near | {"top dZ": f"dZ{net.L}", "stale dZ": f"dZ{l + 1}"}


def _loss_dA(net: nn.Architecture, A: Stack, Y: Stack) -> Stack:
    if net.loss in DISTANCES:
        return exact.entrywise(DISTANCES[net.loss].dA, A - Y)
    return np.asarray(-Y / A if net.output == "softmax" else -Y / A + (1 - Y) / (1 - A))
