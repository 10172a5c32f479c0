"""What a model predicts, and how its outputs map to the user's labels or units."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Float

from zoo.data.dataset import Array, Dataset, Label, factorize
from zoo.data.features.task import infer_task, is_binary
from zoo.data.labels import label_array, match_labels
from zoo.data.limits import MAX_CLASSES, check_size
from zoo.data.matching import value_key
from zoo.errors import InputError, unknown


@dataclass(frozen=True)
class Target:
    """Part of the saved format. A regression target is encoded as (y - shift) / scale."""

    task: Literal["classes", "labels", "quantity"]
    names: tuple[str, ...]
    width: int
    reason: str
    classes: tuple[Label, ...] = ()
    shift: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    # How the training labels were chosen; see `Labelling`.
    numbered: tuple[Label, ...] = ()
    subset: tuple[Label, ...] = ()
    positive: Label | None = None
    guessed: bool = False
    """True for integers that could be either class labels or a regression target."""
    mean: tuple[float, ...] = ()
    """The mean encoded training target, which the baseline predicts. Empty if it is unknown."""
    odds: tuple[float, ...] = ()
    """Factors applied to each output's odds before a class is chosen."""

    def encode(self, dataset: Dataset) -> Float[np.ndarray, "m width"]:
        if self.task != "classes":
            return np.asarray((self._numbers(dataset) - self.shift) / self.scale)
        indices = self._class_indices(dataset)[:, None]
        check_size("The one-hot labels", (len(indices), self.width), 8, "Use fewer --classes.")
        hot = indices if self.width == 1 else indices == np.arange(self.width)
        return np.asarray(hot, dtype=np.float64)

    def decode(self, outputs: Float[np.ndarray, "m width"]) -> Array:
        """Predictions in the user's labels or units: (m,), or (m, k) for k target columns."""
        outputs = np.asarray(outputs, dtype=np.float64)
        if self.task == "quantity":
            return _squeeze(outputs * np.array(self.scale) + np.array(self.shift))
        odds = np.array(self.odds or 1.0)
        is_on = odds * outputs > 1 - outputs
        if self.task == "labels":
            return np.asarray(is_on, np.int64)
        indices = is_on[:, 0] if self.width == 1 else (odds * outputs).argmax(axis=1)
        return label_array(self.classes)[np.asarray(indices, dtype=np.intp)]

    def with_threshold(self, threshold: float | None) -> Target:
        """Predicts a label, or the second of two classes, if its probability exceeds this."""
        if threshold is None:
            return self
        if self.task == "quantity" or (self.task == "classes" and len(self.classes) > 2):
            hint = ", or train with --positive" if self.task == "classes" else ""
            raise InputError(f"--threshold is for two classes, or for labels. Remove it{hint}.")
        odds = (1 - threshold) / threshold
        is_pair = self.task == "classes" and self.width == 2
        return replace(self, odds=(1.0, odds) if is_pair else (odds,) * self.width)

    def values(self, dataset: Dataset) -> Array:
        """The true targets, in the form that `decode` gives."""
        if self.task == "classes":
            return label_array(self.classes)[self._class_indices(dataset)]
        numbers = self._numbers(dataset)
        return numbers.astype(np.int64) if self.task == "labels" else _squeeze(numbers)

    def scaled(self, train: Dataset, centre: bool) -> Target:
        """Scales a regression target to unit variance, or without `centre` to unit RMS."""
        if self.task != "quantity":
            return self
        y = self._numbers(train)
        shift = y.mean(axis=0) if centre else np.zeros(self.width)
        scale = np.hypot.reduce(np.abs(y - shift), axis=0) / np.sqrt(len(y))  # cannot overflow
        scale[scale == 0] = 1
        return replace(self, shift=tuple(shift.tolist()), scale=tuple(scale.tolist()))

    def _numbers(self, dataset: Dataset) -> Float[np.ndarray, "m width"]:
        y = _targets(dataset).reshape(len(dataset), -1)
        if y.shape[1] != self.width:
            raise InputError(
                f"{dataset.name} has {y.shape[1]} target columns, but the model has {self.width}."
            )
        y = _as_numbers(y, self.names)
        if self.task == "labels" and not is_binary(y):
            raise InputError(f"The labels of {dataset.name} must each be 0 or 1, as in training.")
        return y

    def _class_indices(self, dataset: Dataset) -> Array:
        y = _targets(dataset)
        if y.ndim > 1:
            if not _is_one_hot(y):
                raise InputError(f"The model takes one class per row, but {dataset.name} has more.")
            y = y.argmax(axis=1)
        distinct, codes = factorize(y)
        indices = match_labels(distinct, self.classes, self.numbered)
        if None in indices:
            error = unknown("label", distinct[indices.index(None)], self.classes)
            raise InputError(f"{dataset.name} has a class not seen in training. {error}")
        return np.array(indices)[codes]


def fit_target(
    dataset: Dataset, task: Literal["classes", "quantity"] | None, one_hot: bool
) -> Target:
    """Two classes share one output unless `one_hot`. With no `task`, the values decide it."""
    y, labelling = _targets(dataset), dataset.labelling
    count = 1 if y.ndim == 1 else y.shape[1]
    names = labelling.names or (("y",) if count == 1 else tuple(f"y{i + 1}" for i in range(count)))
    inferred, reason, guessed = infer_task(y, dataset)
    guessed = guessed and task is None
    if task not in (None, inferred):
        reason = "set by the model's output"

    if (task or inferred) == "quantity":
        _as_numbers(y, names)
        return Target("quantity", names, count, reason, guessed=guessed)
    if count > 1:
        if not is_binary(y):
            raise InputError(
                f"Several target columns ({', '.join(names[:8])}) must all be 0/1 labels, or all "
                "be numbers. Name one column of classes, or use --output linear."
            )
        if labelling.from_table or not _is_one_hot(y):
            return Target("labels", names, count, "several 0/1 columns", classes=names)
        y, names, reason = y.argmax(axis=1), ("y",), "one-hot rows"

    classes = _classes(y, dataset, names[0])
    width = 1 if len(classes) == 2 and not one_hot else len(classes)
    return Target(
        "classes",
        names,
        width,
        reason,
        classes,
        numbered=labelling.numbered,
        subset=labelling.subset,
        positive=labelling.positive,
        guessed=guessed,
    )


def _classes(y: Array, dataset: Dataset, name: str) -> tuple[Label, ...]:
    if y.dtype.kind == "f" and not (y % 1).any() and np.abs(y).max() < 2**53:
        y = y.astype(np.int64)
    present = factorize(y)[0]
    if len(present) == 1:
        raise InputError(
            f"Every row of {dataset.name} has the same class, {present[0]!r}, so there is nothing "
            "to learn. Add rows of another class, or choose another target."
        )
    if len(present) > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has {len(present):,} classes, and the limit is {MAX_CLASSES:,}. "
            "For regression, use --output linear; otherwise choose some with --classes."
        )
    rank = {label: index for index, label in enumerate(dataset.labelling.order)}
    return tuple(sorted(present, key=lambda label: (rank.get(label, len(rank)), _natural(label))))


def _natural(label: Label) -> float | list[tuple[int, str]]:
    """The key for natural sort order: class 2 comes before class 10."""
    if not isinstance(label, str):
        return label
    parts = re.findall(r"[0-9]+|[^0-9]+", value_key(label))
    return [(len(part) if part.isdigit() else 2**31, part) for part in parts]


def _targets(dataset: Dataset) -> Array:
    if dataset.y is None:
        raise InputError(
            f"{dataset.name} has no labels. Name a column with --target, give an array file a "
            "`y`, or put images in a folder for each class."
        )
    return dataset.y


def _as_numbers(y: Array, names: tuple[str, ...]) -> Float[np.ndarray, "..."]:
    try:
        numbers = y.astype(np.float64)
    except ValueError:
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise InputError(
            f"The target {', '.join(names[:8])} must be numbers for this model, but it holds text "
            f"such as {str(y.flat[0])!r}. Correct it, or train a classifier (--output softmax)."
        )
    return numbers


def _is_one_hot(y: Array) -> bool:
    return is_binary(y) and bool((y.sum(axis=1) == 1).all())


def _squeeze(y: Array) -> Array:
    return y[:, 0] if y.shape[1] == 1 else y
