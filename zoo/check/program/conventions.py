"""Calls for code that trains nothing by itself: a course's functions, or gradients left unused."""

import ast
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
            params[name] = params[name] - 0.1 * grads["d" + name]

Or name a function of (params, X, Y): zoo check FILE.py:FUNCTION --sizes 4,3,1"""


def driver(name: str) -> Source:
    text = (files("zoo.check.program") / "drivers" / f"{name}.py.txt").read_text("utf-8")
    return Source(f"<{name}>", text, generated=True)


def course_calls(trees: list[ast.Module]) -> list[Source]:
    """The sections of `courses.py.txt` whose functions the program defines, after their helpers."""
    defined = set()
    for node in (node for tree in trees for node in tree.body):
        if isinstance(node, ast.FunctionDef):
            defined |= {node.name, f"{node.name}/{len(node.args.args)}"}
        elif isinstance(node, ast.ClassDef):
            defined.add(node.name)
    helpers, *sections = driver("courses").text.split(_MARK)
    calls = [
        Source(f"<{needs}>", text, generated=True)
        for needs, _, text in (section.partition("\n") for section in sections)
        if set(needs.split()) <= defined
    ]
    return [Source("<courses>", helpers, generated=True), *calls] if calls else []
