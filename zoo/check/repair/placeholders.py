"""Defines the roles that edit templates match, and the values of the fields in them."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator

from zoo.check.repair.edits import with_replaced
from zoo.check.repair.vocabulary import Shape, Vocabulary

_CONFUSED_FUNCTIONS = (
    *(("sum", "mean", "max"), ("max", "min"), ("argmax", "argmin"), ("maximum", "minimum")),
    *(("zeros", "ones"), ("zeros_like", "ones_like"), ("repeat", "tile"), ("var", "std")),
    *(("correlate", "convolve"), ("correlate2d", "convolve2d"), ("dot", "outer", "multiply")),
    *(("sin", "cos"), ("exp", "log", "tanh")),
)
_CONFUSED_STRINGS = (("A", "Z"), ("a", "z"), ("valid", "full"), ("same", "full"))
_REDUCTIONS = ("sum", "mean", "max", "min", "var", "std")
_SLICES = (":", "::-1", ":{0}", "{0}:", ":-{0}", "-{0}:", "{0}:-{0}")
_ACTIVATION_DERIVATIVES = (
    *("(1 - {0} ** 2)", "{0} * (1 - {0})", "({0} > 0)", "{0}", "(1 - {0})", "(2 * {0})"),
    *("(1 - {np}.tanh({0}) ** 2)", "(1 / (1 + {np}.exp(-{0})))", "{np}.exp({0})"),
    *("{np}.where({0} > 0, 1.0, {np}.exp({0}))", "{np}.cos({0})", "{np}.sign({0})"),
)
_MAX_NEARBY = 12
"""How many of the nearest variables are tried in templates that combine several."""


def roles(node: ast.expr, parent: ast.AST | None, vocabulary: Vocabulary) -> list[str]:
    """Returns the roles that an expression plays. `parent` is None for a whole expression."""
    text, operator = ast.unparse(node), getattr(parent, "op", None)
    is_array, is_name = text in vocabulary.shapes, isinstance(node, ast.Name)
    is_number = isinstance(node, ast.Constant) and isinstance(node.value, int | float)
    is_axis = isinstance(parent, ast.keyword)
    in_index = isinstance(parent, ast.Subscript | ast.Slice | ast.Tuple)
    in_product = isinstance(operator, ast.Mult | ast.Div | ast.MatMult)
    in_sum, has_attribute = isinstance(operator, ast.Add | ast.Sub), type(parent) is ast.Attribute
    is_product = isinstance(getattr(node, "op", None), ast.Mult | ast.Div)
    is_integer, operands = text in vocabulary.integers, map(ast.unparse, _operands(node))
    conditions = {
        "expression": True,
        "whole": parent is None,
        "array": is_array,
        "variable": text in vocabulary.values + vocabulary.containers or is_integer,
        "operand_variable": is_name and is_array and parent is not None,
        "function": text in vocabulary.functions,
        "integer": is_integer or (in_index and isinstance(node, ast.BinOp)),
        "divisor": is_integer and isinstance(operator, ast.Div),
        "axis": is_number and is_axis,
        "literal_index": is_number and in_index,
        "number": is_number and not (is_axis or in_index),
        "string": isinstance(node, ast.JoinedStr | ast.Constant) and not is_number,
        "slice": isinstance(node, ast.Slice),
        "index_pair": isinstance(node, ast.Tuple) and len(node.elts) > 1,
        "call": isinstance(node, ast.Call),
        "reduction": _method_name(node) in _REDUCTIONS,
        "scaled": is_product and not all(map(vocabulary.shapes.get, operands)),
        "product": parent is None or (is_array and not in_product),
        "factor": parent is None or (is_array and isinstance(operator, ast.Mult) and not is_name),
        "sum": is_array and not (in_sum or has_attribute),
    }
    return [role for role, holds in conditions.items() if holds]


def choices(field: str, node: ast.AST, vocabulary: Vocabulary) -> Iterable[str]:
    """Returns the texts that may fill a field of a template that has matched `node`."""
    text, np = ast.unparse(node), vocabulary.library
    shape = vocabulary.shapes.get(text)
    same_shape, axes = vocabulary.with_shape(shape), range(len(shape or ()))
    match field:
        case "similar":
            return vocabulary.similar_to(text)
        case "constant":
            return vocabulary.constants
        case "literal":
            return vocabulary.literals
        case "integer":
            return vocabulary.integers[:_MAX_NEARBY]
        case "other_number":
            value = vars(node)["value"]
            return map(str, (value + 1, value - 1, 0, 1, 2, 3, -1, -2))
        case "derived_constant":
            powers = [f"{n} ** {power}" for n in vocabulary.integers for power in (0.5, 2)]
            complements = [f"(1 - {x})" for x in vocabulary.with_shape(())]
            return (*complements, *powers, *vocabulary.literals)
        case "array":
            return (x for x in vocabulary.values if vocabulary.shapes[x])
        case "same_shape":
            return same_shape
        case "nearby":
            return same_shape[:_MAX_NEARBY]
        case "upstream":
            return (f"({text})", *(x for x in same_shape if x in text and x != text))
        case "axis":
            return (f"axis={axis}" for axis in axes)
        case "reduce":
            return (f".{f}(axis={axis}, keepdims=True)" for axis in axes for f in ("sum", "mean"))
        case "function":
            return (*vocabulary.functions, *(f"{np}.{f}" for f in ("tanh", "exp", "sqrt", "sign")))
        case "derivative":
            forms = (*(f"{name}({{0}})" for name in vocabulary.functions), *_ACTIVATION_DERIVATIVES)
            return (form.format(x, np=np) for x in same_shape for form in forms)
        case "penalty":
            return _penalty_gradients(same_shape, vocabulary)
        case "product":
            return _products(shape, vocabulary)
        case "layout":
            return _layouts(len(axes), np)
        case "part":
            return map(ast.unparse, _operands(node))
        case "swapped":
            return swaps(node, _operands(node))
        case "regrouped":
            return _regrouped(node)
        case "renamed":
            return renamings(node, vocabulary)
        case "other_function":
            name = _method_name(node)
            others = (x for group in _CONFUSED_FUNCTIONS if name in group for x in group)
            return (f".{other}(".join(text.rsplit(f".{name}(", 1)) for other in others)
        case "other_axes":
            return _other_axes(node, vocabulary)
        case "other_slice":
            return _other_slices(node)
        case "both_axes":
            return _both_axes(node, vocabulary)
        case "other_string":
            return _other_strings(text)
    raise KeyError(field)


def swaps(root: ast.AST, parts: list[ast.expr]) -> Iterator[str]:
    """Yields the source of `root` with each pair of these parts exchanged."""
    for a, b in itertools.combinations(parts[:8], 2):
        yield ast.unparse(with_replaced(root, {a: b, b: a}))


def renamings(root: ast.AST, vocabulary: Vocabulary) -> Iterator[str]:
    """Yields the source of `root` with every occurrence of one variable replaced by another."""
    occurrences: dict[str, list[ast.AST]] = {}
    for node in ast.walk(root):
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            occurrences.setdefault(ast.unparse(node), []).append(node)
    for text, nodes in occurrences.items():
        if len(nodes) > 1 and text in vocabulary.values + vocabulary.integers:
            neighbours = [f"({text} - 1)", f"({text} + 1)"] if text in vocabulary.integers else []
            for other in neighbours + vocabulary.similar_to(text):
                yield ast.unparse(with_replaced(root, dict.fromkeys(nodes, ast.Name(other))))


def _method_name(node: ast.AST) -> str:
    return getattr(getattr(node, "func", None), "attr", "")


def _operands(node: ast.AST) -> list[ast.expr]:
    """Returns the direct subexpressions, with a method's receiver in place of the method."""
    if isinstance(node, ast.Call):
        return [*node.args, *_operands(node.func)]
    return [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]


def _regrouped(node: ast.AST) -> Iterator[str]:
    """Moves a misplaced bracket, as in `(1 - a) ** 2` for `1 - a ** 2`."""
    match node:
        case ast.BinOp(ast.BinOp(a, inner, b), outer, c):
            yield ast.unparse(ast.BinOp(a, inner, ast.BinOp(b, outer, c)))


def _other_axes(call: ast.AST, vocabulary: Vocabulary) -> Iterator[str]:
    *arguments, receiver = map(ast.unparse, _operands(call))
    reduced = arguments[:1] if receiver == vocabulary.library else []
    rank = len(vocabulary.shapes.get([*reduced, receiver][0], (0, 0)))
    subsets = (x for n in range(rank) for x in itertools.combinations(range(rank), n + 1))
    for axes, keepdims in itertools.product(subsets, ([], ["keepdims=True"])):
        options = [*reduced, f"axis={axes[0] if len(axes) == 1 else axes}", *keepdims]
        yield f"({receiver}).{_method_name(call)}({', '.join(options)})"


def _other_slices(node: ast.AST) -> list[str]:
    bounds = ["1", *(ast.unparse(x).lstrip("-") for x in _operands(node))]
    return [form.format(f"({bound})") for bound in bounds for form in _SLICES]


def _both_axes(index: ast.AST, vocabulary: Vocabulary) -> Iterator[str]:
    """Gives the rows and the columns of an image the same crop, or the same stride."""
    *_, rows, columns = _operands(index)
    if isinstance(rows, ast.Slice) and isinstance(columns, ast.Slice):
        leading = [ast.unparse(x) for x in _operands(index)[:-2]]
        yield from (", ".join([*leading, crop, crop]) for crop in _other_slices(columns))
    names = [[x.id for x in ast.walk(axis) if isinstance(x, ast.Name)] for axis in (rows, columns)]
    strides = ["2", *(x for x in vocabulary.integers if x in vocabulary.constants)][:5]
    for (i, j), stride in itertools.product(zip(*names, strict=False), strides):
        yield re.sub(rf"\b({i}|{j})\b", rf"\1 * {stride}", ast.unparse(index)[1:-1])


def _other_strings(text: str) -> Iterator[str]:
    """Yields another cache key, another convolution mode, or an einsum with swapped indices."""
    for pair in _CONFUSED_STRINGS:
        yield from (text.replace(old, new) for old, new in (pair, pair[::-1]) if old in text)
    for digits, step in itertools.product(re.findall(r"\d+", text), (1, -1)):
        yield text.replace(digits, str(int(digits) + step))
    for i, j in itertools.combinations(range(len(text) if "->" in text else 0), 2):
        if text[i : j + 1].isalpha():
            yield f"{text[:i]}{text[j]}{text[i + 1 : j]}{text[i]}{text[j + 1 :]}"


def _layouts(rank: int, library: str) -> Iterator[str]:
    copy, transpose = ("clone", "permute") if library == "torch" else ("copy", "transpose")
    if rank:
        yield from (f".{copy}()", "[::-1]")
    if rank == 1:
        yield from ("[:, None]", "[None, :]")
    if rank > 1:
        yield from ("[..., ::-1, ::-1]", "[..., ::-1]")
    if rank in (3, 4):
        yield from (f".{transpose}{order}" for order in itertools.permutations(range(rank)))


def _penalty_gradients(weights: list[str], vocabulary: Vocabulary) -> Iterator[str]:
    strengths = [*vocabulary.with_shape(())[:10], *vocabulary.literals[:8]]
    counts = [x for x in vocabulary.constants if x not in vocabulary.values][:8]
    for weight, strength in itertools.product(weights[:8], strengths):
        factors = [strength, f"2 * {strength}", *(f"{strength} / {n}" for n in counts)]
        yield from (f"{factor} * {weight}" for factor in factors)
        yield f"{strength} * {vocabulary.library}.sign({weight})"


def _products(shape: Shape | None, vocabulary: Vocabulary) -> Iterator[str]:
    """Yields the elementwise and matrix products of two variables that have this shape."""
    shapes = {x: vocabulary.shapes[x] for x in vocabulary.values[:40]}
    shapes |= {f"{x}.T": each[::-1] for x, each in shapes.items() if len(each) == 2}
    for (a, left), (b, right) in itertools.permutations(shapes.items(), 2):
        if left == right == shape:
            yield from (f"{a} * {b}", f"{a} * (1 - {b})")
        if left and right and left[-1] == right[0] and (*left[:-1], *right[1:]) == shape:
            yield f"{a} @ {b}"
