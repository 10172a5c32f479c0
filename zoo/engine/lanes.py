"""Lanes of trials on several devices, by `shard_map`, and the compilation of them.

Each device has its own lane of trials and the whole of the data. Devices never communicate.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled
from jaxtyping import Array, Int

from zoo.engine import cpu, step
from zoo.engine.block import Block, Costs, advance
from zoo.engine.program import Program
from zoo.engine.step import Numbers, State
from zoo.engine.task import Data, Init, Params

SHARED, BY_TRIAL = PartitionSpec(), PartitionSpec("trials")

# At level 3, LLVM unrolls a loop over 32 examples and then vectorises across units, with gathers.
_COMPILER_OPTIONS: dict[str, Any] = {"cpu": {"xla_backend_optimization_level": 2}}


@partial(jax.jit, static_argnums=(0, 1, 2), donate_argnames="params")
def start_all(
    program: Program, init: Init | None, mesh: Mesh, data: Data, numbers: Numbers, params: Params
) -> State:
    """From `init`, or else from `params`."""

    def one(data: Data, numbers: Numbers, params: Params) -> State:
        if init:
            params = init(jax.random.key(numbers.seed), program.settings(numbers.floats, data))
        return step.start(program, data, numbers, params)

    lane = jax.vmap(one, (None, 0, 0))
    return _on_devices(lane, program, mesh, SHARED, BY_TRIAL, BY_TRIAL)(data, numbers, params)  # type: ignore[no-any-return]


@partial(jax.jit, static_argnums=(0, 1), donate_argnames="state")
def advance_all(
    program: Program,
    mesh: Mesh,
    data: Data,
    numbers: Numbers,
    state: State,
    block: Block,
    rows: Int[Array, "orders capacity size"],
) -> tuple[State, Costs]:
    specs = SHARED, BY_TRIAL, BY_TRIAL, SHARED, BY_TRIAL
    spread = _on_devices(partial(advance, program), program, mesh, *specs)
    return spread(data, numbers, state, block, rows)  # type: ignore[no-any-return]


@partial(jax.jit, static_argnums=(0, 1))
def score_all(
    program: Program, mesh: Mesh, data: Data, numbers: Numbers, params: Params
) -> dict[str, Array]:
    lane = jax.vmap(partial(step.score, program), (None, 0, 0))
    return _on_devices(lane, program, mesh, SHARED, BY_TRIAL, BY_TRIAL)(data, numbers, params)  # type: ignore[no-any-return]


class Executables(NamedTuple):
    """The three, compiled for one shape of chunk."""

    start: Compiled
    advance: Compiled
    score: Compiled
    state: State
    """Its shapes."""

    @property
    def bytes_a_device(self) -> int:
        """The most that is in use at once, by the compiler's own account."""
        needs: list[Any] = [compiled.memory_analysis() for compiled in self[:3]]
        start, advance, score = (
            need.argument_size_in_bytes
            + need.output_size_in_bytes
            + need.temp_size_in_bytes
            - need.alias_size_in_bytes
            for need in needs
        )
        unused_in_scoring = needs[0].output_size_in_bytes
        return int(max(start, advance, score + unused_in_scoring))


def compile_all(
    program: Program,
    init: Init | None,
    mesh: Mesh,
    data: Data,
    params: Params,
    slots: int,
    rows: tuple[int, int, int],
) -> Executables:
    """From shapes alone, so that nothing is allocated before it is known to fit.

    `params` has the shapes of one trial's, and `rows` is the shape of a block's.
    """

    def shapes(tree: Any, spec: PartitionSpec, *stacked: int) -> Any:
        def of(a: Any) -> jax.ShapeDtypeStruct:
            dtype = jax.dtypes.canonicalize_dtype(a.dtype, allow_extended_dtype=True)
            sharding = NamedSharding(mesh, spec)
            return jax.ShapeDtypeStruct((*stacked, *a.shape), dtype, sharding=sharding)

        return jax.tree.map(of, tree)

    data, block = shapes(data, SHARED), shapes(Block(*np.zeros(4, np.int32)), SHARED)
    numbers = Numbers(np.uint32(0), dict.fromkeys(program.traced, np.float64(0)))
    numbers, params = shapes((numbers, None if init else params), BY_TRIAL, slots)
    options = _COMPILER_OPTIONS.get(jax.default_backend())
    with ThreadPoolExecutor() as threads:  # XLA compiles one while Python traces the next
        started = start_all.lower(program, init, mesh, data, numbers, params)
        compiling = [threads.submit(started.compile, options)]
        state = shapes(started.out_info, BY_TRIAL)
        scored = score_all.lower(program, mesh, data, numbers, state.kept)
        compiling.append(threads.submit(scored.compile, options))
        orders = shapes(jax.ShapeDtypeStruct(rows, np.int32), BY_TRIAL)
        advanced = advance_all.lower(program, mesh, data, numbers, state, block, orders)
        compiled = advanced.compile(options)
        return Executables(compiling[0].result(), compiled, compiling[1].result(), state)


def _on_devices(
    lane: Callable[..., Any], program: Program, mesh: Mesh, *specs: PartitionSpec
) -> Any:
    lane = cpu.with_channels_last(lane) if program.convolves_on_cpu else lane
    return jax.shard_map(lane, mesh=mesh, in_specs=specs, out_specs=BY_TRIAL, check_vma=False)
