"""The built-in optimizers, and support for any optax transformation."""

from collections.abc import Callable
from typing import Any, TypeAlias

import optax

from zoo.engine.task import Settings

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
    if optimizer == "adam":
        return optax.adam(lr, h["beta1"], h["beta2"], h["epsilon"])
    if optimizer == "adamw":
        is_weight = {name: name in h["net"].weights for name in h["net"].parameters}
        moments = h["beta1"], h["beta2"], h["epsilon"]
        return optax.adamw(lr, *moments, weight_decay=h["weight_decay"], mask=is_weight)
    if optimizer == "rmsprop":
        return optax.rmsprop(lr, decay=h["beta2"], eps=h["epsilon"], eps_in_sqrt=False)
    if optimizer in LINEAR:
        return optax.sgd(lr, momentum=h["beta1"] if optimizer == "momentum" else None)
    if callable(lr):  # the user's function expects a number, so call it again at each step
        return optax.inject_hyperparams(lambda rate: optimizer(rate))(lr)
    return optimizer(lr)


def has_own_learning_rate(optimizer: Optimizer) -> bool:
    return hasattr(optimizer, "update")


def name_of(optimizer: Optimizer) -> str:
    name = optimizer if isinstance(optimizer, str) else getattr(optimizer, "__name__", "")
    return name if name.isidentifier() else "optax"
