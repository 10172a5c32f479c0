"""Trains the ensemble's members. A member is one candidate, trained on the rows outside one fold.

All members get the same batches, and each gives its own fold's rows a weight of 0. So the engine
expands each batch only once, and computes all their first layers in one matrix product.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict
from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from zoo import nn
from zoo.data.dataset import sample_rows
from zoo.engine import Compiler, Data, Outcome, Tracker, Trial, lanes, train_all
from zoo.engine.digest import digest
from zoo.engine.task import Settings
from zoo.model.predictor import HostParams, batch_expansion, numerics
from zoo.nn.activations import Matrix
from zoo.nn.propagation import Scalar
from zoo.nn.sparsity import group_lasso, group_lasso_gradient
from zoo.training import optimizers
from zoo.training.baselines import constant_logits
from zoo.training.ensemble.candidates import Ensemble
from zoo.training.job import RowLabels
from zoo.training.objective import network_task
from zoo.training.preparation import EncodedData

_COMPILER = Compiler()
_LEARNING_CURVE_ROWS, _LEARNING_CURVE_POINTS, _JOINT_LEARNING_CURVE_POINTS = 1024, 8, 32
_W1_INIT_SCALE = 0.4
"""Relative to Xavier initialisation. The lasso would need many steps to undo larger weights."""


class MemberBatch(NamedTuple):
    x: Num[Any, "m k"]
    y: Float[Any, "m nL"]
    weights: Float[Any, " m"]
    fold: Int[Any, " m"]
    is_validation: Bool[Any, " m"]
    """If true, only the rows in a member's own fold count. If false, only the other rows do."""


class Baselines(NamedTuple):
    """Simple models of the rows outside a fold. When stacked, the first axis is the fold."""

    constant: Float[Any, "... nL 1"]
    """The constant prediction, as Z[L]."""
    W: Float[Any, "... nL n0"]
    b: Float[Any, "... nL 1"]
    """Ridge regression. W is zero for classification."""
    residual_std: Float[Any, "..."]
    """The standard deviation of the ridge regression's residual."""


class Member(NamedTuple):
    params: HostParams
    """An ordinary network. For a `from_line` candidate, its fold's ridge fit must be added."""
    history: dict[str, np.ndarray]


def _data_loss(params: nn.Params, batch: MemberBatch, h: Settings) -> Scalar:
    X, Y, weights = _columns(batch, h)
    ZL = nn.forward(_with_gain(params, h), h["net"], X).Z[h["net"].L]
    return nn.mean_loss(h["net"], ZL, Y, weights)


def _loss(params: nn.Params, batch: MemberBatch, key: PRNGKeyArray, h: Settings) -> Scalar:
    return _data_loss(params, batch, h) + _penalty(params, h)


def _manual_gradients(
    params: nn.Params, batch: MemberBatch, key: PRNGKeyArray, h: Settings
) -> tuple[Scalar, nn.Params]:
    X, Y, weights = _columns(batch, h)
    J, gradients = nn.cost_and_gradients(_with_gain(params, h), h["net"], X, Y, 0.0, weights)
    gradients = _with_gain(gradients, h)  # the chain rule through W1 * gain
    gradients |= {W: gradients[W] + h["l2"] * params[W] for W in h["net"].weights}
    gradients["W1"] += h["input_lasso"] * group_lasso_gradient(params["W1"])
    gradients["W1"] += h["column_lasso"] * group_lasso_gradient(params["W1"], h["column"])
    return J + _penalty(params, h), gradients


def _penalty(params: nn.Params, h: Settings) -> Scalar:
    by_input, by_column = group_lasso(params["W1"]), group_lasso(params["W1"], h["column"])
    lassos: Scalar = h["input_lasso"] * by_input + h["column_lasso"] * by_column
    return nn.penalty(params, h["net"], h["l2"]) + lassos


def _evaluate(params: nn.Params, batch: MemberBatch, h: Settings) -> dict[str, Array]:
    return {"cost": _data_loss(params, batch, h), "penalty": jnp.zeros(())}


def _columns(batch: MemberBatch, h: Settings) -> tuple[Matrix, Matrix, Float[Array, " m"]]:
    X, Y = h["expansion"](batch.x), batch.y.T
    if h["net"].output == "linear":
        _, W, b, residual_std = (array[jnp.int32(h["fold"])] for array in h["baselines"])
        Y = jnp.where(h["from_line"], (Y - W @ X - b) / residual_std, Y)
    weights = batch.weights * ((batch.fold == h["fold"]) == batch.is_validation)
    return X - h["centre"], Y, weights / jnp.where(weights.any(), weights.mean(), 1)


def _with_gain(params: Mapping[str, Any], h: Settings) -> dict[str, Any]:
    own, bins, values = h["kinds"]
    return {**params, "W1": params["W1"] * (own + h["bin_gain"] * bins + h["value_gain"] * values)}


def _masked(batch: MemberBatch, is_real: Bool[Array, " m"]) -> MemberBatch:
    return batch._replace(weights=batch.weights * is_real)


def fit_baselines(
    encoded: EncodedData, net: nn.Architecture, row_folds: RowLabels, fold_count: int
) -> Baselines:
    def fit(k: int) -> Baselines:
        examples = encoded.train.take(sample_rows(np.flatnonzero(row_folds != k), 100_000))
        constant = constant_logits(examples.y, examples.weights, net.output)
        if (ridge := encoded.fit_ridge(examples)) is None:
            return Baselines(constant, np.zeros((len(constant), net.sizes[0])), constant, 1.0)
        residual_std = max(np.sqrt(ridge.unexplained * examples.y.var(axis=0).mean()), 1e-5)
        b = ridge.b + examples.y.mean(axis=0)[:, None]
        return Baselines(constant, ridge.W, b, residual_std)

    fields = zip(*map(fit, range(fold_count)), strict=True)
    return Baselines(*(np.array(field, encoded.dtype) for field in fields))


def train_members(
    ensemble: Ensemble,
    encoded: EncodedData,
    row_folds: RowLabels,
    baselines: Baselines,
    tracker: Tracker,
    identity: str,
) -> dict[tuple[int, int], Member]:
    """Returns the members that did not diverge, keyed by candidate and fold."""
    net, data = ensemble.net, _data(encoded, row_folds, baselines)
    shared = {"net": net, "optimizer": "adamw", "schedule": "cosine"}
    shared |= {"beta1": 0.9, "beta2": 0.95, "epsilon": 1e-8}

    def trial(c: int, k: int) -> Trial:
        candidate = ensemble.candidates[c]
        numbers = asdict(candidate) | {"length": candidate.steps, "candidate": c, "fold": k}
        h = shared | {name: float(value) for name, value in numbers.items()}
        steps, validations = _duration(ensemble, candidate.steps, encoded.m)
        args = ensemble.seed, steps, ensemble.batch_size
        return Trial(digest(identity, ensemble, c, k), h, *args, validations=validations)

    def init(key: PRNGKeyArray, h: Settings) -> HostParams:
        k = int(h["fold"])
        random = np.random.default_rng([ensemble.seed, int(h["candidate"]), k])
        params = {name: np.zeros(shape) for name, shape in net.shapes.items()}
        for W, scale in (("W1", _W1_INIT_SCALE), ("W2", 1)):
            params[W] = random.normal(0, scale / np.sqrt(params[W].shape[1]), params[W].shape)
        params["b3"] += 0 if h["from_line"] else baselines.constant[k]
        return {name: value.astype(encoded.dtype) for name, value in params.items()}

    gradients = _manual_gradients if ensemble.gradients == "manual" else None
    task = network_task(init, _loss, optimizers.build, _evaluate, gradients, _masked)
    keys = list(product(range(len(ensemble.candidates)), range(len(baselines.b))))
    trials = {number: trial(*key) for number, key in enumerate(keys)}
    tracker.total_steps = sum(trial.steps for trial in trials.values())
    with numerics(ensemble.dtype, ensemble.precision):
        members = {
            keys[number]: _member(outcome, data.with_constants(trials[number].settings))
            for chunk in train_all(task, data, trials, tracker, (), _COMPILER)
            for number, outcome in chunk.items()
            if not outcome.diverged
        }
    return {key: members[key] for key in keys if key in members}  # chunks finish in any order


def _duration(ensemble: Ensemble, steps: int, m: int) -> tuple[int, int]:
    """Returns the steps and the validations to run for a candidate that trains for `steps`.

    On an accelerator all members run together for as long as the longest. That changes no member,
    because its learning rate is 0 after its own last step.
    """
    if not lanes.on_accelerator():
        return steps, _LEARNING_CURVE_POINTS
    longest = max(candidate.steps for candidate in ensemble.candidates)
    epoch = math.ceil(m / (ensemble.batch_size or m))
    interval = epoch * math.ceil(longest / epoch / _JOINT_LEARNING_CURVE_POINTS)
    validations = math.ceil(longest / interval)
    return validations * interval, validations


def _data(encoded: EncodedData, row_folds: RowLabels, baselines: Baselines) -> Data:
    (x, y, weights), inputs, m = encoded.train, encoded.inputs, encoded.m
    weights = np.ones(m, y.dtype) if weights is None else weights[:, 0]
    train = MemberBatch(x, y, weights, row_folds.astype(np.int32), np.zeros(m, bool))
    rows = sample_rows(np.flatnonzero(row_folds >= 0), _LEARNING_CURVE_ROWS)
    sampled = MemberBatch(*(array[rows] for array in train))
    validation = sampled._replace(is_validation=np.ones(len(rows), bool))
    centre = encoded.expand(sample_rows(x, 2**23 // inputs.width)).mean(axis=0)
    constants = {
        "expansion": batch_expansion(inputs, encoded.dtype),
        "centre": centre[:, None].astype(y.dtype),
        "kinds": np.array([[inputs.kinds == kind] for kind in ("own", "bin", "value")], y.dtype),
        "column": np.unique(inputs.names, return_inverse=True)[1].astype(np.int32),
        "baselines": baselines,
    }
    return Data(train, validation, constants)


def _member(outcome: Outcome, h: Settings) -> Member:
    """Absorbs the input gains, the centring and the target's scale into the parameters."""
    residual_std = float(h["baselines"].residual_std[int(h["fold"])]) if h["from_line"] else 1.0
    params = {name: W.astype(np.float64) for name, W in _with_gain(outcome.params(), h).items()}
    params["b1"] -= params["W1"] @ h["centre"]
    params |= {"W3": residual_std * params["W3"], "b3": residual_std * params["b3"]}
    history, steps = outcome.history(), int(h["length"])
    for name in ("validation_cost", "training_loss"):  # see `_duration`
        history[name][steps - 1] = history[name][-1]
    history = {name: values[:steps] for name, values in history.items()}
    history = {n: v if n == "step" else residual_std**2 * v for n, v in history.items()}
    return Member(params, history)
