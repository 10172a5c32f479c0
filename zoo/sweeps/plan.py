"""What a sweep needs of the thing that it sweeps."""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from zoo.engine import Outcome, Tracker
from zoo.engine.task import Params
from zoo.sweeps.manifest import Manifest


class Plan(Protocol):
    """Trials go by their numbers in the manifest."""

    @property
    def manifest(self) -> Manifest: ...

    def steps(self, trial: int) -> int: ...

    def train(
        self, trials: Sequence[int], shortened_by: int, tracker: Tracker, finished: Collection[int]
    ) -> Iterator[dict[int, Outcome]]:
        """Yields the outcomes of the unfinished ones, a chunk at a time."""

    def structure(self, trial: int) -> Params:
        """A pytree like the trial's parameters."""
