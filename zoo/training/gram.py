"""A shortcut for full batches with more features than examples. It changes no iterate.

dW1 = dZ1·Xᵀ/m + λ·W1, so descent only shrinks W1 and adds combinations of the examples to it:

    W1 = s·W1₀ + C·Xᵀ        Z1 = s·W1₀·X + C·(XᵀX) + b1

Training C against the m×m Gram matrix XᵀX takes one small product a step, in place of two large
ones. Any update that is linear in the gradients keeps this form: momentum does, and Adam does not.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from zoo import nn
from zoo.data import Expansion
from zoo.nn.activations import Matrix
from zoo.nn.propagation import Scalar, by_layer, propagate
from zoo.predictor import HostParams
from zoo.training import batches
from zoo.training.batches import Batch
from zoo.training.objective import Data, Objective
from zoo.training.problem import Examples, Problem
from zoo.training.recipes import Recipe

Layers = dict[int, Matrix]


def applies(recipe: Recipe, problem: Problem) -> bool:
    n0, n1 = recipe.net.sizes[:2]
    exact = recipe.batch_size is None and recipe.optimizer != "adam" and not recipe.net.wiring
    # Forming XᵀX costs as much as m / (4·n1) plain steps.
    cheaper = problem.m < n0 and problem.m < 4 * n1 * recipe.steps
    return recipe.allow_gram and exact and cheaper


@dataclass(frozen=True)
class GramObjective(Objective):
    """C stands in W1's place, and XᵀX in X's.

    What is needed of s·W1₀ is trained beside them, as leaves that only the penalty moves: its
    product with the training inputs (`Z0`) and the validation inputs, and its `norm`.
    """

    def cost_and_gradients(
        self, params: nn.Params, batch: Batch, l2: Scalar
    ) -> tuple[Scalar, nn.Params]:
        W, b = self._layers(params, "Z0")
        if self.manual:
            loss, cache = self._loss(W, b, batch)
            dZ, dW, db, _ = nn.backward(params, self.net, cache, batch.Y, 0.0, batch.weights)
            dC = dZ[1] / batch.X.shape[1]
        else:
            differentiate = jax.value_and_grad(self._loss, (0, 1), has_aux=True)
            (loss, cache), (dW, db) = differentiate(W, b, batch)
            dC = db[1]  # b[1] has a column for each example here, so this is dZ1 / m
            db[1] = dC.sum(axis=1, keepdims=True)

        gradients = {name: l2 * value for name, value in params.items()}
        for l in self.net.layers:
            gradients[f"W{l}"] += dC if l == 1 else dW[l]
            gradients[f"b{l}"] = db[l]
        return loss + self._penalty(params, cache, l2), gradients

    def training_cost(
        self, params: nn.Params, examples: Examples, expand: Expansion, l2: Scalar
    ) -> Scalar:
        loss, cache = self._loss(*self._layers(params, "Z0"), batches.whole(examples, expand))
        return loss + self._penalty(params, cache, l2)

    def validation_cost(self, params: nn.Params, examples: Examples, expand: Expansion) -> Scalar:
        batch = batches.whole(examples, expand)
        return self._loss(*self._layers(params, "Z0_validation"), batch)[0]

    def examples(self, problem: Problem) -> Data:
        train, validation = problem.train, problem.validation
        x = problem.inputs_of(train)
        gram = train._replace(x=(x @ x.T).astype(train.y.dtype))
        if validation is None:
            return Data(gram, None, Expansion())
        products = problem.inputs_of(validation) @ x.T
        return Data(gram, validation._replace(x=products.astype(train.y.dtype)), Expansion())

    def enter(self, start: HostParams, problem: Problem) -> HostParams:
        W1 = start["W1"].astype(np.float64)
        first = {"Z0": W1 @ problem.inputs_of(problem.train).T, "norm": np.linalg.norm(W1)}
        if problem.validation:
            first["Z0_validation"] = W1 @ problem.inputs_of(problem.validation).T
        first["W1"] = np.zeros_like(first["Z0"])
        return start | {name: np.asarray(a, start["W1"].dtype) for name, a in first.items()}

    def leave(self, trained: HostParams, start: HostParams, problem: Problem) -> HostParams:
        W1 = start["W1"].astype(np.float64)
        norm = np.asarray(np.linalg.norm(W1), start["W1"].dtype)
        s = trained["norm"] / norm if norm else 0
        W1 = s * W1 + trained["W1"] @ problem.inputs_of(problem.train)
        return super().leave(trained, start, problem) | {"W1": W1.astype(norm.dtype)}

    def _layers(self, params: nn.Params, Z0: str) -> tuple[Layers, Layers]:
        W, b = by_layer(params, self.net)
        return W, b | {1: b[1] + params[Z0]}

    def _loss(self, W: Layers, b: Layers, batch: Batch) -> tuple[Scalar, nn.Cache]:
        cache = propagate(W, b, self.net, batch.X)
        return nn.mean_loss(self.net, cache.Z[self.net.L], batch.Y, batch.weights), cache

    def _penalty(self, params: nn.Params, cache: nn.Cache, l2: Scalar) -> Scalar:
        # ‖s·W1₀ + C·Xᵀ‖² = ‖s·W1₀‖² + ⟨C, 2·Z0 + C·XᵀX⟩, and the forward pass has that product.
        C, Z1 = params["W1"], cache.Z[1]
        first = params["norm"] ** 2 + jnp.sum(C * (params["Z0"] + Z1 - params["b1"]))
        return l2 / 2 * (first + sum(jnp.sum(params[f"W{l}"] ** 2) for l in self.net.layers[1:]))
