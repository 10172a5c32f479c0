"""How do derivatives flow backward through a computation graph?

The two graphs are J = 3(a + bc) and one logistic neuron. Values are computed forward. Then each
node passes its derivative back to its inputs, multiplied by the local derivative.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from zoo import Lab, plots, run_experiment


class Node(NamedTuple):
    formula: str
    inputs: list[str]
    value: Callable
    slopes: Callable  # the hand-derived derivative with respect to each input


Graph, Numbers = dict[str, Node], dict[str, float]

PRODUCT = {
    "u": Node("bc", ["b", "c"], lambda b, c: b * c, lambda b, c: [c, b]),
    "v": Node("a + u", ["a", "u"], lambda a, u: a + u, lambda a, u: [1, 1]),
    "J": Node("3v", ["v"], lambda v: 3 * v, lambda v: [3]),
}
σ, x1, x2, y = jax.nn.sigmoid, 2.0, -1.0, 1
NEURON = {
    "z": Node(
        "w1x1 + w2x2 + b",
        ["w1", "w2", "b"],
        lambda w1, w2, b: w1 * x1 + w2 * x2 + b,
        lambda w1, w2, b: [x1, x2, 1],
    ),
    "a": Node("σ(z)", ["z"], σ, lambda z: [σ(z) * (1 - σ(z))]),
    "L": Node(
        "loss(a, y)",
        ["a"],
        lambda a: -y * jnp.log(a) - (1 - y) * jnp.log(1 - a),
        lambda a: [-y / a + (1 - y) / (1 - a)],
    ),
}
EXAMPLES = {
    "J = 3(a + bc)": (PRODUCT, {"a": 5.0, "b": 3.0, "c": 2.0}),
    f"A neuron, with x = ({x1:g}, {x2:g}) and y = {y}": (NEURON, {"w1": 0.5, "w2": 1.5, "b": 0.1}),
}


def forward(graph: Graph, leaves: Numbers, offsets: Numbers) -> Numbers:
    """An offset is added to each node's value, so that `jax.grad` can reach inner nodes too."""
    values = {name: value + offsets[name] for name, value in leaves.items()}
    for name, node in graph.items():
        values[name] = node.value(*(values[source] for source in node.inputs)) + offsets[name]
    return values


def backward(graph: Graph, values: Numbers) -> Numbers:
    d = dict.fromkeys(values, 0.0) | {list(graph)[-1]: 1.0}
    for name, node in reversed(graph.items()):
        slopes = node.slopes(*(values[source] for source in node.inputs))
        for source, slope in zip(node.inputs, slopes, strict=True):
            d[source] += d[name] * slope  # the chain rule
    return d


def manual_and_autodiff(graph: Graph, leaves: Numbers) -> list[dict]:
    zeros = dict.fromkeys([*leaves, *graph], 0.0)
    values = forward(graph, leaves, zeros)
    d = backward(graph, values)
    autodiff = jax.grad(lambda offsets: forward(graph, leaves, offsets)[list(graph)[-1]])(zeros)
    columns = {"value": values, "derivative": d, "jax.grad": autodiff}
    return [{"node": name} | {c: float(columns[c][name]) for c in columns} for name in values]


def draw(ax: plots.Axes, graph: Graph, rows: list[dict]) -> None:
    leaves = [row["node"] for row in rows if row["node"] not in graph]
    places = {name: (0, -k) for k, name in enumerate(leaves)}
    for k, (name, node) in enumerate(graph.items(), start=1):
        places[name] = (k, sum(places[source][1] for source in node.inputs) / len(node.inputs))
        for source in node.inputs:
            ax.plot(*zip(places[source], places[name], strict=True), color="0.6")
    for row in rows:
        name = row["node"]
        formula = f" = {graph[name].formula}" if name in graph else ""
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": plots.COLOURS[0]}
        across, up = places[name]
        ax.text(across, up, f"{name}{formula} = {row['value']:.3g}", ha="center", bbox=box)
        derivative = f"← d{name} = {row['derivative']:.3g}"
        ax.text(across, up - 0.36, derivative, ha="center", color=plots.COLOURS[1], weight="bold")
    ax.set(xlim=(-0.4, len(graph) + 0.5), ylim=(0.4 - len(leaves), 0.4))
    ax.set_axis_off()


def experiment(lab: Lab) -> None:
    lab.uses("only the numbers in the script")
    figure, axes = plots.figure(2, 1, (9, 5.6))
    tables = []
    for ax, (title, (graph, leaves)) in zip(axes, EXAMPLES.items(), strict=True):
        with jax.enable_x64(True):
            rows = manual_and_autodiff(graph, leaves)
        tables.append(lab.table(title, rows))
        draw(ax, graph, rows)
        ax.set_title(title)
    lab.save(figure)

    gap = max((table["derivative"] - table["jax.grad"]).abs().max() for table in tables)
    lab.claim(
        "The chain rule, node by node, gives every derivative.",
        gap < 1e-12,
        f"Over {sum(map(len, tables))} nodes, the largest difference from jax.grad is {gap:.1g}.",
    )
    dz, a = tables[1].derivative["z"], tables[1].value["a"]
    lab.claim(
        "For the neuron, dz equals a − y.",
        abs(dz - (a - y)) < 1e-12,
        f"Here dz = {dz:.6f} and a − y = {a - y:.6f}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
