"""A mistake is one wrong equation in one layer. Mistakes that share a tag make one finding."""

from collections.abc import Iterable
from dataclasses import dataclass

from zoo.check.results import Kind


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
