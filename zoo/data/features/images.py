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
_SMALLEST_SIDE = 12
"""Below this, an image is little more than one patch."""
_IMAGES_LEARNT_FROM = 512
_BATCH = 16
_MOST_EXTRACTED = 2**26
_extracted: dict[object, Float[np.ndarray, " width"]] = {}
"""Pretrained features by image. They are slow to compute, and each fold of a sweep asks again."""

Images = Num[np.ndarray, "m height width ..."]


@dataclass(frozen=True)
class Patches:
    """See `patches.py`."""

    white: float
    shape: tuple[int, int]
    """That images are resized to."""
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

        return _in_batches(
            lambda batch: pooled(
                batch, self.weights, self.biases, self.shape, self.side, self.grid
            ),
            x,
            self.white,
        )

    def describe(self) -> str:
        return f"{self.width:,} features of patches"


@dataclass(frozen=True)
class Pretrained:
    """A published network's last features. Its weights are not saved: `sha256` names them."""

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

        if len(_extracted) * self.width > _MOST_EXTRACTED:
            _extracted.clear()
        keys = [(self, image.shape, hashlib.sha256(image.tobytes()).digest()) for image in x]
        if new := [row for row, key in enumerate(keys) if key not in _extracted]:
            found = _in_batches(features, x[new], self.white)
            _extracted.update(zip((keys[row] for row in new), found, strict=True))
        return np.stack([_extracted[key] for key in keys])

    def describe(self) -> str:
        return f"{self.width:,} features of {self.name}"


def fit_image_features(
    x: Num[np.ndarray, "m ..."], name: str | None
) -> Patches | Pretrained | None:
    """None leaves the values as they are. With no `name`, anything like a picture gets patches."""
    if name == "pixels":
        return None
    white = _white_level(x) if is_image_shape(x.shape[1:]) else None
    if name is None and white and x.dtype != np.uint8 and x.ndim == 3 and not _is_smooth(x):
        return None
    if white is None or (name not in MODELS and min(x.shape[1:3]) < _SMALLEST_SIDE):
        if name is None:
            return None
        raise InputError(
            f"--features {name} needs images of at least {_SMALLEST_SIDE} pixels a side, as "
            "(m, height, width) or (m, height, width, 3), from 0 to 255 or from 0 to 1. "
            f"These are {x.dtype} of shape {x.shape}."
        )
    if name is not None and name in MODELS:
        # The network learnt from 224 pixels. A small image gains little beyond 128, and costs more.
        side = int(np.clip(2 * max(x.shape[1:3]), 128, 224))
        return Pretrained(name, MODELS[name].sha256, white, side)
    return _fit_patches(x, white)


def _white_level(x: Images) -> float | None:
    """255 or 1, if the values are those of pixels."""
    if x.dtype == np.uint8:
        return 255.0 if x.max() > 1 else 1.0
    if x.min() < 0 or x.max() > 255:
        return None
    return 1.0 if x.max() <= 1 else None if (sample_rows(x, 100) % 1).any() else 255.0


def _is_smooth(x: Num[np.ndarray, "m height width"]) -> bool:
    """Neighbours are alike both ways in a picture, but not in a window of several series."""
    sample = sample_rows(x, 200).astype(np.float64)
    sample -= sample.mean(axis=0)
    steps = [np.diff(sample, axis=axis) for axis in (1, 2)]
    return all(step.size and np.mean(step**2) <= 1.6 * np.mean(sample**2) for step in steps)


def _fit_patches(x: Images, white: float) -> Patches:
    from zoo.data.features.patches import learn_filters, normalised_patches

    shrink = min(1, _WORKING_SIDE / np.sqrt(x.shape[1] * x.shape[2]))
    height, width = (max(round(shrink * side), _SMALLEST_SIDE) for side in x.shape[1:3])
    patches = _in_batches(
        lambda batch: normalised_patches(batch, (height, width), _PATCH_SIDE)[:, ::2, ::2],
        sample_rows(x, _IMAGES_LEARNT_FROM),
        white,
    )
    weights, biases = learn_filters(patches.reshape(-1, patches.shape[-1]), _FILTERS)
    return Patches(white, (height, width), _PATCH_SIDE, _GRID, weights, biases)


def _in_batches(
    function: Callable[[Any], Any], x: Images, white: float
) -> Float[np.ndarray, "m ..."]:
    """Batches of one size, so that an image gets the same numbers whatever is beside it."""
    import jax

    def batch(first: int) -> Float[np.ndarray, "batch height width channels"]:
        images = x[np.minimum(np.arange(first, first + _BATCH), len(x) - 1)]
        return images.reshape(*images.shape[:3], -1).astype(np.float32) / np.float32(white)

    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        parts = [np.asarray(function(batch(first))) for first in range(0, len(x), _BATCH)]
    return np.concatenate(parts)[: len(x)]
