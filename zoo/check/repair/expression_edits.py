"""The small changes that may mend an expression. None is believed until it has been run."""

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from zoo.check.findings import Kind
from zoo.check.repair.edits import Edit, with_replaced
from zoo.check.repair.missing_parts import DERIVATIVE, Option, factors, is_operator, slopes, terms
from zoo.check.repair.vocabulary import Shape, Vocabulary
from zoo.check.tape.sources import Code

_OPERATORS: dict[type, list[tuple[Kind, str]]] = {
    ast.Add: [("sign", "-"), ("operand", "*")],
    ast.Sub: [("sign", "+"), ("operand", "*")],
    ast.Mult: [("scale", "/"), ("operand", "@"), ("operand", "+"), ("operand", "-")],
    ast.Div: [("scale", "*")],
    ast.MatMult: [("operand", "*")],
    ast.Pow: [("operand", "*")],
}
_COMPARISONS = (">", "<", ">=", "<=", "==", "!=")
_ALTERNATIVES = (
    *(("sum", "mean", "max"), ("max", "min"), ("argmax", "argmin"), ("maximum", "minimum")),
    *(("zeros", "ones"), ("zeros_like", "ones_like"), ("repeat", "tile"), ("var", "std")),
    *(("correlate", "convolve"), ("correlate2d", "convolve2d"), ("dot", "outer", "multiply")),
    *(("sin", "cos"), ("exp", "log", "tanh")),
)
_TOKEN = re.compile(r"(?:self\.|np\.|torch\.)?\w+(?:\.\d+)?|\*\*|[<>=!]=|[^\s\w().,\[\]]")
_FORMULAS = ("{} ** 2", "1 - {}", "1 + {}", "{} - 1", "1 / {}", "{} > 0")
_REDUCTIONS = ("sum", "mean", "max", "min", "var", "std")


def changes(root: ast.expr, words: Vocabulary, code: Code) -> Iterator[Edit]:
    parts = list(_parts(root))
    largest = {_substitutions: 1.5, _corrections: 2, slopes: 2.2, factors: 3, terms: 3}
    for propose, most in largest.items():
        for node, parent in parts:
            old = Counter(_TOKEN.findall(ast.unparse(node)))
            for kind, text in propose(node, parent, words):
                size = _size(node, old, text, most, words)
                if parent is None and isinstance(node, ast.Name | ast.Attribute) and size > 2:
                    size -= 1  # a statement that only renames a value is likely to lack something
                yield Edit(kind, code.site(node), ((node, (text,)),), size=size)
    for text in renamings(root, words):
        yield Edit("operand", code.site(root), ((root, (text,)),), size=1.2)


def _size(node: ast.expr, old: Counter[str], text: str, most: float, words: Vocabulary) -> float:
    """By the tokens that it adds, up to `most`: a derivative is one idea, however long."""
    new = Counter(_TOKEN.findall(text))
    lost, gained = (old - new).total(), new - old
    size = min(max(1, gained.total() + 0.1 * (gained.total() > lost)), most + gained.total() / 100)
    size += 0.05 * (isinstance(node, ast.Constant) and not isinstance(node.value, str))
    size += 0.1 * sum(token.startswith(f"{words.library}.") for token in gained)
    if size > 2 and any(name in old - new for name in words.functions):
        size += 0.5  # a function that is of no use is likelier to be wrong itself
    # What can be done to a variable where it is used can also be done where it is computed.
    wraps_a_variable = isinstance(node, ast.Name) and not lost and node.id not in words.integers
    literals = [x for x in gained if x[0].isdigit() and not isinstance(node, ast.Constant)]
    size += max((0.9 if "." in x else 0.01 for x in literals), default=0)
    return size + wraps_a_variable / 2 + lost * (lost > 1) / 500


def renamings(root: ast.AST, words: Vocabulary) -> Iterator[str]:
    """One variable for another, wherever it stands."""
    places: dict[str, list[ast.AST]] = {}
    for node in ast.walk(root):
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            places.setdefault(ast.unparse(node), []).append(node)
    for text, nodes in places.items():
        if len(nodes) > 1 and (text in words.values or text in words.integers):
            others = _integers(text, words) if text in words.integers else words.like(text)
            for other in others:
                new = ast.parse(other, mode="eval").body
                yield ast.unparse(with_replaced(root, dict.fromkeys(nodes, new)))


def _parts(
    node: ast.AST, parent: ast.AST | None = None
) -> Iterator[tuple[ast.expr, ast.AST | None]]:
    """The expressions within it that are read, each with its parent."""
    is_called = isinstance(parent, ast.Call) and node is parent.func
    if is_called and ast.unparse(node).partition(".")[0] in ("np", "numpy", "torch", "math"):
        return
    if isinstance(parent, ast.FormattedValue) and node is parent.format_spec:
        return
    is_whole = not isinstance(node, ast.Starred) and not isinstance(parent, ast.JoinedStr)
    if isinstance(node, ast.expr) and is_whole and not isinstance(vars(node).get("ctx"), ast.Store):
        yield node, parent
    for child in ast.iter_child_nodes(node):
        yield from _parts(child, node)


def _substitutions(node: ast.expr, parent: ast.AST | None, words: Vocabulary) -> Iterator[Option]:
    text = ast.unparse(node)
    match node:
        case ast.Name() | ast.Attribute() | ast.Subscript() if text in words.functions:
            yield from ((DERIVATIVE, other) for other in words.like(text))
        case ast.Name() | ast.Attribute() if text in words.integers:
            kind: Kind = "scale" if is_operator(parent, ast.Div) else "operand"
            is_factor = is_operator(parent, ast.Div) and text in words.constants
            names = words.constants if is_factor else _integers(text, words)
            yield from ((kind, other) for other in names if other != text)
            roots = [f"{words.library}.sqrt({text})", f"{text} ** 0.5", f"{text} ** 2"]
            yield from ((kind, other) for other in roots if kind == "scale")
        case ast.Name() | ast.Attribute() | ast.Subscript() if (
            text in words.values + words.containers
        ):
            yield from (("operand", other) for other in words.like(text))
        case ast.Name() if isinstance(parent, ast.Subscript):  # a comprehension's index
            yield from (("operand", other) for other in _integers(text, words))
        case ast.Constant(int(value) | float(value)):
            is_axis = isinstance(parent, ast.keyword)
            is_index = is_axis or isinstance(parent, ast.Subscript | ast.Slice | ast.Tuple)
            others = [value + 1, value - 1, 0, 1, 2, -1, -2]
            others += [] if is_index else [0.5, 3, -value]
            others = [x for x in others if x or not is_operator(parent, ast.Mult)]
            texts = [*map(repr, dict.fromkeys(others)), *([] if is_index else words.literals)]
            kind = "reduction" if is_axis else "operand" if is_index else "scale"
            yield from ((kind, other) for other in (*texts, *([] if is_axis else words.constants)))
        case ast.Constant(str(value)):
            yield from (("operand", repr(other)) for other in _strings(value))
        case ast.JoinedStr():
            yield from (("operand", other) for other in _strings(text))
        case ast.BinOp(left, op, right):
            a, b = ast.unparse(left), ast.unparse(right)
            yield from (
                (kind, f"({a}) {sign} ({b})") for kind, sign in _OPERATORS.get(type(op), [])
            )
        case ast.Compare(left, [_], [right]):
            a, b = ast.unparse(left), ast.unparse(right)
            yield from ((DERIVATIVE, f"({a}) {sign} ({b})") for sign in _COMPARISONS)
        case ast.Call():
            yield from _of_call(node, words)


def _of_call(node: ast.Call, words: Vocabulary) -> Iterator[Option]:
    name = getattr(node.func, "attr", "")
    for other in _alternatives(name):
        function = ast.Attribute(vars(node.func)["value"], other)
        kind: Kind = "scale" if {name, other} == {"sum", "mean"} else "operand"
        yield kind, ast.unparse(ast.Call(function, node.args, node.keywords))
    if name in _REDUCTIONS:
        is_method = ast.unparse(vars(node.func)["value"]) != words.library
        x = ast.unparse(vars(node.func)["value"] if is_method or not node.args else node.args[0])
        start = f"({x}).{name}(" if is_method else f"{words.library}.{name}({x}, "
        rank = len(words.shapes.get(x, (0, 0)))
        axes = [a for n in range(1, rank + 1) for a in itertools.combinations(range(rank), n)]
        for axis, keep in itertools.product(axes, ("", ", keepdims=True")):
            yield "reduction", f"{start}axis={axis[0] if len(axis) == 1 else axis}{keep})"


def _corrections(node: ast.expr, parent: ast.AST | None, words: Vocabulary) -> Iterator[Option]:
    """A part too many, in the wrong order, or laid out wrongly."""
    text, np = ast.unparse(node), words.library
    shape = words.shapes.get(text)
    match node:
        case ast.BinOp(left, op, right):
            for kept, dropped in ((left, right), (right, left)):
                is_number = not words.shapes.get(ast.unparse(dropped)) and bool(shape)
                yield "scale" if is_number else "operand", ast.unparse(kept)
            swapped = ast.unparse(ast.BinOp(right, op, left))
            yield "sign" if isinstance(op, ast.Sub) else "operand", swapped
            if isinstance(left, ast.BinOp):
                yield DERIVATIVE, ast.unparse(left.left)
                regrouped = ast.BinOp(left.left, left.op, ast.BinOp(left.right, op, right))
                yield "operand", ast.unparse(regrouped)
        case ast.UnaryOp(_, operand):
            yield "sign", ast.unparse(operand)
        case ast.Subscript(ast.Subscript(_, row), column):
            yield "operand", ast.unparse(with_replaced(node, {row: column, column: row}))
        case ast.Attribute(value, "T") | ast.Subscript(value):
            yield "operand", ast.unparse(value)
        case ast.Call(function, arguments):
            inner = [*arguments[:2], getattr(function, "value", node)]
            yield from (("operand", ast.unparse(each)) for each in inner)
        case ast.Slice(lower, upper):
            bounds = ["1", *(ast.unparse(x).lstrip("-") for x in (lower, upper) if x)]
            forms = (":", "::-1", ":{0}", "{0}:", ":-{0}", "-{0}:", "{0}:-{0}")
            yield from (("operand", form.format(f"({x})")) for x in bounds for form in forms)
            return
        case ast.Tuple([*others, rows, columns]) if not isinstance(parent, ast.Call):
            for pair in _for_both_axes(rows, columns, words):
                yield "operand", ", ".join([*map(ast.unparse, others), *pair])
    items = getattr(node, "elts", None) or (node.args if isinstance(node, ast.Call) else [])
    for a, b in itertools.combinations(items[:6], 2):
        yield "operand", ast.unparse(with_replaced(node, {a: b, b: a}))
    is_index = shape is None and isinstance(parent, ast.Subscript | ast.Slice | ast.Call)
    if is_index and is_operator(node, ast.Add, ast.Sub, ast.Mult):
        yield from (("operand", f"{text} {step}") for step in ("+ 1", "- 1"))
    if shape is None:
        return
    yield "sign", f"-({text})"
    yield from (("operand", each.format(f"({text})")) for each in _layouts(shape, node, np))
    functions = [*words.functions, *(f"{np}.{name}" for name in ("tanh", "exp", "sqrt", "sign"))]
    yield from ((DERIVATIVE, f"{name}({text})") for name in functions)
    yield from ((DERIVATIVE, each.format(f"({text})")) for each in _FORMULAS)
    for axis in range(len(shape)):
        yield from (("reduction", f"({text}).sum(axis={axis}{k})") for k in ("", ", keepdims=True"))


def _for_both_axes(rows: ast.expr, columns: ast.expr, words: Vocabulary) -> Iterator[list[str]]:
    """An image's rows and columns are cropped alike, and have the same stride."""
    if isinstance(rows, ast.Slice) and isinstance(columns, ast.Slice):
        yield from ([crop, crop] for _, crop in _corrections(columns, None, words))
    indices = [[x for x in ast.walk(axis) if isinstance(x, ast.Name)] for axis in (rows, columns)]
    strides = ["2", *(x for x in words.integers if x in words.constants)][:5]
    for (i, j), stride in itertools.product(zip(*indices, strict=False), strides):
        texts = ((x.id, ast.unparse(axis)) for x, axis in ((i, rows), (j, columns)))
        yield [re.sub(rf"\b{name}\b", f"{name} * {stride}", text) for name, text in texts]


def _layouts(shape: Shape, node: ast.expr, np: str) -> Iterator[str]:
    rank, swap = len(shape), "permute" if np == "torch" else "transpose"
    if rank:
        yield from ("{}.clone()" if np == "torch" else "{}.copy()", "{}[::-1]")
    if rank == 1:
        yield from ("{}[:, None]", "{}[None, :]")
    if rank > 1:
        yield from ("{}.T", "{}[..., ::-1, ::-1]", "{}[..., ::-1]")
    orders = list(itertools.permutations(range(rank)))[1:] if 2 < rank < 5 else []
    yield from (f"{{}}.{swap}{order}" for order in orders)


def _alternatives(name: str) -> list[str]:
    return [x for group in _ALTERNATIVES if name in group for x in group if x != name]


def _integers(text: str, words: Vocabulary) -> list[str]:
    others = [x for x in words.like(text) if x not in words.values]
    strided = [f"{text} * {x}" for x in words.integers[:12] if x != text]
    return [f"{text} - 1", f"{text} + 1", *others, "-1", "0", *strided]


def _strings(value: str) -> Iterator[str]:
    """Another key, another mode, or an einsum with two indices exchanged."""
    for old, new in (("A", "Z"), ("a", "z"), ("W", "b"), ("valid", "full"), ("same", "full")):
        yield from (value.replace(x, y) for x, y in ((old, new), (new, old)) if x in value)
    for i, letter in enumerate(value):
        if letter.isdigit():
            yield from (f"{value[:i]}{int(letter) + step}{value[i + 1 :]}" for step in (1, -1))
    for i, j in itertools.combinations(range(len(value) if "->" in value else 0), 2):
        if value[i : j + 1].isalpha():
            yield f"{value[:i]}{value[j]}{value[i + 1 : j]}{value[i]}{value[j + 1 :]}"
