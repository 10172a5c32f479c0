"""What a training hands over to be scored, whether of one network or of an ensemble."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zoo.errors import Advice
from zoo.metrics import Scores
from zoo.model.predictor import Predictor
from zoo.training.encoded import Fold
from zoo.training.recipes import Hyperparameters

if TYPE_CHECKING:
    from zoo.training.ensemble import Ensemble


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
    settings: Hyperparameters | Ensemble
    fold: Fold
    history: dict[str, np.ndarray]
    kept_step: int
    advise: Callable[[Mapping[str, Scores]], tuple[Advice, ...]]
    retrain_by_group: Callable[[Int[np.ndarray, " m"]], HeldOutLogits | None]
    """Trains again with whole groups of the training rows held out. None if that diverges."""
    costs: Mapping[str, float] = field(default_factory=dict)
    """By part of the data, where training saw more than the loss: a penalty, or class weights."""
    cross_validated: CrossValidated | None = None
