"""Explains why a training went badly, and suggests a fix.

The checks run from causes to symptoms, and only the first finding is reported. A measurement
counts only if the fit is also poor, since good networks have dead units too.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from zoo.data import Target
from zoo.data.limits import FEW_VALUES
from zoo.engine import Outcome
from zoo.errors import Advice
from zoo.metrics import Scores
from zoo.model.predictor import HostParams
from zoo.training import optimizers, recipes
from zoo.training.advice import diagnostics
from zoo.training.encoded import EncodedData
from zoo.training.initializers import DataDependentInit, max_gain
from zoo.training.recipes import Hyperparameters

_STUCK_TOLERANCE = 0.02
"""A network whose loss is within this fraction of the baseline loss has learnt nothing."""
_MIN_GRADIENT_RATIO = 1e-3
_BLAME_FACTOR = 5
"""A setting is blamed only if it differs from the `auto` recipe's by more than this factor."""
_WEAK_INPUTS = "The inputs may say little about the target. Add rows, or more informative inputs."


def examine(
    params: HostParams,
    hyper: Hyperparameters,
    encoded: EncodedData,
    outcome: Outcome,
    scores: Mapping[str, Scores],
) -> tuple[Advice, ...]:
    run = _Evidence(params, hyper, encoded, outcome, scores.get("validation", scores["train"]))
    # Each check is named after the `Advice.kind` that it reports.
    for check in (_identical, _dead, _vanishing, _stuck, _overfitting, _baseline):
        if message := check(run):
            hints = _data_hints(encoded) if check in (_overfitting, _baseline) else []
            return (Advice(check.__name__.lstrip("_"), " ".join([message, *hints])),)
    return ()


def examine_ensemble(encoded: EncodedData, by_split: Mapping[str, Scores]) -> tuple[Advice, ...]:
    """The user chose none of its settings, so the only possible finding is a weak signal."""
    scores = by_split.get("validation", by_split["train"])
    learnt = _is_clear_gain(scores["mean_loss"], scores.baseline["mean_loss"], scores.rows)
    rows = (
        f"the {scores.rows:,} validation rows" if "validation" in by_split else "the training rows"
    )
    fix = _fix_for_data(encoded, is_squared=True) or _WEAK_INPUTS
    message = _no_gain(scores, rows, learnt, bool(encoded.target.odds), fix)
    return (
        (Advice("baseline", " ".join([message, *_task_hint(encoded.target)])),) if message else ()
    )


def ambiguous_target(target: Target) -> list[Advice]:
    """A target with many numeric classes may really be a score or a count."""
    return [
        Advice("target", hint) for hint in _task_hint(target) if len(target.classes) > FEW_VALUES
    ]


def divergence_message(hyper: Hyperparameters, outcome: Outcome) -> str:
    lr = min(hyper.lr / 10, recipes.default_learning_rate(hyper.net, hyper.optimizer))
    fix = f"Use --lr {lr:.2g}, and --scale if the data is not scaled."
    if optimizers.has_own_learning_rate(hyper.optimizer):
        fix = "Lower the optimizer's learning rate, and use --scale if the data is not scaled."
    if not math.isfinite(outcome.costs[0]):
        fix = (
            "The cost was not finite even before the first step. Use --scale, or a smaller --init."
        )
    return f"Training diverged: {outcome.divergence}. No model was kept. {fix}"


def _fix_for_data(encoded: EncodedData, is_squared: bool) -> str | None:
    if any(advice.kind == "missing-code" for advice in encoded.source.advice):
        return "A code for missing values may be the cause. If so, name it with --missing."
    if is_squared and diagnostics.has_extreme_targets(encoded):
        return (
            "A few extreme targets dominate the loss. Correct them if they are typos, or use "
            "--loss absolute to predict the median instead of the mean."
        )
    return None


def _data_hints(encoded: EncodedData) -> Iterator[str]:
    yield from _task_hint(encoded.target)
    if encoded.inputs.extracts_features:
        yield "If position in the image matters more than texture, give --features pixels."


def _task_hint(target: Target) -> Iterator[str]:
    """If the task was guessed from the target's values, says how to choose the other one."""
    if target.guessed and target.task == "quantity":
        yield "The target was read as a regression target. For classes, give --output softmax."
    elif target.guessed:
        yield "The target was read as classes. For regression, give --output linear."


@dataclass(frozen=True)
class _Evidence:
    """What the checks know about a training. It is computed lazily, so a healthy run is cheap."""

    params: HostParams
    hyper: Hyperparameters
    encoded: EncodedData
    outcome: Outcome
    scores: Scores
    """The validation scores, or the training scores if there is no validation set."""

    @cached_property
    def loss(self) -> float:
        penalty = diagnostics.penalty(self.params, self.hyper.net, self.hyper.l2)
        return max(0, self.outcome.train_cost - penalty)

    @cached_property
    def baseline_loss(self) -> float:
        return diagnostics.baseline_loss(self.hyper.net, self.encoded.train, self.encoded.train)

    @cached_property
    def baseline_validation_loss(self) -> float:
        assert self.encoded.validation
        return diagnostics.baseline_loss(
            self.hyper.net, self.encoded.train, self.encoded.validation
        )

    @property
    def is_stuck(self) -> bool:
        return self.loss > (1 - _STUCK_TOLERANCE) * self.baseline_loss > 0

    @property
    def symptom(self) -> str:
        is_entropy = self.hyper.net.loss == "cross-entropy"
        level = "the labels' entropy" if is_entropy else "the loss of a constant prediction"
        if self.loss < (1 + _STUCK_TOLERANCE) * self.baseline_loss:
            return f"The loss is stuck at {self.baseline_loss:.3g}, {level}"
        return f"The loss, {self.loss:.3g}, is still above {level}, {self.baseline_loss:.3g}"

    @cached_property
    def initial_params(self) -> HostParams:
        return self.hyper.initializer.params(self.hyper.net, self.encoded, self.hyper.seed)

    @cached_property
    def initial_flow(self) -> diagnostics.GradientFlow | None:
        """None for the default initializer, whose zero output weights would look like a fault."""
        if self.hyper.initializer == DataDependentInit(None):
            return None
        return diagnostics.gradient_flow(self.initial_params, self.hyper.net, self.encoded)

    @property
    def vanishes_initially(self) -> bool:
        return self.initial_flow is not None and self.initial_flow.norm_ratio < _MIN_GRADIENT_RATIO

    @cached_property
    def final_flow(self) -> diagnostics.GradientFlow:
        return diagnostics.gradient_flow(self.params, self.hyper.net, self.encoded)

    @property
    def default_lr(self) -> float:
        return recipes.default_learning_rate(self.hyper.net, self.hyper.optimizer)

    @property
    def default_l2(self) -> float:
        return recipes.default_l2(self.hyper.net, self.encoded)

    @cached_property
    def step_size_fix(self) -> str | None:
        """None unless the updates are too large for this data."""
        lr = (
            f" --lr {self.default_lr:.2g}"
            if self.hyper.lr > _BLAME_FACTOR * self.default_lr
            else ""
        )
        if diagnostics.is_unscaled(self.encoded):
            return f"The data is not scaled. Use --scale{lr}."
        return f"The learning rate is too high. Use{lr}." if lr else None

    @property
    def init_fix(self) -> str:
        net = self.hyper.net
        if isinstance(self.hyper.initializer, DataDependentInit):
            return "Leave out --init."
        if net.L == 1 or net.output == "relu" or max_gain(net) > 1:
            return "Use --recipe auto with no --init or --lr, which chooses both for this network."
        return f"Use --init {net.activation(1).init}."


def _identical(run: _Evidence) -> str | None:
    net = run.hyper.net
    for l in net.layers[:-1]:
        distinct, n = diagnostics.distinct_units(run.params, l), net.sizes[l]
        # The penalty also makes unused units equal, by shrinking them. Those began unequal.
        if distinct <= n / 2 and diagnostics.distinct_units(run.initial_params, l) <= n / 2:
            return (
                f"Identical units: the {n} units of layer {l} act as {distinct}, because units "
                f"with equal initial weights get equal gradients. {run.init_fix}"
            )
    return None


def _dead(run: _Evidence) -> str | None:
    net = run.hyper.net
    if run.loss <= run.baseline_loss / 4 or not (run.is_stuck or run.step_size_fix):
        return None
    for l, dead in run.final_flow.dead.items():
        n = net.sizes[l]
        if dead < 0.75 * n:
            continue
        if run.initial_flow and run.initial_flow.dead[l] >= 0.75 * n:
            fix = f"The initial parameters caused this. {run.init_fix}"
        elif run.vanishes_initially or (run.hyper.l2 > 0 and not run.step_size_fix):
            continue  # vanishing gradients or the penalty caused it, and a later check says so
        else:
            lr = min(run.hyper.lr / 5, run.default_lr)
            fix = run.step_size_fix or f"A large update caused this. Use --lr {lr:.2g}."
        units = "the output" if l == net.L and n == 1 else f"{dead} of layer {l}'s {n} units"
        return f"Dead ReLUs: {units} gave 0 for every sampled row, and so got no gradient. {fix}"
    return None


def _vanishing(run: _Evidence) -> str | None:
    if not run.is_stuck:
        return None
    if run.initial_flow and run.vanishes_initially:
        return (
            f"{run.symptom}: gradients vanish. The initial gradient at layer 1 is "
            f"{run.initial_flow.norm_ratio:.0e} times that at the output. {run.init_fix}"
        )
    if run.step_size_fix and run.final_flow.norm_ratio < _MIN_GRADIENT_RATIO:
        return f"{run.symptom}: gradients vanish in saturated units. {run.step_size_fix}"
    return None


def _stuck(run: _Evidence) -> str | None:
    hyper = run.hyper
    if not run.is_stuck:
        return None
    if run.step_size_fix:
        return f"{run.symptom}. {run.step_size_fix}"
    if hyper.l2 > _BLAME_FACTOR * run.default_l2:
        return f"{run.symptom}. The L2 penalty is too strong. Use --l2 {run.default_l2:.2g}."
    lr = f" --lr {run.default_lr:.2g}" if hyper.lr < run.default_lr / _BLAME_FACTOR else ""
    steps = " --steps 1000" if hyper.steps < min(100, run.encoded.m) else ""
    return f"{run.symptom}. The weights have hardly moved. Use{lr}{steps}." if lr or steps else None


def _overfitting(run: _Evidence) -> str | None:
    costs, final = run.outcome.validation_costs, run.outcome.validation_cost
    if final is None or run.is_stuck:
        return None
    lowest, baseline = float(costs.min()), run.baseline_validation_loss
    if final > 1.2 * lowest + 0.05 * baseline and run.loss < final and not run.hyper.keep_best:
        return (
            f"Overfitting: the validation cost fell to {lowest:.3g} and rose again to {final:.3g}, "
            f"while the training loss fell to {run.loss:.3g}. Use --keep best."
        )
    if final > max(4 * run.loss, baseline / 2) and run.hyper.l2 < run.default_l2 / _BLAME_FACTOR:
        return (
            f"Overfitting: the loss is {run.loss:.3g} on the training rows and {final:.3g} on the "
            f"validation rows. Use --l2 {run.default_l2:.2g}, or more rows."
        )
    return None


def _baseline(run: _Evidence) -> str | None:
    encoded, final = run.encoded, run.outcome.validation_cost
    rows, learnt = "the training rows", not run.is_stuck
    if encoded.validation and final is not None:
        rows = f"the {run.scores.rows:,} validation rows"
        learnt = _is_clear_gain(final, run.baseline_validation_loss, run.scores.rows)
    fix = _fix_for_data(encoded, run.hyper.net.loss == "squared")
    if run.hyper.steps < 100:
        fix = f"It was trained for only {run.hyper.steps} steps. Use --steps 1000."
    elif not fix and run.hyper.net.L == 1 and not run.hyper.net.conv:
        fix = "A model with no hidden layer is linear. Use --model deep."
    return _no_gain(
        run.scores, rows, learnt, encoded.train.weights is not None, fix or _WEAK_INPUTS
    )


def _is_clear_gain(loss: float, baseline: float, rows: int) -> bool:
    """The margin is larger for fewer rows, which can show a small gain by chance."""
    return loss < (1 - 0.5 / math.sqrt(rows)) * baseline or baseline == 0


def _no_gain(scores: Scores, rows: str, learnt: bool, is_weighted: bool, fix: str) -> str | None:
    # Class weights give up accuracy on purpose.
    majority = 1 if is_weighted else scores.baseline.get("accuracy", 1)
    if majority < 1 and scores["accuracy"] <= majority:
        if learnt and majority > 2 / 3:
            return (
                f"The model is no more accurate than the baseline on {rows}, though its "
                "probabilities are better. To predict rare classes, use --class-weight balanced."
            )
    elif learnt:
        return None
    return f"The model is not clearly better than the baseline on {rows}. {fix}"
