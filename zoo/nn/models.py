"""The named models. They are all one network, with different sizes, activations and heads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import ArrayLike

from zoo.errors import InputError
from zoo.nn.architecture import Architecture, Convolutions
from zoo.nn.heads import default_loss
from zoo.nn.wiring import Wiring


def deep(
    sizes: Sequence[int],
    activation: str | Sequence[str] = "relu",
    output: str | None = None,
    loss: str | None = None,
    slope_at_zero: int = 0,
    *,
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> Architecture:
    """An L-layer network, with one activation for all hidden layers or one for each.

    The output defaults to a sigmoid for one unit and a softmax for more.
    """
    names = (activation,) if isinstance(activation, str) else tuple(activation)
    if len(names) == 1:
        names *= len(sizes) - 2
    output = output or ("softmax" if sizes and sizes[-1] > 1 else "sigmoid")
    plain = Architecture(tuple(sizes), names, output, loss or default_loss(output), slope_at_zero)
    return replace(plain, dropout=dropout, batch_norm=batch_norm)


def convolutional(
    image: tuple[int, int, int],
    channels: Sequence[int],
    sizes: Sequence[int],
    activation: str = "relu",
    output: str | None = None,
    loss: str | None = None,
    *,
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> Architecture:
    """Convolutions on (height, width, channels) images, then dense layers of these `sizes`.

    >>> convolutional((28, 28, 1), (16, 32), (128, 10)).shapes["W1"]
    (128, 1568)
    """
    dense = deep((math.prod(image), *sizes), activation, output, loss)
    conv = Convolutions(image, tuple(channels), activation)
    return replace(dense, conv=conv, dropout=dropout, batch_norm=batch_norm)


def logistic(inputs: int, loss: str = "cross-entropy") -> Architecture:
    """Cat or not: one sigmoid."""
    return deep((inputs, 1), output="sigmoid", loss=loss)


def one_vs_all(inputs: int, classes: int) -> Architecture:
    """An independent sigmoid for each class, so an example may carry several labels."""
    return deep((inputs, classes), output="sigmoid")


def softmax(inputs: int, classes: int) -> Architecture:
    """Exactly one class for each example: the outputs sum to 1."""
    return deep((inputs, classes), output="softmax")


def age(inputs: int, loss: str = "squared", slope_at_zero: int = 0) -> Architecture:
    """One ReLU, for a quantity that cannot be negative."""
    return deep((inputs, 1), output="relu", loss=loss, slope_at_zero=slope_at_zero)


def two_layer(
    inputs: int,
    hidden: int,
    outputs: int = 1,
    activation: str = "relu",
    output: str | None = None,
    loss: str | None = None,
) -> Architecture:
    return deep((inputs, hidden, outputs), activation, output, loss)


def wired(
    inputs: Sequence[str],
    units: Mapping[str, Sequence[str]],
    activation: str = "relu",
    output: str = "linear",
    loss: str | None = None,
) -> Architecture:
    """One hidden layer, in which each named unit sees only the inputs named for it.

    >>> units = {"family size": ["bedrooms", "size"], "walkability": ["zip code"]}
    >>> wired(["bedrooms", "size", "zip code"], units).parameter_count
    8
    """
    dense = deep((len(inputs), len(units), 1), activation, output, loss)
    return replace(dense, wiring=Wiring.of(inputs, units))


def architecture_of(
    params: Mapping[str, ArrayLike],
    activation: str | Sequence[str] = "relu",
    output: str | None = None,
    loss: str | None = None,
) -> Architecture:
    """The network that a course's `{"W1": …, "b1": …}` dictionary belongs to.

    >>> architecture_of({"W1": np.zeros((3, 5)), "b1": np.zeros((3, 1))}).sizes
    (5, 3)
    """
    shapes = {name: np.shape(value) for name, value in params.items()}
    W = [shapes.get(f"W{l}", ()) for l in range(1, len(shapes) // 2 + 1)]
    if W and all(len(shape) == 2 for shape in W):
        net = deep((W[0][1], *(shape[0] for shape in W)), activation, output, loss)
        if net.shapes == shapes:
            return net
    raise InputError(
        f"The parameters have shapes {shapes}. A network has W1, b1 … WL, bL and nothing else, "
        "of shapes (n[l], n[l-1]) and (n[l], 1)."
    )
