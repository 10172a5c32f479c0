"""Finds the fewest extra factors that account for the size of every gradient.

If dW2 and db2 are both twice too large, the 2 may be in those two equations or in dZ2. Only the
layers below can tell, so a beam search keeps the most likely hypotheses down to the first layer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from zoo.check.dense.layers import ExplainedLayer, PerBatch
from zoo.check.dense.mistakes import EquationMistake, grouped
from zoo.check.dense.observations import Observations
from zoo.check.results import number
from zoo.support.display import join_with_and

_MAX_HYPOTHESES = 12


@dataclass(frozen=True)
class Hypothesis:
    in_dZ: dict[int, PerBatch]
    """For each layer, the ratio of the user's dZ to the one that its rules give."""
    mistakes: tuple[EquationMistake, ...] = ()
    penalty: float = 0
    """Breaks ties between hypotheses with as many findings."""


@dataclass(frozen=True)
class Factor:
    """A number for each batch, as a function of the number of examples."""

    values: PerBatch
    ms: Sequence[int]

    @property
    def power(self) -> int | None:
        """k, if the factor is a constant times m to the k."""
        growth = np.log(np.abs(self.values[-1] / self.values[0])) / np.log(self.ms[-1] / self.ms[0])
        if not np.isfinite(growth):
            return None
        constants = self.values / np.power(self.ms, growth.round())
        return round(growth) if np.allclose(constants, constants[0], 5e-3, 0) else None

    @property
    def constant(self) -> float:
        return float(self.values[0] / float(self.ms[0]) ** (self.power or 0))

    def tags(self, place: str) -> set[str]:
        """Rounds the factor two ways, so that nearly equal factors share a tag."""
        return {f"{place} × {self.constant * by:.2e} m^{self.power}" for by in (0.9997, 1.0003)}

    def __str__(self) -> str:
        if self.power is None:
            pairs = zip(self.values, self.ms, strict=True)
            return "(" + ", ".join(f"{number(x)} at m = {m}" for x, m in pairs) + ")"
        c, m = number(self.constant), "m" if abs(self.power) == 1 else f"m^{abs(self.power)}"
        if self.power > 0:
            over = f"{m}/{number(1 / self.constant)}" if 0 < self.constant < 1 else f"{c}·{m}"
            return {"1": m, "-1": f"-{m}"}.get(c, over)
        return c if self.power == 0 else f"({c})/{m}" if "/" in c else f"{c}/{m}"


def simplest_hypothesis(observed: Observations, layers: list[ExplainedLayer]) -> Hypothesis:
    hypotheses = [Hypothesis({observed.net.L + 1: np.ones(len(observed.batches))})]
    for layer in layers:
        longer = (new for each in hypotheses for new in _continued(each, layer, observed))
        hypotheses = sorted(longer, key=lambda each: (len(grouped(each.mistakes)), each.penalty))
        del hypotheses[_MAX_HYPOTHESES:]
    return hypotheses[0]


def _continued(
    hypothesis: Hypothesis, layer: ExplainedLayer, observed: Observations
) -> Iterator[Hypothesis]:
    l, ms = layer.l, [v["m"] for v in observed.batches]
    above = hypothesis.in_dZ[l + 1]
    fits = {name[:2]: fit for name, fit in layer.fits.items() if fit and fit.is_significant}
    seen = {name: layer.carried * fit.factor for name, fit in fits.items()}
    slack = {name: 2 * fit.slack / np.abs(fit.factor) for name, fit in fits.items()}

    def same(a: PerBatch, b: PerBatch, slack: PerBatch | float = 2 * observed.tolerance) -> bool:
        return bool(np.all(np.abs(a / b - 1) <= slack))

    # The factor in dZ is inherited, or matches a gradient's, or repeats the one added above.
    options = [above]
    for option in (*reversed(seen.values()), above**2 / hypothesis.in_dZ.get(l + 2, above)):
        if not any(same(option, other) for other in options):
            options.append(option)

    for in_dZ in options:
        mistakes, penalty = [], 0.0
        if in_dZ is not above:
            factor = Factor(in_dZ / above, ms)
            # A constant in an equation that is wrong anyway is part of that mistake.
            wrong_anyway = any(rule.kind for rule in layer.rules.values())
            if layer.rules and not (wrong_anyway and factor.power == 0):
                mistakes.append(_mistake(observed, l, ("dZ",), factor))
            # 1/m belongs in dW and db, so that is where it is more likely to be wrong.
            penalty += 0.5 if factor.power == 0 or not layer.rules else 2 * l
        off = {name: seen[name] for name in seen if not same(seen[name], in_dZ, slack[name])}
        penalty += len(off) / 2
        off = {name: x for name, x in off.items() if not fits[name].rule.kind}
        # A factor such as −1/m is more likely two mistakes than one.
        ratios = [in_dZ / above, *(x / in_dZ for x in off.values())]
        penalty += 2 * observed.net.L * any(r[0] < 0 and not same(r, -np.ones(1)) for r in ratios)
        if len(off) == 2 and same(off["dW"], off["db"], slack["dW"] + slack["db"]):
            mistakes.append(_mistake(observed, l, ("dW", "db"), Factor(off["db"] / in_dZ, ms)))
        else:
            mistakes += [
                _mistake(observed, l, (name,), Factor(off[name] / in_dZ, ms)) for name in off
            ]
        yield Hypothesis(
            hypothesis.in_dZ | {l: in_dZ},
            (*hypothesis.mistakes, *mistakes),
            hypothesis.penalty + penalty,
        )


def _mistake(
    observed: Observations, l: int, equations: tuple[str, ...], factor: Factor
) -> EquationMistake:
    names = join_with_and(f"{name}{l}" for name in equations)
    has, it = ("has", "it") if len(equations) == 1 else ("have", "they")
    tags = factor.tags(str(equations))
    if str(factor) == "-1":
        text = f"{names} {has} the wrong sign: -1 times what {it} should be."
        if equations == ("dZ",) and l == observed.net.L:
            text += f" Look for Y − A{l} in place of A{l} − Y."
        return EquationMistake(l, equations, "sign", text, frozenset(tags), -1.0)

    n = observed.net.sizes
    causes = {
        "m": "The 1/m of the mean over examples is missing.",
        "1/m": "The 1/m of the mean over examples is applied twice.",
    }
    # A division by some size of the layer is one mistake, though its factor differs in each.
    widths = {"width": n[l], "inputs": n[l - 1], "width above": n[min(l + 1, observed.net.L)]}
    widths |= {"size of W": n[l] * n[l - 1]}
    for what, width in widths.items():
        if factor.power is not None and abs(factor.constant * width - 1) < 1e-3:
            tags.add(f"{equations} × m^{factor.power} / {what}")
            if width > 1 and what != "size of W":
                cause = "and not by m" if factor.power == 1 else "as well"
                causes[str(factor)] = f"The sum is divided by {width}, a layer's width, {cause}."
    if l == observed.net.L and n[l] > 1:
        causes[number(1 / n[l])] = "The loss should be summed over the outputs, not averaged."
    text = f"{names} {has} an extra factor: {factor} times what {it} should be."
    constant = float(f"{factor.constant:.6g}") if factor.power == 0 else None
    text = f"{text} {causes.get(str(factor), '')}".rstrip()
    return EquationMistake(l, equations, "scale", text, frozenset(tags), constant)
