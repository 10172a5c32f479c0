"""From members to one model, and to a score for each row that owes nothing to that row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zoo.config import Config
from zoo.data import Dataset, Target
from zoo.engine import Tracker
from zoo.errors import DivergedError
from zoo.model.predictor import HostParams, Predictor
from zoo.training import class_weights
from zoo.training.advice import health
from zoo.training.encoded import EncodedData, Fold, prepare
from zoo.training.ensemble import stacking
from zoo.training.ensemble.candidates import Ensemble, folds_of, is_default, plan
from zoo.training.ensemble.members import Member, Start, starts_of, train_members
from zoo.training.job import CrossValidated, HeldOutLogits, Job, Trained
from zoo.training.preparation import hold_out

Numbers = Int[np.ndarray, " m"]


@dataclass(frozen=True)
class _Members:
    ensemble: Ensemble
    encoded: EncodedData
    starts: Start
    trained: Mapping[tuple[int, int], Member]
    """By candidate and fold."""

    def averaged(self, weights: Mapping[int, float], folds: Sequence[int]) -> Predictor:
        """These candidates, weighted as in `stacking`, and averaged over these folds."""
        places = [(c, k) for c in weights for k in folds]
        shares = np.array([weights[c] / len(folds) for c, _ in places])
        params = summed([self.trained[place].params for place in places], shares.tolist())
        params["b3"] += (1 - shares.sum()) * self.starts.trivial[list(folds)].mean(axis=0)
        if self.ensemble.net.output == "linear":
            of_lines = shares * [self.ensemble.candidates[c].from_line for c, _ in places]
            lines = (part[[k for _, k in places]] for part in (self.starts.W, self.starts.b))
            params = with_line(params, *(np.tensordot(of_lines, part, 1) for part in lines))
        n0, _, _, nL = self.ensemble.net.sizes
        net = replace(self.ensemble.net, sizes=(n0, len(params["W1"]), len(params["W2"]), nL))
        params = {name: params[name].astype(self.encoded.dtype) for name in net.shapes}
        return Predictor(net, params, self.encoded.inputs, self.encoded.target)

    def out_of_fold(self, c: int, number: Numbers) -> Float[np.ndarray, "held_out nL"]:
        Z = np.zeros(self.encoded.train.y.shape)
        for k in range(number.max() + 1):
            Z[number == k] = self.averaged({c: 1}, [k]).logits(self.encoded.train.x[number == k])
        return np.asarray(Z[number >= 0])


def ensemble_job(dataset: Dataset, target: Target, options: Config) -> Job | None:
    """None if the options or the data call for one network."""
    if not is_default(options, dataset):
        return None
    # It trains without class weights, and applies them when it decides.
    unweighted: Any = {name: value for name, value in options.items() if name != "class_weight"}
    train, validation = hold_out(dataset, target, Config(validation=0) | unweighted)
    if (number := folds_of(train, target)) is None:
        return None
    ensemble, encoded = plan(options, prepare(train, validation, target, unweighted))
    target = class_weights.in_decisions(options.get("class_weight"), encoded.target)
    fold = Fold(train, validation, replace(encoded, target=target))
    return Job(ensemble, fold, partial(_fit, ensemble, fold, number, "validation" not in options))


def _retrain_by_group(ensemble: Ensemble, fold: Fold, groups: Numbers) -> HeldOutLogits | None:
    number = folds_of(replace(fold.train, groups=groups), fold.encoded.target)
    if number is None:
        return None
    folds = _fit(ensemble, fold, number, True, Tracker(), "").cross_validated
    return folds and HeldOutLogits(folds.rows, folds.logits)


def _fit(
    ensemble: Ensemble,
    fold: Fold,
    number: Numbers,
    is_reported: bool,
    tracker: Tracker,
    identity: str,
) -> Trained:
    encoded, times = fold.encoded, fold.train.times
    folds = range(number.max() + 1)
    # The latest rows matter most, so after a split by time the model is trained again, on them all.
    final = folds if times is None else range(1, 2)
    starts = starts_of(encoded, ensemble.net, number, final.stop)
    trained = train_members(ensemble, encoded, number, starts, tracker, identity)
    members = _Members(ensemble, encoded, starts, trained)

    candidates = range(len(ensemble.candidates))
    whole = [c for c in candidates if all((c, k) in trained for k in range(final.stop))]
    logits = {c: members.out_of_fold(c, number) for c in whole}
    logits = {c: Z for c, Z in logits.items() if np.isfinite(Z).all()}
    if not logits:
        raise DivergedError("Every network diverged. No model was kept. Check for huge values.")
    rows, (_, y, row_weights) = np.flatnonzero(number >= 0), encoded.train
    trivial = starts.trivial[number[rows], :, 0].astype(np.float64)
    answers = stacking.OutOfFold(
        trivial,
        np.stack(list(logits.values()), axis=2) - trivial[:, :, None],
        y[rows].astype(np.float64),
        np.ones(len(rows)) if row_weights is None else row_weights[rows, 0],
    )
    fit = partial(stacking.fit_weights, output=ensemble.net.output, sums_to_one=times is not None)
    weights = dict(zip(logits, fit(answers).tolist(), strict=True))
    contributions = answers.departures.std(axis=0).mean(axis=0) * list(weights.values())
    leader = list(weights)[contributions.argmax()]
    kept = {c: weight for c, weight in weights.items() if weight or c == leader}

    # Only the leader's pair is trained again. It reuses a compiled program.
    first = leader - leader % 2
    pair = replace(ensemble, candidates=ensemble.candidates[first : first + 2])
    histories = [trained[leader, k].history for k in folds]
    history = {name: np.mean([h[name] for h in histories], axis=0) for name in histories[0]}
    return Trained(
        model=members.averaged(kept, final),
        settings=replace(
            ensemble, folds=len(folds), weights=tuple(kept.get(c, 0.0) for c in candidates)
        ),
        fold=fold,
        history=history | {"step": histories[0]["step"]},
        kept_step=ensemble.candidates[leader].steps,
        advise=partial(health.examine_ensemble, encoded),
        retrain_by_group=partial(_retrain_by_group, pair, fold),
        cross_validated=CrossValidated(
            rows,
            stacking.cross_fitted(
                answers, fit, number[rows], None if times is None else times[rows]
            ),
            lambda: [(members.averaged(kept, [k]), np.flatnonzero(number == k)) for k in folds],
            is_reported,
        ),
    )


def summed(networks: Sequence[HostParams], weights: Sequence[float]) -> HostParams:
    """The weighted sum of the logits of networks with two hidden layers, as one wider network.

    So the ensemble is saved, described, converted and exported like any other model.
    """
    from scipy.linalg import block_diag

    weighted = list(zip(weights, networks, strict=True))
    return {
        "W1": np.vstack([params["W1"] for params in networks]),
        "b1": np.vstack([params["b1"] for params in networks]),
        "W2": block_diag(*(params["W2"] for params in networks)),
        "b2": np.vstack([params["b2"] for params in networks]),
        "W3": np.hstack([weight * params["W3"] for weight, params in weighted]),
        "b3": np.sum([weight * params["b3"] for weight, params in weighted], axis=0),
    }


def with_line(
    params: HostParams, W: Float[np.ndarray, "nL n0"], b: Float[np.ndarray, "nL 1"]
) -> HostParams:
    """Adds W·X + b to a network of ReLUs, since relu(u) − relu(−u) = u."""
    nL = len(W)
    signs = np.vstack([np.eye(nL), -np.eye(nL)])
    line = {"W1": signs @ W, "b1": signs @ b, "W2": np.eye(2 * nL), "b2": np.zeros((2 * nL, 1))}
    return summed([params, line | {"W3": signs.T, "b3": np.zeros((nL, 1))}], [1, 1])
