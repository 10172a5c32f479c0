"""Choosing among a data set's rows: some classes, one against the rest, or by a value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zoo.data.dataset import Array, Dataset, Label, Labelling, factorize
from zoo.data.matching import TRUTH, TRUTH_LETTERS, find_values, loose_key, value_key
from zoo.errors import Advice, InputError, counted, unknown

_TRUTHS = {**TRUTH, **TRUTH_LETTERS, "0": False, "1": True}


def label_array(labels: Sequence[Label]) -> Array:
    """Text is held as objects, so that one long label does not widen every row."""
    return np.array(labels, dtype=object if any(isinstance(x, str) for x in labels) else None)


def name_codes(codes: Array, names: Sequence[Label], source: str) -> Array:
    if not np.isin(codes, np.arange(len(names))).all():
        raise InputError(
            f"{source} names {len(names)} classes, but has labels outside 0 to {len(names) - 1}. "
            "Rows without a label can only be predicted."
        )
    return label_array(names)[codes.astype(np.intp)]


def named_classes(target: str, names: Sequence[Label]) -> Labelling:
    """For a source that keeps its labels as codes, beside a list of their names."""
    return Labelling((target,), order=tuple(names), numbered=tuple(names))


def match_labels(
    labels: Sequence[object], classes: Sequence[Label], numbered: Sequence[Label] = ()
) -> list[int | None]:
    """The place of each label among the classes: by its spelling, its truth or its code."""
    aliases: dict[str, int] = {}
    truths = [_TRUTHS.get(value_key(name).lower()) for name in classes]
    if len(classes) == 2 and set(truths) == {False, True}:
        aliases = {word: truths.index(truth) for word, truth in _TRUTHS.items()}
    exact = {str(name): place for place, name in enumerate(classes)}
    aliases |= {str(code): exact[str(n)] for code, n in enumerate(numbered) if str(n) in exact}
    return [
        exact.get(str(label), aliases.get(value_key(label).lower()) if place is None else place)
        for label, place in zip(labels, find_values(labels, classes), strict=True)
    ]


def select(dataset: Dataset, subset: Sequence[object], positive: object | None) -> Dataset:
    """Training data cut down to the classes in `subset`, then told as `positive` or not."""
    if not subset and positive is None:
        return dataset
    if dataset.y is None or dataset.y.ndim > 1:
        raise InputError("--classes and --positive need one target column of classes.")
    labelling = dataset.labelling
    present = factorize(dataset.y)[0]
    if subset:
        present = list(dict.fromkeys(_find(name, present, labelling) for name in subset))
        labelling = replace(labelling, subset=tuple(present), order=tuple(present))
    if positive is not None:
        chosen = _find(positive, present, labelling)
        rest = [label for label in present if label != chosen]
        # Two classes keep their names. More are merged, and then "not 3" makes text of 3 too.
        order = (rest[0], chosen) if len(rest) == 1 else (f"not {chosen}", str(chosen))
        labelling = replace(labelling, order=order, positive=None if len(rest) == 1 else chosen)
    return reselect(replace(dataset, labelling=labelling), labelling)


def reselect(dataset: Dataset, labelling: Labelling) -> Dataset:
    """Applies the choice of classes that `labelling` records."""
    if dataset.y is None or dataset.y.ndim > 1:
        return dataset
    y = dataset.y
    if labelling.subset:
        # A data set that was read with `positive` already has its other classes merged.
        merged = () if labelling.positive is None else (f"not {labelling.positive}",)
        kept = _among(y, (*labelling.subset, *merged), labelling)
        if not kept.any():
            classes = ", ".join(map(str, labelling.subset))
            raise InputError(f"{dataset.name} has no row of the model's classes: {classes}.")
        dataset, y = dataset.take(kept), y[kept]
    if labelling.positive is not None:
        names = label_array([f"not {labelling.positive}", str(labelling.positive)])
        y = names[_among(y, [labelling.positive], labelling).astype(np.intp)]
    return replace(dataset, y=y)


def rows_where(cells: Array, column: str, value: str, required: bool = True) -> Array:
    """A mask of the rows that hold `value`."""
    rows = _among(cells, [value], Labelling())
    if required and not rows.any():
        raise unknown(f"value of {column}", value, sorted(map(str, factorize(cells)[0])))
    return rows


def outside_where(rows: Array, column: str, value: str) -> tuple[Advice, ...]:
    """For the rows to be predicted, given the mask of those that are like the training rows."""
    message = (
        f"The model learnt only from rows where {column} is {value!r}, and {(~rows).sum():,} of "
        f"these {counted(len(rows), 'row')} are others. Do not rely on their predictions."
    )
    return () if rows.all() else (Advice("where", message),)


def _among(y: Array, classes: Sequence[Label], labelling: Labelling) -> Array:
    distinct, codes = factorize(y)
    # A class is taken as the rows spell it, so that 1.10 does not pass for the 1.1 beside it.
    spelt = {value_key(distinct[i]) for i in find_values(classes, distinct) if i is not None}
    loosely = set(map(loose_key, spelt))
    places = match_labels(distinct, classes, labelling.numbered)
    chosen = [
        place is not None and (value_key(label) in spelt or loose_key(label) not in loosely)
        for label, place in zip(distinct, places, strict=True)
    ]
    return np.array(chosen)[codes]


def _find(name: object, present: Sequence[Label], labelling: Labelling) -> Label:
    (place,) = match_labels([name], present, labelling.numbered)
    if place is None:
        raise unknown("class", name, sorted(map(str, present)))
    return present[place]
