"""What differs on other platforms, with JAX's answers about the platform replaced."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental import pallas

import zoo
from zoo import nn
from zoo.engine.digest import digest_of_code
from zoo.model.predictor import numerics
from zoo.training.ensemble.stacking import Stacker


def test_a_pallas_kernel_has_a_digest_that_follows_its_code(monkeypatch):
    monkeypatch.setattr(jax.export, "default_export_platform", lambda: "tpu")
    x = jax.ShapeDtypeStruct((8, 128), np.float32)

    def digest_with(factor):
        def kernel(source, result):
            result[...] = factor * source[...]

        return digest_of_code(pallas.pallas_call(kernel, out_shape=x), x)

    first, again, other = map(digest_with, (2.0, 2.0, 3.0))
    assert first == again != other


def test_a_backend_without_memory_analysis_trains(monkeypatch):
    monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda self: None)
    task = zoo.Task(lambda key, h: jnp.zeros(()), lambda w, *_: -w, lambda h: optax.sgd(1.0))
    assert zoo.sweep_task(task, None, steps=3).params(0) == 3


def test_a_tpu_refuses_float64_but_stacks_an_ensemble(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with pytest.raises(zoo.InputError, match="TPU has no float64"), numerics("float64"):
        pass
    y = np.linspace(-1, 1, 50)[:, None]
    net, offsets = nn.deep((1, 1), output="linear"), np.stack([y, -y], axis=2)
    weights = Stacker(net, 0 * y, offsets, y + 0.01, np.ones(50)).fit(np.ones(50, bool))
    np.testing.assert_allclose(weights, [1, 0], atol=0.01)
