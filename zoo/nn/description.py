"""A network written out: its layers, and its forward and backward equations."""

import math
from dataclasses import dataclass

from zoo.nn.architecture import Architecture
from zoo.nn.layers.base import Shape


@dataclass(frozen=True)
class DenseRow:
    number: int
    activation: str
    W: Shape
    b: Shape | None
    """None under batch norm, whose β takes its place."""
    parameters: int


@dataclass(frozen=True)
class ConvolutionRow:
    number: int
    activation: str
    K: Shape
    c: Shape | None
    parameters: int


@dataclass(frozen=True, repr=False)
class Description:
    sizes: tuple[int, ...]
    parameters: int
    convolutions: tuple[ConvolutionRow, ...]
    layers: tuple[DenseRow, ...]
    wiring: tuple[str, ...]
    forward: tuple[str, ...]
    backward: tuple[str, ...]
    name: str
    notation: str

    def __repr__(self) -> str:
        columns = "{:<7}{:<12}{:<16}{:<15}{:>12}".format

        def lines(title: str, weights: str, bias: str, rows: tuple[object, ...]) -> list[str]:
            cells = [list(vars(row).values()) for row in rows]
            body = [columns(l, g, str(W), str(b or ""), f"{n:,}") for l, g, W, b, n in cells]
            return [columns(title, "activation", weights, bias, "parameters"), *body] * bool(body)

        table = lines("conv", "K", "c", self.convolutions) + lines("layer", "W", "b", self.layers)
        sections = {
            f"{self.name}: {self.parameters:,} parameters": table,
            "Wiring (M is 1 on these edges and 0 elsewhere)": self.wiring,
            f"Forward ({self.notation})": self.forward,
            "Backward": self.backward,
        }
        return "\n\n".join("\n  ".join([title, *rows]) for title, rows in sections.items() if rows)


def describe(net: Architecture) -> Description:
    names, shapes = (*net.activations, net.output), net.shapes
    layers = tuple(
        DenseRow(l, names[l - 1], shapes[f"W{l}"], shapes.get(f"b{l}"), net.parameters_in(l))
        for l in net.layers
    )
    convolutions = tuple(
        ConvolutionRow(
            l,
            net.conv.activation,
            shapes[f"K{l}"],
            shapes.get(f"c{l}"),
            math.prod(shapes[f"K{l}"]) + channels * (1 + net.batch_norm),
        )
        for l, channels in enumerate(net.conv.channels if net.conv else (), 1)
        if net.conv
    )
    units = net.wiring.units if net.wiring else ()
    forward, backward = (
        tuple(f"{name} = {formula}" for name, formula in equations.items())
        for equations in (forward_equations(net), backward_equations(net))
    )
    wiring = tuple(f"{unit} ← {', '.join(sources)}" for unit, sources in units)
    count = net.parameter_count
    return Description(
        net.sizes, count, convolutions, layers, wiring, forward, backward, net.name, notation(net)
    )


def notation(net: Architecture) -> str:
    notes = ["examples are columns", "* is element-wise", "λ is l2"]
    notes += ["⋆ slides a kernel over an image"] * bool(net.conv)
    return "; ".join(notes + ["mean and sum are over the batch"] * net.batch_norm)


def forward_equations(net: Architecture) -> dict[str, str]:
    """The formula of each value, in the order of computation."""
    equations = {name: text for layer in net.stack for name, text in layer.equations.items()}
    norms = " + ".join(f"‖{'(M * W1)' if W == 'W1' and net.wiring else W}‖²" for W in net.weights)
    J = f"1/m · sum({_at_the_top(net.head.loss_formula, net)}) + λ/2 · ({norms})"
    return equations | {f"A{net.L}": _at_the_top(net.head.formula, net), "J": J}


def backward_equations(net: Architecture) -> dict[str, str]:
    """Down to the first parameter: nothing needs the derivative of the data."""
    first = next(number for number, layer in enumerate(net.stack) if layer.parameters)
    equations = {f"dZ{net.L}": _at_the_top(net.head.dZ_formula, net)}
    for layer in reversed(net.stack[first:]):
        equations |= layer.derivatives
    del equations[f"d{net.stack[first].input}"]
    return equations


def _at_the_top(formula: str, net: Architecture) -> str:
    return formula.format(Z=f"Z{net.L}", A=f"A{net.L}")
