"""Finds the lines and the fixes by the general method, with the declared network as the cost."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.check.dense import exact
from zoo.check.dense.conventions import Observe
from zoo.check.dense.mistakes import BackpropFinding
from zoo.check.dense.observations import Observations
from zoo.check.numeric.measures import Tensor
from zoo.check.program.functions import Located, locate, with_places
from zoo.check.tape.calls import Primitive
from zoo.errors import InputError

_CALL = "descend_cost(lambda p: dense_cost(p, X, layers, l2), gradients, values)"
_MAX_WIDTH = 20


def with_lines(
    findings: Sequence[BackpropFinding], observed: Observations, observe: Observe, seed: int
) -> tuple[BackpropFinding, ...]:
    observed = _narrowed(observed, observe)
    if any(finding.kind == "unknown" for finding in findings):
        # The function may step the parameters itself, one example at a time.
        def call() -> None:
            observed.call(observed.batches[0])

        for located, _ in locate(call, "call()", seed, call=call):
            return (BackpropFinding(**vars(located), layer=findings[0].layer),)

    names = sorted(observed.names, key=lambda name: (int(name[2:]), name))
    positions = [
        {i for i, name in enumerate(names) if name in finding.equations}
        or {i for i, name in enumerate(names) if int(name[2:]) == finding.layer}
        for finding in findings
    ]
    return with_places(findings, positions, _locate(observed, [name[1:] for name in names], seed))


def _narrowed(observed: Observations, observe: Observe) -> Observations:
    """The same code makes the same mistakes in a narrow network, where edits are quicker to try."""
    wide = sorted({n for n in observed.net.sizes if n > _MAX_WIDTH})
    sizes = tuple(
        _MAX_WIDTH + 2 * wide.index(n) + 2 if n in wide else n for n in observed.net.sizes
    )
    with suppress(InputError):  # the code has hard-coded sizes
        return observe(replace(observed.net, sizes=sizes), observed.biases) if wide else observed
    return observed


def _locate(observed: Observations, keys: list[str], seed: int) -> Located:
    net, v = observed.net, observed.batches[0]
    Y, values = v["Y"][:1], [v[key][0].copy() for key in keys]

    def gradients(values: Sequence[Tensor]) -> list[Any]:
        returned = observed.call(v, params=dict(zip(keys, values, strict=True)))
        grads = [returned.get(f"d{key}", returned.get(key)) for key in keys]
        is_flat = observed.biases == "flat"
        return [
            0.0 if g is None else g.reshape(x.shape) if is_flat and g.size == x.size else g
            for g, x in zip(grads, values, strict=True)
        ]

    def activation(name: str) -> Primitive:
        return Primitive(
            lambda Z: exact.g(name, Z[None])[0], lambda Z, up: up * exact.g_prime(name, Z[None])[0]
        )

    loss = Primitive(
        lambda Z: np.float64(exact.summed_loss(net, Z[None], Y)),
        lambda Z, up: up * exact.head_dZ(net.output, net.loss, Z[None], Y)[0],
    )
    names = {
        "X": v["A0"][0],
        "layers": [*map(activation, net.activations), loss],
        "l2": observed.l2,
    }
    return locate(
        lambda: observed.call(v), _CALL, seed, gradients=gradients, values=values, **names
    )
