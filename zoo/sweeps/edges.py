"""Advice for a best value at the end of its range, since a better one may lie beyond it."""

from collections.abc import Iterator, Sequence
from typing import Any

from zoo.errors import Advice
from zoo.support.display import Row
from zoo.sweeps.table import brief

_MIN_VALUES = 3
"""With two values, the best is always at an end."""
_VALUES_PER_EDGE_VALUE = 20
"""With many values, as in a random search, the outermost 1 in 20 count as the end."""


def edge_advice(best: Row, trials: Sequence[Row], swept: Sequence[str]) -> Iterator[Advice]:
    for name in swept:
        winner = _number(best[name])
        values = sorted({n for row in trials if (n := _number(row[name])) is not None})
        if not winner or len(values) < _MIN_VALUES:  # nothing lies below 0
            continue
        rank, margin = values.index(winner), len(values) // _VALUES_PER_EDGE_VALUE
        if rank <= margin or rank >= len(values) - 1 - margin:
            end, further = ("low", "lower") if rank <= margin else ("high", "higher")
            yield Advice(
                "edge",
                f"The best {name}, {brief(winner)}, is at the {end} end of the values tried "
                f"({brief(values[0])} to {brief(values[-1])}). A {further} one may be better.",
            )


def _number(value: Any) -> float | None:
    if isinstance(value, str) and value.isdecimal():  # the width of one hidden layer
        return int(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
