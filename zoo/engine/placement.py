"""Which trials train together, and on which devices."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")

_FEWEST_WORTH_SHARING = 4


@dataclass(frozen=True)
class Chunk:
    """Trials that train at once: a lane of them for each device, all padded to one width."""

    lanes: tuple[tuple[int, ...], ...]
    shared_batches: bool
    """The trials in a lane see the same rows at each step."""

    @property
    def slots(self) -> list[int]:
        return [trial for lane in self.lanes for trial in lane]


def chunks_left(
    seeds: dict[int, int], finished: Collection[int], mini_batches: bool, limit: int, devices: int
) -> list[Chunk]:
    """The unfinished trials, in the chunks that they were in, so that checkpoints still fit."""
    left = {trial: seed for trial, seed in seeds.items() if trial not in finished}
    planned = chunks(seeds, mini_batches, limit, devices)
    planned = [chunk for chunk in planned if any(trial in left for trial in chunk.slots)]
    if all(trial in left for chunk in planned for trial in chunk.slots):
        return planned
    return chunks(left, mini_batches, limit, devices)  # the devices are not the ones they were


def chunks(seeds: dict[int, int], mini_batches: bool, limit: int, devices: int) -> list[Chunk]:
    """Lays out trials, given as their seeds by index, so that one compiled shape serves all."""
    # The lowest seed goes last: by then a setting's other seeds have shown whether it can win.
    order = sorted(seeds, key=lambda trial: -seeds[trial])
    by_seed = [list(trials) for _, trials in groupby(order, seeds.__getitem__)]
    # Sharing batches saves work, unless the lanes that it allows leave the device half idle.
    enough = max(_FEWEST_WORTH_SHARING, limit // 4)
    shared = mini_batches and (len(by_seed) <= devices or len(order) >= enough * len(by_seed))
    pools = by_seed if shared else [order]

    def time(width: int) -> int:
        lanes = sum(math.ceil(len(pool) / width) for pool in pools)
        return math.ceil(lanes / devices) * (width + 1)  # a step's overhead is about one trial's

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
