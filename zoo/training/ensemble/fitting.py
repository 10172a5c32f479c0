"""Trains the ensemble, merges its members into one model, and predicts each row out of fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from zoo.training.encoded import EncodedData, PreparedFold, prepare
from zoo.training.ensemble import stacking
from zoo.training.ensemble.candidates import Ensemble, folds_of, is_default, plan
from zoo.training.ensemble.members import Baselines, Member, fit_baselines, train_members
from zoo.training.importance import HeldOut
from zoo.training.job import HeldOutLogits, Job, Trained
from zoo.training.preparation import hold_out

RowIds = Int[np.ndarray, " m"]


def ensemble_job(dataset: Dataset, target: Target, options: Config) -> Job | None:
    """Returns None if the options or the data call for a single network."""
    if not is_default(options, dataset):
        return None
    # The ensemble trains without class weights, and applies them when it predicts a class.
    unweighted: Any = {name: value for name, value in options.items() if name != "class_weight"}
    train, validation = hold_out(dataset, target, Config(validation=0) | unweighted)
    if (fold_ids := folds_of(train, target)) is None:
        return None
    ensemble, encoded = plan(options, prepare(train, validation, target, unweighted))
    if "class_weight" in options:
        target = class_weights.with_weighted_decisions(options["class_weight"], encoded.target)
        encoded = replace(encoded, target=target)
    data = PreparedFold(train, validation, encoded)
    return Job(ensemble, data, partial(_fit, ensemble, data, fold_ids))


def _retrain_by_group(
    ensemble: Ensemble, data: PreparedFold, groups: RowIds
) -> HeldOutLogits | None:
    fold_ids = folds_of(replace(data.train, groups=groups), data.encoded.target)
    return None if fold_ids is None else _fit(ensemble, data, fold_ids, Tracker(), "").out_of_fold


def _fit(
    ensemble: Ensemble, data: PreparedFold, fold_ids: RowIds, tracker: Tracker, data_id: str
) -> Trained:
    encoded, times = data.encoded, data.train.times
    folds, candidates = range(fold_ids.max() + 1), range(len(ensemble.candidates))
    # The latest rows matter most, so after a split by time the final model is trained on every
    # row. That is fold 1, which holds out nothing.
    final = folds if times is None else range(1, 2)
    baselines = fit_baselines(encoded, ensemble.net, fold_ids, final.stop)
    members = train_members(ensemble, encoded, fold_ids, baselines, tracker, data_id)
    merged = partial(_merged, ensemble, encoded, baselines, members)
    rows, (x, y, row_weights) = np.flatnonzero(fold_ids >= 0), encoded.train

    def out_of_fold_logits(c: int) -> Float[np.ndarray, "held_out nL"]:
        Z = np.zeros(y.shape)
        for k in folds:
            Z[fold_ids == k] = merged({c: 1}, [k]).logits(x[fold_ids == k])
        return Z[rows]

    complete = [c for c in candidates if all((c, k) in members for k in range(final.stop))]
    logits = {c: Z for c in complete if np.isfinite(Z := out_of_fold_logits(c)).all()}
    if not logits:
        raise DivergedError("Every network diverged. No model was kept. Check for huge values.")
    constant = baselines.constant[fold_ids[rows], :, 0].astype(np.float64)
    predictions = stacking.OutOfFold(
        constant,
        np.stack(list(logits.values()), axis=2) - constant[:, :, None],
        y[rows].astype(np.float64),
        np.ones(len(rows)) if row_weights is None else row_weights[rows, 0],
    )
    fit = partial(stacking.fit_weights, output=ensemble.net.output, sums_to_one=times is not None)
    weights = dict(zip(logits, fit(predictions).tolist(), strict=True))
    contributions = predictions.offsets.std(axis=0).mean(axis=0) * list(weights.values())
    leader = list(weights)[contributions.argmax()]
    kept = {c: weight for c, weight in weights.items() if weight or c == leader}
    held_out_times = None if times is None else times[rows]
    stacked = stacking.cross_fitted(predictions, fit, fold_ids[rows], held_out_times)

    # To score new groups, only the leader's pair is trained again. It reuses a compiled program.
    first = leader - leader % 2
    pair = replace(ensemble, candidates=ensemble.candidates[first : first + 2])
    histories = [members[leader, k].history for k in folds]
    history = {name: np.mean([h[name] for h in histories], axis=0) for name in histories[0]}
    all_weights = tuple(kept.get(c, 0.0) for c in candidates)
    return Trained(
        model=merged(kept, final),
        settings=replace(ensemble, folds=len(folds), weights=all_weights),
        fold=data,
        history=history | {"step": histories[0]["step"]},
        kept_step=ensemble.candidates[leader].steps,
        advise=partial(health.examine_ensemble, encoded),
        retrain_by_group=partial(_retrain_by_group, pair, data),
        out_of_fold=HeldOutLogits(rows, stacked),
        fold_models=[HeldOut(merged(kept, [k]), encoded.train.take(fold_ids == k)) for k in folds],
    )


def _merged(
    ensemble: Ensemble,
    encoded: EncodedData,
    baselines: Baselines,
    members: Mapping[tuple[int, int], Member],
    weights: Mapping[int, float],
    folds: Sequence[int],
) -> Predictor:
    """One network for the candidates in `weights`, stacked and then averaged over `folds`."""
    keys = [(c, k) for c in weights for k in folds]
    shares = np.array([weights[c] / len(folds) for c, _ in keys])
    params = weighted_sum([members[key].params for key in keys], shares.tolist())
    params["b3"] += (1 - shares.sum()) * baselines.constant[list(folds)].mean(axis=0)
    if ensemble.net.output == "linear":
        ridge_shares = shares * [ensemble.candidates[c].from_line for c, _ in keys]
        ridges = (array[[k for _, k in keys]] for array in (baselines.W, baselines.b))
        params = with_linear_term(params, *(np.tensordot(ridge_shares, a, 1) for a in ridges))
    n0, _, _, nL = ensemble.net.sizes
    net = replace(ensemble.net, sizes=(n0, len(params["W1"]), len(params["W2"]), nL))
    params = {name: params[name].astype(encoded.dtype) for name in net.shapes}
    return Predictor(net, params, encoded.inputs, encoded.target)


def weighted_sum(networks: Sequence[HostParams], weights: Sequence[float]) -> HostParams:
    """The weighted sum of the logits of networks with two hidden layers, as one wider network.

    The ensemble can then be saved, described, converted and exported like any other model.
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


def with_linear_term(
    params: HostParams, W: Float[np.ndarray, "nL n0"], b: Float[np.ndarray, "nL 1"]
) -> HostParams:
    """Adds W·X + b to a network of ReLUs, since relu(u) − relu(−u) = u."""
    nL = len(W)
    signs = np.vstack([np.eye(nL), -np.eye(nL)])
    line = {"W1": signs @ W, "b1": signs @ b, "W2": np.eye(2 * nL), "b2": np.zeros((2 * nL, 1))}
    return weighted_sum([params, line | {"W3": signs.T, "b3": np.zeros((nL, 1))}], [1, 1])
