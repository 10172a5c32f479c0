"""Values so far from all the others that they are probably mistyped.

One such value would outweigh every other row in a cost. It is told from a long tail by the gap
before it, and from a true extreme by the row's other side: there, the target is extreme too.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from zoo.data.dataset import Dataset, as_floats, sample_rows
from zoo.data.features.scaling import are_intensities
from zoo.errors import Advice, counted

_GAP = 4.0
"""An outlier is this many times as far from the median as the furthest ordinary value."""
_MOST_SHARE = 0.02
_EDGE = 0.05
"""The share of a column that lies beyond the value that replaces an outlier."""
_MOST_NAMED = 3


def without_outliers(data: Dataset, quantity: bool, targets_too: bool) -> Dataset:
    """A mistyped input is moved in to its column's edge, and a mistyped target loses its row."""
    inputs = _numbers(data)
    outlying = {name: found for name, x in inputs.items() if (found := _isolated(x)).any()}
    advice, kept = [], np.ones(len(data), bool)
    if quantity and data.y is not None:
        targets = data.y.reshape(len(data), -1).astype(np.float64).T
        extreme = np.any([_is_extreme(y) for y in targets], axis=0)
        outlying = {
            name: rest for name, found in outlying.items() if (rest := found & ~extreme).any()
        }
        if targets_too and (wild := np.any([_isolated(y) for y in targets], axis=0)).any():
            kept = ~wild | _have_cause(wild, inputs)
        if not kept.all():
            values = ", ".join(f"{y:g}" for y in targets[0, ~kept][:_MOST_NAMED])
            advice.append(
                f"Left out {counted(int((~kept).sum()), 'row')} whose target is far from all the "
                f"others, and may be mistyped ({values}). To train on every row, give --loss."
            )
    x = data.x
    if outlying:
        x = x.astype(np.float64) if isinstance(x, np.ndarray) else x.copy()
        for name, found in outlying.items():
            moved = np.clip(inputs[name], *np.nanquantile(inputs[name], [_EDGE, 1 - _EDGE]))
            if isinstance(x, np.ndarray):
                x[found, int(name[1:]) - 1] = moved[found]
            else:
                x[name] = np.where(found, moved, inputs[name])
        examples = [f"{inputs[name][found][0]:g} in {name!r}" for name, found in outlying.items()]
        advice.append(
            f"{counted(sum(int(found.sum()) for found in outlying.values()), 'input')} far from "
            f"all the others may be mistyped ({', '.join(examples[:_MOST_NAMED])}). Training and "
            "its scores take each as an ordinary large or small value."
        )
    data = replace(data, x=x, advice=(*data.advice, *(Advice("outliers", a) for a in advice)))
    return data if kept.all() else data.take(kept)


def _numbers(data: Dataset) -> dict[str, Float[np.ndarray, " m"]]:
    x = data.x
    if not isinstance(x, np.ndarray):
        return {str(name): as_floats(cells) for name, cells in x.items() if cells.dtype.kind == "f"}
    if x.ndim != 2 or x.dtype == np.uint8 or are_intensities(sample_rows(x, 1000)):
        return {}
    return {f"x{index + 1}": feature for index, feature in enumerate(x.T)}


def _isolated(values: Float[np.ndarray, " m"]) -> Bool[np.ndarray, " m"]:
    known = values[~np.isnan(values)].astype(np.float64)
    centre = np.median(known) if len(known) else 0.0
    distances = np.sort(np.abs(known[known != centre] - centre))
    # Among few values, or the few that are not 0, wide gaps are usual.
    most = min(max(3, int(_MOST_SHARE * len(distances))), len(distances) // 20)
    tail = distances[len(distances) - most - 1 :]
    gaps = np.flatnonzero(tail[1:] > _GAP * tail[:-1])
    return np.asarray(np.abs(values - centre) > (tail[gaps[0]] if len(gaps) else np.inf))


def _is_extreme(values: Float[np.ndarray, " m"]) -> Bool[np.ndarray, " m"]:
    """Twice as far from the median as all but the outermost few are."""
    distances = np.abs(values - np.nanmedian(values))
    return np.asarray(distances > 2 * np.nanquantile(distances, 1 - _EDGE))


def _have_cause(
    rows: Bool[np.ndarray, " m"], inputs: dict[str, Float[np.ndarray, " m"]]
) -> Bool[np.ndarray, " m"]:
    """Those of `rows` in which some input is extreme."""
    usable = [x for x in inputs.values() if not np.isnan(x).all()]
    return np.asarray(rows & np.any([_is_extreme(x) for x in usable], axis=0))
