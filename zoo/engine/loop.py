"""Groups trials into as few programs as possible, and trains them in lanes that fit in memory."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial

import jax

from zoo.engine import lanes, memory, placement
from zoo.engine.checkpoint import Checkpoint
from zoo.engine.group import Group
from zoo.engine.lanes import Compiler
from zoo.engine.outcome import Outcome
from zoo.engine.program import Program, Static, floats_of, program_for
from zoo.engine.task import Data, Params, Task, Trial
from zoo.engine.tracking import Tracker
from zoo.errors import InputError
from zoo.support.display import format_bytes

_CPU_LANE_WIDTH, _CPU_CACHE_BYTES = 16, 4 << 20
"""That width amortises the overhead of each operation. A wider lane must fit in the cache."""
_HOST_MEMORY_FRACTION, _DEVICE_MEMORY_FRACTION = 0.5, 0.8
"""The fraction of memory to use. The remainder allows for other uses and for fragmentation."""
_MEMORY_HINT = "Use a smaller model, a smaller --batch-size or less data."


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
        candidates = pending.popleft()
        if all(index in finished for index in candidates):
            continue
        first = next(iter(candidates.values()))
        with tracker.timings.timed("compile"):
            program, shapes = program_for(task, data, first)
        # Trials that differ in a float that cannot be traced need separate programs.
        is_split = program.traced != floats_of(first.settings)
        members, *others = _grouped(candidates, program.traced) if is_split else [candidates]
        pending.extend(others)
        if any(index not in finished for index in members):
            group = partial(
                Group, task, program, shapes, data, members, tracker=tracker, compiler=compiler
            )
            yield from _train_group(group, program, shapes, data, members, tracker, finished)


def _grouped(trials: Mapping[int, Trial], traced: Collection[str] | None) -> list[dict[int, Trial]]:
    """Groups trials that differ only in seed and `traced` settings (all floats, if None)."""
    groups: dict[Hashable, dict[int, Trial]] = defaultdict(dict)
    for index, trial in trials.items():
        names = floats_of(trial.settings) if traced is None else tuple(traced)
        static = Static.of(trial.settings, names)
        schedule = trial.steps, trial.batch_size, trial.keep_best, trial.validations
        groups[names, static, schedule][index] = trial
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
    fraction = _HOST_MEMORY_FRACTION if on_cpu else _DEVICE_MEMORY_FRACTION
    budget = fraction * total - memory.nbytes(data)
    limit = max(1, int(budget / (4 * memory.nbytes(shapes) + 1)))
    # The host holds the cost of every step, in at most 8 bytes.
    history = 8 * devices * next(iter(trials.values())).steps
    limit = min(limit, max(1, int(_HOST_MEMORY_FRACTION * memory.host_bytes() / history)))
    if program.convolves_on_cpu:  # vmap would make it a grouped convolution, which is much slower
        limit = 1
    elif not lanes.on_accelerator():
        limit = min(limit, max(_CPU_LANE_WIDTH, _CPU_CACHE_BYTES // program.step_bytes))

    seeds, done = {index: trial.seed for index, trial in trials.items()}, set(finished)
    while True:
        chunks = placement.chunks_left(seeds, done, bool(program.batch_size), limit, devices)
        width = len(chunks[0].lanes[0])
        sharing = len(chunks[0].lanes) if on_cpu else 1  # the lanes that share one memory
        try:
            group = group_for(chunks[0])
            needed = sharing * group.bytes_per_lane
            if sharing * width == 1 and needed + memory.nbytes(data) > total:
                raise InputError(
                    f"One training run needs {format_bytes(needed + memory.nbytes(data))}, "
                    f"but only {format_bytes(total)} is available. {_MEMORY_HINT}"
                )
            if sharing * width == 1 or needed <= budget:
                for chunk in chunks:
                    checkpoint = _checkpoint(chunk, trials, tracker)
                    yield group.train(chunk, checkpoint)
                    done.update(chunk.slots)
                    if checkpoint and checkpoint not in (tracker.finished or ()):
                        checkpoint.discard()  # the caller has now stored the outcomes
                return
            fits = int(sharing * width * budget / needed)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not memory.is_exhausted(error):
                raise
            if sharing * width == 1:
                raise InputError(f"Training ran out of memory. {_MEMORY_HINT}") from error
            fits = sharing * width // 2
        limit, devices = max(1, fits // sharing), max(1, min(devices, fits)) if on_cpu else devices


def _checkpoint(
    chunk: placement.Chunk, trials: Mapping[int, Trial], tracker: Tracker
) -> Checkpoint | None:
    slots = [(trials[index].id, trials[index].steps) for index in chunk.slots]
    return Checkpoint(tracker.checkpoints, slots) if tracker.checkpoints else None
