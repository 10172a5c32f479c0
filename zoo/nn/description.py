"""A text description of a network: its layers, and its forward and backward equations."""

import math
from dataclasses import dataclass

from zoo.nn.architecture import Architecture
from zoo.support.display import Row


@dataclass(frozen=True, repr=False)
class Description:
    """The result of [`describe`][zoo.nn.describe]. Print it to see the layers and equations.

    Attributes:
        sizes: The width of each layer, from the inputs to the outputs.
        parameters: The number of trainable parameters.
        convolutions: For each convolution, a dict with its `number`, its `activation`, the shapes
            of `K` and `c`, and its number of `parameters`. With batch norm, `c` is None.
        layers: The same for each dense layer, with the shapes of `W` and `b`.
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
    convolutions: tuple[Row, ...]
    layers: tuple[Row, ...]
    wiring: tuple[str, ...]
    forward: tuple[str, ...]
    backward: tuple[str, ...]
    name: str
    notation: str

    def __repr__(self) -> str:
        columns = "{:<7}{:<12}{:<16}{:<15}{:>12}".format

        def lines(title: str, weights: str, bias: str, rows: tuple[Row, ...]) -> list[str]:
            if not rows:
                return []
            cells = [row.values() for row in rows]
            body = [columns(l, g, str(W), str(b or ""), f"{n:,}") for l, g, W, b, n in cells]
            return [columns(title, "activation", weights, bias, "parameters"), *body]

        table = lines("conv", "K", "c", self.convolutions) + lines("layer", "W", "b", self.layers)
        sections = {
            f"{self.name}: {self.parameters:,} parameters": table,
            "Wiring (the mask M is 1 for these connections and 0 elsewhere)": self.wiring,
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
    conv_activations = (net.conv.activation,) * len(net.conv.channels) if net.conv else ()
    units, activations = net.wiring.units if net.wiring else (), (*net.activations, net.output)
    return Description(
        sizes=net.sizes,
        parameters=net.parameter_count,
        convolutions=tuple(
            _row(net, l, name, "K", "c") for l, name in enumerate(conv_activations, 1)
        ),
        layers=tuple(_row(net, l, name, "W", "b") for l, name in enumerate(activations, 1)),
        wiring=tuple(f"{unit} ← {', '.join(sources)}" for unit, sources in units),
        forward=tuple(f"{name} = {text}" for name, text in forward_equations(net).items()),
        backward=tuple(f"{name} = {text}" for name, text in backward_equations(net).items()),
        name=net.name,
        notation=notation(net),
    )


def _row(net: Architecture, l: int, activation: str, weights: str, bias: str) -> Row:
    W, b = net.shapes[f"{weights}{l}"], net.shapes.get(f"{bias}{l}")
    count = int(net.wiring.edges.sum()) if net.wiring and l == 1 else math.prod(W)
    units = W[0] if weights == "W" else W[-1]
    count += units if b else 2 * units  # without a bias, there is batch norm's γ and β
    return {"number": l, "activation": activation, weights: W, bias: b, "parameters": count}


def notation(net: Architecture) -> str:
    notes = ["examples are columns", "* is element-wise", "λ is l2"]
    if net.conv:
        notes.append("⋆ slides a kernel over an image")
    if net.batch_norm:
        notes.append("mean and sum are over the batch")
    return "; ".join(notes)


def forward_equations(net: Architecture) -> dict[str, str]:
    """The formula of each value, in the order of computation."""
    equations = {name: text for stage in net.stack for name, text in stage.equations.items()}
    norms = " + ".join(f"‖{'(M * W1)' if W == 'W1' and net.wiring else W}‖²" for W in net.weights)
    J = f"1/m · sum({_for_last_layer(net.head.loss_formula, net)}) + λ/2 · ({norms})"
    return equations | {f"A{net.L}": _for_last_layer(net.head.formula, net), "J": J}


def backward_equations(net: Architecture) -> dict[str, str]:
    """The formula of each derivative, except that of the input data, which is never needed."""
    first = next(number for number, stage in enumerate(net.stack) if stage.parameters)
    equations = {f"dZ{net.L}": _for_last_layer(net.head.dZ_formula, net)}
    for stage in reversed(net.stack[first:]):
        equations |= stage.derivatives
    del equations[f"d{net.stack[first].input}"]
    return equations


def _for_last_layer(formula: str, net: Architecture) -> str:
    return formula.format(Z=f"Z{net.L}", A=f"A{net.L}")
