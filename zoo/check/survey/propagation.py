"""The flow of an operation's result, given those of its operands."""

from collections.abc import Sequence
from typing import NamedTuple

from zoo.check.survey.flows import Flow, merged
from zoo.check.tape.graph import CONTRACTIONS, MOVES, SCALINGS

LIBRARY_CALL = "library call"
"""The name of any operation that the check knows nothing about."""
_REARRANGEMENTS = MOVES | {LIBRARY_CALL, "at.set", "at.add"}
_TRANSFORMATIONS = CONTRACTIONS | {"tanh", "exp", "log", "sigmoid", "expit", "sin", "cos", "norm"}
"""These produce a new value. Any other operation may be a projection of its operand."""


class Operand(NamedTuple):
    flow: Flow
    size: int


def propagate(name: str, operands: Sequence[Operand], size: int, is_update: bool) -> Flow:
    """`is_update` is for a product that replaces its first factor, which no other factor gates."""
    flows = [operand.flow for operand in operands]
    alike = [flow for flow, n in operands if n == size or name in _REARRANGEMENTS]
    carries = 0 if name in _TRANSFORMATIONS else merged(alike).carries
    if name == "mul" and size > 1 and not is_update:
        for flow in alike:  # as in `c = f * c + …`, where the gate f is computed from c
            carries &= ~(flow.depends & ~flow.carries)
    decays = 0
    if name in SCALINGS | MOVES and (len(alike) == 1 or (name in SCALINGS and size == 1)):
        decays = _unshared([flow.decays for flow in flows], flows)
    elif name == "sub":
        decays = _unshared([flow.result_of for flow in flows], flows)
    branch = merged(alike if is_rescaling(name, operands, size) else flows).branch
    return merged(flows)._replace(carries=carries, decays=decays, branch=branch)


def is_rescaling(name: str, operands: Sequence[Operand], size: int) -> bool:
    """Whether it only moves, clips or scales one array, as an optimizer may do on some steps."""
    arrays = sum(operand.size > 1 for operand in operands)
    return name in _REARRANGEMENTS or (name in SCALINGS | {"clip"} and size > 1 and arrays == 1)


def _unshared(masks: Sequence[int], flows: Sequence[Flow]) -> int:
    """The bits in any operand's mask on which no other operand depends."""
    unshared = 0
    for i, mask in enumerate(masks):
        if mask:
            unshared |= mask & ~merged([*flows[:i], *flows[i + 1 :]]).depends
    return unshared
