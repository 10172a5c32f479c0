"""A text description of a network: its layers, and its forward and backward equations."""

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
    """None with batch norm, whose β replaces the bias."""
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
    """The result of [`describe`][zoo.nn.describe]. Print it to see the layers and equations.

    Attributes:
        sizes: The width of each layer, from the inputs to the outputs.
        parameters: The number of trainable parameters.
        convolutions: The activation, shapes and parameter count of each convolution.
        layers: The same for each dense layer.
        wiring: The inputs of each hidden unit, if the network is wired.
        forward: The equations of the forward pass.
        backward: The equations of the backward pass.
        name: The network's short name, such as 784-20-10.
        notation: An explanation of the symbols in the equations.

    Examples:
        >>> description = nn.describe(nn.logistic(inputs=3))
        >>> description.name, description.parameters
        ('3-1', 4)
    """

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
            if not rows:
                return []
            cells = [list(vars(row).values()) for row in rows]
            body = [columns(l, g, str(W), str(b or ""), f"{n:,}") for l, g, W, b, n in cells]
            return [columns(title, "activation", weights, bias, "parameters"), *body]

        table = lines("conv", "K", "c", self.convolutions) + lines("layer", "W", "b", self.layers)
        sections = {
            f"{self.name}: {self.parameters:,} parameters": table,
            "Wiring (M is 1 on these edges and 0 elsewhere)": self.wiring,
            f"Forward ({self.notation})": self.forward,
            "Backward": self.backward,
        }
        return "\n\n".join("\n  ".join([title, *rows]) for title, rows in sections.items() if rows)


def describe(net: Architecture) -> Description:
    """Lists a network's layers and equations, as `zoo describe` prints them.

    Args:
        net: The architecture.

    Returns:
        The layers, the parameter counts, and the forward and backward equations.

    Examples:
        >>> nn.describe(nn.logistic(inputs=3)).backward
        ('dZ1 = A1 − Y', 'dW1 = 1/m · dZ1 · Xᵀ + λ · W1', 'db1 = 1/m · sum(dZ1, axis=1)')
    """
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
    if net.conv:
        notes.append("⋆ slides a kernel over an image")
    if net.batch_norm:
        notes.append("mean and sum are over the batch")
    return "; ".join(notes)


def forward_equations(net: Architecture) -> dict[str, str]:
    """The formula of each value, in the order of computation."""
    equations = {name: text for layer in net.stack for name, text in layer.equations.items()}
    norms = " + ".join(f"‖{'(M * W1)' if W == 'W1' and net.wiring else W}‖²" for W in net.weights)
    J = f"1/m · sum({_for_last_layer(net.head.loss_formula, net)}) + λ/2 · ({norms})"
    return equations | {f"A{net.L}": _for_last_layer(net.head.formula, net), "J": J}


def backward_equations(net: Architecture) -> dict[str, str]:
    """The formula of each derivative, except that of the input data, which is never needed."""
    first = next(number for number, layer in enumerate(net.stack) if layer.parameters)
    equations = {f"dZ{net.L}": _for_last_layer(net.head.dZ_formula, net)}
    for layer in reversed(net.stack[first:]):
        equations |= layer.derivatives
    del equations[f"d{net.stack[first].input}"]
    return equations


def _for_last_layer(formula: str, net: Architecture) -> str:
    return formula.format(Z=f"Z{net.L}", A=f"A{net.L}")
