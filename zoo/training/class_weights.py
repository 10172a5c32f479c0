"""Class weights. They change which class is predicted, while the probabilities stay calibrated."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float

from zoo.data import Target
from zoo.errors import InputError, unknown
from zoo.metrics import by_class
from zoo.model.predictor import Predictor, logits_of

ClassWeight = str | Mapping[Any, float]
ByClass = Float[np.ndarray, " classes"]

_MAX_ITERATIONS = 200


def sample_weights(
    class_weight: ClassWeight, target: Target, y: Float[np.ndarray, "m nL"]
) -> Float[np.ndarray, "m _"]:
    """Each example gets the weight of its class. Multilabel targets get one weight per label."""
    positive, negative = _weights(class_weight, target)
    if target.task == "labels":
        return np.where(y == 1, positive, negative)
    return np.asarray(by_class(target, y) @ positive)[:, None]


def with_weighted_decisions(class_weight: ClassWeight, target: Target) -> Target:
    """Makes a model that was trained without weights predict the classes a weighted one would."""
    positive, negative = _weights(class_weight, target)
    if len(positive) != target.width:  # two classes share one output
        positive, negative = positive[1:], np.maximum(positive[:1], 1e-30)
    return replace(target, odds=tuple((positive / negative).tolist()))


def calibrated(
    model: Predictor,
    class_weight: ClassWeight,
    x: np.ndarray,
    y: Float[np.ndarray, "m nL"],
    row_weights: Float[np.ndarray, " m"] | None,
) -> Predictor:
    """Removes the effect of weighted training from the probabilities, but not from the predictions.

    A weight multiplies the odds of its class, which is the same as adding to its output bias. So
    the biases are shifted until the mean probabilities on these rows equal the class frequencies.
    """
    from scipy.special import expit, softmax

    Z, output = model.logits(x).astype(np.float64), model.net.output
    target_logits = logits_of(np.average(y, 0, row_weights), output, 0.5 / len(y))
    shift = np.zeros(Z.shape[1])
    for _ in range(_MAX_ITERATIONS):
        A = softmax(Z + shift, axis=1) if output == "softmax" else expit(Z + shift)
        shift += (error := target_logits - logits_of(np.average(A, 0, row_weights), output))
        if np.abs(error).max() < 1e-6:
            break
    b = f"b{model.net.L}"
    params = model.params | {b: (model.params[b] + shift[:, None]).astype(model.dtype)}
    target = replace(model.target, odds=tuple(np.exp(-shift.clip(-50, 50)).tolist()))
    if output == "sigmoid" and target.task == "classes" and target.width > 1:
        # In one-vs-all each output has different negative classes, so the shifts do not compare.
        target = with_weighted_decisions(class_weight, target)
    return replace(model, params=params, target=target)


def _weights(class_weight: ClassWeight, target: Target) -> tuple[ByClass, ByClass]:
    """For each class or label, the weight of a positive example and that of a negative one."""
    if target.task == "quantity":
        raise InputError(
            "Class weights need classes, but this is a regression target. "
            "Leave them out, or use --output softmax."
        )
    frequencies = by_class(target, np.array([target.mean]))[0]
    if not (isinstance(class_weight, str) and class_weight == "balanced"):
        return _given_weights(class_weight, target), np.ones(len(frequencies))
    # A class that is always or never present cannot be balanced.
    frequencies = np.where((frequencies > 0) & (frequencies < 1), frequencies, 0.5)
    if target.task == "labels":
        return 1 / frequencies / 2, 1 / (1 - frequencies) / 2
    return 1 / frequencies / len(frequencies), np.ones(len(frequencies))


def _given_weights(given: ClassWeight, target: Target) -> ByClass:
    if not isinstance(given, Mapping):
        raise InputError(f"Class weights must be 'balanced' or CLASS=WEIGHT pairs, not {given!r}.")
    weights = {str(name): 1.0 for name in target.classes}
    for name, weight in given.items():
        key = next((str(c) for c in target.classes if c == name), str(name))
        if key not in weights:
            raise unknown("class", name, weights)
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise InputError(f"The weight of class {name!r} must be 0 or more, not {weight!r}.")
        weights[key] = float(weight)
    if not any(weights.values()):
        raise InputError("Every class has the weight 0. Give at least one a positive weight.")
    return np.array(list(weights.values()))
