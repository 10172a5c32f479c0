"""Which trials train together, and on which devices."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import jax

from zoo.errors import InputError
from zoo.training.objective import ROWS_AT_A_TIME
from zoo.training.problem import Problem
from zoo.training.recipes import Recipe

T = TypeVar("T")

LESS_MEMORY = "Use narrower layers, a smaller --batch-size or less data."

_CPU_CACHE_BYTES = 4 << 20
_CPU_LANE = (12, 32)
"""The range of the limit on one core's trials. One vmap over all of them spills its cache."""
_MEMORY_SHARE = 0.5
_FEWEST_WORTH_SHARING = 4


@dataclass(frozen=True)
class Chunk:
    """Trials that train at once: a lane of them for each device, all padded to one width."""

    lanes: tuple[tuple[int, ...], ...]
    shared_batches: bool
    """The trials in a lane have one seed."""

    @property
    def slots(self) -> list[int]:
        return [trial for lane in self.lanes for trial in lane]


def lane_limit(recipe: Recipe, problem: Problem, parameters: int) -> int:
    """The most trials that one device should hold."""
    device = jax.local_devices()[0]
    if device.platform == "tpu" and recipe.dtype == "float64":
        raise InputError("TPUs have no float64. Use float32, or set JAX_PLATFORMS=cpu.")
    size = 8 if recipe.dtype == "float64" else 4
    rows, units = recipe.batch_size or problem.m, sum(recipe.net.sizes[1:])
    scored, memory = min(problem.m, ROWS_AT_A_TIME), _memory(device)
    least = size * (8 * parameters + (recipe.net.sizes[0] + 2 * units) * max(rows, scored))
    if least > memory:
        raise InputError(
            f"One training would take over {least / 2**30:,.0f} GiB, and there are "
            f"{memory / 2**30:,.0f}. {LESS_MEMORY}"
        )

    step_bytes = size * 4 * (parameters + units * rows)  # with the optimizer's state and copies
    gathered = recipe.net.sizes[0] * (recipe.batch_size or 0)
    trial_bytes = 2 * step_bytes + size * (gathered + 2 * units * scored + recipe.steps)
    room = _MEMORY_SHARE * (memory - problem.train.x.nbytes) / trial_bytes
    if device.platform == "cpu":
        fewest, most = _CPU_LANE
        in_cache = max(fewest, _CPU_CACHE_BYTES // step_bytes)
        room = min(room / jax.local_device_count(), in_cache, most)
    return max(1, int(room))


def _memory(device: jax.Device) -> int:
    """An accelerator's own, or the host's. Where the system does not say, a guess."""
    if device.platform == "cpu" and hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int((device.memory_stats() or {}).get("bytes_limit", 16 << 30))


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
        Chunk(_padded(lanes[i : i + devices], devices), shared)
        for i in range(0, len(lanes), devices)
    ]


def _padded(items: Sequence[T], length: int) -> tuple[T, ...]:
    return (*items, *[items[-1]] * (length - len(items)))
