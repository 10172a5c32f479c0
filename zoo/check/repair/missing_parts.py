"""Changes that add what an expression lacks: a factor, a derivative or a term."""

import ast
import itertools
from collections.abc import Iterator

from zoo.check.findings import Kind
from zoo.check.repair.vocabulary import Shape, Vocabulary

Option = tuple[Kind, str]
DERIVATIVE: Kind = "activation-derivative"
_SLOPES = ("(1 - {0} ** 2)", "{0} * (1 - {0})", "({0} > 0)", "{0}", "(1 - {0})")
_RARER_SLOPES = (
    "(1 - np.tanh({0}) ** 2)",
    "(1 / (1 + np.exp(-{0})))",
    "np.where({0} > 0, 1.0, np.exp({0}))",
    "np.exp({0})",
    "np.cos({0})",
    "np.sign({0})",
    "(2 * {0})",
)


def factors(node: ast.expr, parent: ast.AST | None, words: Vocabulary) -> Iterator[Option]:
    text = ast.unparse(node)
    is_a_factor = is_operator(parent, ast.Mult, ast.Div, ast.MatMult)
    if parent and (is_a_factor or text not in words.shapes or vars(parent).get("attr") == "T"):
        return
    root = "{} ** 0.5" if words.library == "torch" else f"{words.library}.sqrt({{}})"
    roots = [root.format(x) for x in words.integers]
    rest = [f"(1 - {x})" for x in words.constants if x in words.values]
    squares = [f"{x} ** 2" for x in words.integers]
    for factor in (*words.constants, "2", *rest, *roots, *squares, *words.literals):
        yield "scale", f"({text}) / {factor}"
        yield "scale", f"({text}) * {factor}"


def slopes(node: ast.expr, parent: ast.AST | None, words: Vocabulary) -> Iterator[Option]:
    """An activation's derivative or a mask, left out or in place of the right one."""
    text = ast.unparse(node)
    shape = words.shapes.get(text)
    if shape is None and parent is not None:
        return
    forms = [*(f"{name}({{0}})" for name in words.functions), *_SLOPES]
    forms += [form.replace("np.", f"{words.library}.") for form in _RARER_SLOPES]
    slopes = [form.format(x) for x in words.shaped(shape) for form in forms]
    if not is_operator(parent, ast.Mult):
        yield from ((DERIVATIVE, f"({text}) * {slope}") for slope in slopes)
        others = [x for x in words.values if words.shapes[x]]
        yield from (("operand", f"({text}) {sign} {x}") for x in others for sign in "*/")
    if parent is None or (is_operator(parent, ast.Mult) and not isinstance(node, ast.Name)):
        yield from ((DERIVATIVE, slope) for slope in slopes)
    if isinstance(node, ast.BinOp) and is_operator(node, ast.Mult, ast.Div):
        # In place of the last factor, or of the last two.
        inner = [vars(node.left)["left"]] if is_operator(node.left, ast.Mult) else []
        for kept in map(ast.unparse, [*inner, node.left] if is_operator(node, ast.Div) else inner):
            yield from ((DERIVATIVE, f"({kept}) * {slope}") for slope in slopes)


def terms(node: ast.expr, parent: ast.AST | None, words: Vocabulary) -> Iterator[Option]:
    """A path through the network that the gradient leaves out."""
    text = ast.unparse(node)
    shape = words.shapes.get(text)
    if shape is None or is_operator(parent, ast.Add, ast.Sub) or isinstance(parent, ast.Attribute):
        return
    same = words.shaped(shape)
    yield from (("missing", f"{text} {sign} {x}") for x in same for sign in "+-")
    here = [x for x in same if x in text]
    for axis, total in itertools.product(range(len(shape)), ("sum", "mean")):
        over = f".{total}(axis={axis}, keepdims=True)"
        for g in dict.fromkeys([f"({text})", *here]):
            yield "missing", f"{text} - {g}{over}"
            for x in same[:12]:
                yield "missing", f"{text} - {x} * ({g} * {x}){over}"
                if total == "sum":  # softmax's Jacobian
                    yield "missing", f"{x} * ({g} - ({g} * {x}){over})"
    if parent is not None:
        return
    strengths = [x for x in words.constants if x in words.values][:10]
    counts = [x for x in words.constants if x not in words.values][:8]
    for x, strength in itertools.product(same[:8], [*strengths, *words.literals[:8]]):
        factors = [strength, f"2 * {strength}", *(f"{strength} / {n}" for n in counts)]
        yield from (("penalty", f"{text} + {factor} * {x}") for factor in factors)
        yield "penalty", f"{text} + {strength} * {words.library}.sign({x})"
    for a, b in itertools.permutations(words.values[:40], 2):
        yield from (("missing", f"{text} + {each}") for each in _products(a, b, shape, words))


def _products(a: str, b: str, shape: Shape, words: Vocabulary) -> Iterator[str]:
    first, second = words.shapes[a], words.shapes[b]
    if first == second == shape:
        yield from (f"{a} * {b}", f"{a} * (1 - {b})")
    for left, x in ((first, a), *[(first[::-1], f"{a}.T")] * (len(first) == 2)):
        for right, y in ((second, b), *[(second[::-1], f"{b}.T")] * (len(second) == 2)):
            if left and right and left[-1] == right[0] and (*left[:-1], *right[1:]) == shape:
                yield f"{x} @ {y}"


def is_operator(node: ast.AST | None, *operators: type) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, operators)
