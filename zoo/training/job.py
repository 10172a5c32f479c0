"""What one network and the ensemble have in common: their settings, and their results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from zoo import nn
from zoo.engine import Tracker
from zoo.errors import Advice
from zoo.metrics import Scores
from zoo.model.predictor import Predictor
from zoo.training.encoded import Fold


class TrainingSettings(Protocol):
    """`Hyperparameters` or `Ensemble`. Its `str` describes it to the user."""

    @property
    def net(self) -> nn.Architecture: ...
    @property
    def batch_size(self) -> int | None: ...
    @property
    def keep_best(self) -> bool: ...
    @property
    def is_ensemble(self) -> bool: ...
    def as_json(self) -> dict[str, Any]: ...


class Job(NamedTuple):
    """A training whose data is encoded and whose settings are chosen."""

    settings: TrainingSettings
    fold: Fold
    train: Callable[[Tracker, str], Trained]
    """Takes a digest of the data, which names the checkpoints."""


class HeldOutLogits(NamedTuple):
    rows: Int[np.ndarray, " held_out"]
    logits: Float[np.ndarray, "held_out nL"]


class CrossValidated(NamedTuple):
    rows: Int[np.ndarray, " held_out"]
    """The training rows that are in a fold."""
    logits: Float[np.ndarray, "held_out nL"]
    models: Callable[[], list[tuple[Predictor, Int[np.ndarray, " few"]]]]
    """For each fold, the model that was not trained on it, and its rows."""
    is_reported: bool
    """As the validation score. Not if the user said which share to hold out."""


@dataclass(frozen=True, eq=False)
class Trained:
    model: Predictor
    settings: TrainingSettings
    fold: Fold
    history: dict[str, np.ndarray]
    kept_step: int
    advise: Callable[[Mapping[str, Scores]], tuple[Advice, ...]]
    retrain_by_group: Callable[[Int[np.ndarray, " m"]], HeldOutLogits | None]
    """Trains again with whole groups of the training rows held out. None if that diverges."""
    costs: Mapping[str, float] = field(default_factory=dict)
    """By part of the data, where training saw more than the loss: a penalty, or class weights."""
    cross_validated: CrossValidated | None = None
