"""A first layer with chosen connections between named inputs and named hidden units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from zoo.errors import InputError, unknown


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
                raise InputError(f"The unit {unit!r} has no inputs. Wire at least one to it.")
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
