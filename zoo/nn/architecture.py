"""The structure of a network: its layers, activations and loss, without the parameter values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from zoo.errors import InputError, unknown
from zoo.nn import heads, stages
from zoo.nn.activations import ACTIVATIONS, Activation, activation
from zoo.nn.stages import Parameter, Shape, Stage

Params = dict[str, Float[Array, "..."]]
"""`{"W1": …, "b1": …, …}`: `W[l]` has shape `(n[l], n[l-1])` and `b[l]` has shape `(n[l], 1)`."""


@dataclass(frozen=True)
class Wiring:
    """The connections of a first layer that is not fully connected.

    Args:
        inputs: The name of each row of X. All the one-hot rows of a category share its name.
        units: The name of each hidden unit, paired with the names of its inputs.

    Examples:
        >>> wiring = nn.Wiring.of(["size", "zip code"], {"walkability": ["zip code"]})
        >>> wiring.edges.tolist()
        [[False, True]]
    """

    inputs: tuple[str, ...]
    units: tuple[tuple[str, tuple[str, ...]], ...]

    def __post_init__(self) -> None:
        for unit, sources in self.units:
            if not sources:
                raise InputError(
                    f"The unit {unit!r} has no inputs. Connect at least one input to it."
                )
            for source in sources:
                if source not in self.inputs:
                    raise unknown("input", source, dict.fromkeys(self.inputs))

    @staticmethod
    def of(inputs: Sequence[str], units: Mapping[str, Sequence[str]]) -> "Wiring":
        """Builds a `Wiring` from a mapping of each unit's name to the names of its inputs."""
        return Wiring(tuple(inputs), tuple((name, tuple(units[name])) for name in units))

    @property
    def edges(self) -> Bool[np.ndarray, "n1 n0"]:
        """A mask with the shape of W1, which is true where a unit is connected to an input."""
        return np.array([[name in sources for name in self.inputs] for _, sources in self.units])


@dataclass(frozen=True)
class Convolutions:
    """The convolutional blocks before the dense layers.

    Each block is a 3×3 convolution, an activation and 2×2 max pooling.

    Args:
        image: The height, width and channels of the input. Each column of `X` is a flattened image.
        channels: The number of output channels of each block.
        activation: The name of the activation function.

    Examples:
        >>> nn.Convolutions(image=(28, 28, 1), channels=(16, 32)).output
        (7, 7, 32)
    """

    image: tuple[int, int, int]
    channels: tuple[int, ...]
    activation: str = "relu"

    @property
    def output(self) -> tuple[int, int, int]:
        """The height, width and channels after the last block."""
        height, width, _ = (side >> len(self.channels) for side in self.image)
        return height, width, self.channels[-1]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Architecture:
    """The structure of a network, without its parameter values.

    It is a pytree with no leaves, so it can be passed to `jax.jit` and `jax.vmap` directly. It is
    usually built by a function such as [`deep`][zoo.nn.deep].

    Args:
        sizes: The width of each layer, from the inputs to the outputs.
        activations: The name of the activation function, one per hidden layer.
        output: The output function, one of `OUTPUTS`.
        loss: The loss function, one of `LOSSES`.
        slope_at_zero: The derivative of ReLU at exactly 0: 0 for the left-hand slope, or 1 for
            the right-hand slope. It also applies to the leaky ReLU.
        wiring: The connections of the first layer, if it is not fully connected.
        conv: The convolutional blocks before the dense layers, if any.
        dropout: The dropout probability after each hidden dense layer and the last convolution.
        batch_norm: Whether to apply batch normalisation before every hidden activation. Its
            offset β replaces the bias of that layer.
        huber_delta: The error at which the Huber loss changes from quadratic to linear.

    Raises:
        InputError: If the arguments do not describe a valid network.

    Examples:
        >>> net = nn.Architecture((4, 8, 3), ("relu",), output="softmax", loss="cross-entropy")
        >>> net.shapes
        {'W1': (8, 4), 'b1': (8, 1), 'W2': (3, 8), 'b2': (3, 1)}
    """

    sizes: tuple[int, ...]
    activations: tuple[str, ...]
    output: str
    loss: str
    slope_at_zero: int = 0
    wiring: Wiring | None = None
    conv: Convolutions | None = None
    dropout: float = 0.0
    batch_norm: bool = False
    huber_delta: float = 1.0

    def __post_init__(self) -> None:
        self._check_layers()
        self._check_head()
        self._check_optional_layers()

    @property
    def L(self) -> int:
        """The number of dense layers, not counting the inputs."""
        return len(self.sizes) - 1

    @property
    def layers(self) -> range:
        """The numbers of the dense layers, from 1 to `L`."""
        return range(1, self.L + 1)

    @property
    def head(self) -> heads.Head:
        """The output function and the loss, with their combined derivative."""
        return heads.head(self.output, self.loss, self.slope_at_zero, self.huber_delta)

    def activation(self, l: int) -> Activation:
        """The activation of hidden layer l."""
        return activation(self.activations[l - 1], self.slope_at_zero)

    @property
    def is_plain(self) -> bool:
        """Whether the network has only dense layers and activations."""
        return not (self.conv or self.dropout or self.batch_norm)

    @property
    def stack(self) -> tuple[Stage, ...]:
        """Every layer from `X` to `Z[L]`, with activations and dropout as separate layers."""
        return _stack(self)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The trainable parameters, by name."""
        return {name: p for stage in self.stack for name, p in stage.parameters.items()}

    @cached_property
    def running(self) -> dict[str, Parameter]:
        """Batch norm's running averages. They are stored in `params`, but have no gradient."""
        return {name: p for stage in self.stack for name, p in stage.running.items()}

    @property
    def weights(self) -> tuple[str, ...]:
        """The names of the parameters to which the L2 penalty applies."""
        return tuple(name for name, parameter in self.parameters.items() if parameter.fan_in)

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each entry of `params`, in the order W1, b1, W2, …"""
        return {name: p.shape for name, p in (self.parameters | self.running).items()}

    @property
    def parameter_count(self) -> int:
        """The number of trainable parameters."""
        absent = int((~self.wiring.edges).sum()) if self.wiring else 0
        return sum(math.prod(p.shape) for p in self.parameters.values()) - absent

    @property
    def name(self) -> str:
        """A short name, such as 784-20-10 or 28×28×1-conv16-conv32-128-10."""
        first = [str(self.sizes[0])]
        if self.conv:
            first = ["×".join(map(str, self.conv.image)), *(f"conv{n}" for n in self.conv.channels)]
        return "-".join([*first, *map(str, self.sizes[1:])])

    def _check_layers(self) -> None:
        if self.L < 1 or not all(isinstance(n, Integral) and n > 0 for n in self.sizes):
            raise InputError(
                f"The layer sizes are {self.sizes}. A network needs inputs and outputs, "
                "and every width must be an integer of 1 or more."
            )
        if len(self.activations) != self.L - 1:
            raise InputError(
                f"{len(self.activations)} activations were given for {self.L - 1} hidden layers. "
                "Give a single activation, or one per hidden layer."
            )
        for name in (*self.activations, *([self.conv.activation] if self.conv else [])):
            if name not in ACTIVATIONS:
                raise unknown("activation", name, ACTIVATIONS)
        if self.slope_at_zero not in (0, 1):
            raise InputError(f"ReLU's slope at zero must be 0 or 1, not {self.slope_at_zero}.")
        if self.wiring and self.wiring.edges.shape != self.sizes[1::-1]:
            raise InputError(
                f"The wiring has (units, inputs) = {self.wiring.edges.shape}, "
                f"but the first layer has {self.sizes[1::-1]}. The two must match."
            )

    def _check_head(self) -> None:
        if self.output not in heads.OUTPUTS:
            raise unknown("output", self.output, heads.OUTPUTS)
        if self.loss not in heads.LOSSES:
            raise unknown("loss", self.loss, heads.LOSSES)
        if self.loss == "cross-entropy" and self.output not in heads.CROSS_ENTROPY:
            raise InputError(
                f"Cross-entropy needs probabilities, which a {self.output} output does not give. "
                "Use a sigmoid or softmax output, or another loss, such as squared."
            )
        if self.output == "softmax" and self.sizes[-1] < 2:
            raise InputError("A softmax over one output is always 1. Use a sigmoid output.")
        if not self.huber_delta > 0:
            raise InputError(f"The Huber loss needs a positive δ, not {self.huber_delta}.")

    def _check_optional_layers(self) -> None:
        if not 0 <= self.dropout < 1:
            raise InputError(f"Dropout must be at least 0 and below 1, not {self.dropout}.")
        if (self.dropout or self.batch_norm) and self.L == 1 and not self.conv:
            raise InputError(
                "Dropout and batch norm act on hidden layers, and this network has none. "
                "Leave them out, or use --model deep."
            )
        if not (conv := self.conv):
            return
        if self.wiring:
            raise InputError(
                "Wiring cannot be combined with convolutions, which mix the inputs. Remove one."
            )
        if math.prod(conv.image) != self.sizes[0] or min(conv.channels, default=0) < 1:
            raise InputError(
                f"Convolutions of {conv.channels} channels on {conv.image} images do not fit "
                f"{self.sizes[0]} inputs. There must be at least one convolution, and "
                "height × width × channels must equal the number of inputs."
            )
        if not all(conv.output):
            height, width, _ = conv.image
            raise InputError(
                f"Each convolution halves the image, so {height}×{width} pixels allow at most "
                f"{min(height, width).bit_length() - 1}, but {len(conv.channels)} were requested."
            )


def _stack(net: Architecture) -> tuple[Stage, ...]:
    layers = list(_convolutional_layers(net, net.conv)) if net.conv else []
    A, k = ("A0", math.prod(net.conv.output)) if net.conv else ("X", net.sizes[0])
    for l, n in enumerate(net.sizes[1:], 1):
        is_normalised, is_wired = net.batch_norm and l < net.L, bool(net.wiring) and l == 1
        Z = f"Z{l}"
        U = f"U{l}" if is_normalised else Z  # before batch norm
        H = f"H{l}" if net.dropout else f"A{l}"  # before dropout
        layers.append(stages.dense(A, U, l, k, n, not is_normalised, is_wired))
        A, k = f"A{l}", n
        if is_normalised:
            layers.append(stages.batch_norm(U, Z, str(l), (n, 1)))
        if l < net.L:
            layers.append(stages.activation(Z, H, net.activation(l)))
            if net.dropout:
                layers.append(stages.dropout(H, A, l, net.dropout))
    return tuple(layers)


def _convolutional_layers(net: Architecture, conv: Convolutions) -> Iterator[Stage]:
    yield stages.to_images("X", "P0", conv.image)
    for l, (k, n) in enumerate(pairwise((conv.image[2], *conv.channels)), 1):
        V, C, R = f"V{l}" if net.batch_norm else f"C{l}", f"C{l}", f"R{l}"
        yield stages.convolution(f"P{l - 1}", V, l, k, n, not net.batch_norm)
        if net.batch_norm:
            yield stages.batch_norm(V, C, f"_c{l}", (1, 1, 1, n))
        yield stages.activation(C, R, activation(conv.activation, net.slope_at_zero))
        yield stages.pooling(R, f"P{l}")
    yield stages.to_columns(f"P{len(conv.channels)}", "H0" if net.dropout else "A0", conv.output)
    if net.dropout:
        yield stages.dropout("H0", "A0", 0, net.dropout)
