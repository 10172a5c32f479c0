"""What a task computes for a trial, as a digest, so that edited code never gets stale results."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zoo.engine import batches, step
from zoo.engine.digest import digest, digest_of_arrays, digest_of_code
from zoo.engine.program import Program, Static, floats_of, program_for
from zoo.engine.task import Data, Params, Task, Trial


class TaskDigests:
    """Traces once for each program, however many trials share it."""

    def __init__(self, task: Task, data: Data) -> None:
        self._task, self._data = task, data
        self._traced: dict[Hashable, tuple[str, ...]] = {}
        self._code: dict[Hashable, str] = {}

    def of(self, trial: Trial) -> str:
        task, data, h = self._task, self._data, trial.settings
        alike = floats_of(h), Static.of(h, floats_of(h)), trial.batch_size
        if (
            alike not in self._traced
            or (alike, Static.of(h, self._traced[alike])) not in self._code
        ):
            program, shapes = program_for(task, data, trial)
            numbers = step.Traced(np.uint32(0), dict.fromkeys(program.traced, 0.0))
            code = digest_of_code(partial(_first_step, task, program), data, numbers, shapes)
            self._traced[alike], self._code[alike, program.static] = program.traced, code

        traced = self._traced[alike]
        start = (
            None if task.jit_init else digest_of_arrays(task.init(jax.random.key(trial.seed), h))
        )
        floats = sorted((name, float(h[name])) for name in traced)
        return digest(self._code[alike, Static.of(h, traced)], floats, start)


def _first_step(
    task: Task, program: Program, data: Data, traced: step.Traced, params: Params
) -> Any:
    h, key = program.settings(traced.floats, data), jax.random.key(traced.seed)
    state = step.start(program, data, traced, task.init(key, h) if task.jit_init else params)
    batch = batches.window(data.train, 0, program.batch_size or batches.count(data.train))
    stepped = step.step(program, data, jnp.int32(0), traced, state, batch)
    return stepped, step.score(program, data, traced, state.params)
