"""A mistake is one wrong equation in one layer. Mistakes that share a tag make one finding."""

from collections.abc import Iterable
from dataclasses import dataclass

from zoo.check.findings import Finding, Kind


@dataclass(frozen=True, kw_only=True)
class BackpropFinding(Finding):
    layer: int
    """The highest layer whose gradients show the mistake."""
    equations: tuple[str, ...] = ()
    """Every equation that has it, such as dZ2 and dZ1."""
    factor: float | None = None
    """The factor of a `scale` or `sign` mistake, if it does not depend on m."""


@dataclass(frozen=True)
class EquationMistake:
    layer: int
    equations: tuple[str, ...]
    """Each is one of dA, dZ, dW and db."""
    kind: Kind
    text: str
    tags: frozenset[str]
    factor: float | None = None
    harmless: bool = False
    """If true, it is reported only along with a harmful mistake that shares a tag."""

    @property
    def flows_down(self) -> bool:
        return self.equations[0] in ("dA", "dZ")


def grouped(mistakes: Iterable[EquationMistake]) -> list[list[EquationMistake]]:
    """The mistakes in groups that share a tag, from the top layer down."""
    groups: list[tuple[frozenset[str], list[EquationMistake]]] = []
    for mistake in sorted(mistakes, key=lambda mistake: -mistake.layer):
        for index, (tags, members) in enumerate(groups):
            if tags & mistake.tags:
                groups[index] = tags & mistake.tags, [*members, mistake]
                break
        else:
            groups.append((mistake.tags, [mistake]))
    return [members for _, members in groups if not all(mistake.harmless for mistake in members)]
