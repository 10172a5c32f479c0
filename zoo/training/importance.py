"""Permutation importance: how much the loss increases when one column is shuffled."""

import math
from collections.abc import Sequence

import numpy as np

from zoo.data.features.inputs import Pixels
from zoo.model.predictor import BATCH_SIZE, Predictor
from zoo.training.job import HeldOut

_MAX_COLUMNS = 2048
_MAX_TOTAL_ROWS, _MAX_ROWS_PER_COLUMN = 100_000, 2560


def has_columns(model: Predictor) -> bool:
    """Whether the inputs are separate columns, rather than an image, and few enough to list."""
    inputs = model.inputs
    is_flat = len(inputs.schema.shape or ()) < 2 and not isinstance(inputs.transforms[0], Pixels)
    return is_flat and len(set(inputs.encoded_names)) <= _MAX_COLUMNS


def importance(held_out: Sequence[HeldOut], baseline_loss: float) -> dict[str, float]:
    """Each column's increase in the loss, as a fraction of the baseline loss, largest first."""
    names = np.array(held_out[0].model.inputs.encoded_names, object)
    columns = {name: np.flatnonzero(names == name).tolist() for name in dict.fromkeys(names)}
    loss, *shuffled = shuffled_losses(held_out, [[], *columns.values()])
    rises = {n: (s - loss) / (baseline_loss or 1) for n, s in zip(columns, shuffled, strict=True)}
    unused = {c.name: 0.0 for c in held_out[0].model.inputs.left_out if c.reason != "as asked"}
    return dict(sorted((rises | unused).items(), key=lambda pair: -pair[1]))


def shuffled_losses(held_out: Sequence[HeldOut], groups: Sequence[list[int]]) -> list[float]:
    """The mean loss when each group of encoded features in turn is shuffled between rows.

    The number of rows is fixed: a large set is sampled, and a small one is shuffled repeatedly.
    """
    batches = math.ceil(min(_MAX_TOTAL_ROWS / len(groups), _MAX_ROWS_PER_COLUMN) / BATCH_SIZE)
    used, random = held_out[:batches], np.random.default_rng(0)
    count, losses = batches // len(used) * BATCH_SIZE, np.zeros(len(groups))
    for model, (x, y, _) in used:
        rows = np.resize(random.permutation(len(x)), count)
        partners = random.permutation(rows)
        for number, features in enumerate(groups):
            shuffled = x[rows]
            shuffled[:, features] = x[np.ix_(partners, np.array(features, int))]
            row_losses = model.from_logits(model.logits(shuffled), y[rows]).losses
            losses[number] += row_losses.mean(dtype=np.float64) / len(used)
    return list(losses.tolist())
