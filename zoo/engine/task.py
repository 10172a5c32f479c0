"""All that the engine knows of a model: three functions, and the trials to run them for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from jaxtyping import Array, Bool, Float, PRNGKeyArray

if TYPE_CHECKING:
    import optax

Params: TypeAlias = Any
"""Any pytree of arrays."""
Batch: TypeAlias = Any
"""A pytree of arrays, with examples along the first axis."""
Settings: TypeAlias = dict[str, Any]
"""One trial's settings, `h`."""
Scalar: TypeAlias = Float[Array, ""]

Init: TypeAlias = Callable[[PRNGKeyArray, Settings], Params]
Loss: TypeAlias = Callable[[Params, Batch, PRNGKeyArray, Settings], Any]
Gradients: TypeAlias = Callable[[Params, Batch, PRNGKeyArray, Settings], tuple[Any, Params]]
Evaluate: TypeAlias = Callable[[Params, Batch, Settings], Mapping[str, Array]]
Masked: TypeAlias = Callable[[Batch, Bool[Array, " size"]], Batch]
Optimizer: TypeAlias = Callable[[Settings], "optax.GradientTransformation"]

EVALUATION_COST = "evaluation_cost"
"""The name under which `evaluate`'s cost on the training data is scored, beside the loss."""


@dataclass(frozen=True)
class Task:
    """A model, its loss and its optimizer, as pure functions of one trial's settings `h`.

    >>> import jax.numpy as jnp, optax, zoo
    >>> task = Task(
    ...     init=lambda key, h: jnp.zeros(()),
    ...     loss=lambda mean, batch, key, h: jnp.mean((batch - mean) ** 2),
    ...     optimizer=lambda h: optax.sgd(h["lr"]),
    ... )
    >>> result = zoo.sweep_task(task, jnp.arange(5.0), {"lr": [0.001, 0.5]}, steps=10)
    >>> result.best["lr"], float(result.params(result.best))
    (0.5, 2.0)
    """

    init: Init
    """`(key, h) -> params`. The key is `jax.random.key(seed)`."""
    loss: Loss
    """`(params, batch, key, h) -> cost`, the mean over the batch. Each step has a new key.

    A model with state returns `(cost, updates)`, where `updates` is a dict of new values for some
    entries of the dict `params`. Those entries are replaced at each step, and are not trained.
    A flax NNX module updates its own state in place, and only its `nnx.Param`s are trained.
    """
    optimizer: Optimizer
    """`h -> ` any optax transformation."""
    evaluate: Evaluate | None = None
    """`(params, batch, h) -> {name: mean over the batch}`, with the model in inference mode.

    An entry named `cost` ranks the settings: on the validation data if there is any, and otherwise
    on the training data. Without one, `loss` ranks them. With one named `penalty` too, the final
    training cost is their sum.
    """
    gradients: Gradients | None = None
    """A hand-written `jax.value_and_grad(loss)`."""
    masked: Masked | None = None
    """`(batch, is_real) -> ` a batch in which only the real examples count.

    An epoch's short last batch is then padded, which saves compiling a second step for its shape.
    """
    jit_init: bool = True
    """False calls `init` outside `jit`, once for each trial, so that it may use NumPy."""
    scores_training_rows: bool = False
    """Each validation also scores some training rows, which gives two curves of one measure."""
    max_cost_growth: float | None = None
    """Ending this many times above the initial cost counts as divergence.

    By default only non-finite costs do, since an arbitrary loss may be negative or may rise.
    """


class Data(NamedTuple):
    train: Batch
    validation: Batch | None = None
    constants: Mapping[str, Any] | None = None
    """Arrays that join every trial's `h`, and so are not compiled into the program."""
    stopping: Batch | None = None
    """Neither trained on nor reported: they choose the best step.

    The minimum of a noisy curve is biased low, so the validation rows must not choose it.
    """


@dataclass(frozen=True, eq=False)
class Trial:
    """One training."""

    id: str
    """A digest of all that decides its result. Checkpoints are named by it."""
    settings: Settings
    seed: int
    steps: int
    batch_size: int | None = None
    """None for the full batch."""
    keep_best: bool = False
    """Keep the parameters with the lowest cost on the stopping rows, and not the last."""
    validations: int = 100
    """At most so many, at the ends of epochs."""
