"""Why a training went badly, and the cure.

The checks run from causes to symptoms, and only the first finding is reported. A measurement
counts only if the fit is poor too, since good networks also have dead units.
"""

import math
from collections.abc import Mapping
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
from zoo.training.recipes import Hyperparameters
from zoo.training.start import Fitted, flatness

_NOTHING = 0.02
"""A loss that is within this share of the trivial answer's has learnt nothing."""
_VANISHED = 1e-3
_EXTREMES = (
    "A few extreme targets outweigh the rest. Correct them if they are typos, or use "
    "--loss absolute to predict the median instead of the mean."
)
_CODES = "A code for missing values may be the cause. If so, name it with --missing."
_LITTLE_SIGNAL = "The inputs may say little of the target. Add rows, or inputs that bear on it."
_FAR = 5
"""A setting is blamed only if it is this many times off what `auto` would choose."""


def examine(
    params: HostParams,
    hyper: Hyperparameters,
    encoded: EncodedData,
    outcome: Outcome,
    scores: Mapping[str, Scores],
) -> tuple[Advice, ...]:
    case = _Case(params, hyper, encoded, outcome, scores.get("validation", scores["train"]))
    for check in (_identical, _dead, _vanishing, _stuck, _overfitting, _baseline):
        if message := check(case):
            poor_fit = check in (_overfitting, _baseline)
            return (
                Advice(check.__name__.lstrip("_"), message + _other_reading(encoded) * poor_fit),
            )
    return ()


def examine_ensemble(encoded: EncodedData, scores: Mapping[str, Scores]) -> tuple[Advice, ...]:
    """Its settings are sound, so all that can be wrong is that there is little to learn."""
    found = scores.get("validation", scores["train"])
    learnt = _is_clear_gain(found["mean_loss"], found.baseline["mean_loss"], found.rows)
    rows = f"the {found.rows:,} validation rows" if "validation" in scores else "the training rows"
    cure = _fault_in_data(encoded, is_squared=True) or _LITTLE_SIGNAL
    message = _no_gain(found, rows, learnt, bool(encoded.target.odds), cure)
    return (Advice("baseline", message + _guess(encoded.target)),) if message else ()


def _fault_in_data(encoded: EncodedData, is_squared: bool) -> str | None:
    if any(advice.kind == "missing-code" for advice in encoded.source.advice):
        return _CODES
    return _EXTREMES if is_squared and diagnostics.has_extreme_targets(encoded) else None


def doubtful_target(target: Target) -> list[Advice]:
    """Many classes that the inputs do not clearly tell apart may well be a score or a count."""
    many = target.guessed and len(target.classes) > FEW_VALUES
    return [Advice("target", _guess(target).strip())] * many


def _other_reading(encoded: EncodedData) -> str:
    pixels = " If places in the image matter more than its textures, give --features pixels."
    return _guess(encoded.target) + pixels * encoded.inputs.extracts_features


def _guess(target: Target) -> str:
    if not target.guessed:
        return ""
    if target.task == "quantity":
        return " The target was taken for a quantity: if it numbers classes, give --output softmax."
    return " The target was taken for classes: if it is a quantity, give --output linear."


def divergence(hyper: Hyperparameters, outcome: Outcome) -> str:
    lr = min(hyper.lr / 10, recipes.suited_rate(hyper.net, hyper.optimizer))
    cure = f"Use --lr {lr:.2g}, and --scale if the data is not scaled."
    if optimizers.has_own_rate(hyper.optimizer):
        cure = "Lower the optimizer's rate, and use --scale if the data is not scaled."
    if not math.isfinite(outcome.costs[0]):
        cure = "No rate is at fault before the first step. Use --scale, or a smaller --init."
    return f"Training diverged: {outcome.divergence}. No model was kept. {cure}"


@dataclass(frozen=True)
class _Case:
    """Each figure is worked out when first asked for, so a healthy run pays for few."""

    params: HostParams
    hyper: Hyperparameters
    encoded: EncodedData
    outcome: Outcome
    scores: Scores
    """On the validation rows, or on the training rows if there are none."""

    @cached_property
    def loss(self) -> float:
        penalty = diagnostics.penalty(self.params, self.hyper.net, self.hyper.l2)
        return max(0, self.outcome.train_cost - penalty)

    @cached_property
    def trivial(self) -> float:
        return diagnostics.trivial_loss(self.hyper.net, self.encoded.train, self.encoded.train)

    @cached_property
    def trivial_validation(self) -> float:
        assert self.encoded.validation
        return diagnostics.trivial_loss(self.hyper.net, self.encoded.train, self.encoded.validation)

    @property
    def is_stuck(self) -> bool:
        return self.loss > (1 - _NOTHING) * self.trivial > 0

    @property
    def symptom(self) -> str:
        entropy = self.hyper.net.loss == "cross-entropy"
        level = "the labels' entropy" if entropy else "that of a constant answer"
        if self.loss < (1 + _NOTHING) * self.trivial:
            return f"The loss is stuck at {self.trivial:.3g}, {level}"
        return f"The loss, {self.loss:.3g}, is still above {level}, {self.trivial:.3g}"

    @cached_property
    def start(self) -> HostParams:
        return self.hyper.start.params(self.hyper.net, self.encoded, self.hyper.seed)

    @cached_property
    def first_flow(self) -> diagnostics.Flow | None:
        """None for `auto`'s own start, which is sound, though its output weights are 0."""
        start = self.hyper.start
        if isinstance(start, Fitted) and start.scheme is None:
            return None
        return diagnostics.flow(self.start, self.hyper.net, self.encoded)

    @property
    def starts_vanished(self) -> bool:
        return self.first_flow is not None and self.first_flow.reach < _VANISHED

    @cached_property
    def last_flow(self) -> diagnostics.Flow:
        return diagnostics.flow(self.params, self.hyper.net, self.encoded)

    @property
    def suited_lr(self) -> float:
        return recipes.suited_rate(self.hyper.net, self.hyper.optimizer)

    @property
    def suited_l2(self) -> float:
        return recipes.suited_penalty(self.hyper.net, self.encoded)

    @cached_property
    def overshoot(self) -> str | None:
        """The cure for steps that are too long for this data, if they are."""
        too_fast = self.hyper.lr > _FAR * self.suited_lr
        if diagnostics.is_unscaled(self.encoded):
            rate = f" --lr {self.suited_lr:.2g}" if too_fast else ""
            return f"The data is not scaled. Use --scale{rate}."
        return f"The rate is too high. Use --lr {self.suited_lr:.2g}." if too_fast else None

    @property
    def good_start(self) -> str:
        """The cure for a bad init."""
        net = self.hyper.net
        if isinstance(self.hyper.start, Fitted):
            return "Leave out --init."
        if net.L == 1 or net.output == "relu" or flatness(net) > 1:
            return "Use --recipe auto with no --init or --lr: it fits the start to the network."
        return f"Use --init {net.activation(1).init}."


def _identical(case: _Case) -> str | None:
    net = case.hyper.net
    for l in net.layers[:-1]:
        distinct, n = diagnostics.distinct_units(case.params, l), net.sizes[l]
        # The penalty also makes spare units alike, by taking them to 0. Those started apart.
        if distinct <= n / 2 and diagnostics.distinct_units(case.start, l) <= n / 2:
            return (
                f"Identical units: the {n} units of layer {l} act as {distinct}, since units that "
                f"start equal get equal gradients. {case.good_start}"
            )
    return None


def _dead(case: _Case) -> str | None:
    net = case.hyper.net
    if case.loss <= case.trivial / 4 or not (case.is_stuck or case.overshoot):
        return None
    for l, dead in case.last_flow.dead.items():
        n = net.sizes[l]
        if dead < 0.75 * n:
            continue
        if case.first_flow and case.first_flow.dead[l] >= 0.75 * n:
            cure = f"It was so from the start. {case.good_start}"
        elif case.starts_vanished or (case.hyper.l2 > 0 and not case.overshoot):
            continue  # vanishing gradients or the penalty caused it, and a later check says so
        elif case.overshoot:
            cure = case.overshoot
        else:
            cure = f"A long step did it. Use --lr {min(case.hyper.lr / 5, case.suited_lr):.2g}."
        units = "the output" if l == net.L and n == 1 else f"{dead} of layer {l}'s {n} units"
        return f"Dead ReLUs: {units} gave 0 for every row tried, and so got no gradient. {cure}"
    return None


def _vanishing(case: _Case) -> str | None:
    if not case.is_stuck:
        return None
    if case.first_flow and case.starts_vanished:
        return (
            f"{case.symptom}: gradients vanish, as layer 1 starts with "
            f"{case.first_flow.reach:.0e} of the output's. {case.good_start}"
        )
    if case.overshoot and case.last_flow.reach < _VANISHED:
        return f"{case.symptom}: gradients vanish in saturated units. {case.overshoot}"
    return None


def _stuck(case: _Case) -> str | None:
    hyper = case.hyper
    if not case.is_stuck:
        return None
    if case.overshoot:
        return f"{case.symptom}. {case.overshoot}"
    if hyper.l2 > _FAR * case.suited_l2:
        return f"{case.symptom}. The penalty outweighs the data. Use --l2 {case.suited_l2:.2g}."
    cures = [f"--lr {case.suited_lr:.2g}"] * (hyper.lr < case.suited_lr / _FAR)
    cures += ["--steps 1000"] * (hyper.steps < 100 and hyper.steps < case.encoded.m)
    if cures:
        return f"{case.symptom}. The weights have hardly moved. Use {' '.join(cures)}."
    return None


def _overfitting(case: _Case) -> str | None:
    costs, kept = case.outcome.validation_costs, case.outcome.validation_cost
    if kept is None or case.is_stuck:
        return None
    lowest, trivial = float(costs.min()), case.trivial_validation
    if kept > 1.2 * lowest + 0.05 * trivial and case.loss < kept and not case.hyper.keep_best:
        return (
            f"Overfitting: the validation cost fell to {lowest:.3g} and rose again to {kept:.3g}, "
            f"while the training loss went on to {case.loss:.3g}. Use --keep best."
        )
    if kept > max(4 * case.loss, trivial / 2) and case.hyper.l2 < case.suited_l2 / _FAR:
        return (
            f"Overfitting: the loss is {case.loss:.3g} on the training rows and {kept:.3g} on the "
            f"validation rows. Use --l2 {case.suited_l2:.2g}, or more rows."
        )
    return None


def _baseline(case: _Case) -> str | None:
    encoded, kept = case.encoded, case.outcome.validation_cost
    rows, learnt = "the training rows", not case.is_stuck
    if encoded.validation and kept is not None:
        rows = f"the {case.scores.rows:,} validation rows"
        learnt = _is_clear_gain(kept, case.trivial_validation, case.scores.rows)
    cure = _LITTLE_SIGNAL
    if case.hyper.steps < 100:
        cure = f"It had only {case.hyper.steps} steps. Use --steps 1000."
    elif fault := _fault_in_data(encoded, case.hyper.net.loss == "squared"):
        cure = fault
    elif case.hyper.net.L == 1 and not case.hyper.net.conv:
        cure = "With no hidden layer, only straight lines fit. Use --model deep."
    return _no_gain(case.scores, rows, learnt, encoded.train.weights is not None, cure)


def _is_clear_gain(loss: float, trivial: float, rows: int) -> bool:
    """A few rows can show a small one by chance."""
    return loss < (1 - 0.5 / math.sqrt(rows)) * trivial or trivial == 0


def _no_gain(scores: Scores, rows: str, learnt: bool, is_weighted: bool, cure: str) -> str | None:
    # Class weights give up accuracy on purpose.
    commonest = 1 if is_weighted else scores.baseline.get("accuracy", 1)
    if commonest < 1 and scores["accuracy"] <= commonest:
        if learnt and commonest > 2 / 3:
            return (
                f"No more accurate than the baseline on {rows}, though the probabilities are "
                "better. To have the rare classes predicted, use --class-weight balanced."
            )
    elif learnt:
        return None
    return f"No clear gain on the baseline, on {rows}. {cure}"
