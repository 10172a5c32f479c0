"""The `auto` and `textbook` recipes, which give the default of every hyperparameter."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from zoo import nn
from zoo.config import MAX_STEPS, Config
from zoo.config.spelling import flag
from zoo.errors import InputError
from zoo.training import network, optimizers
from zoo.training.initializers import Initializer, choose_initializer, linear_fit_for, max_gain
from zoo.training.preparation import EncodedData

_TEXTBOOK_HIDDEN = (32, 16)
_AUTO_HIDDEN = (256, 256)
_CONV_HIDDEN = (128,)
_CONV_LEARNING_RATE, _CONV_L2_STRENGTH = 0.002, 7.0

_COMMON_DEFAULTS = Config(gradients="autodiff", seed=0, dtype="float32", precision="full")
_OPTIMIZER_DEFAULTS = Config(beta1=0.9, beta2=0.999, epsilon=1e-8, weight_decay=0.01)
_TEXTBOOK = Config(optimizer="gd", lr=0.005, l2=0.0, epochs=2000, schedule="constant")

CONTINUOUS = ("lr", "l2", *optimizers.OPTIONS)
"""Trainings that differ only in these options and in their seeds run in one compiled program."""


@dataclass(frozen=True)
class Hyperparameters:
    """Every setting of one network's training, with all defaults filled in."""

    net: nn.Architecture
    initializer: Initializer
    gradients: str
    optimizer: optimizers.Optimizer
    lr: float
    l2: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    augment: str
    steps: int
    batch_size: int | None
    """None for the full batch."""
    schedule: str
    keep_best: bool
    seed: int
    dtype: str
    precision: str
    allow_gram: bool

    is_ensemble = False

    @property
    def continuous(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in CONTINUOUS}

    @property
    def structure(self) -> "Hyperparameters":
        """A copy with the seed and the continuous options set to 0."""
        zeros: Any = dict.fromkeys(CONTINUOUS, 0)
        return replace(self, seed=0, **zeros)

    @property
    def optimizer_settings(self) -> dict[str, Any]:
        """What `optimizers.build` needs besides the continuous options."""
        names = ("net", "optimizer", "schedule")
        return {name: getattr(self, name) for name in names} | {"length": float(self.steps)}

    def as_json(self) -> dict[str, Any]:
        return {n: value for n, value in vars(self).items() if n not in ("net", "initializer")}

    def __str__(self) -> str:
        net = self.net
        norm = "batch norm, " if net.batch_norm else ""
        dropout = f"dropout {net.dropout:g}, " if net.dropout else ""
        decay = f"weight decay {self.weight_decay:.3g}, " if self.optimizer == "adamw" else ""
        images = {"flip": "flipped", "shift": "shifted", "both": "flipped and shifted"}
        augmented = f", images {images[self.augment]} at random" if self.augment in images else ""
        hidden = f"{','.join(dict.fromkeys(net.activations))} hidden, " if net.activations else ""
        batch = f"batches of {self.batch_size}" if self.batch_size else "the full batch"
        lr = f"learning rate {self.lr:.3g} ({self.schedule}), "
        return (
            f"{net.name} ({net.parameter_count:,} parameters): "
            f"{hidden}{norm}{dropout}{net.output} output, {net.loss} loss\n"
            f"{self.steps:,} {optimizers.name_of(self.optimizer)} steps on {batch}, "
            f"{'' if optimizers.has_own_learning_rate(self.optimizer) else lr}l2 {self.l2:.3g}, "
            f"{decay}{self.gradients} gradients, {self.dtype}{augmented}"
        )


def unused_options(options: Config) -> dict[str, str]:
    """Maps each given option that has no effect to the option that would enable it."""
    optimizer = options.get("optimizer", "gd" if options.get("recipe") == "textbook" else "adam")
    needs = {
        name: f"--optimizer {users[-1]}"
        for name, users in optimizers.OPTIONS.items()
        if optimizer not in users
    }
    needs |= {} if options.get("loss") == "huber" else {"huber_delta": "--loss huber"}
    needs |= {} if "conv" in options else {"augment": "--conv"}
    return {name: need for name, need in needs.items() if name in options}


def require_used(options: Config) -> None:
    if unused := unused_options(options):
        name, need = unused.popitem()
        raise InputError(f"{flag(name)} has no effect here. Leave it out, or add {need}.")


def resolve(options: Config, encoded: EncodedData) -> Hyperparameters:
    """Fills in every option that the user left out, and checks that they fit together."""
    require_used(options)
    inputs, target, textbook = encoded.inputs, encoded.target, options.get("recipe") == "textbook"
    if "conv" in options and inputs.extracts_features:
        raise InputError("--conv learns its own features from the pixels. Leave out --features.")
    output = network.default_output(target)
    hidden = _TEXTBOOK_HIDDEN if textbook else _CONV_HIDDEN if "conv" in options else _AUTO_HIDDEN
    shape = inputs.schema.shape
    net = network.architecture(options, inputs.names, target.width, output, hidden, shape)
    # Images need no early stopping: the penalty is enough, and a small stopping set is noisy.
    keeps_last = textbook or inputs.extracts_features or net.conv
    keep = options.get("keep", "last" if keeps_last else "best")
    encoded = encoded.for_training(keep == "best" and encoded.validation is not None)
    if options.get("keep") == "best" and not encoded.stopping:
        fix = "Add rows, or use --keep last." if encoded.validation else "Add --validation 0.2."
        raise InputError(f"Keeping the best epoch needs validation data and enough rows. {fix}")
    recipe = _TEXTBOOK | {"batch_size": encoded.m} if textbook else _auto(options, net, encoded)
    if options.get("optimizer") == "rmsprop":
        recipe["beta2"] = 0.9
    chosen: dict[str, Any] = {**_COMMON_DEFAULTS, **_OPTIMIZER_DEFAULTS, **recipe, **options}

    batch_size = min(chosen["batch_size"], encoded.m)
    if net.batch_norm and batch_size == 1:
        raise InputError("Batch norm outputs only zeros for a batch of one. Use --batch-size 32.")
    steps = options.get("steps") or chosen["epochs"] * math.ceil(encoded.m / batch_size)
    if steps > MAX_STEPS:
        raise InputError(f"That is {steps:,} steps; the limit is {MAX_STEPS:,}. Use fewer epochs.")
    has_own_rate = optimizers.has_own_learning_rate(chosen["optimizer"])
    if has_own_rate and ("lr" in options or "schedule" in options):
        raise InputError(
            "This optimizer has its own learning rate, so --lr and --schedule have no effect. "
            "Leave them out, or give a function of the learning rate, such as `optax.adamw`."
        )
    chosen |= {
        "net": net,
        "initializer": choose_initializer(options, net),
        "weight_decay": chosen["weight_decay"] if chosen["optimizer"] == "adamw" else 0.0,
        "augment": options.get("augment", "none"),
        "steps": steps,
        "batch_size": batch_size if batch_size < encoded.m else None,
        "keep_best": encoded.stopping is not None,
        "allow_gram": options.get("gram", True),
    }
    return Hyperparameters(*(chosen[field.name] for field in fields(Hyperparameters)))


def _auto(options: Config, net: nn.Architecture, encoded: EncodedData) -> Config:
    m, optimizer = encoded.m, options.get("optimizer", "adam")
    # Each step updates the weights of every category, so many categories need larger batches.
    ideal_batch = max(math.sqrt(m), encoded.inputs.is_looked_up.sum() / 32)
    default_batch = min(m, 512, max(32, 2 ** round(math.log2(ideal_batch))))
    # A very small last batch would be a very noisy step.
    if 0 < m % default_batch < default_batch / 8:
        default_batch = math.ceil(m / math.ceil(m / default_batch))
    batch_size = min(m, options.get("batch_size", default_batch))
    # A smaller batch has noisier gradients, so it gets more steps and a lower learning rate.
    noise_ratio = math.sqrt(default_batch / batch_size)
    steps = _steps(net, encoded, default_batch) * noise_ratio * (4 if optimizer == "gd" else 1)
    # If the initial linear fit is nearly right, the usual learning rate would only add noise.
    linear = None if "init" in options else linear_fit_for(net, encoded)
    lr_factor = min(1, max(10 * linear.unexplained, 0.01)) if linear else 1
    return Config(
        optimizer=optimizer,
        lr=default_learning_rate(net, optimizer) / max(1, noise_ratio) * lr_factor,
        l2=0.0 if optimizer == "adamw" else default_l2(net, encoded),
        epochs=math.ceil(steps / math.ceil(m / batch_size)),
        batch_size=batch_size,
        schedule="cosine",
        beta2=0.95,
        weight_decay=0.1,
    )


def _steps(net: nn.Architecture, encoded: EncodedData, batch_size: int) -> float:
    """50 epochs, falling to 10 for large data sets. Small ones get a minimum number of steps."""
    m = encoded.m
    if net.conv:  # a step costs far more, and flips and shifts keep the later epochs useful
        return min(80, max(4, 150_000 / m)) * m / batch_size
    epochs = min(20 if encoded.inputs.extracts_features else 50, max(10, 2e6 / m))
    return max(epochs * m / batch_size, min(1200, 3e8 / net.parameter_count))


def default_learning_rate(net: nn.Architecture, optimizer: optimizers.Optimizer) -> float:
    """Lower for wide or deep networks, since a step moves all of a unit's weights at once."""
    lr = _CONV_LEARNING_RATE if net.conv else 1 / max(net.sizes[:-1])
    if optimizer not in optimizers.LINEAR:
        return min(0.03, lr) / _depth(net)
    # Gradient descent is limited by the curvature, which for cross-entropy is at most 1/4.
    return min(0.1, 1.5 * lr / _depth(net)) * (4 if net.loss == "cross-entropy" else 1)


def default_l2(net: nn.Architecture, encoded: EncodedData) -> float:
    """The L2 penalty is a prior on the weights, so it falls as 1 / m.

    It grows with the number of inputs, since more inputs give more ways to fit noise.
    """
    if net.conv:
        return _CONV_L2_STRENGTH / encoded.m
    n0 = net.sizes[0]
    strength = min(2 / 3 * math.sqrt(n0), n0**2 / 48)
    if net.L == 1 and encoded.inputs.extracts_features:
        strength = n0 / 16  # image features are strongly correlated, and no layer combines them
    # The same fit needs larger weights with many outputs, or with an activation of low slope.
    weight_size = max(1, net.sizes[-1] / 3) * max_gain(net) ** 2
    # A deep network learns late, and the penalty must not shrink its weights to 0 before then.
    return strength / weight_size / _depth(net) ** 3 / encoded.m


def _depth(net: nn.Architecture) -> float:
    """The depth relative to that of the default network, and at least 1."""
    return max(1, net.L / (len(_AUTO_HIDDEN) + 1))
