"""Finds the lines and the fixes by the general method, with the declared network as the cost."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from zoo.check.declared import declare_cost
from zoo.check.dense import exact
from zoo.check.dense.conventions import Observe
from zoo.check.dense.observations import Observations
from zoo.check.function.supplied import Located, locate, locate_in_training, with_places
from zoo.check.results import Finding
from zoo.check.tape.calls import Primitive
from zoo.check.tape.recorder import Recorder
from zoo.errors import InputError

_MAX_WIDTH = 20


def with_lines(
    findings: Sequence[Finding], observed: Observations, observe: Observe, seed: int
) -> tuple[Finding, ...]:
    observed = _narrowed(observed, observe)
    if any(finding.kind == "unknown" for finding in findings):
        # The function may step the parameters itself, one example at a time.
        for located, _ in locate_in_training(lambda: observed.call(observed.batches[0]), seed):
            return (replace(located, layer=findings[0].layer),)

    affected = [
        {name[1:] for name in observed.names if name in finding.equations}
        or {name[1:] for name in observed.names if int(name[2:]) == finding.layer}
        for finding in findings
    ]
    return with_places(findings, affected, _locate(observed, seed))


def _narrowed(observed: Observations, observe: Observe) -> Observations:
    """The same code makes the same mistakes in a narrow network, where edits are quicker to try."""
    wide = sorted({n for n in observed.net.sizes if n > _MAX_WIDTH})
    sizes = tuple(
        _MAX_WIDTH + 2 * wide.index(n) + 2 if n in wide else n for n in observed.net.sizes
    )
    with suppress(InputError):  # the code has hard-coded sizes
        return observe(replace(observed.net, sizes=sizes), observed.biases) if wide else observed
    return observed


def _locate(observed: Observations, seed: int) -> Located:
    v = observed.batches[0]

    def evaluate(recorder: Recorder, params: dict[str, Any]) -> dict[str, Any]:
        declare_cost(recorder, _recorded_cost(recorder, observed, params))
        returned = observed.call(v, params=params)
        grads = {key: returned.get(f"d{key}", returned.get(key)) for key in params}
        if observed.biases == "flat":
            return {key: g[:, None] if np.ndim(g) == 1 else g for key, g in grads.items()}
        return grads

    keys = sorted((name[1:] for name in observed.names), key=lambda key: (int(key[1:]), key))
    return locate(evaluate, {key: v[key][0] for key in keys}, seed)


def _recorded_cost(recorder: Recorder, observed: Observations, params: dict[str, Any]) -> Any:
    """Records the declared network's forward pass, so that each Z and A has a true gradient."""
    net, v, binary = observed.net, observed.batches[0], partial(recorder.binary, -1)
    A, Y, penalty = v["A0"][0], v["Y"][:1], 0.0
    loss = Primitive(
        lambda Z: np.float64(exact.summed_loss(net, Z[None], Y) / v["m"]),
        lambda Z, up: up * exact.head_dZ(net.output, net.loss, Z[None], Y)[0] / v["m"],
    )
    l2 = Primitive(lambda W: observed.l2 / 2 * np.sum(W * W), lambda W, up: up * observed.l2 * W)
    for l, g in zip(net.layers, [*map(_activation, net.activations), loss], strict=True):
        Z = binary("add", binary("matmul", params[f"W{l}"], A), params.get(f"b{l}", 0))
        A = recorder.callee(-1, g)(Z)
        penalty = binary("add", penalty, recorder.callee(-1, l2)(params[f"W{l}"]))
    return binary("add", A, penalty)


def _activation(name: str) -> Primitive:
    return Primitive(
        lambda Z: exact.g(name, Z[None])[0], lambda Z, up: up * exact.g_prime(name, Z[None])[0]
    )
