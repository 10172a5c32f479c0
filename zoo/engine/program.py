"""What is compiled: a task's functions, and the settings that cannot be traced."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend import core

from zoo.engine import batches, cpu, memory, modules
from zoo.engine.task import (
    Data,
    Evaluate,
    Gradients,
    Loss,
    Masked,
    Optimizer,
    Params,
    Scalar,
    Settings,
    Task,
    Trial,
)
from zoo.errors import InputError


@dataclass(frozen=True)
class Static:
    """Untraced settings, wrapped to be hashable as a key of the compilation cache."""

    identity: tuple[Hashable, ...]
    values: Settings = field(compare=False)

    @staticmethod
    def of(settings: Settings, traced: Iterable[str]) -> "Static":
        values = {name: value for name, value in settings.items() if name not in traced}
        return Static(tuple((name, _identity(value)) for name, value in values.items()), values)


@dataclass(frozen=True)
class Program:
    """The computation shared by trials that differ only in their seeds and traced floats."""

    loss: Loss
    optimizer: Optimizer
    evaluate: Evaluate | None
    gradients: Gradients | None
    masked: Masked | None
    static: Static
    traced: tuple[str, ...]
    batch_size: int | None
    keep_best: bool
    scores_training_rows: bool
    model_state: tuple[str, ...] = ()
    """The entries of `params` that the loss updates, and the optimizer never sees."""
    module_state: modules.Paths = frozenset()
    """The leaves of NNX modules that the optimizer never sees. The loss updates them in place."""
    metrics: tuple[tuple[str, bool], ...] = ()
    """The name of each entry of `evaluate`, and whether it is a scalar."""
    is_random: bool = True
    """Whether a step uses its random key."""
    convolves_on_cpu: bool = False
    step_bytes: int = 1
    """A rough measure of the work in one trial's step: the size of all its traced values."""

    def settings(self, floats: Settings, data: Data) -> Settings:
        # Weakly typed, as Python's floats are, so that they do not widen a model's own dtype.
        weak = {name: jax.lax.full_like(0.0, value) for name, value in floats.items()}
        return self.static.values | weak | dict(data.constants or {})

    def trained(self, params: Params) -> Params:
        if self.module_state:
            params = modules.without(params, self.module_state)
        if not self.model_state:
            return params
        return {name: value for name, value in params.items() if name not in self.model_state}

    def merged(self, model_state: Params, trained: Params) -> Params:
        if self.module_state:
            trained = modules.with_state(trained, model_state, self.module_state)
        return {**model_state, **trained} if self.model_state else trained

    def cost_and_state(self, params: Params, result: Any) -> tuple[Scalar, Params]:
        """Splits the loss function's result into the cost and the new state for `merged`."""
        cost, updates = result if isinstance(result, tuple) else (result, {})
        if self.module_state:
            return cost, {**params, **updates} if updates else params
        return cost, updates


def floats_of(settings: Settings) -> tuple[str, ...]:
    return tuple(name for name, value in settings.items() if isinstance(value, float | np.floating))


def program_for(task: Task, data: Data, trial: Trial) -> tuple[Program, Params]:
    """Traces the task, and returns its program and the shapes of its parameters.

    Every float setting is traced unless the task needs its concrete value, as flax's `Dropout` does
    for its rate.
    """
    floats = floats_of(trial.settings)
    with suppress(Exception):  # tracing can fail in many ways; a real bug raises again below
        return _traced(task, data, trial, floats)
    try:
        program, shapes = _traced(task, data, trial, ())
    except KeyError as error:
        error.add_note(f"The trial has only the settings given in `over`: {list(trial.settings)}.")
        raise
    for name in floats:
        with suppress(Exception):
            program, shapes = _traced(task, data, trial, (*program.traced, name))
    return program, shapes


def first_update(optimizer: optax.GradientTransformation, params: Params) -> Any:
    """Runs `init` and `update` so that they can be traced. The values are meaningless."""
    optimizer = optax.with_extra_args_support(optimizer)
    extra = {"value": jnp.zeros(()), "grad": params, "value_fn": lambda params: jnp.zeros(())}
    return optimizer.update(params, optimizer.init(params), params, **extra)


def _traced(
    task: Task, data: Data, trial: Trial, traced: tuple[str, ...]
) -> tuple[Program, Params]:
    functions = task.loss, task.optimizer, task.evaluate, task.gradients, task.masked
    static = Static.of(trial.settings, traced)
    options = trial.batch_size, trial.keep_best, task.scores_training_rows
    program = Program(*functions, static, traced, *options)

    def once(key: Any, init_key: Any, floats: Settings, data: Data, params: Params) -> Any:
        h = program.settings(floats, data)
        params = jax.tree.map(jnp.asarray, task.init(init_key, h)) if task.jit_init else params
        batch = batches.window(data.train, 0, trial.batch_size or batches.count(data.train))
        result = task.loss(modules.copied(params), batch, key, h)
        stateful = _with_state(program, params, result)
        first_update(task.optimizer(h), stateful.trained(params))

        def forward(params: Params) -> tuple[Scalar, Params]:
            if task.gradients:
                return stateful.cost_and_state(params, task.gradients(params, batch, key, h)[0])
            return stateful.cost_and_state(params, task.loss(params, batch, key, h))

        if stateful.module_state:
            modules.refuse_discarded_updates(forward, params, stateful.module_state)
        if task.gradients:
            task.gradients(modules.copied(params), batch, key, h)
        metrics = task.evaluate(modules.copied(params), batch, h) if task.evaluate else {}
        return params, result, dict(metrics)

    key = jax.eval_shape(jax.random.key, 0)
    start = None if task.jit_init else task.init(jax.random.key(trial.seed), trial.settings)
    floats = {name: float(trial.settings[name]) for name in traced}
    closed, (params, result, metrics) = jax.make_jaxpr(once, return_shape=True)(
        key, key, floats, data, start
    )
    jaxpr = closed.jaxpr
    return replace(
        _with_state(program, params, result),
        metrics=tuple(
            (name, getattr(value, "shape", None) == ()) for name, value in metrics.items()
        ),
        is_random=any(used is jaxpr.invars[0] for eqn in jaxpr.eqns for used in eqn.invars),
        step_bytes=max(1, _traced_bytes(jaxpr)),
        convolves_on_cpu=jax.default_backend() == "cpu" and cpu.has_convolution(jaxpr),
    ), params


def _traced_bytes(jaxpr: core.Jaxpr) -> int:
    values = (value.aval for eqn in jaxpr.eqns for value in eqn.outvars)
    return memory.nbytes([a for a in values if isinstance(a, jax.core.ShapedArray)]) + sum(
        eqn.params.get("length", 1) * _traced_bytes(inner)  # a scan has a length
        for eqn in jaxpr.eqns
        for inner in core.jaxprs_in_params(eqn.params)
    )


def _with_state(program: Program, params: Params, result: Any) -> Program:
    program = replace(program, model_state=_model_state(params, result))
    modules.refuse_equinox_state(program.trained(params))
    return replace(program, module_state=modules.nnx_state(program.trained(params)))


def _model_state(params: Params, result: Any) -> tuple[str, ...]:
    cost, updates = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if getattr(cost, "shape", None) != ():
        raise InputError(
            f"A task's loss must return one number, the mean over the batch, not {cost}."
        )
    entries = params if isinstance(params, dict) else {}
    if not isinstance(updates, dict) or not updates.keys() <= entries.keys():
        raise InputError(
            "Besides the cost, a task's loss may return only a dict of new values for entries of "
            "the dict `params`. Return metrics from the task's `evaluate` instead."
        )
    return tuple(updates)


def _identity(value: object) -> Hashable:
    """Includes the type, because 1 == True. Unhashable values are compared by identity."""
    try:
        return hash(value), type(value), value
    except TypeError:
        return id(value)
