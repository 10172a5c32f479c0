"""The Python loop around the compiled blocks, for trials that share one program."""

import math
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float

from zoo.engine import batches, lanes, memory, transfer
from zoo.engine.block import Costs
from zoo.engine.checkpoint import Checkpoint, signals_deferred
from zoo.engine.outcome import Outcome
from zoo.engine.placement import Chunk
from zoo.engine.program import Program
from zoo.engine.schedule import Block, Schedule
from zoo.engine.step import State, Traced
from zoo.engine.task import Data, Params, Task, Trial
from zoo.engine.tracking import Tracker

_MAX_BLOCK_STEPS, _MAX_BLOCK_ROWS = 512, 2**22
_MAX_NON_FINITE_STEPS = 50
"""Training stops after this many non-finite costs in a row. An optimizer may survive a few."""
_TARGET_BLOCK_SECONDS = 0.2
"""Limits the delay of the progress bar and of Ctrl-C. It does not affect any result."""
_MIN_FIXED_BLOCK_STEPS, _MAX_FIXED_BLOCK_BYTES = 64, 2**41
"""On an accelerator a block's length is compiled in, so it follows `Program.step_bytes`."""


class _Saved(NamedTuple):
    """The contents of a checkpoint."""

    steps_done: int
    state: State
    costs: Float[np.ndarray, "slots steps"]
    validation_costs: Float[np.ndarray, "slots validations 2"]


class Group:
    """Compiles for chunks of one shape, and trains them one after another."""

    def __init__(
        self,
        task: Task,
        program: Program,
        shapes: Params,
        data: Data,
        trials: Mapping[int, Trial],
        like: Chunk,
        tracker: Tracker,
        compiler: lanes.Compiler,
    ) -> None:
        self._task, self._program, self._host_data = task, program, data
        self._trials, self._tracker = trials, tracker
        self._mesh = Mesh(np.array(jax.local_devices()[: len(like.lanes)]), ("trials",))
        self._m, self._steps = batches.count(data.train), trials[like.slots[0]].steps
        self._float = jax.dtypes.canonicalize_dtype(float)

        # The validation interval depends only on the trial, so it is the same in every sweep.
        size = program.batch_size or self._m
        epoch = math.ceil(self._m / size)
        epochs = math.ceil(self._steps / epoch / trials[like.slots[0]].validations)
        self.schedule = Schedule(
            self._steps,
            None if data.validation is None else min(epoch * epochs, self._steps),
            epoch if self._m % size and not program.masked else None,
        )
        self._validation_steps = self.schedule.validation_steps

        width, slots = len(like.lanes[0]), len(like.slots)
        orders, size = slots // like.run, program.batch_size or 1
        capacity = max(1, min(_MAX_BLOCK_STEPS, _MAX_BLOCK_ROWS // (orders * size)))
        self.block_limit, self._is_fixed = 1, lanes.on_accelerator()
        if self._is_fixed:
            capacity = min(capacity, _MAX_FIXED_BLOCK_BYTES // (width * program.step_bytes))
            self.block_limit = capacity = min(max(capacity, _MIN_FIXED_BLOCK_STEPS), self._steps)
        self._rows_shape = orders, capacity, size
        fixed = set(self.schedule.blocks(capacity) if self._is_fixed else ())
        init = task.init if task.jit_init else None
        with tracker.timings.timed("compile"):
            self._compiled = compiler.compile(
                program, init, self._mesh, data, shapes, slots, self._rows_shape, fixed
            )
        history = width * self._steps * self._float.itemsize
        working_bytes = max(0, self._compiled.bytes_per_device - memory.nbytes(data))
        self.bytes_per_lane = working_bytes + history

    def train(self, chunk: Chunk, checkpoint: Checkpoint | None) -> dict[int, Outcome]:
        timings, members = self._tracker.timings, [self._trials[index] for index in chunk.slots]
        timings.devices = max(timings.devices, self._mesh.size)
        with timings.timed("prepare"):
            floats = {n: [trial.settings[n] for trial in members] for n in self._program.traced}
            traced = Traced(
                np.array([trial.seed for trial in members], np.uint32),
                {name: np.array(values, self._float) for name, values in floats.items()},
            )
            traced = self._put(traced, lanes.BY_TRIAL)
            saved = self._resumed_or_new(members, traced, checkpoint)
        if resumed := len(set(chunk.slots)) * saved.steps_done:
            timings.resumed_steps += resumed
            self._tracker.count(resumed)

        with timings.timed("train"):
            _, state, costs, validation_costs = self._run(chunk, traced, saved, checkpoint)
            scores = self._compiled.score(self._data, traced, state.kept)
            scores, kept_steps = jax.device_get((scores, state.best and state.best.step))
            params_of = transfer.reader(state.kept)
            del saved, state  # frees the optimizer's state

            def outcome(slot: int) -> Outcome:
                return Outcome(
                    costs[slot],
                    self._validation_steps,
                    validation_costs[slot, :, 0],
                    self._steps if kept_steps is None else int(kept_steps[slot]),
                    {name: values[slot] for name, values in scores.items()},
                    partial(params_of, slot),
                    validation_costs[slot, :, 1] if self._program.scores_training_rows else None,
                    max_cost_growth=self._task.max_cost_growth,
                )

            outcomes = [outcome(slot) for slot in range(len(members))]
            if self._program.batch_size and any(o.has_blown_up for o in outcomes):
                # The first batch may have been easy, so measure the initial cost on all rows.
                start = self._start(members, traced).params
                first = np.asarray(self._compiled.score(self._data, traced, start)["train_cost"])
                outcomes = [replace(o, start_cost=float(first[i])) for i, o in enumerate(outcomes)]
            return dict(zip(chunk.slots, outcomes, strict=True))

    def _resumed_or_new(
        self, members: list[Trial], traced: Traced, checkpoint: Checkpoint | None
    ) -> _Saved:
        if checkpoint and (loaded := checkpoint.load(3, self._compiled.state)):
            (steps_done, *costs), state = loaded
            return _Saved(int(steps_done), state, *costs)
        shapes = (self._steps,), (len(self._validation_steps), 2)
        costs = [np.full((len(members), *shape), np.nan, self._float) for shape in shapes]
        return _Saved(0, self._start(members, traced), *costs)

    def _start(self, members: list[Trial], traced: Traced) -> State:
        key_of = cache(jax.random.key)

        def initial(slots: range) -> list[np.ndarray]:
            trials = members[slots.start : slots.stop]
            starts = (jax.tree.leaves(self._task.init(key_of(t.seed), t.settings)) for t in trials)
            return [np.array(leaves) for leaves in zip(*starts, strict=True)]

        like = self._compiled.state.params
        params = None if self._task.jit_init else transfer.upload(like, initial)
        return State(*self._compiled.start(self._data, traced, params))

    def _run(
        self, chunk: Chunk, traced: Traced, saved: _Saved, checkpoint: Checkpoint | None
    ) -> _Saved:
        """Runs the remaining steps. One block is always queued, so the devices never wait."""
        shuffles, count = self._shuffles(chunk), len(set(chunk.slots))
        running: deque[tuple[int, int, Costs]] = deque()
        state, sent = saved.state, saved.steps_done

        def save() -> None:
            if checkpoint:
                for block in running:
                    self._record(saved, *block)
                checkpoint.save([np.array(sent), saved.costs, saved.validation_costs], state)

        size = memory.nbytes(saved[1:])
        clock, is_alive = time.perf_counter(), True
        try:
            while sent < self._steps or running:
                while sent < self._steps and len(running) < 2:
                    block = self.schedule.block(sent, self.block_limit)
                    stop, inputs = sent + block.steps, self._inputs(block, sent, shuffles)
                    with signals_deferred():  # the donated state is invalid until this returns
                        state, costs = self._compiled.advance(self._data, traced, state, *inputs)
                        running.append((sent, stop, costs))
                        sent = stop
                first, stop, _ = running[0]
                is_alive = self._record(saved, *running[0])
                running.popleft()
                began, clock = clock, time.perf_counter()
                if stop < self._steps and not self._is_fixed:
                    affordable = math.ceil((stop - first) * _TARGET_BLOCK_SECONDS / (clock - began))
                    self.block_limit = min(affordable, 8 * self.block_limit, self._rows_shape[1])
                self._tracker.timings.model_steps += count * (stop - first)
                self._tracker.count(count * (stop - first))
                if not is_alive:
                    break
                if checkpoint and checkpoint.is_due(size):
                    save()
        except KeyboardInterrupt:
            save()
            raise
        if checkpoint and self._tracker.finished is not None:
            self._tracker.finished.append(checkpoint)
            if is_alive and len(self._trials) > 1:  # a single trial is about to be stored
                save()
        return saved._replace(state=state)

    def _record(self, saved: _Saved, first: int, stop: int, costs: Costs) -> bool:
        """Waits for a block and records its costs. Returns False if every trial has diverged."""
        train, validation = jax.device_get(costs)
        saved.costs[:, first:stop] = train[:, : stop - first]
        due = np.flatnonzero((first < self._validation_steps) & (self._validation_steps <= stop))
        saved.validation_costs[:, due] = validation[:, : len(due)]
        recent = saved.costs[:, max(0, stop - _MAX_NON_FINITE_STEPS) : stop]
        return stop < _MAX_NON_FINITE_STEPS or bool(np.isfinite(recent).any())

    def _inputs(self, block: Block, first: int, shuffles: list[batches.Shuffle]) -> tuple[Any, ...]:
        rows = np.zeros(self._rows_shape, np.int32)
        orders = {shuffle: shuffle.rows(first, block.steps) for shuffle in set(shuffles)}
        for place, shuffle in enumerate(shuffles):
            rows[place, : block.steps] = orders[shuffle]
        return block if self._is_fixed else Block(*np.array(block, np.int32)), np.int32(first), rows

    def _shuffles(self, chunk: Chunk) -> list[batches.Shuffle]:
        if (size := self._program.batch_size) is None:
            return []
        seeds = [self._trials[index].seed for index in chunk.slots[:: chunk.run]]
        by_seed = {seed: batches.Shuffle(seed, self._m, size) for seed in seeds}
        return [by_seed[seed] for seed in seeds]

    @cached_property
    def _data(self) -> Data:
        is_shared = self._mesh.size > 1 and jax.default_backend() == "cpu"
        data = jax.tree.map(memory.aligned, self._host_data) if is_shared else self._host_data
        return self._put(data, lanes.SHARED)  # type: ignore[no-any-return]

    def _put(self, tree: Any, spec: PartitionSpec) -> Any:
        return jax.device_put(tree, NamedSharding(self._mesh, spec))
