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
    """For a scale or a sign that does not depend on m."""


@dataclass(frozen=True)
class Mistake:
    layer: int
    equations: tuple[str, ...]
    """Among dA, dZ, dW and db."""
    kind: Kind
    text: str
    tags: frozenset[str]
    factor: float | None = None
    harmless: bool = False
    """It counts only beside a mistake with the same tag that does harm."""

    @property
    def flows_down(self) -> bool:
        return self.equations[0] in ("dA", "dZ")


def grouped(mistakes: Iterable[Mistake]) -> list[list[Mistake]]:
    """The mistakes in groups that share a tag, from the top layer down."""
    groups: list[tuple[frozenset[str], list[Mistake]]] = []
    for mistake in sorted(mistakes, key=lambda mistake: -mistake.layer):
        for index, (tags, members) in enumerate(groups):
            if tags & mistake.tags:
                groups[index] = tags & mistake.tags, [*members, mistake]
                break
        else:
            groups.append((mistake.tags, [mistake]))
    return [members for _, members in groups if not all(mistake.harmless for mistake in members)]
