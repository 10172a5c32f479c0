"""Matches labels, and selects rows by class (--classes, --positive) or by value (--where)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zoo.data.dataset import Array, Dataset, Label, Labelling, factorize
from zoo.data.matching import FALSE_WORDS, TRUE_WORDS, find_values, loose_key, value_key
from zoo.errors import Advice, InputError, counted, unknown

_BOOLEANS = dict.fromkeys(TRUE_WORDS, True) | dict.fromkeys(FALSE_WORDS, False)


def label_array(labels: Sequence[Label]) -> Array:
    """Strings are stored as objects, so that one long label does not widen every row."""
    return np.array(labels, dtype=object if any(isinstance(x, str) for x in labels) else None)


def codes_to_labels(codes: Array, names: Sequence[Label], source: str) -> Array:
    if not np.isin(codes, np.arange(len(names))).all():
        raise InputError(
            f"{source} names {len(names)} classes, but has labels outside 0 to {len(names) - 1}. "
            "Unlabelled rows can be used only for prediction."
        )
    return label_array(names)[codes.astype(np.intp)]


def named_classes(target: str, names: Sequence[Label]) -> Labelling:
    """The labelling of a source that stores integer labels and a list of class names."""
    return Labelling((target,), order=tuple(names), numbered=tuple(names))


def match_labels(
    labels: Sequence[object], classes: Sequence[Label], numbered: Sequence[Label] = ()
) -> list[int | None]:
    """The index of each label in `classes`, matched by spelling, boolean value or code."""
    aliases: dict[str, int] = {}
    booleans = [_BOOLEANS.get(value_key(name).lower()) for name in classes]
    if len(classes) == 2 and set(booleans) == {False, True}:
        aliases = {word: booleans.index(boolean) for word, boolean in _BOOLEANS.items()}
    exact = {str(name): index for index, name in enumerate(classes)}
    aliases |= {str(code): exact[str(n)] for code, n in enumerate(numbered) if str(n) in exact}
    return [
        exact.get(str(label), aliases.get(value_key(label).lower()) if index is None else index)
        for label, index in zip(labels, find_values(labels, classes), strict=True)
    ]


def select_classes(dataset: Dataset, subset: Sequence[object], positive: object | None) -> Dataset:
    """Keeps the classes in `subset`, and then relabels them as `positive` against the rest."""
    if not subset and positive is None:
        return dataset
    if dataset.y is None or dataset.y.ndim > 1:
        raise InputError("--classes and --positive need one target column of classes.")
    labelling = dataset.labelling
    present = factorize(dataset.y)[0]
    if subset:
        present = list(dict.fromkeys(_find_class(name, present, labelling) for name in subset))
        labelling = replace(labelling, subset=tuple(present), order=tuple(present))
    if positive is not None:
        chosen = _find_class(positive, present, labelling)
        rest = [label for label in present if label != chosen]
        # Two classes keep their names. With more, the labels become strings: "not 3" and "3".
        order = (rest[0], chosen) if len(rest) == 1 else (f"not {chosen}", str(chosen))
        labelling = replace(labelling, order=order, positive=None if len(rest) == 1 else chosen)
    return apply_selection(replace(dataset, labelling=labelling), labelling)


def apply_selection(dataset: Dataset, labelling: Labelling) -> Dataset:
    """Applies the class selection that `labelling` records."""
    if dataset.y is None or dataset.y.ndim > 1:
        return dataset
    y = dataset.y
    if labelling.subset:
        # A data set that was read with `positive` already has its other classes merged.
        merged = () if labelling.positive is None else (f"not {labelling.positive}",)
        kept = _in_classes(y, (*labelling.subset, *merged), labelling)
        if not kept.any():
            classes = ", ".join(map(str, labelling.subset))
            raise InputError(f"{dataset.name} has no row of the model's classes: {classes}.")
        dataset, y = dataset.take(kept), y[kept]
    if labelling.positive is not None:
        names = label_array([f"not {labelling.positive}", str(labelling.positive)])
        y = names[_in_classes(y, [labelling.positive], labelling).astype(np.intp)]
    return replace(dataset, y=y)


def apply_where(cells: Array, column: str, value: str, drop: bool) -> tuple[Array, list[Advice]]:
    """The mask of the rows to keep for --where, and any warning.

    Training and scoring `drop` the other rows. Prediction keeps them, and counts them in a warning.
    """
    rows = _in_classes(cells, [value], Labelling())
    if drop and not rows.any():
        raise unknown(f"value of {column}", value, sorted(map(str, factorize(cells)[0])))
    if drop or rows.all():
        return rows, []
    message = (
        f"The model was trained only on rows where {column} is {value!r}, and {(~rows).sum():,} of "
        f"these {counted(len(rows), 'row')} differ. Do not rely on their predictions."
    )
    return np.ones_like(rows), [Advice("where", message)]


def _in_classes(y: Array, classes: Sequence[Label], labelling: Labelling) -> Array:
    distinct, codes = factorize(y)
    # An exact match excludes loose ones, so that selecting 1.1 does not also select 1.10.
    exact_keys = {value_key(distinct[i]) for i in find_values(classes, distinct) if i is not None}
    loose_keys = set(map(loose_key, exact_keys))
    indices = match_labels(distinct, classes, labelling.numbered)
    chosen = [
        index is not None and (value_key(label) in exact_keys or loose_key(label) not in loose_keys)
        for label, index in zip(distinct, indices, strict=True)
    ]
    return np.array(chosen)[codes]


def _find_class(name: object, present: Sequence[Label], labelling: Labelling) -> Label:
    (index,) = match_labels([name], present, labelling.numbered)
    if index is None:
        raise unknown("class", name, sorted(map(str, present)))
    return present[index]
