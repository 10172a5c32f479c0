"""What the controls choose and the URL holds. Text from either is validated here."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from zoo.errors import InputError, unknown
from zoo.nn import ACTIVATIONS, INITS
from zoo.playground.network import ACTIVATION_MISTAKES, DENSE_MISTAKES, OPTIMIZERS
from zoo.playground.points import BUILT_IN

UPLOADED = "your CSV"
MAX_LAYERS, MAX_UNITS = 6, 8
CHOICES: dict[str, list[Any]] = {
    "data": [*BUILT_IN, UPLOADED],
    "activation": [*ACTIVATIONS],
    "init": [*INITS],
    "optimizer": [*OPTIMIZERS],
    "learning_rate": [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30],
    "mistake": ["none", *ACTIVATION_MISTAKES, *DENSE_MISTAKES],
    "seed": [*range(10)],
    "speed": [1, 3, 10, 30, 100],
    "lines": ["weights", "gradients"],
}
LIVE_SETTINGS = {"learning_rate", "mistake", "speed", "lines"}
"""Changing any other setting restarts the training."""


class Settings(NamedTuple):
    data: str = "flower"
    hidden: tuple[int, ...] = (8, 8)
    activation: str = "tanh"
    init: str = "xavier"
    optimizer: str = "adam"
    learning_rate: float = 0.01
    mistake: str = "none"
    seed: int = 0
    speed: int = 3
    """Training steps per frame."""
    lines: str = "weights"
    """What the lines between the units show."""

    def as_text(self) -> dict[str, str]:
        texts = {name: str(value) for name, value in self._asdict().items()}
        return texts | {"hidden": ",".join(map(str, self.hidden))}


def parse_settings(texts: Mapping[str, str]) -> Settings:
    """The inverse of `Settings.as_text`. Absent settings keep their defaults."""
    settings = Settings(**{name: _parse(name, text) for name, text in texts.items()})
    if settings.mistake in ACTIVATION_MISTAKES and not settings.hidden:
        raise InputError("This mistake is in an activation, so it needs a hidden layer.")
    return settings


def _parse(name: str, text: str) -> Any:
    if name == "hidden":
        widths = re.findall(r"[^,\s]+", text)
        if len(widths) > MAX_LAYERS or set(widths) - set(map(str, range(1, MAX_UNITS + 1))):
            raise InputError(f"Use up to {MAX_LAYERS} layers of 1 to {MAX_UNITS} units, as in 8,4.")
        return tuple(map(int, widths))
    if name not in CHOICES:
        raise unknown("setting", name, Settings._fields)
    choices = {str(choice): choice for choice in CHOICES[name]}
    if text not in choices:
        raise unknown(name, text, choices)
    return choices[text]
