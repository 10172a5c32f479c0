"""Any number of trials, as few compiled programs, in lanes as wide as memory allows."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial

import jax

from zoo.engine import memory, placement
from zoo.engine.checkpoint import Checkpoint
from zoo.engine.group import Group
from zoo.engine.lanes import Compiler
from zoo.engine.outcome import Outcome
from zoo.engine.program import Program, Static, floats_of, program_for
from zoo.engine.task import Data, Params, Task, Trial
from zoo.engine.tracking import Tracker
from zoo.errors import InputError

_CPU_LANE = 16
"""Enough to spread the cost of starting each operation. More only spills the core's cache."""
_HOST_SHARE, _ACCELERATOR_SHARE = 0.5, 0.8
"""Of the memory. The rest is for the rest of the program, and for fragmentation."""
_LESS_MEMORY = "Use a smaller model, a smaller --batch-size or less data."


def train_all(
    task: Task,
    data: Data,
    trials: Mapping[int, Trial],
    tracker: Tracker,
    finished: Collection[int] = (),
    compiler: Compiler | None = None,
) -> Iterator[dict[int, Outcome]]:
    """Trains each trial that is not `finished`, and yields the outcomes a chunk at a time."""
    compiler, pending = compiler or Compiler(), deque(_grouped(trials, None))
    while pending:
        alike = pending.popleft()
        if all(index in finished for index in alike):
            continue
        with tracker.timings.timed("compile"):
            program, shapes = program_for(task, data, next(iter(alike.values())))
        # Those that differ from the first in a float that it cannot trace need other programs.
        members, *others = _grouped(alike, program.traced)
        pending.extend(others)
        if any(index not in finished for index in members):
            group = partial(
                Group, task, program, shapes, data, members, tracker=tracker, compiler=compiler
            )
            yield from _train_group(group, program, shapes, data, members, tracker, finished)


def _grouped(trials: Mapping[int, Trial], traced: Collection[str] | None) -> list[dict[int, Trial]]:
    """By all but their seeds and their `traced` settings. None stands for every float."""
    groups: dict[Hashable, dict[int, Trial]] = defaultdict(dict)
    for index, trial in trials.items():
        names = floats_of(trial.settings) if traced is None else tuple(traced)
        static = Static.of(trial.settings, names)
        how = trial.steps, trial.batch_size, trial.keep_best, trial.validations
        groups[names, static, how][index] = trial
    return list(groups.values())


def _train_group(
    group_for: Callable[[placement.Chunk], Group],
    program: Program,
    shapes: Params,
    data: Data,
    trials: Mapping[int, Trial],
    tracker: Tracker,
    finished: Collection[int],
) -> Iterator[dict[int, Outcome]]:
    """Starts with the widest lanes that might fit, and narrows them until they do."""
    device, devices = jax.local_devices()[0], jax.local_device_count()
    on_cpu, total = device.platform == "cpu", memory.device_bytes(device)
    room = (_HOST_SHARE if on_cpu else _ACCELERATOR_SHARE) * total - memory.nbytes(data)
    limit = max(1, int(room / (4 * memory.nbytes(shapes) + 1)))
    if on_cpu:  # there, vmap makes a convolution a grouped one, which is many times slower
        limit = min(limit, 1 if program.convolves_on_cpu else _CPU_LANE)

    seeds, done = {index: trial.seed for index, trial in trials.items()}, set(finished)
    while True:
        chunks = placement.chunks_left(seeds, done, bool(program.batch_size), limit, devices)
        lanes, width = len(chunks[0].lanes), len(chunks[0].lanes[0])
        sharing = lanes if on_cpu else 1
        try:
            group = group_for(chunks[0])
            needed = sharing * group.bytes_a_lane
            if sharing * width == 1 and needed + memory.nbytes(data) > total:
                raise InputError(
                    f"One training would take {(needed + memory.nbytes(data)) / 2**30:,.1f} GiB, "
                    f"and there are {total / 2**30:,.1f}. {_LESS_MEMORY}"
                )
            if sharing * width == 1 or needed <= room:
                for chunk in chunks:
                    checkpoint = _checkpoint(chunk, trials, tracker)
                    yield group.train(chunk, checkpoint)
                    done.update(chunk.slots)
                    if checkpoint and checkpoint not in (tracker.finished or ()):
                        checkpoint.discard()  # only now, when the caller has stored the outcomes
                return
            fits = int(sharing * width * room / needed)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not memory.is_exhausted(error):
                raise
            if sharing * width == 1:
                raise InputError(f"Training ran out of memory. {_LESS_MEMORY}") from error
            fits = sharing * width // 2
        limit, devices = max(1, fits // sharing), max(1, min(devices, fits)) if on_cpu else devices


def _checkpoint(
    chunk: placement.Chunk, trials: Mapping[int, Trial], tracker: Tracker
) -> Checkpoint | None:
    slots = [(trials[index].id, trials[index].steps) for index in chunk.slots]
    return Checkpoint(tracker.checkpoints, slots) if tracker.checkpoints else None
