"""From the top layer down, works out what the user's code computed.

Each layer is judged given the *user's* dZ of the layer above, mistakes and all. A layer that only
inherits a mistake then passes, and one that adds its own does not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from zoo.check.dense.answers import Answers
from zoo.check.dense.derivatives import dZ_rules
from zoo.check.dense.equations import Rule, dA_rules, db_rules, dW_rules, penalty_rules
from zoo.check.dense.exact import Values
from zoo.check.dense.fitting import Fit, PerBatch, fit, shaped, solve

Chain = tuple[Rule, Rule]
"""The rules for dA and for dZ."""
Witness = tuple[str, Rule, Rule | None]
"""A returned gradient, with the rule and the penalty by which it would follow from dZ."""


@dataclass(frozen=True)
class Layer:
    l: int
    chain: Chain | None
    """None if no pair of rules fits."""
    recovered: bool
    """No rules fit, but dZ was read off the user's results, and both gradients follow from it."""
    fits: dict[str, Fit | None]
    """For each of dW and db that is there and finite."""
    carried: PerBatch
    """The factor that the layers above had put into dZ. The fits' factors come on top of it."""
    batches: list[Values]
    """The probes, with the user's dA and dZ down to this layer."""

    @property
    def lost(self) -> bool:
        return self.chain is None and not self.recovered


def descend(answers: Answers) -> list[Layer]:
    gradients = [f"d{key}" for key in answers.net.shapes if answers.usable(f"d{key}")]
    batches = [
        v | {name: returned[name] for name in gradients}
        for v, returned in zip(answers.batches, answers.returned, strict=True)
    ]
    layers: list[Layer] = []
    carried = np.ones(len(batches))
    for l in reversed(answers.net.layers):
        search = _Search(answers, l, batches, layers)
        chain, recovered, batches = search.for_dZ()
        fits = {name: search.for_gradient(name, batches) for name in search.names}
        layers.append(Layer(l, chain, recovered, fits, carried, batches))

        # dZ takes on the size that it has in the user's code, so that depth cannot shrink it away.
        told = [f.factor for f in fits.values() if f and f.telling and not f.rule.kind]
        gain = told[-1] if told else np.ones(len(batches))
        carried = carried * gain
        batches = [
            v | {name: v[name] * by for name in (f"dA{l}", f"dZ{l}")}
            for v, by in zip(batches, gain, strict=True)
        ]
        if recovered or (chain and chain[1].kind):
            sound = search.dZ_rules[0].compute
            batches = [v | {f"sound dZ{l}": sound(v)} for v in batches]
    return layers


class _Search:
    """Tries explanations of one layer, the simplest first."""

    def __init__(self, answers: Answers, l: int, batches: list[Values], above: list[Layer]):
        self.answers, self.l, self.batches = answers, l, batches
        self.below_unexplained = any(layer.chain is None for layer in above)
        seen = [rule for layer in above for rule in layer.chain or ()]
        seen += [f.rule for layer in above for f in layer.fits.values() if f]
        self.seen_tags = {tag for rule in seen for tag in rule.tags}

        net = answers.net
        self.names = [name for name in (f"dW{l}", f"db{l}") if answers.usable(name)]
        self.dA_rules, self.dZ_rules = (
            self._ranked(dA_rules(net, l)),
            self._ranked(dZ_rules(net, l)),
        )
        self.rules = {
            f"dW{l}": self._ranked(dW_rules(net, l)),
            f"db{l}": self._ranked(db_rules(net, l)),
        }

    def for_dZ(self) -> tuple[Chain | None, bool, list[Values]]:
        right = self.dA_rules[0], self.dZ_rules[0]
        as_it_should_be = [v | self._through(right, v, 0) for v in self.batches]
        usual = {name: self._witnesses(name, usual=True) for name in reversed(self.names)}
        if all(any(self._fit(w, as_it_should_be) for w in each) for each in usual.values()):
            return right, False, as_it_should_be

        # One gradient may agree by chance, as db is blind to the order of the examples.
        partial: tuple[Chain, bool, list[Values]] | None = None
        dZ = f"dZ{self.l}"
        for chain, witness in self._guesses(right, list(usual.values())):
            if partial and (chain == partial[0] or all(rule.kind for rule in chain)):
                continue
            batches = self._confirmed(chain, witness)
            if not batches or (partial and np.array_equal(batches[0][dZ], partial[2][0][dZ])):
                continue
            if self._explains_both(batches):
                return chain, False, batches
            partial = partial or (chain, False, batches)

        if batches := self._recovered(as_it_should_be, has_alternative=partial is not None):
            return None, True, batches
        return partial or (None, False, as_it_should_be)

    def _guesses(self, right: Chain, usual: list[list[Witness]]) -> Iterator[tuple[Chain, Witness]]:
        """One wrong dZ is simpler than a wrong dW and a wrong db, so it comes first."""
        yield from product([right], (witness for group in usual for witness in group))
        singles = [(dA, right[1]) for dA in self.dA_rules]
        singles += [(right[0], dZ) for dZ in self.dZ_rules[1:]]
        for group in usual:
            yield from product(singles, group)
        for name in self.names:
            yield from product([right], self._witnesses(name, usual=False))
        if not self.below_unexplained:
            yield from product(product(self.dA_rules[1:], self.dZ_rules[1:]), usual[0])

    def _recovered(self, batches: list[Values], has_alternative: bool) -> list[Values] | None:
        """The batches with a dZ that is read off one result and borne out by another."""
        for source in self._sources():
            names = [name for name in self.names if name != source]
            witnesses = [w for name in names for w in self._witnesses(name, usual=False)]
            witnesses = [w for w in witnesses if not (has_alternative and w[1].kind)]
            trusted = source.startswith("dZ") and not has_alternative
            for count in (1, len(batches)):  # reading is slow, so one batch is tried first
                read = [self._read(source, i, v) for i, v in enumerate(batches[:count])]
                borne_out = any(self._tells(witness, read) for witness in witnesses)
                if not (borne_out and (trusted or self._explains_both(read))):
                    break
            else:
                return read
        return None

    def _explains_both(self, batches: list[Values]) -> bool:
        return all(self.for_gradient(name, batches) for name in self.names)

    def for_gradient(self, name: str, batches: list[Values]) -> Fit | None:
        fits = (self._fit(witness, batches) for witness in self._witnesses(name, usual=False))
        return next(filter(None, fits), None)

    def _sources(self) -> Iterator[str]:
        """The results from which the user's dZ may be read. The others must bear it out."""
        dZ = f"dZ{self.l}"
        if self.answers.usable(dZ) and self.answers.shape(dZ) == self.batches[0][dZ[1:]].shape[1:]:
            yield dZ
        if len(self.names) == 2 and self.answers.repeatable:
            yield from reversed(self.names)

    def _read(self, source: str, batch: int, v: Values) -> Values:
        own = source.startswith("dZ")
        found = self.answers.returned[batch] if own else self.answers.implied(batch)
        return v | {f"dZ{self.l}": found[source]}

    def _confirmed(self, chain: Chain, witness: Witness) -> list[Values] | None:
        batches = []
        for v in self.batches:
            t = self._tuned(chain, witness, v) if any(rule.tunable for rule in chain) else 0
            found = self._through(chain, v, t)
            if not found or not self._tells(witness, [v | found]):
                return None
            batches.append(v | found)
        return batches

    def _through(self, chain: Chain, v: Values, t: float) -> Values:
        """dA and dZ by these rules, or nothing if they do not apply."""
        found: Values = {"t": t}
        for name, rule in zip(("dA", "dZ"), chain, strict=True):
            found[f"{name}{self.l}"] = value = shaped(rule, v | found, v[f"Z{self.l}"])
            if value is None:
                return {}
        return found

    def _tuned(self, chain: Chain, witness: Witness, v: Values) -> float:
        name, rule, penalty = witness
        ends = [self._through(chain, v, t) for t in (0, 1)]
        terms = [shaped(rule, v | end, v[name]) if end else None for end in ends]
        terms += [shaped(penalty, v, v[name])] if penalty else []
        usable = [term for term in terms if term is not None]
        if len(usable) < len(terms):
            return np.nan
        (at_0, at_1, *_), _ = solve(v[name], usable)
        return float(at_1 / (at_0 + at_1))

    def _witnesses(self, name: str, usual: bool) -> list[Witness]:
        rules, penalties = self.rules[name], penalty_rules(name[1:], self.answers.l2)
        plain = [penalty for penalty in penalties if penalty is None or penalty.formula == name[1:]]
        if usual:
            rules = [rule for rule in rules if self._rank(rule) < 2]
            return list(product([name], rules, plain[:1]))
        return [*product([name], rules[:1], penalties), *product([name], rules[1:], plain)]

    def _fit(self, witness: Witness, batches: Sequence[Values]) -> Fit | None:
        return fit(*witness, batches, self.answers.tolerance)

    def _tells(self, witness: Witness, batches: Sequence[Values]) -> bool:
        found = self._fit(witness, batches)
        return found is not None and found.telling

    def _ranked(self, rules: list[Rule]) -> list[Rule]:
        return sorted(rules, key=self._rank)

    def _rank(self, rule: Rule) -> int:
        """Right rules first, then the mistakes that this code has already made, then the rest."""
        return 0 if rule.kind is None else 1 if self.seen_tags.intersection(rule.tags) else 2
