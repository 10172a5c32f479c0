"""Class weights change what is decided. The probabilities should stay those of the data."""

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

Asked = str | Mapping[Any, float]
ByClass = Float[np.ndarray, " classes"]

_MOST_ROUNDS = 200


def of_rows(asked: Asked, target: Target, y: Float[np.ndarray, "m nL"]) -> Float[np.ndarray, "m _"]:
    """An example weighs what its class does. With several labels, each is weighted on its own."""
    present, absent = _weights(asked, target)
    if target.task == "labels":
        return np.where(y == 1, present, absent)
    return np.asarray(by_class(target, y) @ present)[:, None]


def in_decisions(asked: Asked | None, target: Target) -> Target:
    """A model that is trained without weights, and decides as the best weighted one would."""
    if asked is None:
        return target
    present, absent = _weights(asked, target)
    odds = (
        present / absent if len(present) == target.width else present[1:] / max(present[0], 1e-30)
    )
    return replace(target, odds=tuple(odds.tolist()))


def calibrated(
    model: Predictor,
    asked: Asked,
    x: np.ndarray,
    y: Float[np.ndarray, "m nL"],
    row_weights: Float[np.ndarray, " m"] | None,
) -> Predictor:
    """Undoes weighted training in the probabilities, and keeps it in the decisions.

    Weights multiply each class's odds, which is to add to its bias. So the biases are moved back,
    until the probabilities on these rows average the classes' shares.
    """
    from scipy.special import expit, softmax

    Z, output = model.logits(x).astype(np.float64), model.net.output
    wanted, shift = (
        logits_of(np.average(y, 0, row_weights), output, 0.5 / len(y)),
        np.zeros(Z.shape[1]),
    )
    for _ in range(_MOST_ROUNDS):
        A = softmax(Z + shift, axis=1) if output == "softmax" else expit(Z + shift)
        shift += (gap := wanted - logits_of(np.average(A, 0, row_weights), output))
        if np.abs(gap).max() < 1e-6:
            break
    b = f"b{model.net.L}"
    params = model.params | {b: (model.params[b] + shift[:, None]).astype(model.dtype)}
    target = replace(model.target, odds=tuple(np.exp(-shift.clip(-50, 50)).tolist()))
    if output == "sigmoid" and target.task == "classes" and target.width > 1:
        target = in_decisions(asked, target)  # one-vs-all's odds are against different classes
    return replace(model, params=params, target=target)


def _weights(asked: Asked, target: Target) -> tuple[ByClass, ByClass]:
    """For each class or label: the weight of a row that has it, and of one that has not."""
    if target.task == "quantity":
        raise InputError(
            "Class weights need classes, and the target is a quantity. "
            "Drop them, or give --output softmax."
        )
    shares = by_class(target, np.array([target.mean]))[0]
    if not (isinstance(asked, str) and asked == "balanced"):
        return _by_name(asked, target), np.ones(len(shares))
    shares = np.where((shares > 0) & (shares < 1), shares, 0.5)  # else nothing to balance
    if target.task == "labels":
        return 1 / shares / 2, 1 / (1 - shares) / 2
    return 1 / shares / len(shares), np.ones(len(shares))


def _by_name(asked: Asked, target: Target) -> ByClass:
    if not isinstance(asked, Mapping):
        raise InputError(f"Class weights are 'balanced' or CLASS=WEIGHT pairs, not {asked!r}.")
    weights = {str(name): 1.0 for name in target.classes}
    for name, weight in asked.items():
        key = next((str(c) for c in target.classes if c == name), str(name))
        if key not in weights:
            raise unknown("class", name, weights)
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise InputError(f"The weight of class {name!r} must be 0 or more, not {weight!r}.")
        weights[key] = float(weight)
    if not any(weights.values()):
        raise InputError("Every class has the weight 0, so there is nothing to learn. Raise one.")
    return np.array(list(weights.values()))
