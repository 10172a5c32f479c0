"""Values so far from all the others that they are probably mistyped.

One such value would outweigh every other row in a cost. It is told from a long tail by the gap
before it, and from a true extreme by its row: there, an input and the target are both extreme.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from zoo.data.dataset import Dataset, as_floats, factorize
from zoo.data.features.scaling import are_intensities
from zoo.errors import Advice, counted

_GAP = 4.0
"""An outlier is this many times as far from the median as the furthest ordinary value."""
_MOST_SHARE = 0.02
_TAIL = 0.05
_BY_CHANCE = 0.05
_MOST_NAMED = 3

Values = Float[np.ndarray, " m"]
Rows = Bool[np.ndarray, " m"]


def without_outliers(data: Dataset, quantity: bool, targets_too: bool) -> Dataset:
    """A mistyped input gets an ordinary value, and a mistyped target loses its row."""
    inputs = _numbers(data)
    if data.y is None:
        return data
    y = data.y.reshape(len(data), -1)
    if not quantity:
        classes = factorize(y[:, 0])[1]
        isolated = {name: _unless_alike(_isolated(x), [], [classes]) for name, x in inputs.items()}
        # A class may well go with the extreme, so the value stays on its side of the column.
        return _replaced(data, inputs, isolated, _TAIL)

    targets = y.astype(np.float64).T
    extreme = np.any([_extreme(target) for target in targets], axis=0)
    distances = _distances(targets[0])
    ordinary = distances <= np.quantile(distances, 1 - _TAIL)
    mistyped = {}
    for name, x in inputs.items():
        suspects = _isolated(x) | _against_trend(x, targets[0], ordinary)
        mistyped[name] = _unless_alike(suspects, targets, []) & ~extreme
    outlying = np.any([_isolated(target) for target in targets], axis=0) & targets_too
    if outlying.any():
        outlying = _unless_alike(outlying, inputs.values(), _category_codes(data))
        outlying &= ~np.any([_extreme(x) for x in inputs.values()], axis=0)
    data = _replaced(data, inputs, mistyped, 0.5)
    if not outlying.any():
        return data
    values = ", ".join(f"{y:g}" for y in targets[0, outlying][:_MOST_NAMED])
    message = (
        f"Left out {counted(int(outlying.sum()), 'row')} whose target is far from all the "
        f"others, and may be mistyped ({values}). To train on every row, name a --loss."
    )
    return replace(data.take(~outlying), advice=(*data.advice, Advice("outliers", message)))


def _numbers(data: Dataset) -> dict[str, Values]:
    x = data.x
    if not isinstance(x, np.ndarray):
        numeric = (item for item in x.items() if item[1].dtype.kind == "f" and item[1].count())
        return {str(name): as_floats(cells) for name, cells in numeric}
    if x.ndim != 2 or x.dtype == np.uint8 or are_intensities(x):
        return {}
    return {f"x{index + 1}": feature for index, feature in enumerate(x.T)}


def _category_codes(data: Dataset) -> list[Int[np.ndarray, " m"]]:
    columns = () if isinstance(data.x, np.ndarray) else data.x.items()
    return [cells.cat.codes.to_numpy() for _, cells in columns if cells.dtype == "category"]


def _unless_alike(
    rows: Rows, numbers: Iterable[Values], codes: Iterable[Int[np.ndarray, " m"]]
) -> Rows:
    """Typos fall on any rows. Rows that have more in common than chance allows are a real group."""
    if (count := int(rows.sum())) < 2:
        return rows
    spans = [(x >= x[rows].min()) & (x <= x[rows].max()) for x in numbers]
    chances = [count * span.mean() ** (count - 1) for span in spans if span.any()]
    chances += [np.isin(c, c[rows]).mean() ** (count - len(set(c[rows]))) for c in codes]
    are_alike = any(chance * len(chances) < _BY_CHANCE for chance in chances)
    return np.zeros_like(rows) if are_alike else rows


def _replaced(
    data: Dataset, inputs: dict[str, Values], mistyped: dict[str, Rows], quantile: float
) -> Dataset:
    """Moves each mistyped value in to that quantile of its column, from whichever end it is at."""
    mistyped = {name: rows for name, rows in mistyped.items() if rows.any()}
    if not mistyped:
        return data
    x = data.x.astype(np.float64) if isinstance(data.x, np.ndarray) else data.x.copy()
    for name, rows in mistyped.items():
        ordinary = np.clip(inputs[name], *np.nanquantile(inputs[name], [quantile, 1 - quantile]))
        column = np.where(rows, ordinary, inputs[name])
        if isinstance(x, np.ndarray):
            x[:, int(name.removeprefix("x")) - 1] = column
        else:
            x[name] = column
    count = sum(int(rows.sum()) for rows in mistyped.values())
    examples = [f"{inputs[name][rows][0]:g} in {name!r}" for name, rows in mistyped.items()]
    message = (
        f"{counted(count, 'input')} far from all the others may be mistyped "
        f"({', '.join(examples[:_MOST_NAMED])}). Training and its scores use an ordinary value."
    )
    return replace(data, x=x, advice=(*data.advice, Advice("outliers", message)))


def _distances(values: Values) -> Values:
    """From the median; 0 for a missing value."""
    numbers = values.astype(np.float64)
    return np.asarray(np.nan_to_num(np.abs(numbers - np.nanmedian(numbers))))


def _isolated(values: Values) -> Rows:
    distances = _distances(values)
    ranked = np.sort(distances[distances > 0])
    # Among few values, or the few that are not 0, wide gaps are usual.
    most = min(max(3, int(_MOST_SHARE * len(ranked))), len(ranked) // 20)
    tail = ranked[max(len(ranked) - most - 1, 0) :]
    gaps = np.flatnonzero(tail[1:] > _GAP * tail[:-1])
    return np.asarray(distances > (tail[gaps[0]] if len(gaps) else np.inf))


def _extreme(values: Values) -> Rows:
    distances = _distances(values)
    return np.asarray(distances > 2 * np.quantile(distances, 1 - _TAIL))


def _against_trend(x: Values, y: Values, ordinary_y: Rows) -> Rows:
    """In a long tail there is no gap. But one row may undo the line that the others follow."""
    suspects = _extreme(x) & ordinary_y
    others = ~suspects & ~np.isnan(x)
    if not suspects.any() or not np.ptp(x[others]):
        return np.zeros(len(x), bool)
    with np.errstate(all="ignore"):  # a value may be too large to square, and is then isolated
        u, v = x - x[others].mean(dtype=np.float64), y - y[others].mean()
        errors = (v - u * (u[others] @ v[others]) / (u[others] @ u[others])) ** 2
    return np.asarray(suspects & (errors > errors[others].sum() / 2))
