"""Transforms from images to features. These classes are part of the saved format.

JAX is imported only when one is used.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from jaxtyping import Float, Num

from zoo.data.dataset import sample_rows
from zoo.data.features.pretrained import MODELS, load_weights
from zoo.data.schema import is_image_shape
from zoo.errors import InputError

_WORKING_SIDE = 48
_PATCH_SIDE = 6
_FILTERS = 256
_GRID = 3
_MIN_SIDE = 12
"""Below this, an image is little more than one patch."""
_MAX_FITTING_IMAGES = 512
_BATCH_SIZE = 16
_MAX_CACHED_VALUES = 2**26
_cache: dict[object, Float[np.ndarray, " width"]] = {}
"""Pretrained features by image. They are slow to compute, and each fold of a sweep asks again."""

Images = Num[np.ndarray, "m height width ..."]


@dataclass(frozen=True)
class Patches:
    """Pooled responses to small patches that were learnt without labels. See `patches.py`."""

    white: float
    """The value of a white pixel: 255 or 1."""
    shape: tuple[int, int]
    """The height and width that images are resized to."""
    side: int
    grid: int
    weights: Float[np.ndarray, "values filters"] = field(compare=False, repr=False)
    biases: Float[np.ndarray, " filters"] = field(compare=False, repr=False)
    kind: Literal["patches"] = "patches"

    __pydantic_config__: ClassVar = {"arbitrary_types_allowed": True}

    @property
    def width(self) -> int:
        values, filters = self.weights.shape
        colours = 4 * values // self.side**2
        return int(self.grid**2 * (filters + colours))

    def apply(self, x: Images) -> Float[np.ndarray, "m width"]:
        from zoo.data.features.patches import pooled

        filters = self.weights, self.biases, self.shape, self.side, self.grid
        return _in_batches(lambda batch: pooled(batch, *filters), x, self.white)

    def describe(self) -> str:
        return f"{self.width:,} features of patches"


@dataclass(frozen=True)
class Pretrained:
    """The pooled features of a pretrained network. Only a digest of its weights is saved."""

    name: str
    sha256: str
    white: float
    side: int
    kind: Literal["pretrained"] = "pretrained"

    @property
    def width(self) -> int:
        return MODELS[self.name].width

    def apply(self, x: Images) -> Float[np.ndarray, "m width"]:
        import jax

        from zoo.data.features.resnet import pooled

        if self.sha256 != MODELS[self.name].sha256:
            raise InputError(f"The model was trained on other {self.name} weights. Train it again.")
        weights = jax.device_put(load_weights(self.name))

        def features(batch: Float[np.ndarray, "batch height width channels"]) -> Any:
            resized = jax.image.resize(batch, (len(batch), self.side, self.side, 3), "cubic")
            return pooled(weights, 255 * resized.clip(0, 1))

        if len(_cache) * self.width > _MAX_CACHED_VALUES:
            _cache.clear()
        keys = [(self, image.shape, hashlib.sha256(image.tobytes()).digest()) for image in x]
        if new := [row for row, key in enumerate(keys) if key not in _cache]:
            computed = _in_batches(features, x[new], self.white)
            _cache.update(zip((keys[row] for row in new), computed, strict=True))
        return np.stack([_cache[key] for key in keys])

    def describe(self) -> str:
        return f"{self.width:,} features of {self.name}"


def fit_image_features(
    x: Num[np.ndarray, "m ..."], name: str | None
) -> Patches | Pretrained | None:
    """The extractor called `name`, or None for raw values. Images get `patches` by default."""
    if name == "pixels":
        return None
    white = _white_if_images(x, is_declared=name is not None)
    if white is None or (name not in MODELS and min(x.shape[1:3]) < _MIN_SIDE):
        if name is None:
            return None
        raise InputError(
            f"--features {name} needs images of at least {_MIN_SIDE} pixels a side, as "
            "(m, height, width) or (m, height, width, 3), from 0 to 255 or from 0 to 1. "
            f"These are {x.dtype} of shape {x.shape}."
        )
    if name is not None and name in MODELS:
        # The network was trained at 224 pixels. Small images gain little beyond 128.
        side = int(np.clip(2 * max(x.shape[1:3]), 128, 224))
        return Pretrained(name, MODELS[name].sha256, white, side)
    return _fit_patches(x, white)


def _white_if_images(x: Images, is_declared: bool) -> float | None:
    """Decides whether an array holds images. If so, returns the value of white: 255 or 1."""
    if not is_image_shape(x.shape[1:]) or x.min() < 0 or (peak := x.max()) > 255:
        return None
    if x.dtype != np.uint8 and peak > 1 and (sample_rows(x, 100) % 1).any():
        return None
    if x.dtype != np.uint8 and x.ndim == 3 and not is_declared:
        # Neighbours are similar along both axes in an image, but not in a window of time series.
        sample = sample_rows(x, 200).astype(np.float64)
        sample -= sample.mean(axis=0)
        steps = [np.diff(sample, axis=axis) for axis in (1, 2)]
        if not all(step.size and np.mean(step**2) <= 1.6 * np.mean(sample**2) for step in steps):
            return None
    return 255.0 if peak > 1 else 1.0


def _fit_patches(x: Images, white: float) -> Patches:
    from zoo.data.features.patches import learn_filters, normalised_patches

    shrink = min(1, _WORKING_SIDE / np.sqrt(x.shape[1] * x.shape[2]))
    height, width = (max(round(shrink * side), _MIN_SIDE) for side in x.shape[1:3])
    patches = _in_batches(
        lambda batch: normalised_patches(batch, (height, width), _PATCH_SIDE)[:, ::2, ::2],
        sample_rows(x, _MAX_FITTING_IMAGES),
        white,
    )
    weights, biases = learn_filters(patches.reshape(-1, patches.shape[-1]), _FILTERS)
    return Patches(white, (height, width), _PATCH_SIDE, _GRID, weights, biases)


def _in_batches(
    function: Callable[[Any], Any], x: Images, white: float
) -> Float[np.ndarray, "m ..."]:
    """Uses a fixed batch size, so that an image's features do not depend on the other images."""
    import jax

    def batch(first: int) -> Float[np.ndarray, "batch height width channels"]:
        images = x[np.minimum(np.arange(first, first + _BATCH_SIZE), len(x) - 1)]
        return images.reshape(*images.shape[:3], -1).astype(np.float32) / np.float32(white)

    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        parts = [np.asarray(function(batch(first))) for first in range(0, len(x), _BATCH_SIZE)]
    return np.concatenate(parts)[: len(x)]
