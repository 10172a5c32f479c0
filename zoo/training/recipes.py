"""The two recipes: what each setting is when the user leaves it out."""

import math
from dataclasses import dataclass, replace
from typing import Any

from zoo import nn
from zoo.config import MAX_STEPS, Config
from zoo.config.spelling import flag
from zoo.errors import InputError
from zoo.training import network, optimizers
from zoo.training.encoded import EncodedData
from zoo.training.start import Start, choose_start, flatness, line_for

TEXTBOOK_HIDDEN = (32, 16)
AUTO_HIDDEN = (256, 256)
CONV_HIDDEN = (128,)
_CONV_RATE, _CONV_PRIOR = 0.002, 7.0

NUMBERS = ("lr", "l2", *optimizers.CONSTANTS)
"""Trainings that differ only in these, and in their seeds, run together."""


@dataclass(frozen=True)
class Hyperparameters:
    """Every setting of one training, with nothing left to a default."""

    net: nn.Architecture
    start: Start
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
    def numbers(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in NUMBERS}

    @property
    def structure(self) -> "Hyperparameters":
        """Without its numbers and its seed."""
        zeros: Any = dict.fromkeys(NUMBERS, 0)
        return replace(self, seed=0, **zeros)

    @property
    def optimizer_settings(self) -> dict[str, Any]:
        """What `optimizers.build` needs besides the `numbers`."""
        names = ("net", "optimizer", "schedule")
        return {name: getattr(self, name) for name in names} | {"length": float(self.steps)}

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("net", "start")}

    def __str__(self) -> str:
        net = self.net
        extras = "batch norm, " * net.batch_norm + f"dropout {net.dropout:g}, " * bool(net.dropout)
        decay = f"weight decay {self.weight_decay:.3g}, " * (self.optimizer == "adamw")
        images = {"none": "", "flip": "flipped", "shift": "shifted", "both": "flipped and shifted"}
        augmented = f", images {images[self.augment]} at random" * (self.augment != "none")
        hidden = f"{','.join(dict.fromkeys(net.activations))} hidden, " if net.activations else ""
        batch = f"batches of {self.batch_size}" if self.batch_size else "the full batch"
        rate = f"lr {self.lr:.3g} ({self.schedule}), "
        return (
            f"{net.name} ({net.parameter_count:,} parameters): "
            f"{hidden}{extras}{net.output} output, {net.loss} loss\n"
            f"{self.steps:,} {optimizers.name_of(self.optimizer)} steps on {batch}, "
            f"{'' if optimizers.has_own_rate(self.optimizer) else rate}l2 {self.l2:.3g}, "
            f"{decay}{self.gradients} gradients, {self.dtype}{augmented}"
        )


def default_hidden(options: Config) -> tuple[int, ...]:
    if options.get("recipe") == "textbook":
        return TEXTBOOK_HIDDEN
    return CONV_HIDDEN if "conv" in options else AUTO_HIDDEN


def unused(options: Config) -> dict[str, str]:
    """Each option that the others leave without effect, with what it needs."""
    optimizer = options.get("optimizer", "gd" if options.get("recipe") == "textbook" else "adam")
    needs = {
        name: f"--optimizer {users[-1]}"
        for name, users in optimizers.CONSTANTS.items()
        if optimizer not in users
    }
    needs |= {} if options.get("loss") == "huber" else {"huber_delta": "--loss huber"}
    needs |= {} if "conv" in options else {"augment": "--conv"}
    return {name: need for name, need in needs.items() if name in options}


def require_used(options: Config) -> None:
    if idle := unused(options):
        name, need = idle.popitem()
        raise InputError(f"{flag(name)} would do nothing here. Leave it out, or add {need}.")


def resolve(options: Config, encoded: EncodedData) -> Hyperparameters:
    require_used(options)
    if "conv" in options and encoded.inputs.extracts_features:
        raise InputError("--conv learns its own features, from the pixels. Leave out --features.")
    target = encoded.target
    net = network.architecture(
        options,
        encoded.inputs.names,
        target.width,
        network.default_output(target),
        default_hidden(options),
        encoded.inputs.schema.shape,
    )
    textbook = options.get("recipe") == "textbook"
    # The penalty is enough for images, and a few stopping rows would pick by luck.
    usual = "last" if textbook or encoded.inputs.extracts_features or net.conv else "best"
    wants_best = options.get("keep", usual) == "best" and encoded.validation is not None
    stopping = encoded.for_early_stopping if wants_best else None
    if options.get("keep") == "best" and not stopping:
        cure = "Add rows, or use --keep last." if wants_best else "Add --validation 0.2."
        raise InputError(f"Keeping the best epoch needs validation data, and rows to spare. {cure}")
    encoded = stopping or encoded
    chosen = (_textbook(encoded) if textbook else _auto(options, net, encoded)) | options

    batch_size = min(chosen["batch_size"], encoded.m)
    if net.batch_norm and batch_size == 1:
        raise InputError("Batch norm turns a batch of one into zeros. Use --batch-size 32.")
    steps = options.get("steps") or chosen["epochs"] * math.ceil(encoded.m / batch_size)
    if steps > MAX_STEPS:
        raise InputError(f"That is {steps:,} steps; the limit is {MAX_STEPS:,}. Use fewer epochs.")
    if optimizers.has_own_rate(chosen["optimizer"]) and {"lr", "schedule"} & options.keys():
        raise InputError(
            "This optimizer has its own rate, so --lr and --schedule would do nothing. Leave them "
            "out, or give a function of the rate, such as `optimizer=optax.adamw`."
        )
    return Hyperparameters(
        net=net,
        start=choose_start(options.get("init"), net, textbook),
        gradients=options.get("gradients", "autodiff"),
        optimizer=chosen["optimizer"],
        lr=chosen["lr"],
        l2=chosen["l2"],
        beta1=options.get("beta1", 0.9),
        beta2=options.get("beta2", 0.9 if chosen["optimizer"] == "rmsprop" else chosen["beta2"]),
        epsilon=options.get("epsilon", 1e-8),
        weight_decay=chosen["weight_decay"] if chosen["optimizer"] == "adamw" else 0.0,
        augment=options.get("augment", "none"),
        steps=steps,
        batch_size=batch_size if batch_size < encoded.m else None,
        schedule=chosen["schedule"],
        keep_best=stopping is not None,
        seed=options.get("seed", 0),
        dtype=options.get("dtype", "float32"),
        precision=options.get("precision", "full"),
        allow_gram=options.get("gram", True),
    )


def _textbook(encoded: EncodedData) -> Config:
    return Config(
        optimizer="gd",
        lr=0.005,
        l2=0.0,
        epochs=2000,
        batch_size=encoded.m,
        schedule="constant",
        beta2=0.999,
        weight_decay=0.01,
    )


def _auto(options: Config, net: nn.Architecture, encoded: EncodedData) -> Config:
    m, optimizer = encoded.m, options.get("optimizer", "adam")
    # A step updates the weights of every category value, so many values call for larger batches.
    suited = max(math.sqrt(m), encoded.inputs.is_looked_up.sum() / 32)
    usual_batch = min(m, 512, max(32, 2 ** round(math.log2(suited))))
    if 0 < m % usual_batch < usual_batch / 8:  # a last batch of a row or two is a very noisy step
        usual_batch = math.ceil(m / math.ceil(m / usual_batch))
    batch_size = min(m, options.get("batch_size", usual_batch))
    # Noise in the gradient goes as this. A smaller batch takes more steps, and shorter ones.
    noise = math.sqrt(usual_batch / batch_size)
    steps = _steps(net, encoded, usual_batch) * noise * (4 if optimizer == "gd" else 1)
    # Where the start is nearly right, steps of the usual size would only add noise to it.
    line = None if "init" in options else line_for(net, encoded)
    left = min(1, max(10 * line.unexplained, 0.01)) if line else 1
    return Config(
        optimizer=optimizer,
        lr=suited_rate(net, optimizer) / max(1, noise) * left,
        l2=0.0 if optimizer == "adamw" else suited_penalty(net, encoded),
        epochs=math.ceil(steps / math.ceil(m / batch_size)),
        batch_size=batch_size,
        schedule="cosine",
        beta2=0.95,
        weight_decay=0.1,
    )


def _steps(net: nn.Architecture, encoded: EncodedData, batch_size: int) -> float:
    """50 epochs, falling to 10 for many rows; and for few, enough steps to get anywhere."""
    m = encoded.m
    if net.conv:  # a step costs far more, and flips and shifts keep the later epochs useful
        return min(80, max(4, 150_000 / m)) * m / batch_size
    epochs = min(20 if encoded.inputs.extracts_features else 50, max(10, 2e6 / m))
    return max(epochs * m / batch_size, min(1200, 3e8 / net.parameter_count))


def suited_rate(net: nn.Architecture, optimizer: optimizers.Optimizer) -> float:
    """A step moves all of a unit's weights at once, so wide layers and many layers need less."""
    lr = _CONV_RATE if net.conv else 1 / max(net.sizes[:-1])
    if optimizer not in optimizers.LINEAR:
        return min(0.03, lr) / _depth(net)
    # Plain descent is bounded by the curvature, and cross-entropy's is at most a quarter.
    return min(0.1, 1.5 * lr / _depth(net)) * (4 if net.loss == "cross-entropy" else 1)


def suited_penalty(net: nn.Architecture, encoded: EncodedData) -> float:
    """A prior on the weights, which more rows outweigh.

    Many inputs give many ways to fit noise. With few, there is little to fit but a curve.
    """
    if net.conv:
        return _CONV_PRIOR / encoded.m
    n0 = net.sizes[0]
    strength = min(2 / 3 * math.sqrt(n0), n0**2 / 48)
    if net.L == 1 and encoded.inputs.extracts_features:
        strength = n0 / 16  # they say much the same, and no hidden layer sums them up
    # The same fit takes more weight with many outputs or a flat activation.
    need = max(1, net.sizes[-1] / 3) * flatness(net) ** 2
    # A deep network finds the signal late, and must not have been shrunk to nothing by then.
    return strength / need / _depth(net) ** 3 / encoded.m


def _depth(net: nn.Architecture) -> float:
    """How many times deeper than the default network it is."""
    return max(1, net.L / (len(AUTO_HIDDEN) + 1))
