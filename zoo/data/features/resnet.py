"""ResNet (He et al. 2016) as a fixed feature extractor: the network without its classifier.

The weights keep timm's names, such as `layer2.0.conv1.weight`, and those names give the depth.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Num

Weights = Mapping[str, Float[Array | np.ndarray, "..."]]
FeatureMaps = Float[Array, "m h w channels"]

_IMAGENET_MEAN = np.array([[[[0.485, 0.456, 0.406]]]], np.float32)
_IMAGENET_STD = np.array([[[[0.229, 0.224, 0.225]]]], np.float32)
_BATCH_NORM_EPSILON = 1e-5


@jax.jit
def pooled(weights: Weights, images: Num[Array | np.ndarray, "m h w 3"]) -> Float[Array, "m width"]:
    """Each channel of the last stage, averaged over the image. Pixels run from 0 to 255."""
    x = (jnp.asarray(images, jnp.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    x = _max_pool(jax.nn.relu(_convolve(weights, "conv1", x, stride=2)))
    for stage in (1, 2, 3, 4):
        block = 0
        while f"layer{stage}.{block}.conv1.weight" in weights:
            stride = 2 if stage > 1 and block == 0 else 1
            x = _residual_block(weights, f"layer{stage}.{block}", x, stride)
            block += 1
    return x.mean(axis=(1, 2))


def _residual_block(weights: Weights, name: str, x: FeatureMaps, stride: int) -> FeatureMaps:
    if f"{name}.conv3.weight" in weights:  # a bottleneck: 1×1 to narrow, 3×3, 1×1 to widen
        y = jax.nn.relu(_convolve(weights, f"{name}.conv1", x))
        y = jax.nn.relu(_convolve(weights, f"{name}.conv2", y, stride))
        y = _convolve(weights, f"{name}.conv3", y)
    else:
        y = jax.nn.relu(_convolve(weights, f"{name}.conv1", x, stride))
        y = _convolve(weights, f"{name}.conv2", y)
    if y.shape != x.shape:
        x = _convolve(weights, f"{name}.downsample.0", x, stride)
    return jax.nn.relu(x + y)


def _convolve(weights: Weights, name: str, x: FeatureMaps, stride: int = 1) -> FeatureMaps:
    kernel, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    # PyTorch pads both sides alike; "SAME" would shift an even-sized image by a pixel.
    padding = [(side // 2, side // 2) for side in kernel.shape[:2]]
    y = lax.conv_general_dilated(
        x,
        jnp.asarray(kernel),
        (stride, stride),
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=lax.Precision.HIGHEST,
    )
    return y + bias[None, None, None, :]


def _max_pool(x: FeatureMaps) -> FeatureMaps:
    window, strides, padding = (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
    maxima: FeatureMaps = lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding)
    return maxima


def fold_batch_norm(state: Mapping[str, np.ndarray]) -> dict[str, Float[np.ndarray, "..."]]:
    """Converts timm's tensors to the weights that `pooled` takes.

    Once trained, batch norm only scales and shifts each channel, so the convolution before it can
    do the same with a scaled kernel and a bias.
    """
    weights = {}
    for name in (key.removesuffix(".weight") for key, value in state.items() if value.ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        deviation = np.sqrt(state[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
        scale = state[f"{norm}.weight"] / deviation
        kernel = state[f"{name}.weight"].transpose(2, 3, 1, 0)  # to height, width, in, out
        weights[f"{name}.weight"] = np.ascontiguousarray(kernel * scale)
        weights[f"{name}.bias"] = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
    return weights
