"""From members to one model, and to a score for each row that owes nothing to that row."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float

from zoo.config import Config
from zoo.data import Dataset, Target
from zoo.data.features.splitting import fold_numbers
from zoo.engine import Tracker
from zoo.errors import DivergedError
from zoo.predictor import HostParams, Predictor
from zoo.training import class_weights
from zoo.training.advice import health
from zoo.training.encoded import EncodedData, Fold
from zoo.training.ensemble import stacking
from zoo.training.ensemble.candidates import Ensemble, plan
from zoo.training.ensemble.members import Member, starts_of, train_members
from zoo.training.ensemble.merging import summed
from zoo.training.trained import CrossValidated, Trained


def train_ensemble(fold: Fold, options: Config, tracker: Tracker, identity: str) -> Trained:
    """`fold` is encoded without class weights. They change only the decision here."""
    ensemble, encoded = plan(options, fold.encoded)
    target = class_weights.in_decisions(options.get("class_weight"), encoded.target)
    encoded = replace(encoded, target=target)
    number = _fold_numbers(fold.train, target, ensemble)
    folds = int(number.max()) + 1
    # The latest rows matter most, so after a split by time the model is trained again, on them all.
    is_refitted = fold.train.times is not None
    final = [folds] if is_refitted else list(range(folds))
    starts = starts_of(encoded, ensemble.net, number, folds + is_refitted)
    members = train_members(ensemble, encoded, number, starts, tracker, identity)

    rows = np.flatnonzero(number >= 0)
    logits = {
        c: found
        for c in range(len(ensemble.candidates))
        if all((c, k) in members for k in {*range(folds), *final})
        for found in [
            _out_of_fold(ensemble, encoded, [members[c, k] for k in range(folds)], number)
        ]
        if np.isfinite(found).all()
    }
    if not logits:
        raise DivergedError("Every network diverged. No model was kept. Check for huge values.")
    trivial, (_, y, row_weights) = starts.trivial[number[rows], :, 0], encoded.train
    answers = stacking.OutOfFold(
        trivial.astype(np.float64),
        np.stack(list(logits.values()), axis=2, dtype=np.float64) - trivial[:, :, None],
        y[rows].astype(np.float64),
        np.ones(len(rows)) if row_weights is None else row_weights[rows, 0],
    )
    weights = dict(zip(logits, stacking.fit_weights(answers, ensemble.net.output), strict=True))
    leader = max(weights, key=weights.__getitem__)

    def averaged(chosen: Sequence[int]) -> Predictor:
        kept = [(c, k) for c in weights if weights[c] or c == leader for k in chosen]
        shares = [weights[c] / len(chosen) for c, _ in kept]
        params = summed([members[place].params for place in kept], shares)
        params["b3"] += (1 - sum(shares)) * starts.trivial[list(chosen)].mean(axis=0)
        return _predictor(ensemble, encoded, params)

    by_candidate = tuple(float(weights.get(c, 0)) for c in range(len(ensemble.candidates)))
    histories = [members[leader, k].history for k in range(folds)]
    return Trained(
        model=averaged(final),
        settings=replace(ensemble, folds=folds, weights=by_candidate),
        fold=replace(fold, encoded=encoded),
        history={n: np.mean([h[n] for h in histories], axis=0) for n in histories[0]}
        | {"step": histories[0]["step"]},
        kept_step=ensemble.candidates[leader].steps,
        advise=partial(health.examine_ensemble, target),
        cross_validated=CrossValidated(
            rows,
            _cross_fitted(answers, number[rows], ensemble.net.output),
            lambda: [(averaged([k]), np.flatnonzero(number == k)) for k in range(folds)],
            is_reported="validation" not in options,
        ),
    )


def _fold_numbers(data: Dataset, target: Target, ensemble: Ensemble) -> np.ndarray:
    return fold_numbers(data, ensemble.parts, ensemble.folds, target.task == "classes")


def _out_of_fold(
    ensemble: Ensemble, encoded: EncodedData, by_fold: Sequence[Member], number: np.ndarray
) -> Float[np.ndarray, "held_out nL"]:
    Z = np.zeros_like(encoded.train.y)
    for k, member in enumerate(by_fold):
        model = _predictor(ensemble, encoded, member.params)
        Z[number == k] = model.logits(encoded.train.x[number == k])
    return np.asarray(Z[number >= 0])


def _cross_fitted(answers: stacking.OutOfFold, fold: np.ndarray, output: str) -> stacking.Logits:
    """Each fold's answers, with weights that the other folds chose. A lone fold is halved."""
    part = fold if fold.any() else np.arange(len(fold)) >= len(fold) / 2
    Z = np.empty_like(answers.y)
    for rows in (part == value for value in np.unique(part)):
        count = answers.departures.shape[2]
        others = answers.take(~rows)
        weights = stacking.fit_weights(others, output) if len(others.y) else np.ones(count) / count
        Z[rows] = answers.take(rows).logits(weights)
    return Z


def _predictor(ensemble: Ensemble, encoded: EncodedData, params: HostParams) -> Predictor:
    n0, _, _, nL = ensemble.net.sizes
    net = replace(ensemble.net, sizes=(n0, len(params["W1"]), len(params["W2"]), nL))
    params = {name: params[name].astype(encoded.dtype) for name in net.shapes}
    return Predictor(net, params, encoded.inputs, encoded.target)
