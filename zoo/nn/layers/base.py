"""The interface of a layer, which training, saving, `describe` and `trace` all use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxtyping import Array, Float

Shape = tuple[int, ...]
Images = Float[Array, "m height width channels"]


class Parameter(NamedTuple):
    shape: Shape
    fan_in: int = 0
    """Positive for weights, which are initialised randomly and penalised. Otherwise 0."""
    start: float = 0.0
    """The initial value of a parameter that is not a weight."""


@dataclass(frozen=True)
class Layer:
    kind: str
    input: str
    output: str
    """The names of the input and the output in the equations."""
    forward: Callable[..., tuple[Array, Any]]
    backward: Callable[[Array, Any], tuple[Array, ...]]
    equations: Mapping[str, str]
    """The formula of each value that it computes, ending with the output."""
    derivatives: Mapping[str, str]
    """The formula of each parameter's derivative, followed by that of the input's."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """In the order in which `forward` takes them."""
    intermediates: Callable[[Any], tuple[Array, ...]] = lambda cache: ()
    """Extracts the value of every equation but the last from the cache."""
    is_random: bool = False
    """Whether `forward` takes a random key as its last argument."""
    running: Mapping[str, Parameter] = field(default_factory=dict)
    """Running averages over batches. `running_x` is the average of the intermediate value `x`."""
    inference: Callable[..., Array] | None = None
    """`(input, *parameters, *running) -> output`, if prediction differs from training."""
