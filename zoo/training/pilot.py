"""Whether flips and shifts suit these images, by cross-validating a small network on them.

A mirrored cat is a cat, and a mirrored 2 is no digit. Each change is tried alone, on two folds. It
is used unless it clearly raises the held-out loss, since a short trial understates what it gains.
"""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Float

from zoo import nn
from zoo.config import Config
from zoo.data.dataset import sample_rows
from zoo.data.features.splitting import fold_numbers
from zoo.engine import Tracker
from zoo.errors import InputError
from zoo.model.predictor import Predictor
from zoo.training.encoded import EncodedData
from zoo.training.preparation import MIN_ROWS_TO_VALIDATE
from zoo.training.recipes import Hyperparameters, resolve
from zoo.training.start import Fitted
from zoo.training.task import train_networks

_CHANNELS, _HIDDEN = (8, 16), 32
_STEPS, _BATCH = 400, 32
_MOST_IMAGES, _MOST_SIDE = 2000, 32
_CLEARLY = 2.0
"""Standard errors."""

_chosen: WeakKeyDictionary[EncodedData, str] = WeakKeyDictionary()


def with_augmentation(
    hyper: Hyperparameters, options: Config, encoded: EncodedData
) -> Hyperparameters:
    if "conv" not in options or "augment" in options or options.get("recipe") == "textbook":
        return hyper
    if encoded not in _chosen:
        _chosen[encoded] = _choose(hyper, encoded)
    return replace(hyper, augment=_chosen[encoded])


def _choose(asked: Hyperparameters, encoded: EncodedData) -> str:
    assert asked.net.conv
    rows = sample_rows(np.arange(encoded.m), _MOST_IMAGES)
    if len(rows) < MIN_ROWS_TO_VALIDATE or min(asked.net.conv.image[:2]) < 2 ** len(_CHANNELS):
        return "none"
    try:
        fold = fold_numbers(encoded.source.take(rows), 2, 2, encoded.target.task == "classes")
    except InputError:  # they are all of one group
        return "none"
    net, small = _shrunk(asked.net, replace(encoded, train=encoded.train.take(rows)))
    usual = resolve(Config(conv=_CHANNELS, hidden=_HIDDEN), encoded)
    hyper = replace(usual, net=net, start=Fitted(None), lr=2 * usual.lr, steps=_STEPS)
    plain, *changed = (
        _losses(replace(hyper, augment=a), small, fold) for a in ("none", "flip", "shift")
    )
    flips, shifts = (
        (rise := losses - plain).mean() <= _CLEARLY * rise.std() / math.sqrt(len(rise))
        for losses in changed
    )
    return "both" if flips and shifts else "flip" if flips else "shift" if shifts else "none"


def _shrunk(net: nn.Architecture, encoded: EncodedData) -> tuple[nn.Architecture, EncodedData]:
    """The small network, and the images with only every so many pixels."""
    assert net.conv
    stride = min(math.ceil(max(net.conv.image[:2]) / _MOST_SIDE), min(net.conv.image[:2]) // 4)
    images = encoded.train.x.reshape(-1, *net.conv.image)[:, ::stride, ::stride]
    image = images.shape[1], images.shape[2], images.shape[3]
    sizes = _HIDDEN, net.sizes[-1]
    small = nn.convolutional(image, _CHANNELS, sizes, output=net.output, loss=net.loss)
    train = encoded.train._replace(x=images.reshape(len(images), -1))
    return small, replace(encoded, train=train, validation=None)


def _losses(
    hyper: Hyperparameters, encoded: EncodedData, fold: np.ndarray
) -> Float[np.ndarray, " m"]:
    """Of each held-out image. Both folds train on as many, and so share one compiled program."""
    losses, folds = [], range(fold.max() + 1)
    count = min(np.count_nonzero(fold != k) for k in folds)
    hyper = replace(hyper, batch_size=_BATCH if count > _BATCH else None)
    for k in folds:
        part = replace(encoded, train=encoded.train.take(np.flatnonzero(fold != k)[:count]))
        (outcomes,) = train_networks(part, {0: ("", hyper)}, Tracker())
        model = Predictor(hyper.net, outcomes[0].params(), encoded.inputs, encoded.target)
        x, y, _ = encoded.train.take(fold == k)
        losses.append(model.from_logits(model.logits(x), y).losses)
    return np.concatenate(losses)
