from functools import partial

import jax
import numpy as np
import pytest


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def draw_params():
    """Random values everywhere, because initial values of 0 and 1 would hide mistakes."""

    def draw(model, random):
        shapes = jax.eval_shape(model.init, jax.random.key(0))
        params = jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape), shapes)
        return jax.tree.map_with_path(
            lambda path, p: np.abs(p) if "variance" in str(path) else p, params
        )

    return draw


@pytest.fixture
def jit():
    """These programs run once, so optimising them would only take time."""
    return partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
