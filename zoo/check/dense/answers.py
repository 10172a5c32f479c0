"""Questions put to the user's function. It is only ever called, never read."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np

from zoo import nn
from zoo.check.calls import as_tensor, guarded
from zoo.check.dense import exact, probes
from zoo.check.dense.exact import Stack, Values
from zoo.check.measures import SMALL_STEP, STENCIL, Tensor, norm, relative_error
from zoo.errors import InputError

TOLERANCE = 1e-5
"""The least relative error that counts."""
_GUARD = 1e-7
"""The largest ε that is always forgiven in Y / (A + ε)."""
_MOST_ROUNDING = 5e-3
"""Beyond this it is no rounding, but a jump or a random number."""

Returned = dict[str, Stack]
Biases = Literal["columns", "flat", "none", "ignored"]
"""The shape in which the function takes its biases: (n, 1), (n,), not at all, or only to ignore."""


class Answers:
    """What the function returns at the probes, and at further points if a mistake calls for it."""

    def __init__(
        self,
        function: Callable[..., Any],
        net: nn.Architecture,
        l2: float,
        seed: int,
        biases: Biases = "columns",
    ):
        self.net, self.l2, self.biases = net, l2, biases
        self.has_biases = biases in ("columns", "flat")
        self._function = guarded(function, "Your function(params, X, Y)")
        self.random = np.random.default_rng([seed, 1])
        self.other_keys: list[str] = []
        """What else the function returns, which may be a gradient under the wrong name."""
        self._implied: dict[int, Returned] = {}
        self.batches = probes.draw(net, seed, self.has_biases)
        self.returned = [self._at(batch) for batch in self.batches]
        self.right = [exact.gradients(net, batch, l2) for batch in self.batches]
        if not self.has_biases:
            self.right = [
                {k: x for k, x in each.items() if k.startswith("dW")} for each in self.right
            ]

        errors = [self.error(name) for name in self.right[0]]
        worst = max(error if error is not None and error >= 0 else np.inf for error in errors)
        self.tolerance = TOLERANCE if worst < TOLERANCE / 10 else self._excusable()
        self.all_near = worst <= self.tolerance
        self.resolution = min(self.tolerance, max(TOLERANCE, 2 * worst))
        """The largest error that the verdict `correct` would let through."""

    def has(self, name: str) -> bool:
        return all(name in returned for returned in self.returned)

    def usable(self, name: str) -> bool:
        return self.has(name) and all(np.isfinite(r[name]).all() for r in self.returned)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.returned[0][name].shape[1:]

    def error(self, name: str, right: list[Returned] | None = None) -> float | None:
        """The worst relative error over the batches, if there is anything to compare."""
        if not self.has(name):
            return None
        pairs = [
            (theirs[name], ours[name])
            for theirs, ours in zip(self.returned, right or self.right, strict=True)
        ]
        if any(a.size != b.size for a, b in pairs):
            return None
        return float(np.max([relative_error(a.reshape(b.shape), b) for a, b in pairs]))

    @cached_property
    def repeatable(self) -> bool:
        again = self._at(self.batches[0])
        return not any(
            _differ(first, again.get(name), self.tolerance)
            for name, first in self.returned[0].items()
        )

    def implied(self, batch: int) -> Returned:
        """The dZ that the function must have had, by the name of the gradient that implies it.

        A mean over m copies of one example is no mean at all: db is that example's dZ, and dW is
        dZ · aᵀ. So a batch's dZ can be read off a column at a time, however narrow the layers.
        """
        if batch in self._implied:
            return self._implied[batch]
        v = self.batches[batch]
        dZ = {f"d{key}": np.full_like(v[f"Z{key[1:]}"], np.nan) for key in self.net.shapes}
        for point, example in np.ndindex(probes.POINTS, v["m"]):
            returned = self._call(v, point, example)
            for l in self.net.layers:
                W, a = v[f"W{l}"][point], v[f"A{l - 1}"][point, :, example].copy()
                dW, db = returned.get(f"dW{l}"), returned.get(f"db{l}")
                if db is not None and db.size == len(W):
                    dZ[f"db{l}"][point, :, example] = db.ravel()
                if dW is not None and dW.shape == W.shape:
                    dZ[f"dW{l}"][point, :, example] = (dW @ a - self.l2 * (W @ a)) / (a @ a or 1)
        return self._implied.setdefault(batch, dZ)

    def at_copies(self, v: Values) -> Returned:
        """What the function returns when every example is a copy of the first."""
        return self._at(v, copies_of=0)

    def right_at_copies(self, name: str) -> bool:
        v = self.batches[0]
        first = exact.forward(self.net, v | {"A0": v["A0"][..., :1], "Y": v["Y"][..., :1], "m": 1})
        right = exact.gradients(self.net, first, self.l2)[name]
        return not _differ(right, self.at_copies(v).get(name), self.tolerance)

    def top_needs_only_Z_and_Y(self) -> bool:
        """Whether db[L] stays the same in a fresh network that reaches the same Z[L]."""
        L, v = self.net.L, self.batches[0]
        other = probes.batch(self.net, v["m"], self.random) | {"Y": v["Y"]}
        other[f"b{L}"] = other[f"b{L}"] + (v[f"Z{L}"] - other[f"Z{L}"])[..., :1]
        first, second = (self.at_copies(w).get(f"db{L}") for w in (v, other))
        return first is not None and not _differ(first, second, 10 * self.tolerance)

    def _excusable(self) -> float:
        """The relative error that rounding and guards can account for."""
        guard = 0.0
        for v in self.batches if self.net.loss == "cross-entropy" else ():
            # A guard matters most where the true label has a small probability.
            A, Y = v[f"A{self.net.L}"], v["Y"]
            p = A[Y == 1] if self.net.output == "softmax" else np.where(Y == 1, A, 1 - A)
            guard = max(guard, min(5 * _GUARD * norm(1 / p) / p.size**0.5, 1e-3))
        return max(TOLERANCE, guard, 20 * self._rounding())

    def _rounding(self) -> float:
        """The function's own relative rounding error. A dtype would not tell: code casts."""
        found = [0.0]
        for v, at, right in zip(self.batches, self.returned, self.right, strict=True):
            names = right.keys() & at.keys()
            for length in (SMALL_STEP, 50 * SMALL_STEP):
                lines = self._perturbed(v, at, length, names) if names else {}
                for name, line in lines.items():
                    # A deep network curves even over so short a way, but has no fourth difference.
                    noise = norm(np.diff(line, n=4, axis=0)) / 7
                    found.append(noise / (max(norm(at[name]), norm(right[name])) or 1))
                # Numbers that did not move at all are rounded too coarsely for so short a step.
                names = {name for name, line in lines.items() if _stuck(line)}
        return max(noise for noise in found if noise < _MOST_ROUNDING)

    def _perturbed(self, v: Values, at: Returned, length: float, names: set[str]) -> Returned:
        """Each of these results along a short line through the point `v`."""
        moved = [*self.net.shapes, "A0"]
        step = {key: v[key] * self.random.uniform(-length, length, v[key].shape) for key in moved}
        line = [
            self._at(v | {key: v[key] + t * step[key] for key in moved}) if t else at
            for t in STENCIL
        ]
        return {
            name: np.stack([each[name] for each in line])
            for name in names
            if all(name in each and each[name].shape == at[name].shape for each in line)
        }

    def _at(self, v: Values, copies_of: int | None = None) -> Returned:
        results = [self._call(v, point, copies_of) for point in range(probes.POINTS)]
        stacks = {}
        for name in set.intersection(*map(set, results)):
            if len({result[name].shape for result in results}) == 1:
                stacks[name] = np.stack([result[name] for result in results])
            elif name[1:] in self.net.shapes:
                raise InputError(
                    f"The shape of {name} changes from call to call. "
                    f"Return it with the shape of {name[1:]}, {self.net.shapes[name[1:]]}."
                )
        return stacks

    def _call(self, v: Values, point: int, copies_of: int | None) -> dict[str, Tensor]:
        # Copies, since the function may write on its arguments.
        params = {key: v[key][point].copy() for key in self.net.shapes}
        X, Y = (
            x.copy() if copies_of is None else x[:, [copies_of]].repeat(v["m"], axis=1)
            for x in (v["A0"][point], v["Y"][point])
        )
        try:
            with jax.default_matmul_precision("highest"):
                result = self.call(params, X, Y)
        except InputError as error:
            raise type(error)(
                f"{error}\nIt was given X {X.shape} and Y {Y.shape}, an example in each column, "
                f"and W1 {self.net.shapes['W1']}, b1 {self.net.shapes['b1']}"
                f"{', …' * (self.net.L > 1)} for the sizes {','.join(map(str, self.net.sizes))}."
            ) from error.__cause__
        if not isinstance(result, Mapping):
            raise InputError(
                f"Your function returned {type(result).__name__}. "
                'Return only a dict of gradients: {"dW1": …, "db1": …, …}.'
            )
        d = "d" if any(f"d{key}" in result for key in self.net.shapes) else ""
        keys = {f"d{key}": d + key for key in self.net.shapes}
        keys |= {f"{each}{l}": f"{each}{l}" for each in ("dZ", "dA") for l in self.net.layers}
        self.other_keys = [key for key in map(str, result) if key not in keys.values()]
        given = {name: key for name, key in keys.items() if result.get(key) is not None}
        found = {name: as_tensor(result[key], key) for name, key in given.items()}
        is_flat = self.biases == "flat"
        return {
            k: x[:, None] if is_flat and k[1] == "b" and x.ndim == 1 else x
            for k, x in found.items()
        }

    def call(self, params: dict[str, Tensor], X: Tensor, Y: Tensor) -> Any:
        """The function itself, with the biases as it takes them."""
        if self.biases in ("flat", "none"):
            flat = {key: x.ravel() if key[0] == "b" else x for key, x in params.items()}
            params = {key: x for key, x in flat.items() if key[0] == "W" or self.biases == "flat"}
        return self._function(params, X, Y)


def _stuck(line: Tensor) -> bool:
    unmoved = (line[0] == line[-1]) & (line[0] != 0)
    return bool(np.count_nonzero(unmoved) > 0.3 * np.count_nonzero(line[0]))


def _differ(a: Tensor, b: Tensor | None, tolerance: float) -> bool:
    if b is None or a.shape != b.shape:
        return True
    return relative_error(*(np.where(np.isfinite(x), x, 0) for x in (a, b))) > tolerance
