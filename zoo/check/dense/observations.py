"""What the user's function returns at the probes. Here it is only called, never read."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any, Literal

import jax
import numpy as np

from zoo import nn
from zoo.check.calls import as_tensor, guarded
from zoo.check.dense import exact, probes
from zoo.check.dense.exact import Stack, Values
from zoo.check.numeric.differences import rounding
from zoo.check.numeric.measures import TOLERANCE, Tensor, norm, relative_error
from zoo.errors import InputError

_GUARD = 1e-7
"""The largest ε that is always accepted in Y / (A + ε)."""
_MAX_ROUNDING = 5e-3
"""A larger error comes from a discontinuity or from randomness, not from rounding."""

Returned = dict[str, Stack]
Biases = Literal["columns", "flat", "none", "ignored"]
"""The shape in which the function takes its biases: (n, 1), (n,), not at all, or only to ignore."""


class Observations:
    def __init__(
        self,
        function: Callable[..., Any],
        net: nn.Architecture,
        l2: float,
        seed: int,
        biases: Biases,
    ):
        self.net, self.l2, self.biases = net, l2, biases
        self.has_biases = biases in ("columns", "flat")
        self._function = guarded(function, "Your function(params, X, Y)")
        self.random = np.random.default_rng([seed, 1])
        self.other_keys: list[str] = []
        """What else the function returns, which may be a gradient under the wrong name."""
        self._columns: dict[int, list[Returned]] = {}
        self.batches = probes.draw(net, seed, self.has_biases)
        self.returned = [self.at(batch) for batch in self.batches]
        self.right = [exact.gradients(net, batch, l2) for batch in self.batches]
        self.names = [name for name in self.right[0] if self.has_biases or name.startswith("dW")]
        """The gradients that the function should return, from the top layer down."""

        errors = map(self.error, self.names)
        worst = max(error if error is not None and error >= 0 else np.inf for error in errors)
        self.tolerance = TOLERANCE if worst < TOLERANCE / 10 else self._allowed_error()
        self.agrees = worst <= self.tolerance
        self.resolution = min(self.tolerance, max(TOLERANCE, 2 * worst))
        """The largest error that the verdict `correct` would let through."""

    def has(self, name: str) -> bool:
        return all(name in returned for returned in self.returned)

    def usable(self, name: str) -> bool:
        return self.has(name) and all(np.isfinite(r[name]).all() for r in self.returned)

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a returned gradient, or of a value in the network."""
        return tuple((self.batches[0] | self.returned[0])[name].shape[1:])

    def is_well_formed(self, name: str) -> bool:
        return self.usable(name) and self.shape(name) == self.shape(name[1:])

    def error(self, name: str, right: list[Returned] | None = None) -> float | None:
        """The worst relative error over the batches, if there is anything to compare."""
        if not self.has(name):
            return None
        pairs = [
            (a[name], b[name]) for a, b in zip(self.returned, right or self.right, strict=True)
        ]
        if any(a.size != b.size for a, b in pairs):
            return None
        return float(np.max([relative_error(a.reshape(b.shape), b) for a, b in pairs]))

    @cached_property
    def repeatable(self) -> bool:
        first, again = self.returned[0], self.at(self.batches[0])
        return first.keys() == again.keys() and not any(
            x.shape != again[name].shape or relative_error(x, again[name]) > self.tolerance
            for name, x in first.items()
        )

    def dZ_from(self, name: str, batch: int) -> Stack:
        """The dZ that the function returns, or that its dW or db implies, a column at a time."""
        if name.startswith("dZ"):
            return self.returned[batch][name]
        if batch not in self._columns:
            v = self.batches[batch]
            self._columns[batch] = [self.dZ_at_copies(v, j) for j in range(v["m"])]
        return np.concatenate([column[name] for column in self._columns[batch]], axis=-1)

    def dZ_at_copies(self, v: Values, example: int = 0) -> Returned:
        """On m copies of one example, db is its dZ, and dW is dZ · aᵀ. It is NaN if unusable."""
        returned, implied = self.at_copies(v, example), {}
        for l in self.net.layers:
            W, b, a = v[f"W{l}"], v[f"b{l}"], v[f"A{l - 1}"][..., [example]]
            dW, db = (returned.get(f"{name}{l}", np.zeros(0)) for name in ("dW", "db"))
            inverse = a / np.where(a.mT @ a, a.mT @ a, 1)
            implied[f"dW{l}"] = (dW - self.l2 * W) @ inverse if dW.shape == W.shape else b * np.nan
            implied[f"db{l}"] = db.reshape(b.shape) if db.size == b.size else b * np.nan
        return implied

    def at_copies(self, v: Values, example: int = 0) -> Returned:
        return self.at(v | {key: v[key][..., [example] * v["m"]] for key in ("A0", "Y")})

    def at(self, v: Values) -> Returned:
        results = [self._gradients(v, point) for point in range(len(v["Y"]))]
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

    def call(self, v: Values, point: int = 0, params: Mapping[str, Tensor] | None = None) -> Any:
        """Calls the function on copies, since it may modify its arguments."""
        given = {key: v[key][point].copy() for key in self.net.shapes} | dict(params or {})
        if self.biases == "flat":
            given = {key: x.ravel() if key[0] == "b" else x for key, x in given.items()}
        elif self.biases == "none":
            given = {key: x for key, x in given.items() if key[0] == "W"}
        return self._function(given, v["A0"][point].copy(), v["Y"][point].copy())

    def _gradients(self, v: Values, point: int) -> dict[str, Tensor]:
        net = self.net
        try:
            with jax.default_matmul_precision("highest"):
                result = self.call(v, point)
        except InputError as error:
            raise type(error)(
                f"{error}\nIt was given X {v['A0'].shape[1:]} and Y {v['Y'].shape[1:]}, one "
                f"example per column, and W1 {net.shapes['W1']}, b1 {net.shapes['b1']}"
                f"{', …' if net.L > 1 else ''} for the sizes {','.join(map(str, net.sizes))}."
            ) from error.__cause__
        if not isinstance(result, Mapping):
            raise InputError(
                f"Your function returned {type(result).__name__}. "
                'Return only a dict of gradients: {"dW1": …, "db1": …, …}.'
            )
        d = "d" if any(f"d{key}" in result for key in net.shapes) else ""
        keys = {f"d{key}": d + key for key in net.shapes}
        keys |= {f"{each}{l}": f"{each}{l}" for each in ("dZ", "dA") for l in net.layers}
        self.other_keys = [key for key in map(str, result) if key not in keys.values()]
        grads = {n: as_tensor(result[k], k) for n, k in keys.items() if result.get(k) is not None}
        if self.biases == "flat":
            grads |= {n: x[:, None] for n, x in grads.items() if n[1] == "b" and x.ndim == 1}
        return grads

    def _allowed_error(self) -> float:
        """The relative error that rounding and guards can account for."""
        bounds = [TOLERANCE, 20 * self._rounding()]
        for v in self.batches if self.net.loss == "cross-entropy" else ():
            # A guard matters most where the true label has a small probability.
            A, Y = v[f"A{self.net.L}"], v["Y"]
            p = A[Y == 1] if self.net.output == "softmax" else np.where(Y == 1, A, 1 - A)
            bounds.append(min(5 * _GUARD * norm(1 / p) / p.size**0.5, 1e-3))
        return max(bounds)

    def _rounding(self) -> float:
        """The function's own relative rounding error, in its worst gradient."""
        v, at, moved = self.batches[0], self.returned[0], [*self.net.shapes, "A0"]
        step = {key: v[key] * self.random.uniform(-0.25, 0.25, v[key].shape) for key in moved}
        nearby = cache(lambda t: self.at(v | {key: v[key] + t * step[key] for key in moved}))

        def line(name: str, t: float) -> Stack:
            moved_value = nearby(t).get(name, at[name])
            return moved_value if moved_value.shape == at[name].shape else at[name]

        errors = (
            rounding(partial(line, name)) / (max(norm(at[name]), norm(self.right[0][name])) or 1)
            for name in filter(self.has, self.names)
        )
        return max((error for error in errors if error < _MAX_ROUNDING), default=0)
