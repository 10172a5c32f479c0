"""Infers whether a target calls for classification or regression, for tables and arrays."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zoo.data.dataset import Array, Dataset, as_floats, sample_rows
from zoo.data.limits import FEW_VALUES, MAX_CLASSES

_MIN_ROWS_PER_CLASS = 5
_MAX_SAMPLED_ROWS, _MAX_SAMPLED_FEATURES = 20_000, 256


class InferredTask(NamedTuple):
    kind: Literal["classes", "quantity"]
    reason: str
    guessed: bool = False


def infer_task(y: Array, dataset: Dataset) -> InferredTask:
    if is_text(y):
        return InferredTask("classes", "text")
    if dataset.labelling.unit:
        return InferredTask("quantity", dataset.labelling.unit)
    if is_binary(y):
        return InferredTask("classes", "true or false" if y.dtype == bool else "only 0 and 1")
    if y.ndim > 1:
        return InferredTask("quantity", "several columns of numbers")
    if dataset.labelling.order:
        return InferredTask("classes", "named as classes")
    if (y % 1).any():
        return InferredTask("quantity", "numbers with fractions")
    values, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    reason = f"whole numbers, {len(values):,} distinct"
    numbered = values[0] in (-1, 0, 1) and len(values) >= 0.9 * (values[-1] - values[0] + 1)
    if len(values) <= FEW_VALUES:
        are_classes = numbered or len(values) <= max(2, len(y) // 2)
    elif len(values) > min(MAX_CLASSES, len(y) // 2):
        are_classes = False
    else:
        # Class numbers run from 0 or 1, each has many rows, and neighbours have nothing in common.
        ordered = _neighbours_are_alike(dataset, codes)
        evidence = [numbered, counts.min() >= _MIN_ROWS_PER_CLASS, ordered is False]
        are_classes = not ordered and sum(evidence) >= 2
        if ordered is None and _is_bell_shaped(counts):
            are_classes = False
        if are_classes and ordered is False:
            return InferredTask("classes", reason)
    return InferredTask("classes" if are_classes else "quantity", reason, guessed=len(values) > 2)


def _is_bell_shaped(counts: Int[np.ndarray, " distinct"]) -> bool:
    low, middle, high = (part.mean() for part in np.array_split(counts, 3))
    return bool(middle > 1.5 * max(low, high))


def _neighbours_are_alike(dataset: Dataset, codes: Int[np.ndarray, " m"]) -> bool | None:
    """Whether the mean inputs of each value resemble the next value's. None if noise hides it."""
    x, codes = _standardised_sample(dataset), sample_rows(codes, _MAX_SAMPLED_ROWS)
    _, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    means = np.zeros((len(counts), x.shape[1]))
    np.add.at(means, codes, x / counts[codes, None])
    within = np.sum((x - means[codes]) ** 2) / max(len(x) - len(counts), 1)
    # Weighted by their counts, the means vary by `within` through noise alone.
    between = counts @ np.sum(means**2, axis=1) / len(counts) - within
    pairs = np.sqrt(counts[1:] * counts[:-1])
    shared = pairs @ np.sum(means[1:] * means[:-1], axis=1) / len(counts)
    noise = 4 * within * np.sqrt(2 / len(counts) / max(x.shape[1], 1) ** 0.5)
    if between <= noise:
        return None
    return bool(shared > between / 2)


def _standardised_sample(dataset: Dataset) -> Float[np.ndarray, "few n"]:
    x, rows = dataset.x, sample_rows(np.arange(len(dataset)), _MAX_SAMPLED_ROWS)
    if isinstance(x, np.ndarray):
        features = sample_rows(np.arange(x[0].size), _MAX_SAMPLED_FEATURES)
        numbers = x.reshape(len(x), -1)[np.ix_(rows, features)].astype(np.float64)
    else:
        columns = [as_floats(cells)[rows] for _, cells in x.items() if cells.dtype != "category"]
        for _, cells in x.select_dtypes("category").items():
            codes = cells.cat.codes.to_numpy()[rows]
            columns += [1.0 * (codes == code) for code in np.unique(codes)[:FEW_VALUES]]
        numbers = np.array(columns[:_MAX_SAMPLED_FEATURES]).reshape(-1, len(rows)).T
    numbers = numbers[:, np.fmax.reduce(numbers) > np.fmin.reduce(numbers)]
    numbers /= np.nanmax(np.abs(numbers), axis=0, initial=0)
    numbers -= np.nanmean(numbers, axis=0)
    return np.asarray(np.nan_to_num(numbers / np.nanstd(numbers, axis=0)))


def is_text(y: Array) -> bool:
    return y.dtype.kind in "OU"


def is_binary(y: Array) -> bool:
    return not is_text(y) and bool(((y == 0) | (y == 1)).all())
