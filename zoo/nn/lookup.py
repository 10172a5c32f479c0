"""Sparse inputs, whose one-hot part is handled by indexing and never built as a matrix.

For a one-hot x, W·x is one column of W, and dZ·xᵀ adds dZ to that column. A batch therefore costs
the same however many values a category has, and the backpropagation equations need no change.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Num


@dataclass(frozen=True)
class SparseInputs:
    """Behaves like the (n0, m) matrix X in `W @ X`, `dZ @ X.T` and `X - centre`."""

    dense: Float[Array, "k m"]
    dense_rows: Int[Array, " k"]
    """The rows of X that `dense` holds."""
    hot_rows: Int[Array, "categories m"]
    """The row of X that holds a 1, for each category and example; n0 where none does."""
    n0: int
    centre: Float[Array, "n0 1"] | None = None
    """Subtracted from every example."""

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.n0, self.hot_rows.shape[1]

    @property
    def T(self) -> _Transposed:
        return _Transposed(self)

    def __sub__(self, centre: Float[Array, "n0 1"]) -> SparseInputs:
        return replace(self, centre=centre if self.centre is None else self.centre + centre)

    def __rmatmul__(self, W: Float[Array, "n n0"]) -> Float[Array, "n m"]:
        looked_up = jnp.take(W, self.hot_rows, axis=1, mode="fill", fill_value=0)
        Z = W[:, self.dense_rows] @ self.dense + looked_up.sum(axis=1)
        return Z if self.centre is None else Z - W @ self.centre


@dataclass(frozen=True)
class _Transposed:
    X: SparseInputs

    def __rmatmul__(self, dZ: Float[Array, "n m"]) -> Float[Array, "n n0"]:
        X = self.X
        dW = jnp.zeros((len(dZ), X.n0), dZ.dtype).at[:, X.dense_rows].set(dZ @ X.dense.T)
        dW = dW.at[:, X.hot_rows].add(dZ[:, None], mode="drop")
        return dW if X.centre is None else dW - dZ.sum(axis=1, keepdims=True) * X.centre.T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Lookup:
    """Turns a batch of encoded rows, which hold a code for each category, into `SparseInputs`."""

    expand_dense: Any
    """A callable pytree that maps encoded rows to the dense rows of X."""
    dense_rows: Int[Any, " k"]
    features: Int[Any, " categories"]
    """Where an encoded row holds each category's code. The code of an unseen value is -1."""
    first_rows: Int[Any, "categories 1"]
    """The row of X for each category's code 0."""
    n0: int = field(metadata={"static": True})

    def __call__(self, x: Num[Any, "m encoded"]) -> SparseInputs:
        codes = x.T[self.features].astype(self.first_rows.dtype)
        hot_rows = jnp.where(codes < 0, self.n0, self.first_rows + codes)
        return SparseInputs(self.expand_dense(x), self.dense_rows, hot_rows, self.n0)
