"""A network of `zoo.layers`, trained with manual gradients on the whole training set."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from zoo.layers import Layer, activation, chain, dense
from zoo.nn import INITS

Inputs = Float[Array | np.ndarray, "m 2"]
Labels = Int[Array | np.ndarray, " m"]

OPTIMIZERS: dict[str, Callable[[float], optax.GradientTransformation]] = {
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=0.9),
    "rmsprop": optax.rmsprop,
    "adam": optax.adam,
}

# Each mistake turns a correct backward pass into a wrong one. All take (params, x, dy).
ACTIVATION_MISTAKES: dict[str, Callable[..., Any]] = {
    "forget the activation's derivative": lambda correct, params, x, dy: ({}, dy),
    "flip the derivative's sign": lambda correct, params, x, dy: correct(params, x, -dy),
}
DENSE_MISTAKES: dict[str, Callable[..., Any]] = {
    "divide by batch size twice": lambda correct, params, x, dy: correct(params, x, dy / len(x)),
    "reshape W instead of transposing": lambda correct, params, x, dy: correct(
        params | {"W": params["W"].reshape(params["W"].T.shape).T}, x, dy
    ),
}


class Network(NamedTuple):
    sizes: tuple[int, ...]
    activation: str
    init: str
    mistake: str = "none"


def build_model(network: Network) -> Layer:
    """Dense layers with activations between them. The last layer of its kind has the mistake."""
    layers = []
    for inputs, outputs in pairwise(network.sizes):
        std = float(INITS[network.init](np.array(inputs)))
        layers += [dense(inputs, outputs, std=std), activation(network.activation)]
    layers.pop()  # the loss applies the softmax
    for index, mistakes in ((-1, DENSE_MISTAKES), (-2, ACTIVATION_MISTAKES)):
        if wrong := mistakes.get(network.mistake):
            backward, name = partial(wrong, layers[index].backward), layers[index].name
            layers[index] = replace(layers[index], backward=backward, name=f"the last {name} layer")
    return chain(*layers)


def cross_entropy(logits: Float[Array, "m classes"], y: Labels) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def manual_gradients(model: Layer, params: Any, x: Inputs, y: Labels) -> Any:
    logits, cache = model.forward(params, x, None)
    dlogits = (jax.nn.softmax(logits) - jax.nn.one_hot(y, logits.shape[1])) / len(y)
    return model.backward(params, cache, dlogits)[0]


# This runs once, so compiling it quickly matters more than running it quickly.
@partial(jax.jit, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 0})
def initial_state(network: Network, optimizer: str, seed: int) -> Any:
    params = build_model(network).init(jax.random.key(seed))
    return params, OPTIMIZERS[optimizer](0.0).init(params)


@partial(jax.jit, static_argnums=(0, 1))
def train_step(
    network: Network, optimizer: str, learning_rate: float, state: Any, x: Inputs, y: Labels
) -> Any:
    """The learning rate is traced, so a new value compiles nothing."""
    params, moments = state
    gradients = manual_gradients(build_model(network), params, x, y)
    updates, moments = OPTIMIZERS[optimizer](learning_rate).update(gradients, moments)
    return optax.apply_updates(params, updates), moments
