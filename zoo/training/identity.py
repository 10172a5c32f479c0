"""The digests under which a sweep stores its trials. Part of the saved format.

A stored sweep resumes only if these stay the same. So each one hashes text that is spelled out
here, as it was in format 2, and that does not depend on Python's class names or field order.
"""

import hashlib
import json
from typing import Any

import jax
import numpy as np

from zoo import nn
from zoo.data import Dataset, Target
from zoo.engine.digest import digest, digest_of_code
from zoo.engine.probe import first_update
from zoo.training import optimizers
from zoo.training.initializers import Initializer
from zoo.training.recipes import Hyperparameters


def digest_of_data(data: Dataset, target: Target) -> str:
    """Depends on the contents of the data, and not on where it is stored."""
    hashed = hashlib.sha256(f"{target.task} {target.width}".encode())
    if isinstance(data.x, np.ndarray):
        columns = [data.x]
    else:
        hashed.update(json.dumps(list(map(str, data.x.columns))).encode())
        columns = [data.x[name].to_numpy() for name in data.x.columns]
    for values in (*columns, data.y, data.groups, data.weights, data.times):
        hashed.update(b"" if values is None else _bytes(values))
    for name, limits in data.input_limits.items():
        hashed.update(json.dumps([name, limits.centre, limits.low, limits.high]).encode())
    return hashed.hexdigest()


def digest_of_structure(hyper: Hyperparameters) -> str:
    """Covers every setting but the seed and the floats that `trial_id` adds."""
    optimizer = hyper.optimizer if isinstance(hyper.optimizer, str) else _digest_of_optimizer(hyper)
    return digest(
        _FixedRepr(
            "Hyperparameters",
            net=_network(hyper.net),
            start=_initializer(hyper.initializer),
            gradients=hyper.gradients,
            optimizer=optimizer,
            **dict.fromkeys(_floats(hyper), 0),
            augment=hyper.augment,
            steps=hyper.steps,
            batch_size=hyper.batch_size,
            schedule=hyper.schedule,
            keep_best=hyper.keep_best,
            seed=0,
            dtype=hyper.dtype,
            precision=hyper.precision,
            allow_gram=hyper.allow_gram,
        )
    )


def trial_id(data_and_structure: str, hyper: Hyperparameters, seed: int) -> str:
    return digest(data_and_structure, _floats(hyper), seed)


class _FixedRepr:
    """Its `repr` is `label(name=value, …)`."""

    def __init__(self, label: str, /, **fields: object) -> None:
        self._text = f"{label}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    def __repr__(self) -> str:
        return self._text


def _floats(hyper: Hyperparameters) -> dict[str, float]:
    names = "lr", "l2", "beta1", "beta2", "epsilon", "weight_decay"
    return {name: getattr(hyper, name) for name in names}


def _network(net: nn.Architecture) -> _FixedRepr:
    wiring, conv = net.wiring, net.conv
    return _FixedRepr(
        "Architecture",
        sizes=net.sizes,
        activations=net.activations,
        output=net.output,
        loss=net.loss,
        slope_at_zero=net.slope_at_zero,
        wiring=wiring and _FixedRepr("Wiring", inputs=wiring.inputs, units=wiring.units),
        conv=conv
        and _FixedRepr(
            "Convolutions", image=conv.image, channels=conv.channels, activation=conv.activation
        ),
        dropout=net.dropout,
        batch_norm=net.batch_norm,
        huber_delta=net.huber_delta,
    )


def _initializer(init: Initializer) -> _FixedRepr:
    if init.given:
        return _FixedRepr("Given", digest=init.given_digest)
    return _FixedRepr("Fitted" if init.is_data_dependent else "Drawn", scheme=init.scheme)


def _digest_of_optimizer(hyper: Hyperparameters) -> str:
    """A user's optimizer has no name, so it is identified by its compiled code."""
    h = hyper.optimizer_settings | {"lr": 1.0}
    shapes: Any = {
        name: jax.ShapeDtypeStruct(parameter.shape, np.float32)
        for name, parameter in hyper.net.parameters.items()
    }
    return digest_of_code(lambda p: first_update(optimizers.build(h), p), shapes)


def _bytes(values: np.ndarray) -> bytes | memoryview:
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values).data
    return json.dumps(list(map(str, values.tolist()))).encode()
