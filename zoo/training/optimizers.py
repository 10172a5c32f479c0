"""The built-in optimizers, and support for any optax transformation."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax

from zoo.engine.task import Params, Settings

Optimizer: TypeAlias = str | optax.GradientTransformation | Callable[[Any], Any]
"""A name, a transformation, or a function of the learning rate, such as `optax.adamw`."""

LINEAR = ("gd", "momentum")
"""The optimizers whose updates are known to be linear in the gradients."""
OPTIONS = {
    "beta1": ("momentum", "adam", "adamw"),
    "beta2": ("rmsprop", "adam", "adamw"),
    "epsilon": ("rmsprop", "adam", "adamw"),
    "weight_decay": ("adamw",),
}
"""Each optimizer option, with the optimizers that use it."""


def build(h: Settings) -> optax.GradientTransformation:
    optimizer, lr = h["optimizer"], h["lr"]
    if has_own_learning_rate(optimizer):
        return optimizer
    if h["schedule"] == "cosine":
        # The number of steps is traced, and optax does not accept a traced `decay_steps`.
        decay = optax.cosine_decay_schedule(1.0, decay_steps=1)
        lr = lambda step: h["lr"] * decay(step / h["length"])  # noqa: E731
    if optimizer in ("adam", "adamw"):
        parts = [scale_by_adam(h["beta1"], h["beta2"], h["epsilon"])]
        if optimizer == "adamw":  # decoupled: Adam's scaling must not apply to the decay
            is_weight = {name: name in h["net"].weights for name in h["net"].parameters}
            parts.append(optax.add_decayed_weights(h["weight_decay"], is_weight))
        return optax.chain(*parts, optax.scale_by_learning_rate(lr))
    if optimizer == "rmsprop":
        return optax.rmsprop(lr, decay=h["beta2"], eps=h["epsilon"], eps_in_sqrt=False)
    if optimizer in LINEAR:
        return optax.sgd(lr, momentum=h["beta1"] if optimizer == "momentum" else None)
    if callable(lr):  # the user's function expects a number, so call it anew at each step
        return optax.inject_hyperparams(lambda rate: optimizer(rate))(lr)
    return optimizer(lr)


def scale_by_adam(b1: float, b2: float, eps: float) -> optax.GradientTransformation:
    """`optax.scale_by_adam`, with one division per weight instead of three.

    The two bias corrections are folded into scalars, as in section 2 of Kingma and Ba (2015).
    """

    def update(gradients: Params, state: Any, params: Params = None) -> tuple[Params, Any]:
        t = state.count + 1
        mu = optax.tree.update_moment(gradients, state.mu, b1, 1)
        nu = optax.tree.update_moment(gradients, state.nu, b2, 2)
        root = jnp.sqrt(1 - b2**t)
        scale = root / (1 - b1**t)
        updates = jax.tree.map(lambda m, v: scale * m / (jnp.sqrt(v) + eps * root), mu, nu)
        return updates, state._replace(count=t, mu=mu, nu=nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def has_own_learning_rate(optimizer: Optimizer) -> bool:
    return hasattr(optimizer, "update")


def name_of(optimizer: Optimizer) -> str:
    name = optimizer if isinstance(optimizer, str) else getattr(optimizer, "__name__", "")
    return name if name.isidentifier() else "optax"
