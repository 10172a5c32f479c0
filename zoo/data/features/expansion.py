"""Expands encoded rows into the first layer's input, one batch at a time.

Rows are stored in their smallest form: pixels as bytes, and a category as one code. This runs on
NumPy's arrays and, inside the training step, on JAX's.
"""

import math
from typing import Any, NamedTuple

from jaxtyping import Float, Int, Num

_TOLERANCE = 1e-5


class Expansion(NamedTuple):
    """The fields that a model does not need are None."""

    pixels: Float[Any, "2"] | None = None
    """The shift and the scale."""
    source: Int[Any, " n0"] | None = None
    """For each input, the encoded feature that it comes from."""
    code: Float[Any, "n0 1"] | None = None
    """For a one-hot input, the value that turns it on; for any other, infinity."""

    ramp: Float[Any, "4 n0 1"] | None = None
    """For each input: its shift, its scale, and its lower and upper bounds."""

    def only(self, inputs: Int[Any, " k"]) -> "Expansion":
        """The expansion into just these inputs. It needs a `source`."""
        assert self.source is not None and self.code is not None
        ramp = None if self.ramp is None else self.ramp[:, inputs]
        return Expansion(source=self.source[inputs], code=self.code[inputs], ramp=ramp)

    def __call__(self, x: Num[Any, "m encoded"]) -> Float[Any, "n0 m"]:
        """Takes examples as rows, and returns them as the columns of X."""
        if self.pixels is not None:
            return ((x.astype(self.pixels.dtype) - self.pixels[0]) / self.pixels[1]).T
        if self.source is None or self.code is None:
            return x.T
        X = numbers = x.T[self.source]
        if self.ramp is not None:
            numbers = ((X - self.ramp[0]) / self.ramp[1]).clip(self.ramp[2], self.ramp[3])
        return numbers * (self.code == math.inf) + (abs(X - self.code) < _TOLERANCE)
