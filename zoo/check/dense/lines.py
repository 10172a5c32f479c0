"""Finds the lines and the fixes by the general method, with the declared network as the cost."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo.check.dense import exact
from zoo.check.dense.answers import Answers
from zoo.check.measures import Tensor
from zoo.check.program.functions import Functions, locate
from zoo.check.program.results import ProgramFinding
from zoo.check.tape.calls import Primitive

_CALL = "_zoo_cost_and_gradient(lambda p: _zoo_dense_cost(p, X, layers, l2), gradients, values)"


def one_call(answers: Answers) -> Callable[[], Any]:
    v = answers.batches[0]
    params = {key: v[key][0].copy() for key in answers.net.shapes}
    return partial(answers.call, params, v["A0"][0].copy(), v["Y"][0].copy())


def located(answers: Answers, seed: int) -> list[tuple[ProgramFinding, set[int]]]:
    """Positions count W1, b1, W2, …, or only the Ws if there are no biases."""
    net, v = answers.net, answers.batches[0]
    keys = [name[1:] for name in sorted(answers.right[0], key=lambda name: (int(name[2:]), name))]
    X, Y = v["A0"][0], v["Y"][:1]

    def gradients(values: Sequence[Tensor]) -> list[Any]:
        params = {key: v[key][0] for key in net.shapes} | dict(zip(keys, values, strict=True))
        found = answers.call(params, X.copy(), Y[0].copy())
        pairs = (
            (found.get(f"d{key}", found.get(key)), x) for key, x in zip(keys, values, strict=True)
        )
        is_flat = answers.biases == "flat"
        return [
            0.0 if g is None else g.reshape(x.shape) if is_flat and g.size == x.size else g
            for g, x in pairs
        ]

    def activation(name: str) -> Primitive:
        return Primitive(
            lambda Z: exact.g(name, Z[None])[0], lambda Z, up: up * exact.g_prime(name, Z[None])[0]
        )

    loss = Primitive(
        lambda Z: np.float64(exact.summed_loss(net, Z[None], Y)),
        lambda Z, up: up * exact.head_dZ(net.output, net.loss, Z[None], Y)[0],
    )
    names = {"X": X, "layers": [*map(activation, net.activations), loss], "l2": answers.l2}
    values = [v[key][0].copy() for key in keys]
    return locate(
        Functions.behind(one_call(answers)),
        _CALL,
        seed,
        gradients=gradients,
        values=values,
        **names,
    )


def while_updating(answers: Answers, seed: int) -> list[ProgramFinding]:
    """Of a function that itself steps the parameters, one example at a time."""
    found = locate(
        Functions.behind(one_call(answers)), "once()", seed, once=lambda: one_call(answers)()
    )
    return [finding for finding, _ in found]
