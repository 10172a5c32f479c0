"""The named models. All are the same network, with different sizes, activations and heads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import ArrayLike

from zoo.errors import InputError
from zoo.nn.architecture import Architecture, Convolutions, Wiring
from zoo.nn.heads import default_loss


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
    """Builds a fully connected network with any number of layers.

    Args:
        sizes: The width of each layer, from the inputs to the outputs.
        activation: A name in `ACTIVATIONS`, or one name per hidden layer.
        output: A name in `OUTPUTS`. The default is sigmoid for one output and softmax for more.
        loss: A name in `LOSSES`. The default is cross-entropy for a sigmoid or softmax output,
            and the squared loss otherwise.
        slope_at_zero: The derivative of ReLU at exactly 0, either 0 or 1.
        dropout: The dropout probability after each hidden layer.
        batch_norm: Whether to apply batch normalisation before every hidden activation.

    Returns:
        The architecture.

    Examples:
        >>> net = nn.deep((784, 64, 32, 10), activation="tanh")
        >>> net.activations, net.output, net.loss
        (('tanh', 'tanh'), 'softmax', 'cross-entropy')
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
    """Builds a network of convolutional blocks followed by dense layers.

    Args:
        image: The height, width and channels of the input images.
        channels: The number of output channels of each block. A block is a 3×3 convolution, the
            activation and 2×2 max pooling.
        sizes: The width of each dense layer, ending with the outputs.
        activation: A name in `ACTIVATIONS`, used in every hidden layer.
        output: The output function, as in [`deep`][zoo.nn.deep].
        loss: The loss function, as in [`deep`][zoo.nn.deep].
        dropout: The dropout probability after the last block and each hidden dense layer.
        batch_norm: Whether to apply batch normalisation before every hidden activation.

    Returns:
        The architecture.

    Examples:
        >>> nn.convolutional((28, 28, 1), channels=(16, 32), sizes=(128, 10)).shapes["W1"]
        (128, 1568)
    """
    dense = deep((math.prod(image), *sizes), activation, output, loss)
    conv = Convolutions(image, tuple(channels), activation)
    return replace(dense, conv=conv, dropout=dropout, batch_norm=batch_norm)


def logistic(inputs: int, loss: str = "cross-entropy") -> Architecture:
    """Builds logistic regression: a single sigmoid unit, for binary classification.

    Args:
        inputs: The number of input features.
        loss: A name in `LOSSES`.

    Returns:
        The architecture.

    Examples:
        >>> nn.logistic(inputs=3).shapes
        {'W1': (1, 3), 'b1': (1, 1)}
    """
    return deep((inputs, 1), output="sigmoid", loss=loss)


def one_vs_all(inputs: int, classes: int) -> Architecture:
    """Builds one independent sigmoid unit per class, so an example can have several labels.

    Args:
        inputs: The number of input features.
        classes: The number of classes.

    Returns:
        The architecture.

    Examples:
        >>> net = nn.one_vs_all(inputs=4, classes=3)
        >>> net.sizes, net.output
        ((4, 3), 'sigmoid')
    """
    return deep((inputs, classes), output="sigmoid")


def softmax(inputs: int, classes: int) -> Architecture:
    """Builds softmax regression, for examples that belong to exactly one class.

    Args:
        inputs: The number of input features.
        classes: The number of classes, at least 2.

    Returns:
        The architecture.

    Examples:
        >>> net = nn.softmax(inputs=4, classes=3)
        >>> net.sizes, net.output
        ((4, 3), 'softmax')
    """
    return deep((inputs, classes), output="softmax")


def age(inputs: int, loss: str = "squared", slope_at_zero: int = 0) -> Architecture:
    """Builds a single ReLU unit, for a regression target that cannot be negative, such as an age.

    Args:
        inputs: The number of input features.
        loss: `"squared"`, `"absolute"` or `"huber"`.
        slope_at_zero: The derivative of ReLU at exactly 0, either 0 or 1.

    Returns:
        The architecture.

    Examples:
        >>> net = nn.age(inputs=8, loss="absolute")
        >>> net.sizes, net.output
        ((8, 1), 'relu')
    """
    return deep((inputs, 1), output="relu", loss=loss, slope_at_zero=slope_at_zero)


def two_layer(
    inputs: int,
    hidden: int,
    outputs: int = 1,
    activation: str = "relu",
    output: str | None = None,
    loss: str | None = None,
) -> Architecture:
    """Builds a network with one hidden layer.

    Args:
        inputs: The number of input features.
        hidden: The number of hidden units.
        outputs: The number of outputs.
        activation: A name in `ACTIVATIONS`.
        output: The output function, as in [`deep`][zoo.nn.deep].
        loss: The loss function, as in [`deep`][zoo.nn.deep].

    Returns:
        The architecture.

    Examples:
        >>> nn.two_layer(inputs=2, hidden=4).name
        '2-4-1'
    """
    return deep((inputs, hidden, outputs), activation, output, loss)


def wired(
    inputs: Sequence[str],
    units: Mapping[str, Sequence[str]],
    activation: str = "relu",
    output: str = "linear",
    loss: str | None = None,
) -> Architecture:
    """Builds a network with one hidden layer, whose units are connected only to chosen inputs.

    Args:
        inputs: The name of each input feature.
        units: A mapping from the name of each hidden unit to the names of its inputs.
        activation: A name in `ACTIVATIONS`.
        output: A name in `OUTPUTS`, for the single output.
        loss: The loss function, as in [`deep`][zoo.nn.deep].

    Returns:
        The architecture.

    Examples:
        >>> units = {"family size": ["bedrooms", "size"], "walkability": ["zip code"]}
        >>> nn.wired(["bedrooms", "size", "zip code"], units).parameter_count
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
    """Infers a fully connected architecture from the shapes of its parameters.

    Args:
        params: The parameters, `{"W1": …, "b1": …, …}`.
        activation: A name in `ACTIVATIONS`, or one name per hidden layer.
        output: The output function, as in [`deep`][zoo.nn.deep].
        loss: The loss function, as in [`deep`][zoo.nn.deep].

    Returns:
        The architecture.

    Raises:
        InputError: If the names or shapes are not those of a fully connected network.

    Examples:
        >>> nn.architecture_of({"W1": np.zeros((3, 5)), "b1": np.zeros((3, 1))}).sizes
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
