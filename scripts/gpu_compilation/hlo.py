"""Counts steps, kernels and host synchronisations in the text of an optimised XLA program."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

STEP_SCOPE = "training_step"
"""The `jax.named_scope` that marks a step's operations."""

_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_OPCODE = re.compile(r" = .*? ([a-z][a-z-]*)\(")


class Counts(NamedTuple):
    steps: int
    """The steps that the program takes in loops of known length."""
    host_syncs: float
    """The times that the host waits during one run. Infinite with a loop of unknown length."""
    kernels_per_step: int
    """The kernels, library calls and copies in one turn of the loop over steps."""


class _Instruction(NamedTuple):
    text: str

    @property
    def opcode(self) -> str:
        return _OPCODE.search(self.text)[1]

    @property
    def source(self) -> str:
        """The path of JAX scopes and loops that the instruction came from."""
        return match[1] if (match := re.search(r'op_name="([^"]*)"', self.text)) else ""

    @property
    def trips(self) -> int | None:
        match = re.search(r'"known_trip_count":\{"n":"(\d+)"', self.text)
        return match and int(match[1])

    @property
    def callees(self) -> list[str]:
        """The computations that it runs as separate kernels, unlike that of a fusion."""
        if self.opcode not in ("while", "conditional", "call"):
            return []
        lists = re.findall(r"(?:body|to_apply|_computations?)=(\{.*?\}|\S+)", self.text)
        return re.findall(r"%([\w.-]+)", " ".join(lists))


def count(text: str) -> Counts:
    computations = {
        "ENTRY" if is_entry else name: list(map(_Instruction, body.splitlines()))
        for is_entry, name, body in _COMPUTATION.findall(text)
    }

    def executed(names: list[str], times: int = 1) -> Iterator[tuple[_Instruction, int]]:
        """Yields each instruction and how often it runs. A loop of unknown length counts once."""
        for instruction in (instruction for name in names for instruction in computations[name]):
            yield instruction, times
            yield from executed(instruction.callees, times * (instruction.trips or 1))

    def kernels(loop: _Instruction) -> int:
        launches = sum(
            times
            for instruction, times in executed(loop.callees)
            if instruction.opcode not in _NO_KERNEL and not instruction.callees
        )
        return launches + (loop.trips is None)  # the loop's condition is then a kernel too

    program = list(executed(["ENTRY"]))
    loops = [(loop, times) for loop, times in program if loop.opcode == "while"]
    syncs = sum(times for instruction, times in program if instruction.opcode == "conditional")
    syncs += math.inf if any(loop.trips is None for loop, _ in loops) else 0

    # The loop over steps is the innermost one around the step's scope.
    paths = re.findall(
        rf'op_name="([^"]*?/while)/body/(?:closed_call/|eval_jaxpr/)?[a-z(]*{STEP_SCOPE}', text
    )
    innermost = max(paths, key=len, default=None)
    stepping = [(loop, times) for loop, times in loops if loop.source == innermost]
    steps = sum(times * (loop.trips or 0) for loop, times in stepping)
    return Counts(steps, syncs, max((kernels(loop) for loop, _ in stepping), default=0))
