"""The table of edits that may fix a gradient. An edit is only reported once it has been tested.

A template's pattern is either Python code, in which `a`, `b` and `c` match any expression, or the
name of a role that an expression plays. In its replacements, `{x}` is the whole match, `{a}`, `{b}`
and `{c}` are the matched parts, and every other field is filled in each possible way. The roles
and the other fields are defined in `placeholders`. Of two edits that are equally small, the one
from the earlier template is preferred.
"""

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from zoo.check.repair.edits import Edit
from zoo.check.repair.placeholders import choices, roles
from zoo.check.repair.vocabulary import Vocabulary
from zoo.check.results import Kind
from zoo.check.tape.sources import Code, Site


class Template(NamedTuple):
    kind: Kind
    size: int
    """1 changes or removes one thing, 2 adds a factor or a function, and 3 adds a formula."""
    pattern: str
    replacements: Sequence[str]
    explanation: str = ""


_DERIVATIVE: Kind = "activation-derivative"
_COMPARISONS = [f"{{a}} {sign} {{b}}" for sign in (">", "<", ">=", "<=", "==", "!=")]
_OVERWRITTEN = "It is overwritten where it should be added to."
_ACCUMULATED = "It is added to where it should be assigned."
_IN_PLACE = "It overwrites an array that is still needed."
_REPEATED = "An index that occurs more than once is only counted once."
_ADD_AT = [
    "np.add.at({a}, {b}, {c})",
    "{a}.index_put_(({b},), {c}, accumulate=True)",
    "numpy.add.at({a}, {b}, {c})",
]
_SUBTRACT_AT = [form.replace("{c}", "-{c}") for form in _ADD_AT]

REPEATED_INDEX_TEMPLATES = (
    Template("accumulation", 1, "a[b] = c", _ADD_AT, _REPEATED),
    Template("accumulation", 1, "a[b] += c", _ADD_AT, _REPEATED),
    Template("accumulation", 1, "a[b] -= c", _SUBTRACT_AT, _REPEATED),
)
TEMPLATES = (
    # The wrong kind of assignment
    Template("accumulation", 1, "a = b", ["{a} += {b}"], _OVERWRITTEN),
    Template("operand", 1, "a = b", ["{a} *= {b}"]),
    Template("sign", 1, "a += b", ["{a} -= {b}"]),
    Template("sign", 1, "a -= b", ["{a} += {b}"]),
    Template("accumulation", 1, "a += b", ["{a} = {b}"], _ACCUMULATED),
    Template("operand", 1, "a += b", ["{a} = {a} + {b}"], _IN_PLACE),
    Template("operand", 1, "a -= b", ["{a} = {a} - {b}"], _IN_PLACE),
    Template("operand", 1, "a *= b", ["{a} = {a} * {b}"], _IN_PLACE),
    *REPEATED_INDEX_TEMPLATES,
    # The wrong name, index or axis
    Template(_DERIVATIVE, 1, "function", ["{similar}"]),
    Template("scale", 1, "divisor", ["{constant}", "{x} ** 0.5", "{x} ** 2"]),
    Template("operand", 1, "variable", ["{similar}"]),
    Template("operand", 1, "integer", ["{x} - 1", "{x} + 1", "-1", "0", "{x} * {integer}"]),
    Template("reduction", 1, "axis", ["{other_number}"]),
    Template("operand", 1, "literal_index", ["{other_number}", "{integer}"]),
    Template("operand", 1, "string", ["{other_string}"]),
    Template("operand", 1, "call", ["{other_function}"]),
    Template("reduction", 1, "reduction", ["{other_axes}"]),
    Template("operand", 1, "whole", ["{renamed}"]),
    # The wrong operator
    Template("sign", 1, "a + b", ["{a} - {b}"]),
    Template("sign", 1, "a - b", ["{a} + {b}", "{b} - {a}"]),
    Template("scale", 1, "a * b", ["{a} / {b}"]),
    Template("scale", 1, "a / b", ["{a} * {b}"]),
    Template("operand", 1, "a * b", ["{a} @ {b}", "{a} + {b}", "{a} - {b}"]),
    *(Template("operand", 1, f"a {sign} b", ["{a} * {b}"]) for sign in ("+", "-", "@", "**")),
    *(Template(_DERIVATIVE, 1, x.format(a="a", b="b"), _COMPARISONS) for x in _COMPARISONS),
    # A part too many, or parts in the wrong order
    Template("sign", 1, "-a", ["{a}"]),
    Template("scale", 1, "scaled", ["{part}"]),
    Template("operand", 1, "expression", ["{part}", "{swapped}", "{regrouped}"]),
    Template(_DERIVATIVE, 1, "a * b * c", ["{a}"]),
    Template("operand", 1, "a[b][c]", ["{a}[{c}][{b}]"]),
    # The wrong constant
    Template("sign", 1, "number", ["-{x}"]),
    Template("scale", 1, "number", ["{other_number}", "0.5", "{constant}", "{literal}"]),
    # The wrong entries, or the wrong layout
    Template("operand", 1, "slice", ["{other_slice}"]),
    Template("operand", 2, "index_pair", ["{both_axes}"]),
    Template("operand", 1, "array", ["{x}.T"]),
    Template("operand", 2, "array", ["{x}{layout}"]),
    Template("reduction", 2, "array", ["{x}.sum({axis})", "{x}.sum({axis}, keepdims=True)"]),
    # A missing factor or function
    Template("sign", 1, "array", ["-{x}"]),
    Template(_DERIVATIVE, 2, "array", ["{function}({x})", "{x} ** 2", "1 / {x}", "{x} > 0"]),
    Template(_DERIVATIVE, 2, "array", ["1 - {x}", "1 + {x}", "{x} - 1"]),
    Template("scale", 2, "product", ["{x} / 2", "{x} * 2", "{x} / {constant}", "{x} * {constant}"]),
    Template("scale", 3, "product", ["{x} / {derived_constant}", "{x} * {derived_constant}"]),
    # A missing or wrong activation derivative or mask
    Template(_DERIVATIVE, 2, "product", ["{x} * {derivative}"]),
    Template(_DERIVATIVE, 2, "factor", ["{derivative}"]),
    Template(_DERIVATIVE, 2, "a * b * c", ["{a} * {derivative}"]),
    Template(_DERIVATIVE, 2, "a / b", ["{a} * {derivative}"]),
    Template("operand", 2, "product", ["{x} * {array}", "{x} / {array}"]),
    # A missing term: another path through the network, a normalisation, softmax, or a penalty
    Template("missing", 2, "sum", ["{x} + {same_shape}", "{x} - {same_shape}"]),
    Template("missing", 3, "whole", ["{x} + {product}"]),
    Template("missing", 3, "sum", ["{x} - {upstream}{reduce}"]),
    Template("missing", 3, "sum", ["{x} - {nearby} * ({upstream} * {nearby}){reduce}"]),
    Template("missing", 3, "sum", ["{nearby} * ({upstream} - ({upstream} * {nearby}){reduce})"]),
    Template("penalty", 3, "whole", ["{x} + {penalty}"]),
)
_TOKEN = re.compile(r"(?:self\.|np\.|torch\.)?\w+(?:\.\d+)?|\*\*|[<>=!]=|[^\s\w().,\[\]]")


def expression_edits(root: ast.expr, vocabulary: Vocabulary, code: Code) -> Iterator[Edit]:
    """Applies every template to every subexpression."""
    nodes = [(code.site(x), roles(x, parent, vocabulary)) for x, parent in _subexpressions(root)]
    for template, (site, node_roles) in itertools.product(TEMPLATES, nodes):
        yield from template_edits(site, [template], vocabulary, node_roles)


def template_edits(
    site: Site, templates: Sequence[Template], vocabulary: Vocabulary, node_roles: Sequence[str]
) -> Iterator[Edit]:
    """Applies the templates that match this statement or expression."""
    node = site.node
    for kind, size, pattern, replacements, explanation in templates:
        parts = {"x": node}
        if pattern not in node_roles and not _matches(_parse(pattern), node, parts):
            continue
        old_tokens = Counter(_TOKEN.findall(ast.unparse(node)))
        for text in _fill(replacements, parts, vocabulary):
            new_tokens = Counter(_TOKEN.findall(text))
            # Of two edits with the same size, the one that adds fewer tokens comes first.
            total = size + max(1, (new_tokens - old_tokens).total()) / 25
            # A variable is better corrected where it is computed than where it is used.
            if "operand_variable" in node_roles and old_tokens < new_tokens:
                total += 0.75
            with suppress(SyntaxError):
                source = ast.unparse(ast.parse(text)) if isinstance(node, ast.stmt) else text
                yield Edit(kind, site, ((node, (source,)),), explanation, total)


def _fill(
    replacements: Sequence[str], parts: dict[str, ast.AST], vocabulary: Vocabulary
) -> Iterator[str]:
    node, matched = parts["x"], {name: [f"({ast.unparse(x)})"] for name, x in parts.items()}
    for replacement in replacements:
        fields = list(dict.fromkeys(re.findall(r"{(\w+)}", replacement)))
        options = [matched.get(name) or choices(name, node, vocabulary) for name in fields]
        for values in itertools.product(*options):
            yield replacement.format_map(dict(zip(fields, values, strict=True)))


@cache
def _parse(pattern: str) -> ast.AST:
    statement = ast.parse(pattern).body[0]
    return statement.value if isinstance(statement, ast.Expr) else statement


def _matches(pattern: Any, node: Any, parts: dict[str, ast.AST]) -> bool:
    """Whether the node has the pattern's structure. What `a`, `b` and `c` match goes in `parts`."""
    if isinstance(pattern, ast.Name):
        parts[pattern.id] = node
        return pattern.id in ("a", "b", "c")
    if isinstance(pattern, list):
        return len(node) == 1 and _matches(pattern[0], node[0], parts)
    if isinstance(pattern, ast.AST):
        fields = ast.iter_fields(pattern)
        return type(node) is type(pattern) and all(
            _matches(value, getattr(node, name), parts) for name, value in fields
        )
    return bool(pattern == node)


def _subexpressions(
    node: ast.AST, parent: ast.AST | None = None
) -> Iterator[tuple[ast.expr, ast.AST | None]]:
    """Yields each expression that can be replaced, with its parent."""
    is_called = isinstance(parent, ast.Call) and node is parent.func
    if is_called and ast.unparse(node).partition(".")[0] in ("np", "numpy", "torch", "math"):
        return
    is_store = isinstance(vars(node).get("ctx"), ast.Store)
    is_fragment = isinstance(node, ast.Starred) or isinstance(parent, ast.JoinedStr)
    if isinstance(node, ast.expr) and not is_fragment and not is_store:
        yield node, parent
    for child in ast.iter_child_nodes(node):
        yield from _subexpressions(child, node)
