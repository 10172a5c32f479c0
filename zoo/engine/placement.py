"""Which trials train together, and on which devices."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_LANE_OVERHEAD, _BATCH_OVERHEAD = 1, 0.5
"""The rough cost of running a lane, and of each separate batch in it, in trials."""


@dataclass(frozen=True)
class Chunk:
    """Trials that train at once: one lane per device, all padded to the same width."""

    lanes: tuple[tuple[int, ...], ...]
    run: int
    """A lane consists of runs of this many trials, which see the same rows at each step."""

    @property
    def slots(self) -> list[int]:
        return [trial for lane in self.lanes for trial in lane]


class Capacity(NamedTuple):
    width: int
    """The most trials in a lane."""
    devices: int
    threads: int = 1
    """The number of chunks that run at once."""


def chunks_left(
    seeds: dict[int, int], finished: Collection[int], mini_batches: bool, capacity: Capacity
) -> list[Chunk]:
    """Lays out unfinished trials in their original chunks if possible, so checkpoints match."""
    left = {trial: seed for trial, seed in seeds.items() if trial not in finished}
    planned = chunks(seeds, mini_batches, capacity)
    planned = [chunk for chunk in planned if any(trial in left for trial in chunk.slots)]
    if all(trial in left for chunk in planned for trial in chunk.slots):
        return planned
    return chunks(left, mini_batches, capacity)  # the number of devices has changed


def chunks(seeds: dict[int, int], mini_batches: bool, capacity: Capacity) -> list[Chunk]:
    """Lays out trials, given as their seeds by index, so that one compiled shape serves all."""
    # The lowest seed goes last, when a setting's other seeds have shown whether it can win.
    order = sorted(seeds, key=lambda trial: -seeds[trial])
    by_seed = [list(trials) for _, trials in groupby(order, seeds.__getitem__)]
    pools, (width, devices, threads) = by_seed if mini_batches else [order], capacity
    run, runs_per_lane = _fastest_layout(Counter(map(len, pools)), width, devices * threads)
    runs = [piece for pool in pools for piece in _split(pool, run)]
    lanes = [tuple(chain.from_iterable(lane)) for lane in _split(runs, runs_per_lane)]
    return [Chunk(chunk, run) for chunk in _split(lanes, min(devices, len(lanes)))]


def full_chunks(
    seeds: dict[int, int], finished: Collection[int], capacity: Capacity
) -> list[Chunk]:
    """Pads every chunk to the full capacity, so that one compiled shape serves any trials."""
    run = capacity.width if len(set(seeds.values())) == 1 else 1
    planned = _split(_split(list(seeds), capacity.width), capacity.devices)
    if any(len({t in finished for lane in lanes for t in lane}) > 1 for lanes in planned):
        return full_chunks({t: seeds[t] for t in seeds if t not in finished}, (), capacity)
    return [Chunk(lanes, run) for lanes in planned if lanes[0][0] not in finished]


def _fastest_layout(pool_sizes: Counter[int], limit: int, devices: int) -> tuple[int, int]:
    """Returns the length of a run, and the number of runs in a lane."""
    times = {}
    for run in range(1, min(limit, max(pool_sizes)) + 1):
        runs = sum(count * math.ceil(size / run) for size, count in pool_sizes.items())
        fewest_chunks = math.ceil(runs / (devices * (limit // run)))
        for per_lane in (1, math.ceil(runs / (devices * fewest_chunks))):
            lane_time = per_lane * (run + _BATCH_OVERHEAD) + _LANE_OVERHEAD
            times[run, per_lane] = math.ceil(runs / (devices * per_lane)) * lane_time
    return min(times, key=times.__getitem__)


def _split(items: Sequence[T], length: int) -> list[tuple[T, ...]]:
    """Splits into pieces of one length. The last item is repeated to fill the last piece."""
    padded = (*items, *[items[-1]] * (-len(items) % length))
    return [padded[i : i + length] for i in range(0, len(padded), length)]
