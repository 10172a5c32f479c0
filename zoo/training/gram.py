"""A shortcut for full-batch training with more features than examples. The iterates are the same.

dW1 = dZ1·Xᵀ/m + λ·W1, so descent only shrinks W1 and adds combinations of the examples to it:

    W1 = s·W1₀ + C·Xᵀ        Z1 = s·W1₀·X + C·(XᵀX) + b1

Training C against the m×m Gram matrix XᵀX takes one small product per step instead of two large
ones. Any update that is linear in the gradients keeps this form: momentum does, but Adam does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from zoo import nn
from zoo.data import Expansion
from zoo.engine import Data
from zoo.engine.task import Settings
from zoo.model.predictor import HostParams
from zoo.nn.activations import Matrix
from zoo.nn.propagation import Scalar, by_layer, propagate
from zoo.training import optimizers
from zoo.training.objective import ColumnBatch, PlainForm, Shapes, scores, shaped, shaped_like
from zoo.training.preparation import EncodedData, Examples
from zoo.training.recipes import Hyperparameters

Layers = dict[int, Matrix]
Batch = dict[str, Examples]
"""Has one entry: the rows of XᵀX, keyed by the parameter that holds s·W1₀·X for those examples."""


def applies(hyper: Hyperparameters, encoded: EncodedData) -> bool:
    n0, n1 = hyper.net.sizes[:2]
    is_linear = hyper.optimizer in optimizers.LINEAR
    exact = hyper.batch_size is None and is_linear and hyper.net.is_plain and not hyper.net.wiring
    # Forming XᵀX costs as much as m / (4·n1) plain steps.
    cheaper = encoded.m < n0 and encoded.m < 4 * n1 * hyper.steps
    return hyper.allow_gram and exact and cheaper


@dataclass(frozen=True)
class GramForm(PlainForm):
    """Trains C in place of W1, with XᵀX in place of X.

    The term s·W1₀ is represented by extra parameters that only the penalty updates: its products
    with the training inputs (`Z0`) and with the held-out inputs, and its `norm`.
    """

    @staticmethod
    def loss(trained: nn.Params, batch: Any, key: PRNGKeyArray, h: Settings) -> Scalar:
        params, W, b, columns = _unpacked(trained, batch, h)
        loss, cache = _loss(W, b, h["net"], columns)
        return loss + _penalty(params, cache, h)

    @staticmethod
    def manual(
        trained: nn.Params, batch: Any, key: PRNGKeyArray, h: Settings
    ) -> tuple[Scalar, nn.Params]:
        params, W, b, columns = _unpacked(trained, batch, h)
        loss, cache = _loss(W, b, h["net"], columns)
        dZ, dW, db, _ = nn.backward(params, h["net"], cache, columns.Y, 0.0, columns.weights)
        dC = dZ[1] / columns.X.shape[1]
        gradients = _with_decay(params, dW | {1: dC}, db, h)
        return loss + _penalty(params, cache, h), shaped_like(trained, gradients)

    @staticmethod
    def autodiff(
        trained: nn.Params, batch: Any, key: PRNGKeyArray, h: Settings
    ) -> tuple[Scalar, nn.Params]:
        params, W, b, columns = _unpacked(trained, batch, h)
        differentiate = jax.value_and_grad(_loss, (0, 1), has_aux=True)
        (loss, cache), (dW, db) = differentiate(W, b, h["net"], columns)
        dC = db[1]  # b[1] has a column for each example here, so this is dZ1 / m
        db[1] = dC.sum(axis=1, keepdims=True)
        gradients = _with_decay(params, dW | {1: dC}, db, h)
        return loss + _penalty(params, cache, h), shaped_like(trained, gradients)

    @staticmethod
    def evaluate(trained: nn.Params, batch: Any, h: Settings) -> dict[str, Array]:
        _, W, b, columns = _unpacked(trained, batch, h)
        return scores(propagate(W, b, h["net"], columns.X).Z[h["net"].L], columns, h)

    def data(self) -> Data:
        X = self._inputs["Z0"].T
        parts = {
            name: {name: part._replace(x=(self._inputs[name] @ X).astype(part.y.dtype))}
            for name, part in self._parts.items()
        }
        constants = {"expansion": Expansion()}
        return Data(parts["Z0"], parts.get("Z0_validation"), constants, parts.get("Z0_stopping"))

    def shapes(self) -> Shapes:
        n1 = self.hyper.net.sizes[1]
        first = {name: (n1, len(part.y)) for name, part in self._parts.items()}
        return tuple((self.hyper.net.shapes | first | {"W1": first["Z0"], "norm": ()}).items())

    def to_trained(self, initial: HostParams) -> HostParams:
        W1 = initial["W1"].astype(np.float64)
        first = {name: W1 @ x.T for name, x in self._inputs.items()}
        first |= {"W1": np.zeros_like(first["Z0"]), "norm": np.linalg.norm(W1)}
        return initial | {name: np.asarray(a, initial["W1"].dtype) for name, a in first.items()}

    def from_trained(self, trained: HostParams, initial: Callable[[], HostParams]) -> HostParams:
        W1 = initial()["W1"].astype(np.float64)
        norm = np.asarray(np.linalg.norm(W1), trained["W1"].dtype)
        s = trained["norm"] / norm if norm else 0
        W1 = s * W1 + trained["W1"] @ self._inputs["Z0"]
        return super().from_trained(trained, initial) | {"W1": W1.astype(norm.dtype)}

    @property
    def _parts(self) -> dict[str, Examples]:
        parts = {"Z0": self.encoded.train, "Z0_validation": self.encoded.validation}
        parts["Z0_stopping"] = self.encoded.stopping
        return {name: part for name, part in parts.items() if part}

    @cached_property
    def _inputs(self) -> dict[str, Float[np.ndarray, "m n0"]]:
        return {name: self.encoded.expand(part.x) for name, part in self._parts.items()}


def _unpacked(
    trained: nn.Params, batch: Batch, h: Settings
) -> tuple[nn.Params, Layers, Layers, ColumnBatch]:
    params, ((Z0, examples),) = shaped(trained, h), batch.items()
    W, b = by_layer(params, h["net"])
    columns = ColumnBatch.of(examples, h)
    if Z0 == "Z0":  # XᵀX is symmetric, and a product with a transposed matrix is slower
        columns = columns._replace(X=examples.x)
    return params, W, b | {1: b[1] + params[Z0]}, columns


def _loss(
    W: Layers, b: Layers, net: nn.Architecture, batch: ColumnBatch
) -> tuple[Scalar, nn.Cache]:
    cache = propagate(W, b, net, batch.X)
    return nn.mean_loss(net, cache.Z[net.L], batch.Y, batch.weights), cache


def _with_decay(params: nn.Params, dW: Layers, db: Layers, h: Settings) -> nn.Params:
    l2 = h["l2"]
    gradients = {name: jnp.zeros_like(a) if l2 is None else l2 * a for name, a in params.items()}
    for l in dW:
        gradients[f"W{l}"] += dW[l]
        gradients[f"b{l}"] = db[l]
    return gradients


def _penalty(params: nn.Params, cache: nn.Cache, h: Settings) -> Scalar | float:
    if h["l2"] is None:
        return 0.0
    # ‖s·W1₀ + C·Xᵀ‖² = ‖s·W1₀‖² + ⟨C, 2·Z0 + C·XᵀX⟩, and the forward pass has that product.
    C, Z1 = params["W1"], cache.Z[1]
    first = params["norm"] ** 2 + jnp.sum(C * (params["Z0"] + Z1 - params["b1"]))
    later = sum(jnp.sum(params[f"W{l}"] ** 2) for l in h["net"].layers[1:])
    return jnp.asarray(h["l2"] / 2 * (first + later))
