"""A member is one candidate, trained on every row outside one fold.

Members share their batches, and give their own fold's rows no weight. So the engine expands a
batch once, and their first layers are one product.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from zoo import nn
from zoo.data.dataset import sample_rows
from zoo.engine import Compiler, Data, Outcome, Task, Tracker, Trial, train_all
from zoo.engine.digest import digest
from zoo.engine.task import Settings
from zoo.model.predictor import HostParams, numerics
from zoo.nn.activations import Matrix
from zoo.nn.propagation import Scalar
from zoo.nn.sparsity import group_lasso, group_lasso_gradient
from zoo.training import optimizers
from zoo.training.encoded import EncodedData, Examples
from zoo.training.ensemble.candidates import Ensemble
from zoo.training.objective import MAX_COST_GROWTH
from zoo.training.start import trivial_logits

_COMPILER = Compiler()
_ROWS_FOR_CURVES, _POINTS_OF_CURVES = 1024, 8
_START = 0.4
"""Of Xavier's spread, for W1. The lasso would spend many steps on undoing more."""


class Rows(NamedTuple):
    x: Num[Any, "m k"]
    y: Float[Any, "m nL"]
    weights: Float[Any, " m"]
    fold: Int[Any, " m"]
    counts_inside: Bool[Any, " m"]
    """True counts the rows of a member's own fold, and False all the others."""


class Start(NamedTuple):
    """The simple answers of the rows outside a fold. Stacked, they have an axis for the folds."""

    trivial: Float[Any, "... nL 1"]
    """The constant one, as Z[L]."""
    W: Float[Any, "... nL n0"]
    b: Float[Any, "... nL 1"]
    """Ridge regression, or zeros."""
    spread: Float[Any, "..."]
    """Of what that leaves."""


class Member(NamedTuple):
    params: HostParams
    """Of an ordinary network, to which a candidate that is `from_line` adds its fold's line."""
    history: dict[str, np.ndarray]


def loss(params: nn.Params, batch: Rows, key: PRNGKeyArray, h: Settings) -> Scalar:
    X, Y, weights = _columns(batch, h)
    J = nn.cost(_with_gain(params, h), h["net"], X, Y, 0.0, weights)
    return J + _penalty(params, h)


def manual(
    params: nn.Params, batch: Rows, key: PRNGKeyArray, h: Settings
) -> tuple[Scalar, nn.Params]:
    X, Y, weights = _columns(batch, h)
    J, d = nn.cost_and_gradients(_with_gain(params, h), h["net"], X, Y, 0.0, weights)
    d = _with_gain(d, h)  # the chain rule through W1 * gain
    d |= {W: d[W] + h["l2"] * params[W] for W in h["net"].weights}
    d["W1"] += h["input_lasso"] * group_lasso_gradient(params["W1"])
    d["W1"] += h["column_lasso"] * group_lasso_gradient(params["W1"], h["column"])
    return J + _penalty(params, h), d


def _penalty(params: nn.Params, h: Settings) -> Scalar:
    by_input, by_column = group_lasso(params["W1"]), group_lasso(params["W1"], h["column"])
    lassos: Scalar = h["input_lasso"] * by_input + h["column_lasso"] * by_column
    return nn.penalty(params, h["net"], h["l2"]) + lassos


def _evaluate(params: nn.Params, batch: Rows, h: Settings) -> dict[str, Array]:
    X, Y, weights = _columns(batch, h)
    cost = nn.cost(_with_gain(params, h), h["net"], X, Y, 0.0, weights)
    return {"cost": cost, "penalty": jnp.zeros(())}


def _columns(batch: Rows, h: Settings) -> tuple[Matrix, Matrix, Float[Array, " m"]]:
    X, Y = h["expansion"](batch.x), batch.y.T
    if h["has_line"]:
        _, W, b, spread = (part[jnp.int32(h["fold"])] for part in h["starts"])
        Y = jnp.where(h["from_line"], (Y - W @ X - b) / spread, Y)
    weights = batch.weights * ((batch.fold == h["fold"]) == batch.counts_inside)
    return X - h["centre"], Y, weights / jnp.where(weights.any(), weights.mean(), 1)


def _with_gain(params: Mapping[str, Any], h: Settings) -> dict[str, Any]:
    own, bins, values = h["kinds"]
    return {**params, "W1": params["W1"] * (own + h["bin_gain"] * bins + h["value_gain"] * values)}


def _masked(batch: Rows, is_real: Bool[Array, " m"]) -> Rows:
    return batch._replace(weights=batch.weights * is_real)


def starts_of(
    encoded: EncodedData, net: nn.Architecture, fold: Int[np.ndarray, " m"], folds: int
) -> Start:
    def start(k: int) -> Start:
        examples = encoded.train.take(sample_rows(np.flatnonzero(fold != k), 100_000))
        trivial, line = trivial_logits(net, examples)[:, None], encoded.line_through(examples)
        if line is None:
            return Start(trivial, np.zeros((len(trivial), net.sizes[0])), trivial, 1.0)
        spread = max(np.sqrt(line.unexplained * examples.y.var(axis=0).mean()), 1e-5)
        return Start(trivial, line.W, line.b + examples.y.mean(axis=0)[:, None], spread)

    parts = zip(*map(start, range(folds)), strict=True)
    return Start(*(np.array(part, encoded.dtype) for part in parts))


def train_members(
    ensemble: Ensemble,
    encoded: EncodedData,
    fold: Int[np.ndarray, " m"],
    starts: Start,
    tracker: Tracker,
    identity: str,
) -> dict[tuple[int, int], Member]:
    """By candidate and fold, without any that diverged."""
    net, data = ensemble.net, _data(encoded, fold, starts)
    places = [(c, k) for c in range(len(ensemble.candidates)) for k in range(len(starts.b))]
    shared = {"net": net, "has_line": net.output == "linear"}
    shared |= {"optimizer": "adamw", "schedule": "cosine"}
    shared |= {"beta1": 0.9, "beta2": 0.95, "epsilon": 1e-8}

    def trial(c: int, k: int) -> Trial:
        candidate = ensemble.candidates[c]
        numbers = asdict(candidate) | {"length": candidate.steps, "candidate": c, "fold": k}
        h = shared | {name: float(value) for name, value in numbers.items()}
        how = ensemble.seed, candidate.steps, ensemble.batch_size
        return Trial(digest(identity, ensemble, c, k), h, *how, validations=_POINTS_OF_CURVES)

    def init(key: PRNGKeyArray, h: Settings) -> HostParams:
        k = int(h["fold"])
        random = np.random.default_rng([ensemble.seed, int(h["candidate"]), k])
        params = {name: np.zeros(shape) for name, shape in net.shapes.items()}
        for W, spread in (("W1", _START), ("W2", 1)):
            params[W] = random.normal(0, spread / np.sqrt(params[W].shape[1]), params[W].shape)
        params["b3"] += 0 if h["from_line"] else starts.trivial[k]
        return {name: value.astype(encoded.dtype) for name, value in params.items()}

    gradients = manual if ensemble.gradients == "manual" else None
    task = Task(
        init, loss, optimizers.build, _evaluate, gradients, _masked, False, True, MAX_COST_GROWTH
    )
    trials = {number: trial(*place) for number, place in enumerate(places)}
    tracker.total_steps = sum(trial.steps for trial in trials.values())
    members = {}
    with numerics(ensemble.dtype, ensemble.precision):
        for outcomes in train_all(task, data, trials, tracker, (), _COMPILER):
            for number, outcome in outcomes.items():
                if not outcome.diverged:
                    c, k = places[number]
                    h = trials[number].settings | dict(data.constants or {})
                    spread = float(starts.spread[k]) if h["from_line"] else 1.0
                    members[c, k] = _member(outcome, spread, h)
    return members


def _data(encoded: EncodedData, fold: Int[np.ndarray, " m"], starts: Start) -> Data:
    (x, y, weights), inputs, m = encoded.train, encoded.inputs, encoded.m
    weights = np.ones(m, y.dtype) if weights is None else weights[:, 0]
    train = Rows(x, y, weights, fold.astype(np.int32), np.zeros(m, bool))
    shown = sample_rows(np.flatnonzero(fold >= 0), _ROWS_FOR_CURVES)
    validation = Rows(*(part[shown] for part in train))._replace(
        counts_inside=np.ones_like(shown, bool)
    )
    sample = Examples(sample_rows(x, 2**23 // inputs.width), y, None)
    constants = {
        "expansion": encoded.expansion,
        "centre": encoded.inputs_of(sample).mean(axis=0)[:, None].astype(y.dtype),
        "kinds": np.array([[inputs.kinds == kind] for kind in ("own", "bin", "value")], y.dtype),
        "column": np.unique(inputs.names, return_inverse=True)[1].astype(np.int32),
        "starts": starts,
    }
    return Data(train, validation, constants)


def _member(outcome: Outcome, spread: float, h: Settings) -> Member:
    """The gain, the centring and the spread of its target are folded into the parameters."""
    params = jax.tree.map(np.float64, _with_gain(outcome.params(), h))
    params["b1"] -= params["W1"] @ h["centre"]
    params |= {"W3": spread * params["W3"], "b3": spread * params["b3"]}
    history = {n: v if n == "step" else spread**2 * v for n, v in outcome.history().items()}
    return Member(params, history)
