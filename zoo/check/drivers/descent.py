"""Two steps of gradient descent around a layer or a cost, so that it is checked like training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Values = Sequence[Any]


def descend(gradients_at: Callable[[Values], Values], values: Values) -> None:
    """`gradients_at(values)` returns a gradient, or None, for each value."""
    for _ in range(2):
        gradients = gradients_at(values)
        values = [x if g is None else x - 1.0 * g for x, g in zip(values, gradients, strict=False)]


def upstream_gradients(outputs: Values) -> Values:
    """Computes a cost of the outputs, and returns its gradient with respect to each.

    The cost is quadratic, so that even a linear layer's gradients depend on its inputs.
    """
    pairs = [(output, _random_like(output)) for output in outputs]
    cost = sum([((output / 2 + w) * output).sum() for output, w in pairs])  # noqa: F841
    return [output + w for output, w in pairs]


def descend_layer(
    run: Callable[[Values], tuple[Values, Callable[[Values], Values]]], values: Values
) -> None:
    """`run(values)` returns the outputs and the backward pass, as `jax.vjp` does."""

    def gradients_at(values: Values) -> Values:
        outputs, backward = run(values)
        return backward(upstream_gradients(outputs))

    descend(gradients_at, values)


def descend_cost(
    cost_at: Callable[[Values], Any], gradient_at: Callable[[Values], Values], values: Values
) -> None:
    def gradients_at(values: Values) -> Values:
        cost = cost_at(values) * 1.0  # noqa: F841
        return gradient_at(values)

    descend(gradients_at, values)


def dense_cost(values: Values, X: Any, layers: Sequence[Callable[[Any], Any]], l2: float) -> Any:
    """`layers` are the activations, followed by the summed loss of the last layer's Z."""
    A, squares = X, 0.0
    has_biases = len(values) > len(layers)
    weights, biases = (values[::2], values[1::2]) if has_biases else (values, [0] * len(layers))
    for W, b, layer in zip(weights, biases, layers, strict=True):
        A, squares = layer(W @ A + b), squares + (W * W).sum()
    return A / X.shape[1] + l2 / 2 * squares


def _random_like(output: Any) -> Any:
    values = np.random.normal(size=tuple(np.shape(output)))
    return output.new_tensor(values) if hasattr(output, "new_tensor") else values
