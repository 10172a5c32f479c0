"""Loads the drivers, and writes the calls that add them to a program."""

import ast
from functools import cache
from importlib.resources import files

from zoo.check.program.courses import EXERCISES
from zoo.check.tape.sources import Source

DRIVERS = "zoo.check.drivers"
HOW_TO_CALL = """\
It defines functions but has no training loop. Add lines like these at its end, with your own names:

    X, Y = np.random.randn(4, 10), np.random.rand(1, 10).round()
    params = initialize([4, 3, 1])
    for step in range(2):
        output, cache = forward(X, params)
        cost = compute_cost(output, Y)
        grads = backward(output, Y, cache)
        for name in params:
            params[name] = params[name] - 0.1 * grads["d" + name]

Or name a function of (params, X, Y): zoo check FILE.py:FUNCTION --sizes 4,3,1"""


@cache
def driver_source(name: str) -> Source:
    text = (files(DRIVERS) / f"{name}.py").read_text("utf-8")
    return Source(f"<drivers/{name}>", text, generated=True)


def driver_call(name: str, argument: object = "", label: str = "") -> Source:
    """A call of the driver's `run`. `label` names it in reports, and must be unique in a run."""
    text = f"from {DRIVERS}.{name} import run\nrun({argument})"
    return Source(f"<{label or name.replace('_', ' ')}>", text, generated=True)


def course_calls(trees: list[ast.Module]) -> list[Source]:
    """A call for each course exercise whose functions the program defines."""
    defined = set()
    for node in (node for tree in trees for node in tree.body):
        if isinstance(node, ast.FunctionDef):
            defined |= {node.name, f"{node.name}/{len(node.args.args)}"}
        elif isinstance(node, ast.ClassDef):
            defined.add(node.name)
    return [
        driver_call("courses", index, exercise.functions.replace("?", ""))
        for index, exercise in enumerate(EXERCISES)
        if exercise.is_among(defined)
    ]
