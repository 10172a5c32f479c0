"""Compiles lanes of trials for several devices with `shard_map`.

Each device has its own lane and a full copy of the data. Devices never communicate.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled
from jaxtyping import Array, Int

from zoo.engine import cpu, step
from zoo.engine.block import Block, Costs, advance
from zoo.engine.program import Program
from zoo.engine.step import State, Traced
from zoo.engine.task import Data, Init, Params

T = TypeVar("T")

SHARED, BY_TRIAL = PartitionSpec(), PartitionSpec("trials")

_COMPILER_OPTIONS: dict[str, Any] = {
    # At level 3, LLVM unrolls a loop over 32 examples and vectorises across units, with gathers.
    "cpu": {"xla_backend_optimization_level": 2},
    # Atomic sums and kernels that are chosen by timing would make one seed give different models.
    "gpu": {"xla_gpu_exclude_nondeterministic_ops": True},
}


def start_all(
    program: Program, init: Init | None, mesh: Mesh, data: Data, traced: Traced, params: Params
) -> State:
    """Builds the initial state by calling `init`, or from `params` if `init` is None."""

    def one(data: Data, traced: Traced, params: Params) -> State:
        if init:
            params = init(jax.random.key(traced.seed), program.settings(traced.floats, data))
        return step.start(program, data, traced, params)

    lane = jax.vmap(one, (None, 0, 0))
    return _on_devices(lane, program, mesh, SHARED, BY_TRIAL, BY_TRIAL)(data, traced, params)


def advance_all(
    program: Program,
    mesh: Mesh,
    data: Data,
    traced: Traced,
    state: State,
    block: Block,
    rows: Int[Array, "orders capacity size"],
) -> tuple[State, Costs]:
    specs = SHARED, BY_TRIAL, BY_TRIAL, SHARED, BY_TRIAL
    spread = _on_devices(partial(advance, program), program, mesh, *specs)
    return spread(data, traced, state, block, rows)


def score_all(
    program: Program, mesh: Mesh, data: Data, traced: Traced, params: Params
) -> dict[str, Array]:
    lane = jax.vmap(partial(step.score, program), (None, 0, 0))
    return _on_devices(lane, program, mesh, SHARED, BY_TRIAL, BY_TRIAL)(data, traced, params)


class Executables(NamedTuple):
    """The compiled functions for one chunk shape."""

    start: Compiled
    advance: Compiled
    score: Compiled
    state: State
    """The shapes and dtypes of the state."""

    @property
    def bytes_per_device(self) -> int:
        """The peak memory use, according to the compiler's analysis."""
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


class Compiler:
    """Caches compiled programs by the identity of their functions.

    Share a compiler only between tasks whose functions read no mutable variables.
    """

    def __init__(self) -> None:
        self._jitted = lru_cache(256)(_jitted)

    def compile(
        self,
        program: Program,
        init: Init | None,
        mesh: Mesh,
        data: Data,
        params: Params,
        slots: int,
        rows: tuple[int, int, int],
    ) -> Executables:
        """Compiles from shapes alone, so that nothing is allocated before it is known to fit.

        `params` has the shapes of one trial's parameters, and `rows` is the shape of a block's row
        indices.
        """
        shared, by_trial = (partial(_shapes, NamedSharding(mesh, s)) for s in (SHARED, BY_TRIAL))
        data, block = shared(data), shared(Block(*np.zeros(4, np.int32)))
        traced = Traced(np.uint32(0), dict.fromkeys(program.traced, np.float64(0)))
        traced, params = by_trial((traced, None if init else params), slots)
        orders = by_trial(jax.ShapeDtypeStruct(rows, np.int32))
        starting, advancing, scoring = self._jitted(program, init, mesh)
        options = _COMPILER_OPTIONS.get(jax.default_backend())
        with ThreadPoolExecutor() as threads:  # XLA compiles one while Python traces the next
            lowered = starting.lower(data, traced, params)
            start, state = threads.submit(lowered.compile, options), by_trial(lowered.out_info)
            lowered = scoring.lower(data, traced, state.kept)
            score = threads.submit(lowered.compile, options)
            lowered = advancing.lower(data, traced, state, block, orders)
            advance = lowered.compile(options)
            return Executables(start.result(), advance, score.result(), state)


def _jitted(program: Program, init: Init | None, mesh: Mesh) -> tuple[Any, Any, Any]:
    """Uses closures, because JAX would keep static arguments alive indefinitely."""
    return (
        jax.jit(partial(start_all, program, init, mesh), donate_argnames="params"),
        jax.jit(partial(advance_all, program, mesh), donate_argnames="state"),
        jax.jit(partial(score_all, program, mesh)),
    )


def _shapes(sharding: NamedSharding, tree: Any, *stacked: int) -> Any:
    def of(a: Any) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(a.dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct((*stacked, *a.shape), dtype, sharding=sharding)

    return jax.tree.map(of, tree)


def _on_devices(
    lane: Callable[..., T], program: Program, mesh: Mesh, *specs: PartitionSpec
) -> Callable[..., T]:
    lane = cpu.with_channels_last(lane) if program.convolves_on_cpu else lane
    return jax.shard_map(lane, mesh=mesh, in_specs=specs, out_specs=BY_TRIAL, check_vma=False)
