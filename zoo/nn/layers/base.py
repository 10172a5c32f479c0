"""What training, saving, `describe` and `trace` need to know of a layer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxtyping import Array, Float

Shape = tuple[int, ...]
Images = Float[Array, "m height width channels"]


class Parameter(NamedTuple):
    shape: Shape
    fan_in: int = 0
    """Above 0 for weights, which are drawn at random and penalised."""
    start: float = 0.0
    """Of any other."""


@dataclass(frozen=True)
class Layer:
    kind: str
    input: str
    output: str
    """The names of the two in the equations."""
    forward: Callable[..., tuple[Array, Any]]
    backward: Callable[[Array, Any], tuple[Array, ...]]
    equations: Mapping[str, str]
    """The formula of each value that it computes, ending with the output."""
    derivatives: Mapping[str, str]
    """The formula of each parameter's derivative, and last of the input's."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """In the order in which `forward` takes them."""
    intermediates: Callable[[Any], tuple[Array, ...]] = lambda cache: ()
    """The values of the equations before the last."""
    is_random: bool = False
    """`forward` takes a key as its last argument."""
    running: Mapping[str, Parameter] = field(default_factory=dict)
    """Averages over the batches so far. `running_x` is that of the intermediate value `x`."""
    inference: Callable[..., Array] | None = None
    """`(input, *parameters, *running) -> output`, if prediction differs from training."""
