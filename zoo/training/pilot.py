"""Chooses the image augmentation, with a short cross-validated pilot run of a small network.

A mirrored cat is still a cat, but a mirrored 2 is not a digit. Flips and shifts are each tried on
two folds. Each is used unless it clearly raises the held-out loss, because a short run
underestimates its benefit.
"""

import math
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Float

from zoo import nn
from zoo.config import Config
from zoo.data.dataset import sample_rows
from zoo.data.features.splitting import fold_numbers
from zoo.errors import InputError
from zoo.model.predictor import Predictor
from zoo.training.encoded import EncodedData, Examples
from zoo.training.preparation import MIN_ROWS_TO_VALIDATE
from zoo.training.recipes import Hyperparameters, resolve
from zoo.training.task import train_network

_CHANNELS, _HIDDEN = (8, 16), 32
_STEPS, _BATCH_SIZE = 400, 32
_MAX_IMAGES, _MAX_SIDE = 2000, 32
_MAX_STANDARD_ERRORS = 2.0
"""An augmentation that raises the loss by more than this is rejected."""

_chosen: WeakKeyDictionary[EncodedData, str] = WeakKeyDictionary()


def with_augmentation(
    hyper: Hyperparameters, options: Config, encoded: EncodedData
) -> Hyperparameters:
    if "conv" not in options or "augment" in options or options.get("recipe") == "textbook":
        return hyper
    if encoded not in _chosen:
        _chosen[encoded] = _choose(hyper.net, encoded)
    return replace(hyper, augment=_chosen[encoded])


def _choose(net: nn.Architecture, encoded: EncodedData) -> str:
    assert net.conv
    rows = sample_rows(np.arange(encoded.m), _MAX_IMAGES)
    if len(rows) < MIN_ROWS_TO_VALIDATE or min(net.conv.image[:2]) < 2 ** len(_CHANNELS):
        return "none"
    try:
        fold = fold_numbers(encoded.source.take(rows), 2, 2, encoded.target.task == "classes")
    except InputError:  # all the rows are in one group
        return "none"
    examples, image = _downsampled(encoded.train.take(rows), net.conv.image)
    small = replace(encoded, train=examples, validation=None)
    sizes = _HIDDEN, net.sizes[-1]
    net = nn.convolutional(image, _CHANNELS, sizes, output=net.output, loss=net.loss)
    hyper = resolve(Config(conv=_CHANNELS, hidden=_HIDDEN), encoded)
    hyper = replace(hyper, net=net, lr=2 * hyper.lr, steps=_STEPS)
    plain = _held_out_losses(hyper, small, fold)

    def is_harmless(augment: str) -> bool:
        rise = _held_out_losses(replace(hyper, augment=augment), small, fold) - plain
        return bool(rise.mean() <= _MAX_STANDARD_ERRORS * rise.std() / math.sqrt(len(rise)))

    flips, shifts = is_harmless("flip"), is_harmless("shift")
    return "both" if flips and shifts else "flip" if flips else "shift" if shifts else "none"


def _downsampled(examples: Examples, image: tuple[int, ...]) -> tuple[Examples, Any]:
    stride = min(math.ceil(max(image[:2]) / _MAX_SIDE), min(image[:2]) // 4)
    images = examples.x.reshape(-1, *image)[:, ::stride, ::stride]
    return examples._replace(x=images.reshape(len(images), -1)), images.shape[1:]


def _held_out_losses(
    hyper: Hyperparameters, encoded: EncodedData, fold: np.ndarray
) -> Float[np.ndarray, " m"]:
    """One loss per image. Both folds train on equally many, and so share one compiled program."""
    losses, folds = [], range(fold.max() + 1)
    count = min(np.count_nonzero(fold != k) for k in folds)
    hyper = replace(hyper, batch_size=_BATCH_SIZE if count > _BATCH_SIZE else None)
    for k in folds:
        rest = replace(encoded, train=encoded.train.take(np.flatnonzero(fold != k)[:count]))
        params = train_network(rest, hyper).params()
        model = Predictor(hyper.net, params, encoded.inputs, encoded.target)
        x, y, _ = encoded.train.take(fold == k)
        losses.append(model.from_logits(model.logits(x), y).losses)
    return np.concatenate(losses)
