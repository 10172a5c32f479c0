"""Features of small patches, learnt without labels, after Coates, Lee and Ng (2011).

k-means finds typical patches: edges, corners, spots of colour. An image is then described by how
strongly each of them shows in each of its regions. That is one layer of convolution, a ReLU and
average pooling, whose filters need no backprop.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

_VARIANCE_EPSILON = 0.01
"""Added to a patch's variance, so that the noise in a flat patch is not amplified."""
_WHITENING_EPSILON = 0.1
_THRESHOLD = 0.5
_POOLING_WIDTH = 0.5
"""The standard deviation of a pooling window, in grid cells."""
_ITERATIONS = 10
_SAMPLED_PATCHES = 50_000

Images = Float[ArrayLike, "m height width channels"]
"""From 0 for black to 1 for white."""


@partial(jax.jit, static_argnames=("shape", "side"))
def normalised_patches(
    images: Images, shape: tuple[int, int], side: int
) -> Float[Array, "m rows columns values"]:
    """Every square patch of the resized images, normalised for brightness and contrast."""
    x = jnp.asarray(images)
    x = jax.image.resize(x, (len(x), *shape, x.shape[3]), "linear")
    rows, columns = (length - side + 1 for length in shape)
    shifted = [x[:, i : i + rows, j : j + columns] for i in range(side) for j in range(side)]
    patches = jnp.concatenate(shifted, axis=-1)
    patches -= patches.mean(axis=-1, keepdims=True)
    return patches / jnp.sqrt(jnp.mean(patches**2, axis=-1, keepdims=True) + _VARIANCE_EPSILON)


def learn_filters(
    patches: Float[np.ndarray, "n values"], count: int
) -> tuple[Float[np.ndarray, "values count"], Float[np.ndarray, " count"]]:
    """Weights and biases that give a patch's similarity to each centre, minus a threshold."""
    random = np.random.default_rng(0)
    varied = np.flatnonzero(np.ptp(patches, axis=1) > 1e-3)
    rows = random.choice(varied if len(varied) else len(patches), _SAMPLED_PATCHES)
    mean = patches[rows].mean(axis=0)
    centred = patches[rows] - mean
    # Neighbouring pixels are so alike that, unwhitened, every centre would be a smooth gradient.
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    whitening = axes / np.sqrt(variances + _WHITENING_EPSILON) @ axes.T
    centres = _k_means(centred @ whitening, count)
    weights = whitening @ (centres / (np.linalg.norm(centres, axis=1, keepdims=True) + 1e-6)).T
    return weights, -mean @ weights - _THRESHOLD


def _k_means(points: Float[np.ndarray, "n d"], k: int) -> Float[np.ndarray, "k d"]:
    centres = points[:k].copy()
    for _ in range(_ITERATIONS):
        nearest = np.argmax(points @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1)
        counts = np.bincount(nearest, minlength=k)[:, None]
        sums = np.stack([np.bincount(nearest, values, k) for values in points.T], axis=1)
        np.divide(sums, counts, out=centres, where=counts > 0, casting="same_kind")
    return centres


@partial(jax.jit, static_argnames=("shape", "side", "grid"))
def pooled(
    images: Images,
    weights: Float[ArrayLike, "values count"],
    biases: Float[ArrayLike, " count"],
    shape: tuple[int, int],
    side: int,
    grid: int,
) -> Float[Array, "m features"]:
    """Each filter's mean response in each cell of a grid; and the colours, which patches lose."""
    patches = normalised_patches(images, shape, side)
    m, rows, columns, _ = patches.shape
    Z = patches.reshape(m, rows * columns, -1) @ weights + jnp.asarray(biases)[None, None]
    means = np.kron(_averaging(rows, grid), _averaging(columns, grid)) @ jax.nn.relu(Z)
    x = jnp.asarray(images)
    colours = jax.image.resize(x, (m, 2 * grid, 2 * grid, x.shape[3]), "linear")
    # The square root keeps a few strong responses from outweighing the rest.
    return jnp.hstack([jnp.sqrt(means).reshape(m, -1), colours.reshape(m, -1)])


def _averaging(length: int, parts: int) -> Float[np.ndarray, "parts length"]:
    """Windows that overlap, so that a small shift of the image changes little."""
    positions, centres = ((np.arange(n) + 0.5) / n for n in (length, parts))
    windows = np.exp(-0.5 * ((positions - centres[:, None]) * parts / _POOLING_WIDTH) ** 2)
    return np.asarray(windows / windows.sum(axis=1, keepdims=True), np.float32)
