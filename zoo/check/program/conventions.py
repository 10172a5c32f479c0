"""Calls for code that trains nothing by itself: a course's functions, or gradients left unused."""

import ast
from collections.abc import Iterator
from importlib.resources import files

from zoo.check.tape.sources import Source

_MARK = "# needs: "
HOW_TO_CALL = """\
It defines functions but trains nothing. Add lines like these at its end, with your own names:

    X, Y = np.random.randn(4, 10), np.random.rand(1, 10).round()
    params = initialize([4, 3, 1])
    for step in range(2):
        output, cache = forward(X, params)
        cost = compute_cost(output, Y)
        grads = backward(output, Y, cache)
        for name in params:
            params[name] = params[name] - 0.1 * grads["d" + name]"""


def driver(name: str) -> Source:
    text = (files("zoo.check.program") / f"{name}.py.txt").read_text("utf-8")
    return Source(f"<{name}>", text, generated=True)


def drivers(trees: list[ast.Module]) -> Iterator[Source]:
    """The sections of `courses.py.txt` whose functions the program defines, with their helpers."""
    definitions = (
        x for tree in trees for x in tree.body if isinstance(x, ast.FunctionDef | ast.ClassDef)
    )
    defined = {}
    for node in definitions:
        arguments = node.args.args if isinstance(node, ast.FunctionDef) else []
        defined[node.name] = f"{node.name}/{len(arguments)}"
    yield driver("layers")
    common, *sections = driver("courses").text.split(_MARK)
    yield Source("<courses>", common, generated=True)
    for section in sections:
        needs, _, text = section.partition("\n")
        if set(needs.split()) <= {*defined, *defined.values()}:
            yield Source(f"<{needs}>", text, generated=True)
