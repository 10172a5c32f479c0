"""Puts into words what the descent found, as one mistake for each wrong equation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from zoo.check.dense import forward_mismatch, unlisted
from zoo.check.dense.answers import Answers
from zoo.check.dense.derivatives import dZ_rules
from zoo.check.dense.descent import Layer, descend
from zoo.check.dense.equations import SUMS_EVERYTHING, Rule, dA_rules, db_rules, dW_rules
from zoo.check.dense.factors import Hypothesis, Law, simplest_hypothesis
from zoo.check.dense.fitting import Fit, PerBatch, shaped
from zoo.check.dense.mistakes import Mistake
from zoo.check.measures import relative_error
from zoo.check.wording import Kind, number, what_is_known

_RULES = {"dA": dA_rules, "dZ": dZ_rules, "dW": dW_rules, "db": db_rules}
_RANDOM = "The same call twice gave two answers: the code is random, or keeps state."


def find_mistakes(answers: Answers) -> list[Mistake]:
    if not answers.all_near and (mistake := forward_mismatch.not_the_gradients(answers)):
        return [mistake]
    layers = descend(answers)
    if layers[0].chain is None and (mistake := forward_mismatch.another_network(answers)):
        return [mistake]
    hypothesis = simplest_hypothesis(answers, layers)
    mistakes, blind = list(hypothesis.mistakes), False
    for layer in layers:
        mistakes += _Blame(answers, layer, hypothesis, blind).mistakes()
        blind = layer.lost and (blind or any(s.layer == layer.l and s.flows_down for s in mistakes))
    # Otherwise only rounding is being explained. A small penalty is measured more finely.
    return [
        mistake
        for mistake in mistakes
        if not answers.all_near or mistake.kind in ("shape", "penalty")
    ]


class _Blame:
    def __init__(self, answers: Answers, layer: Layer, hypothesis: Hypothesis, blind: bool):
        self.answers, self.layer, self.l, self.hypothesis = answers, layer, layer.l, hypothesis
        self.blind = blind
        """The dZ of the layer above is not known, so this layer's cannot be judged."""
        self._due = hypothesis.in_dZ[layer.l] / layer.carried
        """The factor that a gradient has from its dZ alone."""

    def mistakes(self) -> Iterator[Mistake]:
        if self.layer.chain:
            jump = self.hypothesis.in_dZ[self.l] / self.hypothesis.in_dZ[self.l + 1]
            for equation, rule in zip(("dA", "dZ"), self.layer.chain, strict=True):
                if rule.kind:
                    constant = self._law(jump).power == 0
                    yield self._named(equation, rule, jump if constant else None)
        elif not self.blind:
            yield from self._unlisted_dZ()
        for equation in ("dW", "db") if self.answers.has_biases else ("dW",):
            yield from self._gradient(equation, f"{equation}{self.l}")

    def _gradient(self, equation: str, name: str) -> Iterator[Mistake]:
        answers, fit = self.answers, self.layer.fits.get(name)
        wanted = answers.net.shapes[name[1:]]
        if not answers.has(name):
            text = f"{name} is missing. Return it under that key, with shape {wanted}."
            if alike := [key for key in answers.other_keys if key.lower() == name.lower()]:
                text += f" There is a {alike[0]}, but capitals matter."
            yield self._mistake(equation, "missing", text, "missing")
            return
        if not answers.usable(name):
            text = f"{name} holds NaN or infinity, though the cost is finite and smooth here."
            yield self._mistake(equation, "non-finite", f"{text} {self._should(equation)}", "NaN")
            return

        shape = answers.shape(name)
        if shape != wanted and (fit is None or fit.rule.kind is None or fit.rule.transposed):
            hint = " It is transposed." if shape == wanted[::-1] else ""
            hint = " Pass keepdims=True." if equation == "db" and shape == wanted[:1] else hint
            text = f"{name} has shape {shape}, and should have {wanted}, like {name[1:]}.{hint}"
            tags = [f"{equation}: shape", *[SUMS_EVERYTHING] * (shape == ())]
            tags += ["transposed"] * (shape == wanted[::-1])
            mistake = self._mistake(equation, "shape", text, *tags, *["misplaced"] * (fit is None))
            yield replace(mistake, harmless=np.prod(shape) == np.prod(wanted) == 1)
        elif fit and fit.rule.kind:
            yield self._named(equation, fit.rule, self._own_factor(fit) if fit.telling else None)

        if fit is None:
            comparable = np.prod(shape) == np.prod(wanted) and shape != wanted[::-1]
            if (comparable or shape == wanted) and not self.layer.lost:
                v, due = self.layer.batches[0], self._due[0]
                yield self._formed(unlisted.of_gradient(answers, equation, self.l, v, due))
        elif np.all((np.abs(fit.factor) <= fit.slack) & (fit.slack < 0.1 * np.abs(self._due))):
            text = f"{name} gets nothing from the data: that part is 0. {self._should(equation)}"
            if not any(other and other.telling for other in self.layer.fits.values()):
                text += f" It is never filled in, or else dZ{self.l} is 0. {self._should('dZ')}"
            yield self._mistake(equation, "missing", text, "zeros")
        else:
            yield from self._penalty(equation, name, fit)

    def _penalty(self, equation: str, name: str, fit: Fit) -> Iterator[Mistake]:
        P, l2 = name[1:], self.answers.l2 if equation == "dW" else 0
        if fit.penalty is None and not l2:
            return

        def is_(strength: PerBatch | float) -> bool:
            allowed = fit.strength_slack + 1e-4 * np.abs(strength)
            return bool(np.all(np.abs(fit.strength - strength) <= allowed))

        # A factor on the whole gradient is on its penalty too, and has been blamed already.
        factors = (1.0, self._own_factor(fit), self.layer.carried * fit.factor)
        if fit.penalty and fit.penalty.formula == P and any(is_(l2 * by) for by in factors):
            return
        law = self._law(fit.strength)
        if fit.penalty is None or is_(0):
            does, tags = "has no penalty term", {f"{equation} + nothing"}
        else:
            does = f"adds {law} · {fit.penalty.formula}"
            tags = law.tags(f"{equation} + {fit.penalty.tags}")
        should = f"The cost's l2/2 · Σ‖W‖² calls for {l2:g} · {P}."
        if not l2:
            should = "Biases are not penalised." if equation == "db" else "The cost has no penalty."
            should += " If yours has one, pass it as --l2." * (equation == "dW")
        elif law.power == -1:
            should += " That is not divided by m."
        yield self._mistake(equation, "penalty", f"{name} {does}. {should}", *tags)

    def _unlisted_dZ(self) -> Iterator[Mistake]:
        answers, l, batches = self.answers, self.l, self.layer.batches
        if self.layer.recovered and l == answers.net.L:
            yield self._formed(unlisted.of_top_dZ(answers, batches[-1]))
        elif self.layer.recovered:
            yield self._formed(unlisted.of_hidden_dZ(answers, l, batches[-1]))
        elif weighted := unlisted.of_examples(answers, l, batches[0]):
            yield replace(self._formed(weighted), equations=tuple(n[:2] for n in self.layer.fits))
        elif l == answers.net.L and (form := unlisted.of_top_at_copies(answers)):
            yield self._formed(form)
        else:
            yield from self._lost_dZ()

    def _lost_dZ(self) -> Iterator[Mistake]:
        """Neither gradient follows from any dZ that could be named or recovered."""
        answers, v = self.answers, self.layer.batches[0]
        for name, fit in self.layer.fits.items():
            if fit is None and answers.shape(name) == answers.net.shapes[name[1:]]:
                right = _RULES[name[:2]](answers.net, self.l)[0].compute(v) * self._due[0]
                right += answers.l2 * v[name[1:]] * name.startswith("dW")
                known = what_is_known(v[name], right, answers.tolerance)
                text = (
                    f"{unlisted.unknown(name[:2], self.l, known).text} {self._why_lost(name)}"
                    f"{self._should('dZ')} {self._should(name[:2])}"
                    + " A further mistake below this layer may be hidden."
                    * (self.l > 1)
                )
                # db is blind to the order of the examples, so this may have begun in a dW above.
                yield self._mistake("dZ", "unknown", text, "dW? unknown", "dZ? unknown")
                return

    def _why_lost(self, name: str) -> str:
        answers = self.answers
        if not answers.repeatable:
            return f"{_RANDOM} "
        if answers.right_at_copies(name):
            return "It is right when all the examples are the same, so the code mixes them up. "
        if self.l == answers.net.L and not answers.top_needs_only_Z_and_Y():
            return "The forward pass may not be that of the network described. "
        return ""

    def _named(self, equation: str, rule: Rule, factor: PerBatch | None) -> Mistake:
        assert rule.kind
        formula, law = rule.formula, str(self._law(factor)) if factor is not None else "1"
        if law == "m" and formula.startswith("1/m · "):
            formula = formula.removeprefix("1/m · ")
        elif law != "1":
            formula = f"{law} · ({formula})"
        text = f"{equation}{self.l} {rule.says}. The code computes {formula}. "
        text = text.replace("{t}", number(self.layer.batches[0]["t"])) + self._should(equation)
        return self._mistake(equation, rule.kind, text, *self._tags(equation, rule))

    def _tags(self, equation: str, rule: Rule) -> Iterator[str]:
        """Of every rule that gives the same numbers here. Another layer may tell them apart."""
        v = self.layer.batches[0]
        value = rule.compute(v)
        for other in _RULES[equation](self.answers.net, self.l):
            same = shaped(other, v, value)
            if same is not None and relative_error(same, value) < 1e-9:
                yield from other.tags

    def _formed(self, form: unlisted.Form) -> Mistake:
        text = form.text if self.answers.repeatable else f"{form.text} {_RANDOM}"
        # One mistake may show its form in one layer and not in the next, so `unknown` joins any.
        place = "dZ" if form.equation == "dA" else form.equation
        kinds = {*get_args(Kind)} - {"loss-derivative"} if form.kind == "unknown" else {form.kind}
        tags = [f"{place}? {kind}" for kind in kinds] + ["examples"] * (form.kind == "reduction")
        return self._mistake(
            form.equation, form.kind, f"{text} {self._should(form.equation)}", *tags
        )

    def _should(self, equation: str) -> str:
        formula = _RULES[equation](self.answers.net, self.l)[0].formula
        if equation == "dW" and self.answers.l2:
            formula += f" + {self.answers.l2:g} · W{self.l}"
        return f"It should be {equation}{self.l} = {formula}."

    def _own_factor(self, fit: Fit) -> PerBatch:
        return np.asarray(fit.factor / self._due)

    def _law(self, factor: PerBatch) -> Law:
        return Law(factor, [v["m"] for v in self.answers.batches])

    def _mistake(self, equation: str, kind: Kind, text: str, *tags: str) -> Mistake:
        return Mistake(self.l, (equation,), kind, text.replace("A0", "X"), frozenset(tags))
