"""From members to one model, and to a score for each row that owes nothing to that row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from zoo.config import Config
from zoo.engine import Tracker
from zoo.errors import DivergedError
from zoo.model.predictor import Predictor
from zoo.training import class_weights
from zoo.training.advice import health
from zoo.training.encoded import EncodedData, Fold
from zoo.training.ensemble import stacking
from zoo.training.ensemble.candidates import Ensemble, folds_of, plan
from zoo.training.ensemble.members import Member, Start, starts_of, train_members
from zoo.training.ensemble.merging import summed, with_line
from zoo.training.trained import CrossValidated, HeldOutLogits, Trained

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


def train_ensemble(
    fold: Fold, number: Numbers, options: Config, tracker: Tracker, identity: str
) -> Trained:
    """`fold` is encoded without class weights, and `number` is each of its training rows' fold."""
    ensemble, encoded = plan(options, fold.encoded)
    target = class_weights.in_decisions(options.get("class_weight"), encoded.target)
    fold = replace(fold, encoded=replace(encoded, target=target))
    return _fit(ensemble, fold, number, "validation" not in options, tracker, identity)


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
