"""The Python loop around the compiled blocks, for trials that share one compiled program."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float

from zoo.predictor import HostParams, numerics
from zoo.training import gram, placement, schedule
from zoo.training.batches import Shuffle
from zoo.training.checkpoint import Checkpoint
from zoo.training.effort import Effort
from zoo.training.objective import Objective
from zoo.training.outcome import Outcome
from zoo.training.placement import Chunk
from zoo.training.problem import Problem
from zoo.training.recipes import Recipe
from zoo.training.step import Best, Block, Costs, Program, Trial, advance_all

# At level 3, LLVM unrolls a loop over 32 examples and then vectorises across units, with gathers.
_COMPILER_OPTIONS: dict[str, Any] = {"cpu": {"xla_backend_optimization_level": 2}}


class _State(NamedTuple):
    """All that a checkpoint holds."""

    blocks_done: int
    trials: Trial
    costs: Float[np.ndarray, "slots blocks steps"]
    validation_costs: Float[np.ndarray, "slots blocks"]
    train_costs: Float[np.ndarray, " slots"]


class Group:
    """Trials that differ only in rate, penalty and seed. `recipe` has all that they share."""

    def __init__(
        self,
        problem: Problem,
        recipe: Recipe,
        members: Mapping[int, Recipe],
        finished: Collection[int],
        effort: Effort,
    ) -> None:
        self.problem, self.recipe, self.members, self.effort = problem, recipe, members, effort
        shortcut = gram.applies(recipe, problem)
        kind = gram.GramObjective if shortcut else Objective
        self.objective = kind(recipe.net, manual=recipe.gradients == "manual")
        self.program = Program(self.objective, recipe.optimizer, recipe.beta2)

        data = self.objective.examples(problem)
        trained = recipe.net.sizes[1] * (problem.m if shortcut else recipe.net.sizes[0])
        trained += sum(map(recipe.net.parameters_in, recipe.net.layers[1:]))
        self.block_length = schedule.block_length(recipe, problem, trained)
        self.blocks = math.ceil(recipe.steps / self.block_length)
        self.chunks = placement.chunks_left(
            {index: member.seed for index, member in members.items()},
            finished,
            mini_batches=recipe.batch_size is not None,
            limit=placement.lane_limit(recipe, problem, trained),
            devices=jax.local_device_count(),
        )
        devices = jax.local_devices()[: len(self.chunks[0].lanes)]
        self.mesh = Mesh(np.array(devices), ("trials",))
        with numerics(recipe.dtype):
            self.data = jax.device_put(data, NamedSharding(self.mesh, PartitionSpec()))

        self._start = lru_cache(1)(self._start_from)
        self._advance: Callable[..., tuple[Trial, Costs]] | None = None
        effort.devices, effort.gram = max(effort.devices, len(devices)), effort.gram or shortcut

    def train(
        self, chunk: Chunk, on_steps: Callable[[int], None], checkpoint: Checkpoint | None
    ) -> dict[int, Outcome]:
        count = len(set(chunk.slots))
        with self.effort.timed("prepare"):
            state = self._fresh(chunk)
            if checkpoint and (arrays := checkpoint.load()):
                state = jax.tree.unflatten(jax.tree.structure(state), arrays)
                self.effort.resumed_steps += count * self._steps_in(state.blocks_done)
                on_steps(count * self._steps_in(state.blocks_done))
            state = state._replace(trials=self._spread(state.trials))
        if self._advance is None:
            with self.effort.timed("compile"):
                inputs = self._inputs(0, self._shuffles(chunk))
                lowered = advance_all.lower(
                    self.program, self.mesh, self.data, state.trials, *inputs
                )
                self._advance = lowered.compile(_COMPILER_OPTIONS.get(jax.default_backend()))

        with self.effort.timed("train"):
            try:
                for later in self._run(chunk, state):
                    steps = self._steps_in(later.blocks_done) - self._steps_in(state.blocks_done)
                    state = later
                    self.effort.model_steps += count * steps
                    on_steps(count * steps)
                    if checkpoint and checkpoint.due:
                        checkpoint.save(jax.device_get(jax.tree.leaves(state)))
            except KeyboardInterrupt:
                if checkpoint:
                    checkpoint.save(jax.device_get(jax.tree.leaves(state)))
                raise
            state = jax.device_get(state)
            return {i: self._outcome(state, i, slot) for slot, i in enumerate(chunk.slots)}

    def _run(self, chunk: Chunk, state: _State) -> Iterator[_State]:
        """The state after each block. The devices work a block ahead, and never wait for Python."""
        assert self._advance
        shuffles, first = self._shuffles(chunk), int(state.blocks_done)
        if first < self.blocks:
            ahead = self._advance(self.data, state.trials, *self._inputs(first, shuffles))
        for number in range(first, self.blocks):
            trials, costs = ahead
            if number + 1 < self.blocks:
                ahead = self._advance(self.data, trials, *self._inputs(number + 1, shuffles))
            costs = jax.device_get(costs)
            state.costs[:, number], state.validation_costs[:, number] = (
                costs.steps,
                costs.validation,
            )
            yield state._replace(blocks_done=number + 1, trials=trials, train_costs=costs.train)
            if not np.isfinite(costs.steps).all(axis=1).any():
                return  # every trial has diverged

    def _inputs(self, number: int, shuffles: list[Shuffle]) -> tuple[Block, Any]:
        span = (number * self.block_length, self.block_length)
        is_last = np.bool_(number + 1 == self.blocks)
        block = Block(schedule.rates(self.recipe, *span), np.int32(number), is_last)
        orders = {shuffle: shuffle.rows(*span) for shuffle in set(shuffles)}
        return block, self._spread(np.stack([orders[s] for s in shuffles])) if shuffles else None

    def _shuffles(self, chunk: Chunk) -> list[Shuffle]:
        if self.recipe.batch_size is None:
            return []
        leaders = [lane[0] for lane in chunk.lanes] if chunk.shared_batches else chunk.slots
        seeds = [self.members[index].seed for index in leaders]
        by_seed = {seed: Shuffle(seed, self.problem.m, self.recipe.batch_size) for seed in seeds}
        return [by_seed[seed] for seed in seeds]

    def _fresh(self, chunk: Chunk) -> _State:
        """Built with NumPy, since each small JAX operation would be compiled first."""
        members, dtype = [self.members[index] for index in chunk.slots], self.recipe.dtype
        starts = [self._start(member.seed)[1] for member in members]
        slots = len(members)
        flat = {name: np.stack([start[name].ravel() for start in starts]) for name in starts[0]}
        state = jax.eval_shape(jax.vmap(self.program.optax(1.0).init), flat)
        unbeaten: Any = np.full(slots, np.inf, dtype)
        trials = Trial(
            lr=np.array([member.lr for member in members], dtype),
            l2=np.array([member.l2 for member in members], dtype),
            flat=flat,
            optimizer_state=jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), state),
            best=Best(flat, unbeaten, np.zeros(slots, np.int32), unbeaten)
            if self.recipe.keep_best
            else None,
            shapes=tuple((name, value.shape) for name, value in starts[0].items()),
        )
        sizes = (slots, self.blocks, self.block_length), (slots, self.blocks), (slots,)
        return _State(0, trials, *(np.full(size, np.nan, dtype) for size in sizes))

    def _start_from(self, seed: int) -> tuple[HostParams, HostParams]:
        """The network's starting parameters, and the numbers that are trained for them."""
        start = self.recipe.start.params(self.recipe.net, self.problem, seed)
        return start, self.objective.enter(start, self.problem)

    def _outcome(self, state: _State, index: int, slot: int) -> Outcome:
        kept: Any = state.trials.kept
        best = state.trials.best

        def params() -> HostParams:
            trained = {name: stack[slot] for name, stack in kept.items()}
            start, _ = self._start(self.members[index].seed)
            return self.objective.leave(trained, start, self.problem)

        return Outcome(
            costs=state.costs[slot].reshape(-1)[: self.recipe.steps],
            validation_costs=state.validation_costs[slot] if self.problem.validation else None,
            block_length=self.block_length,
            kept_block=int(best.block[slot]) if best else self.blocks - 1,
            train_cost=float(state.train_costs[slot]),
            params=params,
        )

    def _steps_in(self, blocks: int) -> int:
        return min(int(blocks) * self.block_length, self.recipe.steps)

    def _spread(self, stacked: Any) -> Any:
        return jax.device_put(stacked, NamedSharding(self.mesh, PartitionSpec("trials")))
