"""Which trials train together, and on which devices."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")

_MIN_TRIALS_TO_SHARE_BATCHES = 4


@dataclass(frozen=True)
class Chunk:
    """Trials that train at once: one lane per device, all padded to the same width."""

    lanes: tuple[tuple[int, ...], ...]
    shared_batches: bool
    """Whether the trials in a lane see the same rows at each step."""

    @property
    def slots(self) -> list[int]:
        return [trial for lane in self.lanes for trial in lane]


def chunks_left(
    seeds: dict[int, int], finished: Collection[int], mini_batches: bool, limit: int, devices: int
) -> list[Chunk]:
    """Lays out unfinished trials in their original chunks if possible, so checkpoints match."""
    left = {trial: seed for trial, seed in seeds.items() if trial not in finished}
    planned = chunks(seeds, mini_batches, limit, devices)
    planned = [chunk for chunk in planned if any(trial in left for trial in chunk.slots)]
    if all(trial in left for chunk in planned for trial in chunk.slots):
        return planned
    return chunks(left, mini_batches, limit, devices)  # the number of devices has changed


def chunks(seeds: dict[int, int], mini_batches: bool, limit: int, devices: int) -> list[Chunk]:
    """Lays out trials, given as their seeds by index, so that one compiled shape serves all."""
    # The lowest seed goes last, when a setting's other seeds have shown whether it can win.
    order = sorted(seeds, key=lambda trial: -seeds[trial])
    by_seed = [list(trials) for _, trials in groupby(order, seeds.__getitem__)]
    # Sharing batches saves work, unless it makes lanes too narrow to keep the device busy.
    enough = max(_MIN_TRIALS_TO_SHARE_BATCHES, limit // 4)
    shared = mini_batches and (len(by_seed) <= devices or len(order) >= enough * len(by_seed))
    pools = by_seed if shared else [order]

    def time(width: int) -> int:
        lanes = sum(math.ceil(len(pool) / width) for pool in pools)
        return math.ceil(lanes / devices) * (width + 1)  # the overhead costs about one trial

    width = min(range(1, min(limit, max(map(len, pools))) + 1), key=time)
    lanes = [
        _padded(pool[i : i + width], width) for pool in pools for i in range(0, len(pool), width)
    ]
    devices = min(devices, len(lanes))
    return [
        Chunk(_padded(lanes[i : i + devices], devices), shared or not mini_batches)
        for i in range(0, len(lanes), devices)
    ]


def _padded(items: Sequence[T], length: int) -> tuple[T, ...]:
    return (*items, *[items[-1]] * (length - len(items)))
