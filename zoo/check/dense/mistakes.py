"""A mistake is one wrong equation in one layer. Mistakes that share a tag make one finding."""

from collections.abc import Iterable
from dataclasses import dataclass

from zoo.check.wording import Kind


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
