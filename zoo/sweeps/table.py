"""A leaderboard as a two-way table of costs, for the heat map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from zoo.support.display import Row

Axis = tuple[str, list[str]]
"""An option's name, and a label for each of its cells."""

_MAX_CELLS = 64
_RANDOM_SEARCH_BINS = 8


def brief(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value) or "none"


def cost_table(
    rows: Sequence[Row], swept: Sequence[str], cost: str, lower_is_better: bool
) -> tuple[Float[np.ndarray, "rows columns"], Axis, Axis]:
    """Returns the best cost in each cell, over the two options with the most values."""
    widest = sorted(swept, key=lambda name: len({row[name] for row in rows}))[-2:]
    names = ["", "", *widest][-2:]
    cells = [_cells([row.get(name, " ") for row in rows], is_2d=all(names)) for name in names]
    (down, row_labels), (across, column_labels) = cells
    table = np.full((len(row_labels), len(column_labels)), np.nan)
    best = np.fmin if lower_is_better else np.fmax
    best.at(table, (down, across), np.array([row[cost] for row in rows], float))
    return table, (names[0], row_labels), (names[1], column_labels)


def _cells(values: list[Any], is_2d: bool) -> tuple[list[int], list[str]]:
    distinct = list(dict.fromkeys(values))
    is_numeric = all(isinstance(value, int | float) for value in distinct)
    if is_numeric:
        distinct.sort()
    drawn_at_random = is_2d and len(distinct) == len(values) > _RANDOM_SEARCH_BINS
    if is_numeric and (drawn_at_random or len(distinct) > _MAX_CELLS):
        bins = np.array_split(distinct, _RANDOM_SEARCH_BINS if drawn_at_random else _MAX_CELLS)
        cell_of = {value: index for index, members in enumerate(bins) for value in members.tolist()}
        return [cell_of[value] for value in values], [f"≥ {members[0]:.2g}" for members in bins]
    cell_of = {value: index for index, value in enumerate(distinct)}
    return [cell_of[value] for value in values], [brief(value) for value in distinct]
