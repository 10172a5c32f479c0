"""The reader of compiled programs behind `scripts/compile_for_gpu`, on programs for the CPU."""

import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

HLO = runpy.run_path(Path(__file__).parents[1] / "scripts" / "gpu_compilation" / "hlo.py")


def steps(count, x):
    def step(_, x):
        with jax.named_scope(HLO["STEP_SCOPE"]):
            return jnp.sin(x)

    return jax.lax.fori_loop(0, count, step, x)


def branching(_, x):
    return jax.lax.cond(x[0] > 0, jnp.sort, jnp.cumsum, steps(40, x))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda n, x: steps(40, x), (40, 0)),
        (lambda n, x: jax.lax.fori_loop(0, 3, branching, x), (120, 3)),
        (steps, (0, math.inf)),
    ],
    ids=["fixed", "nested, with a branch", "unknown length"],
)
def test_steps_and_host_syncs_are_counted(function, expected):
    counts = HLO["count"](jax.jit(function).lower(5, jnp.ones(9)).compile().as_text())
    assert counts[:2] == expected and counts.kernels_per_step >= 2
