"""What one network and the ensemble have in common: their settings, and their results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from zoo import nn
from zoo.engine import Tracker
from zoo.errors import Advice
from zoo.metrics import Scores
from zoo.model.predictor import Predictor
from zoo.training.encoded import PreparedFold
from zoo.training.importance import HeldOut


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
    fold: PreparedFold
    train: Callable[[Tracker, str], Trained]
    """Takes a tracker and a digest of the data, which names the checkpoints."""


class HeldOutLogits(NamedTuple):
    """The logits of some training rows, from models that were not trained on those rows."""

    rows: Int[np.ndarray, " held_out"]
    logits: Float[np.ndarray, "held_out nL"]


@dataclass(frozen=True, eq=False)
class Trained:
    model: Predictor
    settings: TrainingSettings
    fold: PreparedFold
    history: dict[str, np.ndarray]
    kept_step: int
    advise: Callable[[Mapping[str, Scores]], tuple[Advice, ...]]
    retrain_by_group: Callable[[Int[np.ndarray, " m"]], HeldOutLogits | None]
    """Trains again with whole groups of the training rows held out. None if that is impossible."""
    costs: Mapping[str, float] = field(default_factory=dict)
    """The final cost on each split, including any penalty and class weights."""
    out_of_fold: HeldOutLogits | None = None
    fold_models: Sequence[HeldOut] = ()
    """After cross-validation, each fold's rows and the model that was trained without them."""
