"""Trains each custom autodiff rule that the program called, on inputs of the same shapes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zoo.check.drivers.descent import descend_layer
from zoo.check.function.interfaces import Layer
from zoo.check.tape.recorder import Recorder


def run(recorder: Recorder) -> None:
    for rule, arguments in list(recorder.rules.values()):
        inputs = [
            _concrete(x).requires_grad_() if getattr(x, "requires_grad", False) else _concrete(x)
            for x in arguments
        ]
        layer = Layer(rule, None, tuple(inputs))
        descend_layer(layer.run_directly, [_concrete(x) for x in layer.values])


def _concrete(x: Any) -> Any:
    if isinstance(x, jax.core.Tracer):
        return jnp.asarray(np.random.rand(*x.shape), x.dtype)
    return x.detach() if hasattr(x, "detach") else x
